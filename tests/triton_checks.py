"""Run by test_triton.py in a process of its own, as Triton picks its mode when imported."""

import math
import re
import subprocess
import sys
from pathlib import Path

import torch
from reference import assert_same_with_gradients, plain_recurrence, recurrence_case

from speech.networks import recurrence
from speech.networks.recurrence import Cell, backends, gpu, portable
from speech.networks.recurrence.tape import Operands
from speech.runtime.seeding import deterministic_algorithms


def interpret():
    recurrence.choose_backend, gpu.CHUNK = lambda name, operands: gpu, 2
    # More rows than one program takes, an odd length, and widths that are no multiple of a tile.
    for cell, directions, sets, hidden, lengths in [
        (Cell(), 2, 1, 37, [4, 1, 3, 2] * 4 + [5]),
        (Cell(tanh=True), 2, 2, 70, [2, 3]),
        (Cell(layer_norm=True), 2, 2, 37, [3, 1, 2] * 6),
        (Cell(tanh=True, layer_norm=True), 1, 1, 130, [1, 3]),
    ]:
        inputs, weight, mask, packing = recurrence_case(
            lengths, hidden, directions, sets, torch.float32
        )
        plain = plain_recurrence(cell, inputs.double(), weight.double(), mask.double(), lengths)
        fused = recurrence.recur(cell, inputs, weight, mask, packing)
        assert_same_with_gradients(fused.double(), plain, [inputs, weight], 1e-5)
        with torch.no_grad():
            assert torch.equal(recurrence.recur(cell, inputs, weight, mask, packing), fused)

    # The interpreter has no bfloat16 arithmetic, so float16 stands in for it.
    with torch.autocast("cpu", torch.float16):
        rounded = recurrence.recur(cell, inputs, weight, mask, packing)
    assert rounded.dtype == torch.float32 and not torch.equal(rounded, fused)
    fused = recurrence.recur(cell, inputs, weight, mask, packing)
    assert_same_with_gradients(rounded, fused, [inputs, weight], 1e-2)

    def agrees(hidden):
        case = backends.Case(Cell(), torch.float32, 1, 1, hidden)
        with deterministic_algorithms(True):
            return backends.best_on_card(torch.device("cpu"), case) is not portable

    assert agrees(8)
    gpu.backward = lambda *arguments: [1.01 * grad for grad in portable.backward(*arguments)]
    gpu.forward = portable.forward
    assert not agrees(9)


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    low = torch.bfloat16 if capability >= 80 else torch.float16
    names = {torch.bfloat16: "*bf16", torch.float16: "*fp16", torch.float32: "*fp32"}
    _, weight, mask, packing = recurrence_case([1] * 8, 550, 2, 1, torch.float32)
    for is_backward in (False, True):
        for dtype, cell in ((low, Cell()), (torch.float32, Cell()), (low, Cell(True, True))):
            operands = Operands(cell, packing, dtype, weight, None, mask)
            shape = gpu.shape_of(operands, is_backward, keep=True)
            assert math.prod(shape.grid) >= 64
            for constants in shape.launches(capability):
                types = {"step": "i32", "table": "*i64", "weight": names[dtype]}
                types |= dict.fromkeys(constants, "constexpr")
                signature = {name: types.get(name, "*fp32") for name in shape.kernel.arg_names}
                aligned = {(index,): [["tt.divisibility", 16]] for index in range(1, 7)}
                source = triton.compiler.ASTSource(shape.kernel, signature, constants, aligned)
                binary = triton.compile(
                    source, GPUTarget("cuda", capability, 32), gpu.LAUNCH_OPTIONS
                )
                assert f".target sm_{capability}" in binary.asm["ptx"]
                assert "mma" in binary.asm["ptx"] or capability < 80 or constants["PHASE"] == 2
                assert binary.metadata.shared <= 48 << 10
                Path("kernel.cubin").write_bytes(binary.asm["cubin"])
                tool = triton.knobs.nvidia.cuobjdump.path
                usage = subprocess.check_output([tool, "-res-usage", "kernel.cubin"], text=True)
                # A spilled register goes to the stack.
                assert re.search(r"REG:\d+ STACK:0 SHARED:\d+ LOCAL:0", usage), (constants, usage)
                print(re.search(r"REG:\d+", usage)[0])


if __name__ == "__main__":
    torch.manual_seed(0)
    interpret() if sys.argv[1] == "interpret" else compile_for(int(sys.argv[1]))
