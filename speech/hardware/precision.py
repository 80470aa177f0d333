"""Precision: which one a forward pass has, and float32 that is not rounded to TF32."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from speech.hardware.devices import is_card

_LOCK, _RESTORE = threading.Lock(), ExitStack()
_users = 0
AUTOCAST = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}


logger = logging.getLogger(__name__)


@contextmanager
def full_float32() -> Iterator[None]:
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


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Elsewhere it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def fastest_precision(device: torch.device) -> str:
    if is_card(device):
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def resumed_precision(began_with: str | None, device: torch.device) -> str:
    """None is a run from before precisions were recorded, when a CPU always took float32."""
    if began_with is None:
        return fastest_precision(device) if is_card(device) else "float32"
    if device.type == "cpu" and began_with not in ("float32", fastest_precision(device)):
        logger.warning(
            "This run keeps the %s that it began with, which is slow on this processor. To "
            "change that, resume with `precision=float32`.",
            began_with,
        )
    return began_with
