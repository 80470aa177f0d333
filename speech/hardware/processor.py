"""Getting the most from the CPU: its precision and its memory."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Elsewhere it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def reusing_freed_memory() -> Iterator[Callable[[], object]]:
    """glibc gives large blocks back to the system, and the next step faults in each page again.

    That is what made long batches cost more for each frame than short ones. Call what this
    yields now and then: batches of ever new sizes leave holes, and it gives those back.
    """
    if platform.libc_ver()[0] != "glibc":
        yield lambda: None
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield lambda: libc.malloc_trim(0)
    finally:  # To the values at which glibc's own tuning settles.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
