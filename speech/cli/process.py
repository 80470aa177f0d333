"""What a command does to its whole process: the exit status, and tuning for speed.

`run_command` runs every command, so that a user's mistake ends in a short message and an exit
status, and not in a traceback. The other functions make a command faster, and change no result.
They tune the garbage collector, the memory allocator and torch's threads.

Only the commands use this file, because a library must not change the process of the program that
imports it.
"""

import ctypes
import gc
import io
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from speech.errors import SpeechError, naming_settings, translate_os_errors
from speech.jit import OpenMPWorker, find_gomp_parallel
from speech.logs import console_log

# By the shell's convention, a process stopped by signal N exits with status 128 + N.
SIGNAL_STATUS_BASE = 128

# The parameters of glibc's mallopt(3), from malloc.h.
_M_TRIM_THRESHOLD = -1  # Free memory above this many bytes goes back to the system. -1: never.
_M_MMAP_THRESHOLD = -3  # A block of at least this many bytes gets a memory mapping of its own.
_M_MMAP_MAX = -4  # At most this many blocks have a mapping of their own.
# glibc normally raises both thresholds by itself, up to these limits. Calling mallopt turns that
# off permanently, so these are the values to restore.
_RESTORED_TRIM_THRESHOLD_BYTES = 64 * 2**20
_RESTORED_MMAP_THRESHOLD_BYTES = 32 * 2**20
_DEFAULT_MMAP_MAX = 65536
_TRIM_INTERVAL_SECONDS = 30.0  # How often unused memory is returned to the system.

_MEASUREMENT_SECONDS = 0.2  # The duration of one measurement of a thread's waiting time.
# The cores count as overloaded if a thread waits for one for more than this fraction of the time.
_OVERLOADED_WAITING_FRACTION = 0.2
# They count as free again when that fraction is at most this, in this many measurements in a row.
_FREE_WAITING_FRACTION = 0.05
_FREE_MEASUREMENT_COUNT = 3


def run_command(command: Callable[[], int | None], setting_names: Mapping[str, str]) -> int:
    """Call `command`, print its log messages to standard error, and return the exit status.

    `command` returns its status, or None for success. A SpeechError is printed and gives status 1.
    Any other exception is a bug, and keeps its traceback. `setting_names` maps a Python argument to
    what the user types, as in `{"plugins": "--plugin"}`, so that error messages can show that.
    """
    _discard_closed_outputs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected output may default to ASCII.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with naming_settings(setting_names), console_log(), translate_os_errors():
            return command() or 0
    except SpeechError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The next program in a pipe, such as `head`, has stopped reading.
        sys.stdout = None  # Otherwise Python would fail again when it flushes at exit.
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return SIGNAL_STATUS_BASE + signal.SIGINT


def _discard_closed_outputs() -> None:
    """Send standard output or error to the null device if the shell has closed it, as `>&-` does.

    Python sets such a stream to None, on which the progress bar and the workers' pool would fail.
    """
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115


# ---- Starting quickly ----


@contextmanager
def pausing_garbage_collection() -> Iterator[None]:
    """Pause garbage collection in the block, then exclude all existing objects from collection.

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


# ---- Tuning the allocator and the threads while a command runs ----


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Make glibc's allocator keep freed memory for later tensors. Without glibc, do nothing.

    By default it gives large blocks back to the system, so every training step causes the same page
    faults again. Batches of varying size fragment the memory that is kept, so a background thread
    still returns the unused parts from time to time.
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
        libc.mallopt(_M_MMAP_THRESHOLD, _RESTORED_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _RESTORED_TRIM_THRESHOLD_BYTES)
        libc.malloc_trim(0)


@contextmanager
def sharing_the_cores() -> Iterator[None]:
    """Stop torch's threads from busy-waiting whenever other programs need the cores.

    Between operations, OpenMP's threads spin (wait in a loop) and do not sleep. That is faster for
    a job that runs alone, but it takes CPU time from a second job. This works on Linux with GNU
    OpenMP, once torch has been imported. Otherwise it does nothing.
    """
    # Linux's scheduler statistics for this thread.
    schedstat_file = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
    if not schedstat_file.exists() or find_gomp_parallel() is None:
        yield
        return
    with _running_in_background(partial(_stop_spinning_when_overloaded, schedstat_file)):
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


def _stop_spinning_when_overloaded(schedstat_file: Path, stop: threading.Event) -> None:
    """Stop OpenMP's spinning whenever the thread of `schedstat_file` waits too long for a core."""
    while not stop.is_set():
        waiting_fraction = _measure_waiting_fraction(schedstat_file, stop)
        if waiting_fraction > _OVERLOADED_WAITING_FRACTION and not stop.is_set():
            # An OpenMP team (a pool of threads) lasts as long as the thread that made it. A new
            # thread makes this team, so that the team ends when the cores are free.
            team_owner = threading.Thread(
                target=_hold_idle_team, args=(schedstat_file, stop), daemon=True
            )
            team_owner.start()
            team_owner.join()


def _hold_idle_team(schedstat_file: Path, stop: threading.Event) -> None:
    """Start a team of idle OpenMP threads, and return when the cores are free again.

    OpenMP's wait policy cannot be changed once torch has loaded. But OpenMP stops spinning by
    itself while it has more threads than there are cores, and this team adds enough threads.
    """
    team_size = len(os.sched_getaffinity(0)) + 1
    do_nothing = OpenMPWorker(lambda _: None)
    find_gomp_parallel()(do_nothing, None, team_size, 0)  # (function, its data, threads, flags)
    while not stop.is_set():
        waiting_fractions = [
            _measure_waiting_fraction(schedstat_file, stop) for _ in range(_FREE_MEASUREMENT_COUNT)
        ]
        if max(waiting_fractions) <= _FREE_WAITING_FRACTION:
            return


def _measure_waiting_fraction(schedstat_file: Path, stop: threading.Event) -> float:
    """Return the fraction of the next `_MEASUREMENT_SECONDS` that a thread waits for a core."""
    waited_before_ns = _read_waiting_nanoseconds(schedstat_file)
    start_ns = time.monotonic_ns()
    stop.wait(_MEASUREMENT_SECONDS)
    waited_ns = _read_waiting_nanoseconds(schedstat_file) - waited_before_ns
    return waited_ns / (time.monotonic_ns() - start_ns)


def _read_waiting_nanoseconds(schedstat_file: Path) -> int:
    """Return a thread's total time in Linux's run queue, which is the file's second field."""
    return int(schedstat_file.read_text().split()[1])
