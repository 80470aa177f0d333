"""Checks of the Triton kernels, which test_triton.py runs in a process of their own.

python triton_checks.py interpret    run the kernels on a pretend GPU, with TRITON_INTERPRET=1
python triton_checks.py 80           compile them for the compute capability sm_80
"""

import math
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from reference import assert_same_with_gradients, make_recurrence_problem
from triton.backends.compiler import GPUTarget

from speech.networks.kernels import Cell, backends, gpu, gpu_kernels, portable, selftest
from speech.networks.kernels.backends import time_backend
from speech.networks.kernels.selftest import KernelCase, make_random_problem
from speech.seeding import deterministic_algorithms

MAX_SHARED_MEMORY_BYTES = 48 * 1024
MIN_PROGRAMS = 64  # With fewer, much of a GPU would be idle.
SMALL_CASE = KernelCase(Cell(tanh=True), torch.float32, 1, 1, hidden_size=8, needs_backward=True)


def run_on_pretend_gpu():
    import pretend_gpu  # Importing it changes torch, which the compile check must not see.

    pretend_gpu.install()
    check_kernels_equal_the_equations(pretend_gpu.DEVICE)
    check_autocast_rounds_only_the_product(pretend_gpu.DEVICE)
    check_auto_tests_and_times_the_kernel(pretend_gpu.DEVICE)
    check_self_test_notices_a_wrong_gradient(pretend_gpu.DEVICE)


def check_kernels_equal_the_equations(device):
    # These have more rows than one program takes, odd lengths, and sizes that do not fill a tile.
    for cell, directions, weight_sets, hidden_size, lengths in [
        (Cell(), 2, 1, 37, [3, 1, 2, 2] * 4 + [3]),
        (Cell(tanh=True), 2, 2, 70, [2, 3]),
        (Cell(layer_norm=True), 2, 2, 37, [2, 1, 2] * 6),
        (Cell(tanh=True, layer_norm=True), 1, 1, 130, [1, 3]),
    ]:
        problem = make_recurrence_problem(
            lengths, hidden_size, directions, weight_sets, torch.float32
        )
        expected = problem.run_reference(cell)
        states = problem.run(cell, "fused", device).cpu()
        assert_same_with_gradients(states.double(), expected, problem.leaves, 1e-5)
        with torch.no_grad():
            assert torch.equal(problem.run(cell, "fused", device).cpu(), states)


def make_small_problem():
    """Return a problem of the kind that SMALL_CASE describes."""
    return make_recurrence_problem([1, 3], SMALL_CASE.hidden_size, 1, 1, torch.float32)


def check_autocast_rounds_only_the_product(device):
    problem = make_small_problem()
    # The interpreter has no bfloat16 arithmetic, so this uses float16.
    with torch.autocast(device.type, torch.float16):
        rounded_states = problem.run(SMALL_CASE.cell, "fused", device).cpu()
    states = problem.run(SMALL_CASE.cell, "fused", device).cpu()
    assert rounded_states.dtype == torch.float32
    assert not torch.equal(rounded_states, states)
    assert_same_with_gradients(rounded_states, states, problem.leaves, 1e-2)


def check_auto_tests_and_times_the_kernel(device):
    """A real child process tests the kernel, which then runs in this process."""
    problem = make_small_problem()
    fused_states = problem.run(SMALL_CASE.cell, "fused", device).cpu()
    with deterministic_algorithms(True):
        assert torch.equal(problem.run(SMALL_CASE.cell, "auto", device).cpu(), fused_states)
        assert backends.choose_gpu_backend(device, SMALL_CASE) is gpu
    problem.run(SMALL_CASE.cell, "auto", device)
    assert len(backends.kernel_choices) == 1


def check_self_test_notices_a_wrong_gradient(device):
    """This replaces the GPU backend's functions for good, so it must be the last check."""
    gpu.forward = portable.forward
    gpu.backward = lambda *arguments: [1.01 * grad for grad in portable.backward(*arguments)]
    assert selftest._test_triton_backend(device, SMALL_CASE) == selftest._EXIT_FAILED

    # Inference must neither test nor time the backward pass.
    gpu.backward = None
    inference_case = SMALL_CASE._replace(needs_backward=False)
    assert selftest._test_triton_backend(device, inference_case) == selftest._EXIT_PASSED
    assert time_backend(gpu, device, inference_case) > 0


def compile_kernels(capability):
    """Compile the kernels of a large layer, as Triton's launcher does, without loading them."""
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    low_precision = torch.bfloat16 if capability >= 80 else torch.float16
    variants = [
        (Cell(), low_precision),
        (Cell(), torch.float32),
        (Cell(tanh=True, layer_norm=True), low_precision),
    ]
    for is_backward in (False, True):
        for cell, product_dtype in variants:
            case = KernelCase(cell, product_dtype, 2, 1, hidden_size=550, needs_backward=True)
            operands = make_random_problem(torch.device("cpu"), case, [1] * 8).operands
            spec = gpu.GraphSpec.from_operands(operands, is_backward, saves_activations=True)
            assert math.prod(spec.grid) >= MIN_PROGRAMS
            for constants in spec.list_launch_constants(capability):
                check_compiled_kernel(spec, constants, capability)


def check_compiled_kernel(spec, constants, capability):
    buffer_dtypes = [torch.int64, spec.product_dtype] + [torch.float32] * 4
    options = {"grid": spec.grid, **constants, **gpu.LAUNCH_OPTIONS}
    binary = spec.kernel.warmup(0, *buffer_dtypes, **options)
    assert spec.kernel.warmup(1, *buffer_dtypes, **options) is binary  # One serves every step.
    assert f".target sm_{capability}" in binary.asm["ptx"]
    has_product = constants["PHASE"] != gpu_kernels.AFTER_NORM.value
    if has_product and capability >= 80:
        assert "mma" in binary.asm["ptx"]  # It uses the tensor cores.
    assert binary.metadata.shared <= MAX_SHARED_MEMORY_BYTES

    Path("kernel.cubin").write_bytes(binary.asm["cubin"])
    cuobjdump = triton.knobs.nvidia.cuobjdump.path
    usage = subprocess.check_output([cuobjdump, "-res-usage", "kernel.cubin"], text=True)
    # A spilled register would go to the stack.
    assert re.search(r"REG:\d+ STACK:0 SHARED:\d+ LOCAL:0", usage), (constants, usage)
    print(re.search(r"REG:\d+", usage)[0])


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1] == "interpret":
        run_on_pretend_gpu()
    else:
        compile_kernels(int(sys.argv[1]))
