"""Run the jobs of a batch in several processes, each of which loads its own copy of the model.

The processes come from loky. Unlike multiprocessing, it does not run the user's script again in
each worker, so that script needs no `if __name__ == "__main__"`.
"""

import functools
import multiprocessing.resource_tracker
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from speech.errors import (
    SpeechError,
    get_setting_names,
    naming_settings,
    setting,
    translate_inference_memory_errors,
)
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.batch.jobs import Job
from speech.inference.batch.process import FileProcessor, FileResult

# Results are returned in order. With this many jobs queued for each worker, the others stay busy
# while one has a long recording.
_QUEUED_JOBS_PER_WORKER = 16

# loky starts Python with `-m` or `-c`, which both search the current folder for modules first. A
# user's signal.py or random.py there would replace the standard module. This variable turns that
# off. Once it has started, a worker takes over the main process's `sys.path`.
_SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"
_ENVIRONMENT_LOCK = threading.Lock()  # Batches in several threads may set that variable at once.

# ---- In the main process ----


def run_in_workers(
    processor: FileProcessor, model_source: ModelSource, jobs: Iterable[Job], worker_count: int
) -> Iterator[FileResult]:
    """Yield the result of each job, in order. Closing the iterator stops the workers."""
    pending: deque[Future[FileResult]] = deque()
    try:
        with _start_workers(processor, model_source, worker_count) as pool:
            for job in jobs:
                pending.append(pool.submit(_run_job, job, get_setting_names()))
                if len(pending) > _QUEUED_JOBS_PER_WORKER * worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except BrokenExecutor:
        raise SpeechError(
            "A worker was killed, perhaps for lack of memory. "
            f"Go on with fewer {setting('jobs')}, and {setting('skip_existing')}."
        ) from None


@contextmanager
def _start_workers(
    processor: FileProcessor, model_source: ModelSource, worker_count: int
) -> Iterator[Executor]:
    """Yield a pool of workers that share the cores. They exit at once when the block ends.

    Each worker exits when a pipe is closed. Only this process holds the pipe's write end, so the
    workers also exit if this process is killed.
    """
    import loky  # Only a batch with several processes needs it.

    _start_resource_trackers()
    read_end, write_end = loky.backend.get_context().Pipe(duplex=False)
    threads_per_worker = max(loky.cpu_count() // worker_count, 1)
    pool = loky.ProcessPoolExecutor(
        worker_count,
        initializer=_set_up_worker,
        initargs=(processor, model_source, read_end),
        env={"OMP_NUM_THREADS": str(threads_per_worker), _SAFE_PATH_VARIABLE: "1"},
    )
    try:
        yield pool
    finally:
        write_end.close()
        pool.shutdown()


def _start_resource_trackers() -> None:
    """Start the processes that clean up after a pool, with the current folder off their path.

    loky would otherwise start them itself. They get this process's environment and not the pool's,
    so the variable is set here for a moment.
    """
    from loky.backend import resource_tracker as loky_tracker

    with _ENVIRONMENT_LOCK:
        previous_value = os.environ.get(_SAFE_PATH_VARIABLE)
        os.environ[_SAFE_PATH_VARIABLE] = "1"
        try:
            loky_tracker.ensure_running()
            if os.name == "posix":  # There, loky also uses the standard library's tracker.
                multiprocessing.resource_tracker.ensure_running()
        finally:
            if previous_value is None:
                del os.environ[_SAFE_PATH_VARIABLE]
            else:
                os.environ[_SAFE_PATH_VARIABLE] = previous_value


# ---- In a worker ----

_processor: FileProcessor
_model_source: ModelSource


def _set_up_worker(processor: FileProcessor, model_source: ModelSource, pipe: Connection) -> None:
    """Keep what all jobs share, and make this process exit when the main process closes `pipe`."""
    global _processor, _model_source
    _processor = processor
    _model_source = model_source
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process handles Ctrl-C.
    threading.Thread(target=_exit_when_closed, args=(pipe,), daemon=True).start()


def _exit_when_closed(pipe: Connection) -> None:
    with suppress(EOFError):
        pipe.recv()  # Nothing is ever sent.
    os._exit(0)


def _run_job(job: Job, setting_names: Mapping[str, str]) -> FileResult:
    """Run one job. `setting_names` lets its messages name settings as the user typed them."""
    with naming_settings(setting_names):
        return _processor.process(_load_model(), job)


@functools.cache
def _load_model() -> AcousticModel:
    """Return this worker's model.

    The first job loads it, because loky passes a job's error on to the main process. For an error
    in `_set_up_worker`, it would only print a traceback.
    """
    try:
        with translate_inference_memory_errors():
            return _model_source.load()
    except SpeechError as error:
        raise SpeechError(
            f"Each of the {setting('jobs')} loads a copy of the model, and one failed. {error}"
        ) from error
