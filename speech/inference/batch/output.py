"""The output folder of a batch: what is saved in it, what may be skipped, and what may be replaced.

For the job named `a`, the folder holds:

    a.TextGrid          the result, in the chosen format
    a.html              the web page, with `report`
    a.words.txt         the transcript, if Whisper wrote it
    .made-from/DIGEST   the result's provenance: what it was made from. DIGEST is a hash of the
                        result's name.

The provenance lets `skip_existing` tell an up-to-date result from one whose recording or transcript
has changed, from one that the user has corrected, and from one that was left unfinished.
"""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.formats.timit_tree import find_enclosing_corpus
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import SpeechError, require, setting, translate_os_errors
from speech.files import is_file, remove_partial_files, short_digest, write_json, write_text
from speech.inference.batch.jobs import Job
from speech.inference.batch.process import MAX_PAGE_SECONDS, FileResult
from speech.inference.batch.summary import SUMMARY_NAME, SummaryRow, make_summary_row
from speech.inference.results import Alignment, Posteriorgram
from speech.inference.writers import Format
from speech.text.lexicon import OOV_DICTIONARY_NAME
from speech.text.transcripts import is_aligner_output

_PROVENANCE_FOLDER = ".made-from"
_PAGE_MARKER = b'id="spectrogram"'  # It tells a page from writers/page.html from the user's own.
# Beside a recording, a file with one of these suffixes may be its transcript and not a result.
_TRANSCRIPT_SUFFIXES = (".txt", ".phn", ".textgrid", ".srt", ".vtt")


@dataclass(frozen=True)
class Provenance:
    """What a result was made from. It is stored as JSON, with these names as its keys.

    Attributes:
        audio: The recording's absolute path.
        sound: A digest of the recording.
        text: A digest of the transcript and the channel.
        result: A digest of the result as it was saved. It is empty until the saving has finished.
        row: The result's SummaryRow, for the summary of a later command that skips it.
        guessed: The pronunciations of its out-of-vocabulary words, for the same purpose.
    """

    audio: str
    sound: str
    text: str
    result: str = ""
    row: Sequence[str] = ()
    guessed: dict[str, str] = field(default_factory=dict)


