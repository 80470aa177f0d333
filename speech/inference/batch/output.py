"""The output folder of a batch: what is saved in it, what may be skipped, and what may be replaced.

For the job named `a`, the folder holds:

    a.TextGrid          the result, in the chosen format
    a.html              the web page, with `report`
    a.words.txt         the transcript, if Whisper wrote it

provenance.py adds the folders `.made-from` and `edited`.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.formats.timit_tree import find_enclosing_corpus
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import SpeechError, require, setting, translate_os_errors
from speech.files import (
    digest_file,
    is_file,
    remove_partial_files,
    short_digest,
    write_text,
    write_text_in_place,
)
from speech.inference.batch.jobs import Job
from speech.inference.batch.process import MAX_PAGE_SECONDS, FileResult
from speech.inference.batch.provenance import Provenance, SavedFiles
from speech.inference.batch.summary import SUMMARY_NAME, SummaryRow, make_summary_row
from speech.inference.results import Alignment, Posteriorgram
from speech.inference.whisper import WHISPER_SUFFIX
from speech.inference.writers import FORMATS, Format
from speech.text.lexicon import OOV_DICTIONARY_NAME
from speech.text.phone_map import PHONE_MAP_NAME
from speech.text.subtitle_files import SUBTITLE_SUFFIXES
from speech.text.transcripts import is_aligner_output

_PAGE_MARKER = b'id="spectrogram"'  # Our pages contain this, and the user's own HTML does not.
# Beside a recording, a file with one of these suffixes may be its transcript and not a result.
_TRANSCRIPT_SUFFIXES = (".txt", ".phn", ".textgrid", *SUBTITLE_SUFFIXES)


class Inputs:
    """The files that a batch reads, and the corpora that hold them. Nothing may change those."""

    def __init__(self, jobs: Sequence[Job], other_files: Iterable[Path]) -> None:
        """`other_files` are those besides the recordings, such as the model."""
        recordings = [job.audio for job in jobs]
        self._files = {file.resolve() for file in (*other_files, *recordings)}
        self._recording_folders = _find_folders_of(recordings)
        self._cached_holds_audio = functools.cache(_holds_audio)  # Each folder is listed once.
        corpora = (find_enclosing_corpus(folder) for folder in self._recording_folders)
        self._corpus_by_root = {corpus.root: corpus for corpus in corpora if corpus}

    def __contains__(self, path: Path) -> bool:
        return path.resolve() in self._files

    def is_beside_recording(self, path: Path) -> bool:
        """Return whether the path's folder holds any recording, of this batch or not."""
        folder = path.parent.resolve()
        return folder in self._recording_folders or self._cached_holds_audio(folder)

    def add_enclosing_corpus(self, folder: Path) -> None:
        """Also protect any TIMIT corpus that this folder lies in."""
        corpus = find_enclosing_corpus(folder.resolve()) if folder.is_dir() else None
        if corpus:
            self._corpus_by_root[corpus.root] = corpus

    def refuse_corpus_folder(self, folder: Path, option: str) -> None:
        """Raise a ConfigError if the folder, which this option chose, lies inside a corpus."""
        for corpus in self._corpus_by_root.values():
            refuse_writing_into(corpus, folder, setting(option))


