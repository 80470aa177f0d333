"""Run by test_triton.py in a process of its own, as Triton picks its mode when imported."""

import sys

import torch
from reference import assert_same_with_gradients, plain_recurrence, recurrence_case

from speech.networks import recurrence
from speech.networks.recurrence import Cell, backends, gpu, gpu_kernels, portable


def interpret():
    recurrence.choose_backend, gpu.TILE = lambda name, operands: gpu, 32
    # More rows than one program takes, and a hidden size that is no multiple of a tile.
    lengths = [4, 1, 3, 2] * 4 + [5]
    for cell, directions, sets in [
        (Cell(), 2, 1),
        (Cell(tanh=True), 2, 2),
        (Cell(layer_norm=True), 2, 2),
        (Cell(tanh=True, layer_norm=True), 1, 1),
    ]:
        inputs, weight, mask, packing = recurrence_case(
            lengths, 37, directions, sets, torch.float32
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

    def check(hidden):
        return backends.checked_triton(torch.device("cpu"), cell, torch.float32, 2, 1, hidden)

    assert check(8) is gpu
    true_backward = gpu.backward
    gpu.backward = lambda *arguments: [1.01 * grad for grad in true_backward(*arguments)]
    assert check(9) is portable


def compile_for(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    for kernel in (gpu_kernels.forward, gpu_kernels.backward):
        for weight_type, other_cell in (("*bf16", False), ("*fp32", True)):
            constants = {"HIDDEN": 550, "DIRECTIONS": 2, "SETS": 1, "TILE": gpu.TILE, "KEEP": True}
            constants |= {"TANH": other_cell, "LAYER_NORM": other_cell}
            constants = {
                name: value for name, value in constants.items() if name in kernel.arg_names
            }
            types = {"starts": "*i64", "lengths": "*i64", "batch": "i32", "frames": "i32"}
            types |= {"weight": weight_type, **dict.fromkeys(constants, "constexpr")}
            signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            binary = triton.compile(source, GPUTarget("cuda", capability, 32), gpu.LAUNCH_OPTIONS)
            assert f".target sm_{capability}" in binary.asm["ptx"] and binary.asm["cubin"]
            assert ("mma" in binary.asm["ptx"]) == (weight_type == "*bf16")
            assert binary.metadata.shared <= 64 << 10


if __name__ == "__main__":
    torch.manual_seed(0)
    interpret() if sys.argv[1] == "interpret" else compile_for(int(sys.argv[1]))
