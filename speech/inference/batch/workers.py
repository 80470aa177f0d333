"""Running a task on many recordings in several processes, each with its own copy of the model."""

import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from multiprocessing.connection import Connection

from speech.errors import SpeechError, get_setting_names, naming_settings, setting
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.batch.jobs import Job
from speech.inference.tasks import FileResult, Task

_AHEAD = 16  # Jobs for each worker, so that one long recording does not leave the others idle.
_own: tuple[Task, AcousticModel]


def in_processes(
    task: Task, source: ModelSource, jobs: Iterable[Job], count: int
) -> Generator[FileResult, None, None]:
    """The results are in order. Unlike multiprocessing, loky does not run the user's script."""
    import loky

    lifeline, held_open = loky.backend.get_context().Pipe(duplex=False)
    threads = {"OMP_NUM_THREADS": str(max(loky.cpu_count() // count, 1))}
    pool = loky.ProcessPoolExecutor(
        count, initializer=_start, initargs=(task, source, lifeline), env=threads
    )
    waiting = deque[Future[FileResult]]()
    try:
        for job in jobs:
            waiting.append(pool.submit(_work, job, get_setting_names()))
            if len(waiting) > _AHEAD * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BrokenExecutor:
        raise SpeechError(
            f"A worker was killed, perhaps for lack of memory. Go on with fewer "
            f"{setting('jobs')}, and "
            f"{setting('skip_existing')}."
        ) from None
    finally:
        held_open.close()
        pool.shutdown()


def _start(task: Task, source: ModelSource, lifeline: Connection) -> None:
    def end_with_the_parent() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    global _own
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=end_with_the_parent, daemon=True).start()
    _own = task, source.load()


def _work(job: Job, setting_names: Mapping[str, str]) -> FileResult:
    task, model = _own
    with naming_settings(setting_names):
        return task(model, job)