class OutputFolder:
    """Saves results. It never replaces an input, or a file of the user's beside a recording."""

    def __init__(
        self,
        path: Path,
        suffix: str,
        output_format: Format,
        level: str,
        inputs: Inputs,
        *,
        settings_digest: str,
        has_table: bool,
    ) -> None:
        """Check that the folder may be written to.

        `settings_digest` stands for the model and all options that a result depends on. With
        `has_table`, each result's provenance also keeps its rows of the batch's table.
        """
        require(not path.is_file(), f"{path}: a file. {setting('out')} takes a folder.")
        inputs.add_enclosing_corpus(path)
        inputs.refuse_corpus_folder(path, "out")
        self.path = path
        self._saved_files = SavedFiles(path)
        self._suffix = suffix
        self._format = output_format
        self._level = level
        self._inputs = inputs
        self._settings_digest = settings_digest
        self._has_table = has_table

    # ---- The files of a job ----

    def get_whisper_transcript_path(self, job: Job) -> Path:
        """Return where Whisper's transcript of the job's recording is saved."""
        return self.path / f"{job.name}{WHISPER_SUFFIX}"

    def get_result_path(self, job: Job) -> Path:
        """Return where the job's result is saved."""
        return self.path / f"{job.name}{self._suffix}"

    def _get_page_path(self, job: Job) -> Path:
        return self.path / f"{job.name}.html"

    def read_provenance(self, job: Job) -> Provenance | None:
        """Return what the job's saved result was made from, or None if that is not recorded."""
        return self._saved_files.read_provenance(self.get_result_path(job))

    # ---- Before the work ----

    def remove_leftovers(self, jobs: Sequence[Job]) -> None:
        """Delete the temporary files that a killed command left for these jobs.

        Those of other jobs are kept, because another command may be writing to the same folder.
        """
        names = [SUMMARY_NAME, OOV_DICTIONARY_NAME, PHONE_MAP_NAME]
        for job in jobs:
            names += [
                self.get_result_path(job).name,
                self._get_page_path(job).name,
                self._saved_files.get_provenance_path(self.get_result_path(job)).name,
                self.get_whisper_transcript_path(job).name,
            ]
        remove_partial_files(self.path, names)

    def plan(self, job: Job, skip_existing: bool) -> Job | FileResult:
        """Return the job with what is left to do for it, or its result if it can be skipped.

        Raise a SpeechError if the job would replace a file that must be kept. The message is shown
        after the recording's path, and so calls the recording "it".
        """
        result_path = self.get_result_path(job)
        page_path = self._get_page_path(job)
        provenance = self.read_provenance(job)
        job = self._put_results_last(job)
        if skip_existing and self._is_up_to_date(job, provenance):
            lacks_page = job.needs_page and not page_path.exists()
            lacks_page = lacks_page and not _is_too_long_for_page(provenance)
            lacks_rows = self._has_table and not (provenance and provenance.table)
            if not lacks_page and not lacks_rows:
                return FileResult(job.audio, job.channel, path=result_path)
            # It runs again only for its page or its rows of the table.
            return self._plan_page(replace(job, keeps_result=True, needs_page=lacks_page))
        self._check_replaceable(result_path, job, is_generated=provenance is not None)
        return self._plan_page(job)

    def _put_results_last(self, job: Job) -> Job:
        """Return the job with any earlier results beside its recording as its last transcripts."""
        if len(job.transcripts) < 2:
            return job

        def is_result(path: Path) -> bool:
            result_path = self.path / f"{job.name}{path.suffix}"
            is_at_result_path = path.resolve() == result_path.resolve()
            return is_at_result_path and self._saved_files.read_provenance(result_path) is not None

        return replace(job, transcripts=sorted(job.transcripts, key=is_result))

    def _plan_page(self, job: Job) -> Job:
        """Return the job, with `needs_page` also set if an old page must show its new result."""
        page_path = self._get_page_path(job)
        is_alignment_job = bool(job.transcripts or job.utterances)
        has_page = is_alignment_job and not job.keeps_result and _is_alignment_page(page_path)
        if job.needs_page:
            self._check_replaceable(page_path, job, is_generated=has_page)
        return replace(job, needs_page=job.needs_page or has_page)

    def _is_up_to_date(self, job: Job, provenance: Provenance | None) -> bool:
        """Return whether the job has a saved result that need not be made again.

        Raise a SpeechError if the result belongs to another recording with the same name.
        """
        result_path = self.get_result_path(job)
        if not result_path.is_file():
            return False
        if provenance is None:  # Nothing shows that it is out of date, so a result is kept.
            return not self._may_be_transcript(result_path)
        if not provenance.result:
            return False

        is_same_sound = provenance.sound == digest_file(job.audio)
        if not is_same_sound and Path(provenance.audio) != job.audio.resolve():
            raise SpeechError(
                f"{result_path} was made from another recording, {provenance.audio}. "
                f"Choose another {setting('out')}, or remove that file."
            )
        # A provenance without settings is taken to have the same ones.
        are_same_settings = provenance.settings in ("", self._settings_digest)
        return is_same_sound and are_same_settings and provenance.text == _digest_transcript(job)

    def _may_be_transcript(self, path: Path) -> bool:
        """Return whether a file with the name of a result may be the user's transcript instead."""
        return (
            path.suffix.lower() in _TRANSCRIPT_SUFFIXES
            and self._inputs.is_beside_recording(path)
            and not is_aligner_output(path)
        )

    def _check_replaceable(self, path: Path, job: Job, is_generated: bool) -> None:
        """Raise a SpeechError if `path` must not be written.

        `is_generated` says whether a batch is known to have written the existing file.
        """
        self._inputs.refuse_corpus_folder(path.parent, "out")
        is_transcript = bool(job.transcripts) and path.resolve() == job.transcripts[0].resolve()
        is_users_file = (
            path.exists() and not is_generated and self._inputs.is_beside_recording(path)
        )
        if path in self._inputs or is_transcript or is_users_file:
            raise SpeechError(
                f"its result would overwrite {path}, which is an input or lies beside a recording. "
                f"Choose another {setting('out')}, or remove that file."
            )

    # ---- After the work ----

    def save(self, job: Job, result: FileResult) -> None:
        """Write a job's files, and set `result.path`.

        The result comes last, so `skip_existing` does the job again if the process is killed.
        """
        result.path = self.get_result_path(job)
        if job.needs_page:
            self._save_page(job, result.page)
        table = FORMATS["csv"].render(result.value, self._level) if self._has_table else ""
        if job.keeps_result:
            provenance = self.read_provenance(job)
            if provenance and table:
                self._saved_files.write_provenance(result.path, replace(provenance, table=table))
            return
        provenance = Provenance(
            audio=str(job.audio.resolve()),
            sound=digest_file(job.audio),
            text=_digest_transcript(job),
            settings=self._settings_digest,
            # The result's path is left out, as it would be wrong after the folder is moved.
            row=make_summary_row(result)._replace(result=""),
            guessed=result.value.guessed if isinstance(result.value, Alignment) else {},
            phone_map=result.value.phone_map if isinstance(result.value, Alignment) else {},
            table=table,
        )
        with translate_os_errors(result.path):
            self._saved_files.save(result.path, functools.partial(self._write, result), provenance)

    def _write(self, result: FileResult, path: Path) -> None:
        """Write a result in the batch's format, whatever the suffix of `path` is."""
        if isinstance(result.value, Posteriorgram):
            result.value.write_to(path)
        else:
            write_text_in_place(path, self._format.render(result.value, self._level))

    def _save_page(self, job: Job, page: str | None) -> None:
        """Write the job's page. If the result is too long to have one, remove its old page."""
        path = self._get_page_path(job)
        if _is_alignment_page(path):
            path.unlink()
        elif page and path.is_file():
            self._saved_files.move_aside(path)
        if page:
            write_text(path, page)


