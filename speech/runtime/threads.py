"""Run jobs that release the GIL side by side, on torch's own threads where that is possible.

After each operation, torch's OpenMP workers spin for milliseconds in wait for the next. A second
pool would share the cores with that spinning, which cost the 4 × 256 step a quarter of its time.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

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
