"""Run by test_triton.py in a process of its own, as Triton picks its mode when imported."""

import math
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from reference import assert_same_with_gradients, plain_recurrence, recurrence_case

from speech.networks.kernels import Cell, backends, gpu, portable, recur
from speech.networks.kernels import benchmark as trial
from speech.networks.kernels import selftest as proof
from speech.networks.kernels.operands import Operands
from speech.networks.packing import Packing
from speech.seeding import deterministic_algorithms


def rehearse():
    import pretend_gpu

    pretend_gpu.install()
    card = pretend_gpu.DEVICE

    def on_card(backend="fused"):
        tensors = (tensor.to(card) for tensor in (inputs, weight, mask))
        packing = Packing(torch.empty(len(lengths), max(lengths), 0, device=card), lengths)
        return recur(cell, *tensors, packing, backend=backend).cpu()

    # More rows than one program takes, an odd length, and widths that are no multiple of a tile.
    for cell, directions, sets, hidden, lengths in [
        (Cell(), 2, 1, 37, [3, 1, 2, 2] * 4 + [3]),
        (Cell(tanh=True), 2, 2, 70, [2, 3]),
        (Cell(layer_norm=True), 2, 2, 37, [2, 1, 2] * 6),
        (Cell(tanh=True, layer_norm=True), 1, 1, 130, [1, 3]),
    ]:
        inputs, weight, mask, _ = recurrence_case(lengths, hidden, directions, sets, torch.float32)
        plain = plain_recurrence(cell, inputs.double(), weight.double(), mask.double(), lengths)
        fused = on_card()
        assert_same_with_gradients(fused.double(), plain, [inputs, weight], 1e-5)
        with torch.no_grad():
            assert torch.equal(on_card(), fused)

    # The interpreter has no bfloat16 arithmetic, so float16 stands in for it.
    cell, lengths = Cell(tanh=True), [1, 3]
    inputs, weight, mask, _ = recurrence_case(lengths, 8, 1, 1, torch.float32)
    with torch.autocast(card.type, torch.float16):
        rounded = on_card()
    fused = on_card()
    assert rounded.dtype == torch.float32 and not torch.equal(rounded, fused)
    assert_same_with_gradients(rounded, fused, [inputs, weight], 1e-2)

    # The whole way of `auto`: a child proves the kernel, which then runs here and is timed.
    with deterministic_algorithms(True):
        assert torch.equal(on_card("auto"), fused)
        case = trial.Case(cell, torch.float32, 1, 1, 8, trains=True)
        assert backends.best_on_card(card, case) is gpu
    on_card("auto")
    assert len(backends.kernel_choices) == 1

    gpu.backward = lambda *arguments: [1.01 * grad for grad in portable.backward(*arguments)]
    gpu.forward = portable.forward
    assert proof._exit_status(card, case) == 1
    gpu.backward, inference = None, case._replace(trains=False)
    assert proof._exit_status(card, inference) == 0 and trial.seconds(gpu, card, inference)


def compile_for(capability):
    """Triton's own launcher reads the arguments, and stops short of loading the result."""
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    low = torch.bfloat16 if capability >= 80 else torch.float16
    _, weight, mask, packing = recurrence_case([1] * 8, 550, 2, 1, torch.float32)
    for is_backward in (False, True):
        for dtype, cell in ((low, Cell()), (torch.float32, Cell()), (low, Cell(True, True))):
            operands = Operands(cell, packing, dtype, weight, None, mask)
            shape = gpu.shape_of(operands, is_backward, keep=True)
            assert math.prod(shape.grid) >= 64
            buffers = torch.int64, dtype, *[torch.float32] * 4
            for constants in shape.launches(capability):
                options = {"grid": shape.grid, **constants, **gpu.LAUNCH_OPTIONS}
                binary = shape.kernel.warmup(0, *buffers, **options)
                assert shape.kernel.warmup(1, *buffers, **options) is binary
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
    rehearse() if sys.argv[1] == "rehearse" else compile_for(int(sys.argv[1]))
