"""Choose the backend, which is the implementation of a recurrent layer's loop over time.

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
from importlib import import_module
from typing import Any, Literal

import torch

from speech.devices import is_cuda
from speech.errors import ConfigError
from speech.networks.kernels import cpu, portable
from speech.networks.kernels.operands import Backend, Operands
from speech.networks.kernels.selftest import (
    KernelCase,
    SelfTestResult,
    get_self_test_result,
    time_backend,
)

BackendName = Literal["auto", "portable", "fused"]

# For each `KernelCase` (a layer's options and sizes), whether Triton was faster in the benchmark.
# Checkpoints store this dictionary so that a resumed run keeps its backend. The backends have
# different rounding errors, and a second benchmark could choose the other one.
kernel_choices: dict[str, bool] = {}

_choice_lock = threading.Lock()  # All of DataParallel's threads must make the same choice.
# Training and evaluation are separate cases that usually fail together. One message is enough.
_failure_was_logged = threading.Event()

logger = logging.getLogger(__name__)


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
