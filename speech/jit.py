"""Make Python loops fast on the CPU: compile them with numba, and run them on several threads.

A function decorated with `compiled` releases the global interpreter lock (GIL), which is what lets
`run_in_parallel` run several calls of it at the same time.

Compiling takes seconds, so a process that has to compile says so in the log, once. A process that
finds all machine code in numba's cache on disk says nothing.
"""

import ctypes
import functools
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# The C type of the function that each OpenMP thread runs: void (*)(void *data).
OpenMPWorker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# The LLVM fast-math flags that allow reordered sums, fused multiply-adds, multiplication by a
# reciprocal, and ignoring the sign of zero. The flags that assume no NaN or infinity are left out.
_FAST_MATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}

logger = logging.getLogger(__name__)


def compiled(vectorise: bool = False, inline: bool = False) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function with numba at its first call.

    The machine code is cached on disk for later processes. `vectorise` lets the compiler reorder
    floating-point sums, so that it can use vector instructions. NaN and infinity still work.
    `inline` puts the function's code into each compiled caller, which `vectorise` also does.
    """
    import numba  # It is slow to import, and not every command needs it.

    options = {
        "nogil": True,
        "error_model": "numpy",  # A division by zero gives infinity or NaN, and raises no error.
        "fastmath": _FAST_MATH_FLAGS if vectorise else False,
        # Inlining makes every process round alike. When one compiled function calls another, numba
        # copies the callee into the caller, and may order the copy's sums differently. Without
        # inlining, the compiling process runs the original, and those that load the cache the copy.
        "forceinline": vectorise or inline,
    }

    def decorate(function: Function) -> Function:
        try:
            dispatcher = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the package's folder nor the home folder is writable.
            dispatcher = numba.njit(**options)(function)
        _register_compilation_listener().functions.add(function)
        return dispatcher

    return decorate


@functools.cache
def _register_compilation_listener() -> Any:
    """Return this process's listener, which logs when numba first compiles one of its `functions`.

    numba sends the event "numba:compile" only after it has failed to find a function in its cache.
    That happens after installing or updating, and on another kind of processor.
    """
    from numba.core import event

    class CompilationListener(event.Listener):
        def __init__(self) -> None:
            # Other libraries use numba too, and may compile something small in every process.
            self.functions: set[Callable[..., Any]] = set()
            self.has_logged = False

        def on_start(self, compilation: event.Event) -> None:
            if compilation.data["dispatcher"].py_func in self.functions and not self.has_logged:
                self.has_logged = True
                # Worker processes show only warnings, so they do not each repeat this message.
                logger.info(
                    "Compiling for this processor. That takes some seconds, usually only once."
                )

        def on_end(self, compilation: event.Event) -> None:
            """Do nothing. numba requires this method."""

    listener = CompilationListener()
    event.register("numba:compile", listener)
    return listener


def run_in_parallel(job: Callable[[int], None], job_count: int, threads: int) -> None:
    """Call `job(0)` to `job(job_count - 1)` on `threads` threads. Raise the first error, if any.

    The jobs must release the GIL. They run on torch's OpenMP threads where that is possible,
    because new threads would compete with torch's for the CPU cores.
    """
    remaining_indices = iter(range(job_count))  # All threads take their next job from this.
    errors: list[BaseException] = []

    def run_jobs(_unused_data: object) -> None:
        try:
            for index in remaining_indices:
                if errors:  # Another thread has failed.
                    return
                job(index)
        except BaseException as error:  # An exception cannot pass through a C callback.
            errors.append(error)

    if threads == 1:
        run_jobs(None)
    else:
        _run_on_each_thread(run_jobs, threads)
    if errors:
        raise errors[0]
    if next(remaining_indices, None) is not None:
        # Jobs are left only if Ctrl-C came just as `run_jobs` was entered, before its `try`.
        # ctypes discards an exception that is raised there.
        raise KeyboardInterrupt


def _run_on_each_thread(worker: Callable[[object], None], threads: int) -> None:
    """Call `worker` once on each of `threads` threads, and wait until all calls have returned."""
    gomp_parallel = find_gomp_parallel()
    if gomp_parallel is None:
        with ThreadPoolExecutor(threads) as pool:
            pool.map(worker, range(threads))
    else:
        gomp_parallel(OpenMPWorker(worker), None, threads, 0)


@functools.cache
def find_gomp_parallel() -> Any:
    """Return the C function `GOMP_parallel(worker, data, thread_count, flags)`, or None.

    It runs `worker(data)` once on each of `thread_count` threads. It belongs to the GNU OpenMP
    runtime, which torch loads on Linux, so import torch before calling this.
    """
    if sys.platform != "linux":
        return None
    gomp_parallel = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if gomp_parallel is not None:
        gomp_parallel.argtypes = [OpenMPWorker, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        gomp_parallel.restype = None
    return gomp_parallel
