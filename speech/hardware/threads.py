"""Working with torch's OpenMP threads, which spin for milliseconds in wait for the next operation.

That makes a lone job quick. But it starves any other threads on the same cores: a second pool of
our own, or a second job.
"""

import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LOOK_EVERY = 0.2  # seconds
_CROWDED, _CALM = 0.2, 0.05  # the share of its time that a thread waits for a core

_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def _openmp_parallel() -> Any:
    """The entry point of the OpenMP runtime that torch has loaded, or None."""
    parallel = (
        getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
    )
    if parallel is not None:
        parallel.argtypes = [_Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def run_jobs(job: Callable[[int], None], count: int, threads: int) -> None:
    """Run jobs that release the GIL side by side, on torch's own threads where that is possible."""
    waiting = iter(range(count))
    errors: list[BaseException] = []

    def work(_: object) -> None:
        try:
            for index in waiting:
                job(index)
        except BaseException as error:  # Nothing may be raised through a C callback.
            errors.append(error)

    if threads == 1:
        work(None)
    elif (parallel := _openmp_parallel()) is not None:
        parallel(_Worker(work), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(work, range(threads))
    if errors:
        raise errors[0]
    if next(waiting, None) is not None:
        raise KeyboardInterrupt  # It struck as the callback was entered, and ctypes dropped it.


@contextmanager
def sharing_the_cores() -> Iterator[None]:
    """On Linux, stop the spinning for as long as this thread has to queue for a core."""
    record = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if not record.exists() or _openmp_parallel() is None:
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(record, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _watch(record: Path, done: threading.Event) -> None:
    def waiting_share() -> float:
        before, started = int(record.read_text().split()[1]), time.monotonic_ns()
        done.wait(_LOOK_EVERY)
        return (int(record.read_text().split()[1]) - before) / (time.monotonic_ns() - started)

    def hold_idle_team() -> None:
        # OpenMP's wait policy is fixed once torch has loaded. But it stops spinning by itself
        # while it has more threads than cores, and this team lives as long as this thread.
        _openmp_parallel()(_Worker(lambda _: None), None, len(os.sched_getaffinity(0)) + 1, 0)
        while not done.is_set() and max(waiting_share() for _ in range(3)) > _CALM:
            pass

    while not done.is_set():
        if waiting_share() > _CROWDED and not done.is_set():
            holder = threading.Thread(target=hold_idle_team, daemon=True)
            holder.start()
            holder.join()
