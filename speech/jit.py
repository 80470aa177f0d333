"""Compile a loop with numba on first use, and keep the machine code for later processes."""

import ctypes
import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def compiled(vectorise: bool = False) -> Callable[[F], F]:
    """`vectorise` lets sums be reordered. NaN and infinity keep their meaning either way."""
    import numba

    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract", "arcp", "nsz"} if vectorise else False,
        # A caller gets its own copy of what it calls, with the sums reordered again. The process
        # that compiled it would run the original, and round otherwise than all later ones.
        "forceinline": vectorise,
    }

    def decorate(function: F) -> F:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the package nor the home folder is writable.
            return numba.njit(**options)(function)

    return decorate


OpenMPWorker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def openmp_parallel() -> Any:
    """The entry point of the OpenMP runtime that torch has loaded, or None."""
    parallel = (
        getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
    )
    if parallel is not None:
        parallel.argtypes = [OpenMPWorker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def run_in_parallel(job: Callable[[int], None], count: int, threads: int) -> None:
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
        parallel(OpenMPWorker(work), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(work, range(threads))
    if errors:
        raise errors[0]
    if next(waiting, None) is not None:
        raise KeyboardInterrupt  # It struck as the callback was entered, and ctypes dropped it.
