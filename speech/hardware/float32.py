"""float32 that is float32. From Ampere on, cuDNN would round it to TF32's 10 bits."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_LOCK, _RESTORE = threading.Lock(), ExitStack()
_users = 0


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
