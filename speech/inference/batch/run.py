"""Working through many recordings, and saving what becomes of each.

Running a task on many recordings in several processes, each with its own copy of the model.
"""

import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from speech.errors import (
    SpeechError,
    format_list,
    get_setting_names,
    is_full_disk,
    naming_settings,
    require,
    setting,
    translate_os_errors,
)
from speech.files import expand_path
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.batch.jobs import Job, passed_over, plan_jobs
from speech.inference.batch.output import OutputFolder
from speech.inference.batch.summary import (
    FAILED,
    PASSED_OVER,
    SummaryRow,
    summary_row,
    write_summary,
)
from speech.inference.tasks import Aligning, FileResult, Posteriorgrams, Task, failure
from speech.inference.writers import FORMATS, writer_for
from speech.text.lexicon import save_oov_dictionary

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


Paths = str | Path | Iterable[str | Path]

logger = logging.getLogger(__name__)


class Batch:
    """Loop over it to do the work. `paths` are files and folders, and `jobs` counts processes."""

    def __init__(
        self,
        task: Task,
        model: AcousticModel,
        source: ModelSource | None,
        paths: Paths,
        *,
        channel: int | str | None = None,
        jobs: int = 1,
        out: str | Path | None = None,
        format: str = "textgrid",
        level: str = "phones",
        skip_existing: bool = False,
    ) -> None:
        require(format in FORMATS, f"The format is one of {', '.join(FORMATS)}, not {format!r}.")
        require(
            bool(out) or not skip_existing,
            f"{setting('skip_existing')} needs {setting('out', 'DIR')}.",
        )
        self._task, self._model, self._source, self._processes = task, model, source, jobs
        self._paths = [*map(expand_path, [paths] if isinstance(paths, str | Path) else paths)]
        self._jobs = plan_jobs(self._paths, channel, isinstance(task, Aligning))
        self._skip_existing = skip_existing
        suffix = ".npz" if isinstance(task, Posteriorgrams) else FORMATS[format][0]
        writer_for(Path(f"result{FORMATS[format][0]}"), level)
        lexicon = task.lexicon if isinstance(task, Aligning) else None
        inputs = [
            expand_path(own)
            for own in (source.path if source else None, lexicon.file if lexicon else None)
            if own
        ]
        self._folder = (
            OutputFolder(expand_path(out), suffix, level, self._jobs, inputs) if out else None
        )

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[FileResult]:
        planned, rows, oov_pronunciations = [*map(self._plan, self._jobs)], [], dict[str, str]()
        if self._folder:
            self._folder.remove_leftovers(self._jobs)
        with closing(self._work([job for job in planned if isinstance(job, Job)])) as results:
            for job, plan in zip(self._jobs, planned, strict=True):
                result = self._save(plan, next(results)) if isinstance(plan, Job) else plan
                rows.append(row := summary_row(result))
                if self._folder and result.path and (record := self._folder.record(job)):
                    rows[-1] = SummaryRow(*record.row)._replace(audio=row.audio, result=row.result)
                    oov_pronunciations |= record.guessed
                yield result
        self._sum_up(
            rows, oov_pronunciations, sum(not isinstance(p, Job) and not p.error for p in planned)
        )

    def _plan(self, job: Job) -> Job | FileResult:
        """A result, if there is no work to do."""
        try:
            words_file = self._folder.words_file(job) if self._folder else None
            job = self._task.prepare(replace(job, words_file=words_file))
            return self._folder.plan(job, self._skip_existing) if self._folder else job
        except (SpeechError, OSError) as error:
            return failure(job, error)

    def _work(self, jobs: list[Job]) -> Generator[FileResult, None, None]:
        if self._source and (count := min(self._processes, len(jobs))) > 1:
            return in_processes(self._task, self._source, jobs, count)
        return (self._task(self._model, job) for job in jobs)

    def _save(self, job: Job, result: FileResult) -> FileResult:
        if self._folder and not result.error:
            try:
                with translate_os_errors(self._folder.path):
                    self._folder.save(job, result)
            except SpeechError as error:
                if is_full_disk(error.__cause__):
                    raise SpeechError(
                        f"{error} Then go on with {setting('skip_existing')}."
                    ) from error
                return failure(job, SpeechError(f"its result cannot be written to {error}"))
        return result

    def _sum_up(
        self, rows: list[SummaryRow], oov_pronunciations: dict[str, str], skipped: int
    ) -> None:
        if others := passed_over(self._paths):
            message = "Passed over %d files whose names are not a recording's: %s"
            logger.warning(message, len(others), format_list(others))
        if self._folder is None:
            return
        folder = self._folder.path
        if written := sum(row.outcome != FAILED for row in rows) - skipped:
            logger.info("Wrote %d of %d files to %s", written, len(rows), folder)
        if skipped:
            logger.info("Skipped %d recordings that have a result already", skipped)
        if path := save_oov_dictionary(
            {word: own.split() for word, own in oov_pronunciations.items()}, folder
        ):
            message = "%d words are not in the dictionary: %s. Correct %s, and give it as %s."
            logger.warning(
                message,
                len(oov_pronunciations),
                format_list([*oov_pronunciations]),
                path,
                setting("dictionary"),
            )
        if len(rows := rows + [SummaryRow(str(path), "", PASSED_OVER) for path in others]) > 1:
            logger.info("Each one's outcome is in %s, worst first", write_summary(folder, rows))
