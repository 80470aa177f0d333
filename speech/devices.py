"""Choose the device to compute on, and handle the ways in which a GPU differs from the CPU.

`choose_device` checks that a GPU works, and says what to install if it does not. The other
functions copy tensors to a device, explain a lack of memory, and keep cuDNN at full precision.
"""

import functools
import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from speech.errors import ConfigError

CUDA_DEVICE_TYPE = "cuda"

_CUDA_DEVICE_NAME = re.compile(r"cuda(:(?P<index>0|[1-9][0-9]*))?")
_TORCH_INSTALL_PAGE = "pytorch.org/get-started/locally"

logger = logging.getLogger(__name__)


class _UnusableGPUError(Exception):
    """torch cannot compute on a GPU. The message gives the cause and the fix."""


def is_cuda(device: torch.device) -> bool:
    """Return whether the device is a CUDA GPU.

    Use this instead of comparing `device.type`. A test can then run the code for GPUs on a
    simulated device, by changing `CUDA_DEVICE_TYPE`.
    """
    return device.type == CUDA_DEVICE_TYPE


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU multiplies bfloat16 natively. If not, float32 is faster."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for the name `auto`, `cpu`, `cuda` or `cuda:N`.

    `auto` is the GPU if there is one that works, and otherwise the CPU. If there is a GPU that
    torch cannot use, `auto` logs the reason, and `cuda` and `cuda:N` raise a ConfigError.
    """
    if name == "cpu":
        return torch.device("cpu")
    if name == "auto":
        return _choose_gpu_or_cpu()
    match = _CUDA_DEVICE_NAME.fullmatch(name)
    if match is None:
        raise ConfigError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    try:
        _check_gpu(int(match["index"]) if match["index"] else None)
    except _UnusableGPUError as error:
        raise ConfigError(f"The device {name} was asked for, but {error}") from error
    return torch.device(name)


def _choose_gpu_or_cpu() -> torch.device:
    """Return the default GPU if it works, or else the CPU. Warn if a GPU is unusable."""
    if not _is_gpu_present():
        return torch.device("cpu")
    try:
        _check_gpu(None)
    except _UnusableGPUError as error:
        _warn_once(f"{error} Going on with the CPU.")
        return torch.device("cpu")
    return torch.device("cuda")


@functools.cache
def _warn_once(message: str) -> None:
    """Log a warning, unless this process has logged it. A command may choose a device often."""
    logger.warning("%s", message)


def _is_gpu_present() -> bool:
    """Return whether torch finds any sign of a GPU, even of one that it cannot use.

    If the driver is too old or broken, `is_available` returns False and issues a Python warning,
    while `device_count` may still count the GPU. The warning is hidden here, because `_check_gpu`
    gives the same reason together with the fix.
    """
    with warnings.catch_warnings(record=True) as torch_warnings:
        warnings.simplefilter("always")
        if torch.cuda.is_available() or torch.cuda.device_count() > 0:
            return True
    return any("CUDA initialization" in str(warning.message) for warning in torch_warnings)


def _check_gpu(index: int | None) -> None:
    """Raise _UnusableGPUError unless torch can compute on this GPU. None is the default GPU."""
    with _translate_cuda_start_errors():
        torch.cuda.init()

    gpu_count = torch.cuda.device_count()
    if index is not None and index >= gpu_count:
        raise _UnusableGPUError(
            f"the last GPU that torch sees is cuda:{gpu_count - 1}. "
            "Choose a lower number, or check CUDA_VISIBLE_DEVICES."
        )
    _check_torch_has_code_for(index)

    # Under torchrun, each process goes on to choose its GPU by index. It must not create a CUDA
    # context on the default GPU first, because that would take memory there for the whole run.
    if index is None and "LOCAL_RANK" in os.environ:
        return
    with _translate_cuda_start_errors():
        torch.cuda.mem_get_info(index)  # It creates the context, which fails on a busy or full GPU.


@contextmanager
def _translate_cuda_start_errors() -> Iterator[None]:
    """Turn a failure to start CUDA into an _UnusableGPUError that quotes torch's reason."""
    try:
        yield
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).partition("\n")[0].strip()  # Any other lines are for debugging torch.
        raise _UnusableGPUError(
            f'torch {torch.__version__} cannot start CUDA. It says: "{reason}" '
            f"{_suggest_cuda_fix(reason)}"
        ) from error


