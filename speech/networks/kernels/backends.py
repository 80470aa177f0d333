"""Run a recurrent cell over a batch, on the backend that suits the device.

`run_recurrence` is one autograd operation with a hand-written gradient. Only the part that depends
on the previous state h runs frame by frame. The caller multiplies all frames by the input weights
beforehand, which gives x. The gradient of the recurrent weights U is one matrix product after the
loop. operands.py has the equations, in which p = U h, and explains the sizes in the shapes.

A backend is an implementation of that loop over time, and `choose_backend` selects one:

    model.backend   on the CPU    on CUDA
    auto            cpu.py        gpu.py if it passes a self-test and is faster, else portable.py
    fused           cpu.py        gpu.py, with no self-test or benchmark
    portable        portable.py   portable.py

portable.py uses plain torch operations. The other two fuse the operations of a time step into
compiled code: cpu.py with numba, and gpu.py with Triton.
"""

import functools
import logging
import threading
import time
from importlib import import_module
from typing import Any, Literal

import torch
from torch import Tensor

from speech.devices import is_cuda
from speech.errors import ConfigError
from speech.networks.kernels import cpu, portable
from speech.networks.kernels.operands import Backend, Cell, Operands, SavedActivations
from speech.networks.kernels.selftest import (
    KernelCase,
    SelfTestResult,
    get_self_test_result,
    make_random_problem,
)
from speech.networks.packing import Packing
from speech.networks.products import matmul

BackendName = Literal["auto", "portable", "fused"]

_BENCHMARK_LENGTHS = [64] * 8  # 8 utterances of 64 frames
_BENCHMARK_REPEATS = 4

# For each `KernelCase` (a layer's options and sizes), whether Triton was faster in the benchmark.
# Checkpoints store this dictionary so that a resumed run keeps its backend. The backends have
# different rounding errors, and a second benchmark could choose the other one.
kernel_choices: dict[str, bool] = {}

_choice_lock = threading.Lock()  # All of DataParallel's threads must make the same choice.
# Training and evaluation are separate cases that usually fail together. One message is enough.
_failure_was_logged = threading.Event()

logger = logging.getLogger(__name__)


def run_recurrence(
    cell: Cell,
    inputs: Tensor,
    weight: Tensor,
    mask: Tensor,
    packing: Packing,
    bias: Tensor | None = None,
    backend: BackendName = "auto",
) -> Tensor:
    """Run `cell` over every utterance from a zero state, and return the state at every frame.

    Args:
        cell: Which equations compute one time step.
        inputs: x, the frames times the input weights, (total_frames, weight_sets, gate_size).
        weight: The recurrent weights U, (weight_sets, gate_size, hidden_size).
        mask: The dropout mask m of the candidate state, (directions, batch, hidden_size).
        packing: Where each utterance lies among the packed frames.
        bias: The recurrent bias of a cell with a reset gate, (weight_sets, gate_size).
        backend: Which implementation runs the loop.

    Returns:
        The packed states, (total_frames, directions * hidden_size).
    """
    device_type = inputs.device.type
    # Rounding errors would build up over time, so the state is computed in float32 or wider.
    state_dtype = torch.promote_types(weight.dtype, torch.float32)
    product_dtype = weight.dtype  # The type in which U h may be computed.
    if torch.is_autocast_enabled(device_type):
        product_dtype = torch.get_autocast_dtype(device_type)
    # `storage_dtype` is the type of the input and output tensors. The CPU backend can convert each
    # frame from and to bfloat16, which halves the bytes that it reads and writes.
    storage_dtype = state_dtype
    uses_cpu_loops = device_type == "cpu" and backend != "portable"
    if uses_cpu_loops and product_dtype == torch.bfloat16 and state_dtype == torch.float32:
        storage_dtype = torch.bfloat16

    if bias is None:
        bias = weight.new_zeros(weight.shape[:2])
    inputs = inputs.to(storage_dtype).contiguous()
    weight = weight.to(state_dtype).contiguous()
    bias = bias.to(state_dtype).contiguous()
    mask = mask.to(state_dtype).contiguous()
    requires_grad = any(tensor.requires_grad for tensor in (inputs, weight, bias, mask))
    needs_backward = requires_grad and torch.is_grad_enabled()
    with torch.autocast(device_type, enabled=False):
        states = _Recurrence.apply(
            inputs, weight, bias, mask, cell, packing, product_dtype, backend, needs_backward
        )
    return states.flatten(1)