class OutputFolder:
    """Saves results. It never replaces an input, or a file of the user's beside a recording."""

    def __init__(
        self,
        path: Path,
        suffix: str,
        output_format: Format,
        level: str,
        jobs: Sequence[Job],
        other_inputs: Iterable[Path],
    ) -> None:
        """Check that the folder may be written to. `other_inputs` are files such as the model."""
        require(not path.is_file(), f"{path}: a file. {setting('out')} takes a folder.")
        self.path = path
        self._suffix = suffix
        self._format = output_format
        self._level = level
        recordings = [job.audio for job in jobs]
        self._inputs = {file.resolve() for file in (*other_inputs, *recordings)}
        self._recording_folders = _find_folders_of(recordings)
        self._cached_holds_audio = functools.cache(_holds_audio)  # Each folder is listed once.

        # Nothing is written into a TIMIT corpus that holds the recordings or this folder.
        folders = set(self._recording_folders)
        if path.is_dir():
            folders.add(path.resolve())
        corpora = (find_enclosing_corpus(folder) for folder in folders)
        self._corpus_by_root = {corpus.root: corpus for corpus in corpora if corpus}
        self._refuse_corpus_folder(path)

    # ---- The files of a job ----

    def get_whisper_transcript_path(self, job: Job) -> Path:
        """Return where Whisper's transcript of the job's recording is saved."""
        return self.path / f"{job.name}.words.txt"

    def _get_result_path(self, job: Job) -> Path:
        return self.path / f"{job.name}{self._suffix}"

    def _get_page_path(self, job: Job) -> Path:
        return self.path / f"{job.name}.html"

    def _get_provenance_path(self, job: Job) -> Path:
        return self.path / _PROVENANCE_FOLDER / short_digest(f"{job.name}{self._suffix}")

    def read_provenance(self, job: Job) -> Provenance | None:
        """Return what the job's saved result was made from, or None if that is not recorded."""
        try:
            return Provenance(**json.loads(self._get_provenance_path(job).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    # ---- Before the work ----

    def remove_leftovers(self, jobs: Sequence[Job]) -> None:
        """Delete the temporary files that a killed command left for these jobs.

        Those of other jobs are kept, because another command may be writing to the same folder.
        """
        names = [SUMMARY_NAME, OOV_DICTIONARY_NAME]
        for job in jobs:
            names += [
                self._get_result_path(job).name,
                self._get_page_path(job).name,
                self._get_provenance_path(job).name,
                self.get_whisper_transcript_path(job).name,
            ]
        remove_partial_files(self.path, names)

    def plan(self, job: Job, skip_existing: bool) -> Job | FileResult:
        """Return the job with what is left to do for it, or its result if it can be skipped.

        Raise a SpeechError if the job would replace a file that must be kept. The message is shown
        after the recording's path, and so calls the recording "it".
        """
        result_path = self._get_result_path(job)
        page_path = self._get_page_path(job)
        provenance = self.read_provenance(job) if skip_existing else None
        if skip_existing and self._is_up_to_date(job, provenance):
            lacks_page = job.needs_page and not page_path.exists()
            if not lacks_page or _is_too_long_for_page(provenance):
                return FileResult(job.audio, job.channel, path=result_path)
            job = replace(job, needs_only_page=True)
        else:
            is_generated = _is_unedited(result_path, provenance)
            self._check_replaceable(result_path, job, is_generated)

        is_alignment_job = bool(job.transcripts or job.utterances)
        has_page = is_alignment_job and _is_alignment_page(page_path)
        if job.needs_page:
            self._check_replaceable(page_path, job, is_generated=has_page)
        # An existing page is written again even without `report`, so that it shows the new result.
        return replace(job, needs_page=job.needs_page or has_page)

    def _is_up_to_date(self, job: Job, provenance: Provenance | None) -> bool:
        """Return whether the job has a saved result that need not be made again.

        Raise a SpeechError if the result is out of date, but replacing it would lose something.
        """
        result_path = self._get_result_path(job)
        if not result_path.is_file():
            return False
        if provenance is None:  # Nothing shows that it is out of date, so a result is kept.
            return not self._may_be_transcript(result_path)
        if not provenance.result:  # The command was killed while it saved this result.
            return False

        is_same_sound = provenance.sound == _digest_file(job.audio)
        if is_same_sound and provenance.text == _digest_transcript(job):
            return True
        if not is_same_sound and Path(provenance.audio) != job.audio.resolve():
            raise SpeechError(
                f"{result_path} was made from another recording, {provenance.audio}. "
                f"Choose another {setting('out')}, or remove that file."
            )
        if not _is_unedited(result_path, provenance):
            raise SpeechError(
                f"it or its transcript has changed, and so has {result_path}. "
                "Move that away to have a new one."
            )
        return False

    def _may_be_transcript(self, path: Path) -> bool:
        """Return whether a file with the name of a result may be the user's transcript instead."""
        return (
            path.suffix.lower() in _TRANSCRIPT_SUFFIXES
            and self._is_beside_recording(path)
            and not is_aligner_output(path)
        )

    def _check_replaceable(self, path: Path, job: Job, is_generated: bool) -> None:
        """Raise a SpeechError if `path` must not be written.

        `is_generated` says whether the existing file is known to be the output of a batch.
        """
        self._refuse_corpus_folder(path.parent)
        resolved_path = path.resolve()
        is_transcript = bool(job.transcripts) and resolved_path == job.transcripts[0].resolve()
        is_users_file = path.exists() and not is_generated and self._is_beside_recording(path)
        if resolved_path in self._inputs or is_transcript or is_users_file:
            raise SpeechError(
                f"its result would overwrite {path}, which is an input or lies beside a recording. "
                f"Choose another {setting('out')}, or remove that file."
            )

    def _is_beside_recording(self, path: Path) -> bool:
        """Return whether the path's folder holds any recording, of this batch or not."""
        folder = path.parent.resolve()
        return folder in self._recording_folders or self._cached_holds_audio(folder)

    def _refuse_corpus_folder(self, folder: Path) -> None:
        """Raise a ConfigError if the folder lies inside a corpus."""
        for corpus in self._corpus_by_root.values():
            refuse_writing_into(corpus, folder, setting("out"))

    # ---- After the work ----

    def save(self, job: Job, result: FileResult) -> None:
        """Write a job's files, and set `result.path`.

        The provenance is written first without the result's digest, and last with it. So if the
        process is killed at any moment between, `skip_existing` does the job again.
        """
        result.path = self._get_result_path(job)
        if job.needs_only_page:
            self._save_page(job, result)
            return
        provenance = Provenance(
            audio=str(job.audio.resolve()),
            sound=_digest_file(job.audio),
            text=_digest_transcript(job),
        )
        write_json(self._get_provenance_path(job), asdict(provenance))
        self._save_page(job, result)
        if isinstance(result.value, Posteriorgram):
            result.value.save(result.path)
        else:
            with translate_os_errors(result.path):
                write_text(result.path, self._format.render(result.value, self._level))
        provenance = replace(
            provenance,
            result=_digest_file(result.path),
            # The result's path is left out, as it would be wrong after the folder is moved.
            row=make_summary_row(result)._replace(result=""),
            guessed=result.value.guessed if isinstance(result.value, Alignment) else {},
        )
        write_json(self._get_provenance_path(job), asdict(provenance))

    def _save_page(self, job: Job, result: FileResult) -> None:
        if result.page:
            write_text(self._get_page_path(job), result.page)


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


def _is_unedited(result_path: Path, provenance: Provenance | None) -> bool:
    """Return whether a batch wrote this file, and the user has not changed it since.

    A result whose saving was interrupted has no digest to compare, and counts as unedited.
    """
    if provenance is None or not result_path.is_file():
        return False
    is_unfinished = not provenance.result
    return is_unfinished or provenance.result == _digest_file(result_path)


def _digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
        parts.append(_digest_file(job.transcripts[0]))
    return short_digest(repr(parts))
