"""Speed up a command by tuning the whole process: its garbage collector, allocator and threads.

None of this changes a result. Only the commands do it, because a library must not change the
process of the program that imports it.
"""

import ctypes
import gc
import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from speech.jit import OpenMPWorker, openmp_parallel

# The parameters of glibc's mallopt(3), from malloc.h.
_M_TRIM_THRESHOLD = -1  # Free memory above this many bytes goes back to the system. -1: never.
_M_MMAP_THRESHOLD = -3  # A block of at least this many bytes gets a memory mapping of its own.
_M_MMAP_MAX = -4  # At most this many blocks have a mapping of their own.
# The values at which glibc's own tuning settles. mallopt turns that tuning off for good.
_SETTLED_TRIM_THRESHOLD_BYTES = 64 * 2**20
_SETTLED_MMAP_THRESHOLD_BYTES = 32 * 2**20
_DEFAULT_MMAP_MAX = 65536
_TRIM_INTERVAL_SECONDS = 30.0

_MEASUREMENT_SECONDS = 0.2
# The share of its time that a thread waits for a core, above which the cores count as crowded.
_CROWDED_WAITING_SHARE = 0.2
# They count as free again when that share is at most this, in this many measurements in a row.
_FREE_WAITING_SHARE = 0.05
_FREE_MEASUREMENT_COUNT = 3


@contextmanager
def pausing_garbage_collection() -> Iterator[None]:
    """Collect no garbage in the block, and never search the objects that exist at its end.

    Use it around imports. The objects of libraries last until the process ends, and searching them
    for garbage takes about a second.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def start_numba_without_blas() -> None:
    """Initialise numba without its slow import of SciPy's BLAS, which no compiled loop uses."""
    from numba.core.registry import cpu_target

    blas_module = "scipy.linalg.cython_blas"
    if blas_module not in sys.modules:
        # None makes the import fail, and numba then goes on without the module.
        sys.modules[blas_module] = None  # type: ignore[assignment]
        cpu_target.target_context.refresh()
        del sys.modules[blas_module]


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Make glibc's allocator keep freed memory for later tensors. Without glibc, do nothing.

    By default it gives large blocks back to the system, so each training step pays a page fault for
    each page again. Batches of ever new sizes leave holes in the memory that is kept, so a thread
    still gives those back from time to time.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)

    def trim_periodically(stop: threading.Event) -> None:
        while not stop.wait(_TRIM_INTERVAL_SECONDS):
            libc.malloc_trim(0)

    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        with _running_in_background(trim_periodically):
            yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, _SETTLED_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _SETTLED_TRIM_THRESHOLD_BYTES)
        libc.malloc_trim(0)


@contextmanager
def sharing_the_cores() -> Iterator[None]:
    """Stop torch's threads from busy-waiting whenever other programs need the cores.

    Between operations, OpenMP's threads spin and do not sleep. That is faster for a job that runs
    alone, but it starves a second job. This works on Linux with GNU OpenMP, once torch has been
    imported. Otherwise it does nothing.
    """
    schedstat_file = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if not schedstat_file.exists() or openmp_parallel() is None:
        yield
        return
    with _running_in_background(partial(_stop_spinning_when_crowded, schedstat_file)):
        yield


@contextmanager
def _running_in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work(stop)` in a thread. At the block's end, set the event `stop` and wait for it."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _stop_spinning_when_crowded(schedstat_file: Path, stop: threading.Event) -> None:
    """Watch the thread that `schedstat_file` describes, and act whenever it waits for a core."""
    while not stop.is_set():
        waiting_share = _measure_waiting_share(schedstat_file, stop)
        if waiting_share > _CROWDED_WAITING_SHARE and not stop.is_set():
            # An OpenMP team lives as long as the thread that made it, so it needs a new thread.
            team_owner = threading.Thread(
                target=_hold_idle_team, args=(schedstat_file, stop), daemon=True
            )
            team_owner.start()
            team_owner.join()


def _hold_idle_team(schedstat_file: Path, stop: threading.Event) -> None:
    """Start a team of idle OpenMP threads, and return when the cores are free again.

    OpenMP's wait policy cannot be changed once torch has loaded. But OpenMP stops spinning by
    itself while it has more threads than there are cores, and this team makes sure that it has.
    """
    team_size = len(os.sched_getaffinity(0)) + 1
    do_nothing = OpenMPWorker(lambda _: None)
    openmp_parallel()(do_nothing, None, team_size, 0)  # (function, its data, threads, flags)
    while not stop.is_set():
        waiting_shares = [
            _measure_waiting_share(schedstat_file, stop) for _ in range(_FREE_MEASUREMENT_COUNT)
        ]
        if max(waiting_shares) <= _FREE_WAITING_SHARE:
            return


def _measure_waiting_share(schedstat_file: Path, stop: threading.Event) -> float:
    """Wait a moment, and return the share of it that the watched thread waited for a core."""
    waited_before_ns = _read_waiting_nanoseconds(schedstat_file)
    start_ns = time.monotonic_ns()
    stop.wait(_MEASUREMENT_SECONDS)
    waited_ns = _read_waiting_nanoseconds(schedstat_file) - waited_before_ns
    return waited_ns / (time.monotonic_ns() - start_ns)


def _read_waiting_nanoseconds(schedstat_file: Path) -> int:
    """Return a thread's total time in Linux's run queue, which is the file's second field."""
    return int(schedstat_file.read_text().split()[1])