def _suggest_cuda_fix(reason: str) -> str:
    """Return what the user can do about the reason that torch gave for not starting CUDA."""
    if not torch.backends.cuda.is_built():
        return f"Install a CUDA build of torch from {_TORCH_INSTALL_PAGE}, or use the CPU."
    old_driver = re.search(r"too old \(found version (\d+)\)", reason)
    if old_driver:
        # CUDA writes version 12.4 as 12040. A driver runs any build of the same major version.
        major_version = int(old_driver[1]) // 1000
        return (
            f"Install a newer NVIDIA driver, or a torch build for CUDA {major_version}, "
            f"which this driver supports, from {_TORCH_INSTALL_PAGE}."
        )
    return (
        "Check that nvidia-smi lists a free GPU, and that CUDA_VISIBLE_DEVICES does not hide it. "
        "If that is not the cause, install a newer NVIDIA driver, or the torch build for the CUDA "
        f"version that nvidia-smi shows, from {_TORCH_INSTALL_PAGE}."
    )


def _check_torch_has_code_for(index: int | None) -> None:
    """Raise _UnusableGPUError if this build of torch was not compiled for the GPU's architecture.

    torch calls such a GPU available, and fails only at the first operation on it.
    """
    gpu_capability = torch.cuda.get_device_capability(index)
    targets = _list_compile_targets()
    if not targets or any(target.runs_on(gpu_capability) for target in targets):
        return
    if gpu_capability < min(target.capability for target in targets):
        build = "the build for CUDA 12.6 (cu126)"
    else:
        build = "a build for a newer CUDA"
    major, minor = gpu_capability
    raise _UnusableGPUError(
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} "
        f"(sm_{major}{minor}). To use it, install {build} from {_TORCH_INSTALL_PAGE}."
    )


class _CompileTarget(NamedTuple):
    """A GPU architecture for which torch was compiled, such as `sm_80` or `compute_120`."""

    capability: tuple[int, int]  # CUDA's compute capability: (major, minor)
    is_ptx: bool  # `compute_*` is PTX, NVIDIA's portable assembly. `sm_*` is machine code.

    def runs_on(self, gpu_capability: tuple[int, int]) -> bool:
        """Return whether this code runs on a GPU.

        PTX runs on any later GPU. Machine code runs only on later GPUs of the same major version.
        """
        if gpu_capability < self.capability:
            return False
        return self.is_ptx or gpu_capability[0] == self.capability[0]


def _list_compile_targets() -> list[_CompileTarget]:
    """Return the NVIDIA architectures of this torch build. A build for AMD GPUs has none."""
    targets = []
    for architecture in torch.cuda.get_arch_list():
        match = re.match(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)", architecture)
        if match:
            capability = (int(match["major"]), int(match["minor"]))
            targets.append(_CompileTarget(capability, is_ptx=match["kind"] == "compute"))
    return targets


def describe_device(device: torch.device) -> str:
    """Return the device's name for the log, with the GPU's model or the CPU's thread count."""
    if is_cuda(device):
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"{device} ({torch.get_num_threads()} threads)"


def send_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to the device without waiting for the copy to finish."""
    if is_cuda(device) and tensor.is_cpu:
        tensor = tensor.contiguous().pin_memory()  # CUDA waits for a copy from unpinned memory.
    return tensor.to(device, non_blocking=True)


class _CudnnPrecision(NamedTuple):
    """How cuDNN multiplies float32 values: "ieee" at full precision, or "tf32" after rounding."""

    convolution: str
    rnn: str


class _TF32Switch:
    """Keeps cuDNN's TensorFloat-32 (TF32) rounding off while any thread is in `disable_tf32`.

    cuDNN's settings belong to the whole process. The first thread to enter therefore saves them,
    and the last thread to leave restores them.
    """

    _saved_precision: _CudnnPrecision

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_block_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._open_block_count == 0:
                self._saved_precision = _get_cudnn_precision()
                _set_cudnn_precision(_CudnnPrecision(convolution="ieee", rnn="ieee"))
            self._open_block_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._open_block_count -= 1
            if self._open_block_count == 0:
                _set_cudnn_precision(self._saved_precision)


_TF32_SWITCH = _TF32Switch()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Make cuDNN's convolutions and RNNs compute at full float32 precision within the block.

    By default they round their inputs to TensorFloat-32 (TF32), which has a 10-bit mantissa, so a
    GPU's results would differ from the CPU's.
    """
    with _TF32_SWITCH:
        yield


def _get_cudnn_precision() -> _CudnnPrecision:
    cudnn: Any = torch.backends.cudnn
    return _CudnnPrecision(cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)


def _set_cudnn_precision(precision: _CudnnPrecision) -> None:
    cudnn: Any = torch.backends.cudnn
    # torch raises an error if `allow_tf32`, its older API, disagrees with `fp32_precision`.
    cudnn.allow_tf32 = precision.convolution == "tf32"
    cudnn.conv.fp32_precision = precision.convolution
    cudnn.rnn.fp32_precision = precision.rnn