def _find_folders_of(recordings: Iterable[Path]) -> set[Path]:
    """Return the folders that hold these files. For a symbolic link, add its target's folder."""
    folders = set()
    for recording in recordings:
        if is_file(recording):
            folders.add(recording.parent.resolve())
            folders.add(recording.resolve().parent)
    return folders


def _holds_audio(folder: Path) -> bool:
    return any(path.suffix.lower() in AUDIO_SUFFIXES for path in folder.iterdir())


def _is_alignment_page(path: Path) -> bool:
    return path.is_file() and _PAGE_MARKER in path.read_bytes()


def _is_too_long_for_page(provenance: Provenance | None) -> bool:
    """Return whether the recording is known to be so long that it would get no page."""
    if provenance is None:
        return False
    return float(SummaryRow(*provenance.row).duration or 0) > MAX_PAGE_SECONDS


def _digest_transcript(job: Job) -> str:
    """Return a digest of the job's channel, Kaldi utterances and transcript file.

    Users' folders store this digest, so any change to it makes all their results out of date.
    """
    utterances = [
        (utterance.speaker, utterance.start, utterance.end, utterance.channel, utterance.words)
        for utterance in job.utterances
    ]
    parts: list[object] = [job.channel, utterances]
    if job.transcripts and is_file(job.transcripts[0]):  # Whisper may not have written it yet.
        parts.append(digest_file(job.transcripts[0]))
    return short_digest(repr(parts))
