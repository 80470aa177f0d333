"""Batch: run a task on many recordings, save the results, and sum up.

`Batch.__iter__` shows the steps in order. With `jobs` above 1, the task runs in the processes of
workers.py. The results are always saved by the main process.
"""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from speech.audio.tracks import check_track_number
from speech.errors import (
    SpeechError,
    format_count,
    format_list,
    is_full_disk,
    require,
    setting,
    translate_os_errors,
)
from speech.files import expand_path, short_digest
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.batch.jobs import EACH_CHANNEL, Job, find_unknown_files, list_jobs
from speech.inference.batch.output import Inputs, OutputFolder
from speech.inference.batch.process import FileProcessor, FileResult, make_failure
from speech.inference.batch.provenance import SavedFiles
from speech.inference.batch.summary import (
    FAILED,
    PASSED_OVER,
    SummaryRow,
    make_summary_row,
    write_summary,
)
from speech.inference.batch.table import Table, open_table
from speech.inference.batch.workers import run_in_workers
from speech.inference.checks import parse_path, parse_paths
from speech.inference.writers import FORMATS, get_format
from speech.text.lexicon import OOV_DICTIONARY_NAME, save_pronunciations
from speech.text.phone_map import PHONE_MAP_NAME, merge_tones

Paths = str | Path | Iterable[str | Path]

logger = logging.getLogger(__name__)


class Batch:
    """The work on many recordings. Loop over it to do the work and get a FileResult for each.

    The results come in the order of `paths`. `Recognizer` documents the options.
    """

    def __init__(
        self,
        processor: FileProcessor,
        model: AcousticModel,
        model_source: ModelSource | None,
        model_digest: str,
        paths: Paths,
        *,
        channel: int | str | None = None,
        track: int | None = None,
        jobs: int = 1,
        out: str | Path | None = None,
        format: str = "textgrid",
        level: str = "phones",
        skip_existing: bool = False,
        table: str | Path | None = None,
    ) -> None:
        """Check the options and find the recordings.

        Workers load their copies of `model` from `model_source`. `model_digest` is a hash of the
        model's files, which shows whether a saved result came from this model.
        """
        output_format = get_format(format)
        output_format.check_level(level)
        require(isinstance(jobs, Integral), f"{setting('jobs')} is a whole number, not {jobs!r}.")
        require(
            not isinstance(channel, str) or channel.lower() == EACH_CHANNEL,
            f"{setting('channel')} is a whole number or {EACH_CHANNEL!r}, not {channel!r}.",
        )
        check_track_number(track)
        require(
            bool(out) or not skip_existing,
            f"{setting('skip_existing')} needs {setting('out', 'DIR')}.",
        )
        task = processor.task
        suffix = task.fixed_suffix or output_format.suffix
        self._processor = replace(processor, output_suffix=suffix)
        self._model = model
        self._model_source = model_source
        self._max_workers = jobs  # The option `jobs` counts processes, and not Job objects.
        self._skip_existing = skip_existing

        needs_transcript = task.transcript_kind is not None
        self._level = level if needs_transcript else "phones"  # Only a transcript gives words.
        self._paths = parse_paths(paths, "paths")
        self._jobs = list_jobs(self._paths, channel, track, needs_transcript)
        self._folder = None
        self._table_path = parse_path(table, "table") if table else None
        if not out and not table:
            return
        inputs = Inputs(self._jobs, self._list_other_inputs())
        if out:
            settings = (model_digest, task.describe_options(), self._level, processor.tiers, track)
            self._folder = OutputFolder(
                parse_path(out, "out"),
                suffix,
                output_format,
                self._level,
                inputs,
                settings_digest=short_digest(repr(settings)),
                has_table=bool(table),
            )
        if self._table_path:
            self._check_table_path(self._table_path, inputs)

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[FileResult]:
        # 1. Find the transcripts, and plan each job. A plan is a Job that is ready to run, or the
        # FileResult of a job that is skipped or cannot be done.
        plans = [self._plan(job) for job in self._jobs]
        jobs_to_run = [plan for plan in plans if isinstance(plan, Job)]
        if self._folder:
            self._folder.remove_leftovers(self._jobs)

        # 2. Run the jobs that are ready, and save each result as it comes.
        summary = _BatchSummary(self._folder)
        with self._open_table() as table, closing(self._run_jobs(jobs_to_run)) as results:
            for job, plan in zip(self._jobs, plans, strict=True):
                result = self._save(plan, next(results)) if isinstance(plan, Job) else plan
                summary.add(job, result)
                if table and not result.error:
                    table.add(self._get_csv(job, result))
                yield result

        # 3. Tell the user what was done, and write the files that cover the whole batch.
        summary.finish(find_unknown_files(self._paths))

    def _list_other_inputs(self) -> list[Path]:
        """Return the files of the model and of the lexicon, which no result may replace."""
        files = []
        if self._model_source:
            files.append(expand_path(self._model_source.path))
        return files + self._processor.task.input_files

    def _check_table_path(self, path: Path, inputs: Inputs) -> None:
        """Raise a ConfigError unless the batch has rows, and they may be written to this file."""
        option = setting("table")
        require(
            not self._processor.task.fixed_suffix, f"This result has no rows. Leave out {option}."
        )
        is_csv_file = path.suffix.lower() == ".csv" and not path.is_dir()
        require(is_csv_file, f"{path}: {option} takes the name of a .csv file.")
        inputs.add_enclosing_corpus(path.parent)
        inputs.refuse_corpus_folder(path.parent, "table")
        result_paths = map(self._folder.get_result_path, self._jobs) if self._folder else ()
        is_result = path.resolve() in (result_path.resolve() for result_path in result_paths)
        is_earlier_table = self._get_saved_files(path).read_provenance(path) is not None
        is_users_file = path.exists() and not is_earlier_table and inputs.is_beside_recording(path)
        require(
            not (is_result or is_users_file or path in inputs),
            f"{path}: an input, a file beside a recording, or the result of one recording. "
            f"Choose another {option}.",
        )

    def _get_saved_files(self, table_path: Path) -> SavedFiles:
        """Return what keeps the table's provenance: the output folder, or the table's own."""
        return SavedFiles(self._folder.path if self._folder else table_path.parent)

    def _open_table(self) -> AbstractContextManager[Table | None]:
        """Return a context that gives the batch's table, if it has one, and saves it at the end."""
        if self._table_path is None:
            return nullcontext()
        return open_table(self._table_path, self._get_saved_files(self._table_path))

    def _get_csv(self, job: Job, result: FileResult) -> str:
        """Return a result as CSV. The provenance of a skipped one has kept that text."""
        if not result.is_skipped:
            return FORMATS["csv"].render(result.value, self._level)
        provenance = self._folder.read_provenance(job) if self._folder else None
        return provenance.table if provenance else ""

    def _plan(self, job: Job) -> Job | FileResult:
        """Return the job ready to run, or its result if it is skipped or cannot be done."""
        try:
            if self._folder is None:
                return self._processor.prepare(job, whisper_transcript=None)
            job = self._processor.prepare(job, self._folder.get_whisper_transcript_path(job))
            return self._folder.plan(job, self._skip_existing)
        except (SpeechError, OSError) as error:
            return make_failure(job, error)

    def _run_jobs(self, jobs: list[Job]) -> Generator[FileResult, None, None]:
        """Yield the result of each job, from this process or from workers."""
        worker_count = min(self._max_workers, len(jobs))
        if self._model_source and worker_count > 1:
            yield from run_in_workers(self._processor, self._model_source, jobs, worker_count)
        else:
            for job in jobs:
                yield self._processor.process(self._model, job)

    def _save(self, job: Job, result: FileResult) -> FileResult:
        """Save a result, and return it. If it cannot be saved, return a failure in its place."""
        if self._folder is None or result.error:
            return result
        try:
            with translate_os_errors(self._folder.path):
                self._folder.save(job, result)
        except SpeechError as error:
            if is_full_disk(error.__cause__):  # All the other results would fail too.
                raise SpeechError(f"{error} Then go on with {setting('skip_existing')}.") from error
            return make_failure(job, SpeechError(f"its result cannot be written to {error}"))
        return result