class _Recurrence(torch.autograd.Function):
    """Connects a backend's forward and backward passes to autograd."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        mask: Tensor,
        cell: Cell,
        packing: Packing,
        product_dtype: torch.dtype,
        backend_name: BackendName,
        needs_backward: bool,
    ) -> Tensor:
        # NumPy, which the CPU backend uses, refuses tensors that require a gradient.
        operands = Operands(
            cell,
            packing,
            weight.detach(),
            bias.detach(),
            mask.detach(),
            product_dtype,
            storage_dtype=inputs.dtype,
        )
        backend = choose_backend(backend_name, operands, needs_backward)
        saved = SavedActivations.allocate(operands, needs_backward)
        states = backend.forward(operands, inputs.detach(), saved)
        ctx.backend = backend
        ctx.cell = cell
        ctx.packing = packing
        ctx.product_dtype = product_dtype
        ctx.save_for_backward(weight, bias, mask, *saved)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        weight, bias, mask, *activations = (tensor.detach() for tensor in ctx.saved_tensors)
        saved = SavedActivations(*activations)
        operands = Operands(
            ctx.cell,
            ctx.packing,
            weight,
            bias,
            mask,
            ctx.product_dtype,
            storage_dtype=grad_states.dtype,
        )
        weight_sets, gate_size, hidden_size = weight.shape
        with torch.autocast(weight.device.type, enabled=False):
            gradients = ctx.backend.backward(operands, grad_states.contiguous(), saved)
            # If the directions share their weights, these views concatenate the frames of both, so
            # that the gradient of the weights is summed over both.
            grad_products = gradients.products.view(weight_sets, -1, gate_size)
            previous_states = saved.previous_states.view(weight_sets, -1, hidden_size)
            grad_weight = _compute_weight_gradient(
                grad_products.to(ctx.product_dtype), previous_states.to(ctx.product_dtype)
            )
        grad_bias = grad_products.sum(1, dtype=bias.dtype) if ctx.cell.reset_gate else None
        grad_inputs = gradients.inputs
        if weight_sets < operands.directions:  # Both directions read the same inputs.
            grad_inputs = (grad_inputs[0] + grad_inputs[1])[None]  # (1, total_frames, gate_size)
        no_gradients = (None,) * 6  # For the mask, and the arguments that are not tensors.
        return grad_inputs.transpose(0, 1), grad_weight.to(weight.dtype), grad_bias, *no_gradients


def _compute_weight_gradient(grad_products: Tensor, previous_states: Tensor) -> Tensor:
    """Return the gradient of U in p = U h, summed over the frames, for each set of weights.

    (weight_sets, frames, gate_size), (weight_sets, frames, hidden_size) -> the shape of U
    """
    pairs = zip(grad_products, previous_states, strict=True)
    return torch.stack([matmul(grad.T, states) for grad, states in pairs])


# ---- Choosing the backend ----


def choose_backend(name: BackendName, operands: Operands, needs_backward: bool) -> Backend:
    """Return the backend that `name` stands for, on the device of `operands`."""
    device = operands.weight.device
    if name == "portable":
        return portable
    if device.type == "cpu":
        return cpu
    if not is_cuda(device) or operands.weight.dtype != torch.float32:
        if name == "fused":
            raise ConfigError("model.backend=fused needs the CPU, or float32 weights on CUDA.")
        return portable
    if name == "fused":
        return _import_triton_backend()
    case = KernelCase(
        operands.cell,
        operands.product_dtype,
        operands.directions,
        operands.weight_sets,
        operands.hidden_size,
        needs_backward,
    )
    with _choice_lock:
        return choose_gpu_backend(device, case)


def choose_gpu_backend(device: torch.device, case: KernelCase) -> Backend:
    """Return the Triton backend if it is correct and faster on `device`, or else `portable`."""
    if not _passes_self_test(device, case):
        return portable
    triton_backend = _import_triton_backend()
    if torch.are_deterministic_algorithms_enabled():
        return triton_backend  # Timings vary, so a deterministic run must not use them.
    key = _format_choice_key(case)
    if key not in kernel_choices:
        triton_seconds = time_backend(triton_backend, device, case)
        portable_seconds = time_backend(portable, device, case)
        kernel_choices[key] = triton_seconds < portable_seconds
        if not kernel_choices[key]:
            logger.info("The Triton kernel is not used on %s: it is the slower path.", device)
    return triton_backend if kernel_choices[key] else portable


def time_backend(backend: Backend, device: torch.device, case: KernelCase) -> float:
    """Return the seconds that `backend` takes for a forward pass and any backward pass.

    It is the shortest of a few repeats, because the first one includes compiling.
    """
    operands, inputs, grad_states = make_random_problem(device, case, _BENCHMARK_LENGTHS)
    durations = []
    for _ in range(_BENCHMARK_REPEATS):
        start = time.perf_counter()
        saved = SavedActivations.allocate(operands, case.needs_backward)
        result = backend.forward(operands, inputs, saved)
        if case.needs_backward:
            result = backend.backward(operands, grad_states, saved).inputs
        result.sum().item()  # This waits until the GPU has finished.
        durations.append(time.perf_counter() - start)
    return min(durations)


def _format_choice_key(case: KernelCase) -> str:
    """Return the key of `case` in `kernel_choices`. Existing checkpoints hold this exact text."""
    key = repr((case.cell, case.product_dtype, case.directions, case.weight_sets, case.hidden_size))
    return key if case.needs_backward else f"{key} forward"


def _import_triton_backend() -> Any:
    """Return the module gpu.py. It is imported late, because Triton may not be installed."""
    try:
        return import_module("speech.networks.kernels.gpu")
    except ImportError as error:
        raise ConfigError(
            f"The GPU kernel needs Triton ({error}), which comes with torch's CUDA builds for "
            "Linux, and a C compiler."
        ) from error


@functools.cache
def _passes_self_test(device: torch.device, case: KernelCase) -> bool:
    """Return whether the Triton kernels work for `case`, and log the first failure."""
    try:
        platform = _import_triton_backend().describe_platform(device)
        result = get_self_test_result(device, case, platform)
    except Exception as error:  # Triton is missing, or the compiler that builds its driver is.
        result = SelfTestResult(failure=str(error).rstrip("."))
    if result.failure is None:
        return True
    if not _failure_was_logged.is_set():
        _failure_was_logged.set()
        advice = f" To try the kernel again, delete {result.record}" if result.record else ""
        logger.log(
            logging.WARNING if result.is_new else logging.INFO,
            "The Triton kernel is not used on %s: %s. The portable path takes over.%s",
            device,
            result.failure,
            advice,
        )
    return False
