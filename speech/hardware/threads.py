"""Running jobs on torch's OpenMP threads. They spin while idle, so a second pool would starve."""

import ctypes
import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def openmp_parallel() -> Any:
    """The entry point of the OpenMP runtime that torch has loaded, or None."""
    parallel = (
        getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
    )
    if parallel is not None:
        parallel.argtypes = [Worker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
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
    elif (parallel := openmp_parallel()) is not None:
        parallel(Worker(work), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(work, range(threads))
    if errors:
        raise errors[0]
    if next(waiting, None) is not None:
        raise KeyboardInterrupt  # It struck as the callback was entered, and ctypes dropped it.