class _BatchSummary:
    """Collects what is reported at the end of a batch, without keeping the results in memory."""

    def __init__(self, folder: OutputFolder | None) -> None:
        self._folder = folder
        self._rows: list[SummaryRow] = []
        self._skipped_count = 0
        self._oov_pronunciations: dict[str, str] = {}
        self._phone_map: dict[str, str] = {}

    def add(self, job: Job, result: FileResult) -> None:
        """Count a job's result."""
        row = make_summary_row(result)
        if result.is_skipped:
            self._skipped_count += 1
        # The provenance also describes a skipped result. So a batch that is stopped and continued
        # ends with the same files as an unbroken one.
        provenance = self._folder.read_provenance(job) if self._folder and result.path else None
        if provenance:
            row = SummaryRow(*provenance.row)._replace(audio=row.audio, result=row.result)
            self._oov_pronunciations |= provenance.guessed
            self._phone_map |= provenance.phone_map
        self._rows.append(row)

    def finish(self, unknown_files: Sequence[Path]) -> None:
        """Log the counts. In an output folder, also write the files for the whole batch."""
        if unknown_files:
            logger.warning(
                "Passed over %s without the suffix of a recording: %s",
                format_count(len(unknown_files), "file"),
                format_list(unknown_files),
            )
        if self._folder is None:
            return
        folder = self._folder.path
        written_count = sum(row.outcome != FAILED for row in self._rows) - self._skipped_count
        if written_count:
            logger.info("Wrote %d of %d files to %s", written_count, len(self._rows), folder)
        if self._skipped_count:
            logger.info(
                "Skipped %s with an up-to-date result",
                format_count(self._skipped_count, "recording"),
            )
        self._save_oov_words(folder)
        self._save_phone_map(folder)
        rows = self._rows + [SummaryRow(str(file), "", PASSED_OVER) for file in unknown_files]
        if len(rows) > 1:  # A single file needs no summary.
            summary_path = write_summary(folder, rows)
            logger.info("Each one's outcome is in %s, worst first", summary_path)

    def _save_oov_words(self, folder: Path) -> None:
        """Write any out-of-vocabulary (OOV) words as a dictionary that the user can correct."""
        phones_by_word = {word: text.split() for word, text in self._oov_pronunciations.items()}
        dictionary_path = save_pronunciations(phones_by_word, folder / OOV_DICTIONARY_NAME)
        if dictionary_path:
            logger.warning(
                "The dictionary lacks %s (%s). Correct %s, and give it as %s.",
                format_count(len(phones_by_word), "word"),
                format_list(list(phones_by_word)),
                dictionary_path,
                setting("dictionary"),
            )

    def _save_phone_map(self, folder: Path) -> None:
        """Write which of the model's phones stood for those of another language, if any did."""
        phone_map = {phone: tuple(text.split()) for phone, text in self._phone_map.items()}
        path = save_pronunciations(merge_tones(phone_map), folder / PHONE_MAP_NAME)
        if path:
            logger.info(
                "%s lists the model's phones that stood for yours. To change them, give a "
                "corrected copy as %s.",
                path,
                setting("phone_map"),
            )
