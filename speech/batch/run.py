"""Working through many recordings, and saving what becomes of each."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from speech.batch.planning import Job, OutputFolder, passed_over, plan_jobs
from speech.batch.summary import (
    FAILED,
    PASSED_OVER,
    SKIPPED,
    SummaryRow,
    summary_row,
    write_summary,
)
from speech.batch.tasks import Aligning, FileResult, Posteriorgrams, Task, failure
from speech.batch.workers import in_processes
from speech.errors import SpeechError, explaining_os_errors, listing, require
from speech.files import user_path, write_text
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.writers import FORMATS
from speech.text.lexicon import save_guesses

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
        skip_existing: bool = False,
    ) -> None:
        require(format in FORMATS, f"The format is one of {', '.join(FORMATS)}, not {format!r}.")
        require(bool(out) or not skip_existing, "`skip_existing` needs `out=DIR`.")
        self._task, self._model, self._source, self._processes = task, model, source, jobs
        self._paths = [*map(user_path, [paths] if isinstance(paths, str | Path) else paths)]
        self._jobs, self._skip_existing = plan_jobs(self._paths, channel), skip_existing
        self._suffix = ".npz" if isinstance(task, Posteriorgrams) else FORMATS[format][0]
        lexicon = task.lexicon if isinstance(task, Aligning) else None
        inputs = filter(None, [source and user_path(source.path), lexicon and lexicon.file])
        self._folder = OutputFolder(user_path(out), self._jobs, inputs) if out else None

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[FileResult]:
        planned, rows, guesses = [*map(self._plan, self._jobs)], [], {}
        with closing(self._work([job for job in planned if isinstance(job, Job)])) as results:
            for job in planned:
                result = self._save(job, next(results)) if isinstance(job, Job) else job
                rows.append(summary_row(result))
                guesses |= getattr(result.value, "guessed", {})
                yield result
        self._sum_up(rows, guesses)

    def _plan(self, job: Job) -> Job | FileResult:
        """A result, if there is no work to do."""
        try:
            done = self._folder and self._folder.path / f"{job.name}{self._suffix}"
            if self._skip_existing and done and done.is_file():
                return FileResult(job.audio, job.channel, path=done)
            job = self._task.prepare(job)
            if self._folder:
                for suffix in [self._suffix, *[".html"] * getattr(self._task, "report", False)]:
                    self._folder.target(job, suffix)
            return job
        except (SpeechError, OSError) as error:
            return failure(job, error)

    def _work(self, jobs: list[Job]) -> Generator[FileResult, None, None]:
        if self._source and (count := min(self._processes, len(jobs))) > 1:
            return in_processes(self._task, self._source, jobs, count)
        return (self._task(self._model, job) for job in jobs)

    def _save(self, job: Job, result: FileResult) -> FileResult:
        if self._folder and not result.error:
            result.path = self._folder.path / f"{job.name}{self._suffix}"
            with explaining_os_errors():
                result.value.save(result.path)
                if result.page:
                    write_text(result.path.with_suffix(".html"), result.page)
        return result

    def _sum_up(self, rows: list[SummaryRow], guesses: dict[str, str]) -> None:
        if others := passed_over(self._paths):
            message = "Passed over %d files whose names are not a recording's: %s"
            logger.warning(message, len(others), listing(others))
        if self._folder is None:
            return
        folder, counts = self._folder.path, Counter(row.outcome for row in rows)
        if written := len(rows) - counts[FAILED] - counts[SKIPPED]:
            logger.info("Wrote %d of %d files to %s", written, len(rows), folder)
        if counts[SKIPPED]:
            logger.info("Skipped %d recordings that have a result already", counts[SKIPPED])
        if path := save_guesses({word: own.split() for word, own in guesses.items()}, folder):
            message = "%d words are not in the dictionary: %s. Correct %s, and give it as %s."
            logger.warning(message, len(guesses), listing([*guesses]), path, "`dictionary`")
        if len(rows := rows + [SummaryRow(str(path), "", PASSED_OVER) for path in others]) > 1:
            logger.info("Each one's outcome is in %s, worst first", write_summary(folder, rows))
