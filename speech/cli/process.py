"""Tuning the whole process, which a command may do and a library must not."""

import ctypes
import gc
import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from speech.jit import OpenMPWorker, openmp_parallel

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LOOK_EVERY, _TRIM_EVERY = 0.2, 30.0  # seconds
_CROWDED, _CALM = 0.2, 0.05  # the share of its time that a thread waits for a core


@contextmanager
def sparing_the_collector() -> Iterator[None]:
    """Libraries' objects last until the process ends. Searching them for garbage takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def start_numba_without_blas() -> None:
    """numba would import SciPy's linear algebra as it starts, which no compiled loop here uses."""
    from numba.core.registry import cpu_target

    if (name := "scipy.linalg.cython_blas") not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        cpu_target.target_context.refresh()
        del sys.modules[name]


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc gives large blocks back to the system, and the next step faults in each page again.

    Batches of ever new sizes leave holes, so those are still given back now and then.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return

    def trim(done: threading.Event) -> None:
        while not done.wait(_TRIM_EVERY):
            libc.malloc_trim(0)

    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        with _in_background(trim):
            yield
    finally:  # To the values at which glibc's own tuning settles.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


@contextmanager
def sharing_the_cores() -> Iterator[None]:
    """torch's threads spin between operations, which is quick alone and starves a second job.

    On Linux, this stops the spinning for as long as this thread has to queue for a core.
    """
    record = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    can_watch = record.exists() and openmp_parallel() is not None
    with _in_background(lambda done: _watch(record, done) if can_watch else None):
        yield


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=work, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _watch(record: Path, done: threading.Event) -> None:
    def waiting_share() -> float:
        before, started = int(record.read_text().split()[1]), time.monotonic_ns()
        done.wait(_LOOK_EVERY)
        return (int(record.read_text().split()[1]) - before) / (time.monotonic_ns() - started)

    def hold_idle_team() -> None:
        # OpenMP's wait policy is fixed once torch has loaded. But it stops spinning by itself
        # while it has more threads than cores, and this team lives as long as this thread.
        openmp_parallel()(OpenMPWorker(lambda _: None), None, len(os.sched_getaffinity(0)) + 1, 0)
        while not done.is_set() and max(waiting_share() for _ in range(3)) > _CALM:
            pass

    while not done.is_set():
        if waiting_share() > _CROWDED and not done.is_set():
            holder = threading.Thread(target=hold_idle_team, daemon=True)
            holder.start()
            holder.join()
