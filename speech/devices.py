"""Choosing the device, and explaining its limits."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from speech.errors import ConfigError, SpeechError, require

CUDA_DEVICE_TYPE = "cuda"

logger = logging.getLogger(__name__)


def is_cuda(device: torch.device) -> bool:
    """The one test for CUDA, so that a rehearsal on another device can take all its branches."""
    return device.type == CUDA_DEVICE_TYPE


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU when there is one; `cpu`, `cuda` and `cuda:N` are taken as given."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cuda" and (reason := _unsupported(0)):
            logger.warning("%s Going on with the CPU.", reason)
            name = "cpu"
    kind, _, index = name.partition(":")
    valid = name in ("cpu", "cuda") or (kind == "cuda" and index.isdigit())
    require(valid, f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"The device {name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use auto or cpu, or install a CUDA build."
        )
    if kind == "cuda" and (reason := _unsupported(int(index or 0))):
        raise ConfigError(reason)
    return torch.device(name)


def _unsupported(index: int) -> str | None:
    """torch calls a card available even when this build has no code for it."""
    own = torch.cuda.get_device_capability(index)
    builds = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    targets = [(found[1], (int(found[2]), int(found[3]))) for found in builds if found]
    # Machine code runs on later cards of its generation, and portable code on any later card.
    if not targets or any(
        t <= own and (kind == "compute" or t[0] == own[0]) for kind, t in targets
    ):
        return None
    too_old = own < min(target for _, target in targets)
    build = "the build for CUDA 12.6 (cu126)" if too_old else "a build for a newer CUDA"
    return (
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} "
        f"(sm_{own[0]}{own[1]}). To use it, install {build} from pytorch.org/get-started/locally."
    )


def send_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for it, which CUDA can do only from pinned memory."""
    if is_cuda(device) and tensor.is_cpu:
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def describe_device(device: torch.device) -> str:
    if is_cuda(device):
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"{device} ({torch.get_num_threads()} threads)"


@contextmanager
def translate_memory_errors(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise SpeechError(f"The GPU ran out of memory. {advice}") from error
    except (MemoryError, RuntimeError) as error:
        # torch has no class for the CPU's refusals.
        refused = "can't allocate memory" in str(error) or "calculation overflowed" in str(error)
        if not (refused or isinstance(error, MemoryError)):
            raise
        raise SpeechError(f"The computer ran out of memory. {advice}") from error


_LOCK, _RESTORE = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def disable_tf32() -> Iterator[None]:
    """The switches are the whole process's, so the last thread to leave puts them back."""
    global _users
    with _LOCK:
        if not _users:
            _RESTORE.callback(_set_precisions, *_set_precisions("ieee", "ieee"))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _RESTORE.close()


def _set_precisions(convolutions: str, recurrences: str) -> tuple[str, str]:
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = convolutions == "tf32"  # torch raises if this older switch disagrees.
    cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = convolutions, recurrences
    return before
