"""The folder that results go to. Beside each result, a hidden record says what it was made from."""

import functools
import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.data.corpora.formats.timit_tree import find_enclosing_corpus
from speech.data.corpora.sources import refuse_writing_into
from speech.errors import SpeechError, require, setting
from speech.files import is_file, remove_partial_files, short_digest, write_json, write_text
from speech.inference.batch.jobs import Job
from speech.inference.batch.summary import SummaryRow, summary_row
from speech.inference.results import Alignment
from speech.inference.tasks import MAX_PAGE_SECONDS, FileResult
from speech.text.lexicon import OOV_DICTIONARY_NAME
from speech.text.transcripts import is_alignment

_RECORDS = ".made-from"
_OWN_PAGE = b'id="spectrogram"'


@dataclass(frozen=True)
class Record:
    """`sound`, `text` and `result` are digests. The last is empty until the result is whole."""

    audio: str
    sound: str
    text: str
    result: str = ""
    row: Sequence[str] = ()
    guessed: dict[str, str] = field(default_factory=dict)


class OutputFolder:
    """It never replaces an input, or a file of the user's that lies beside a recording."""

    def __init__(
        self, path: Path, suffix: str, level: str, jobs: Sequence[Job], inputs: Iterable[Path]
    ) -> None:
        require(not path.is_file(), f"{path}: a file. {setting('out')} takes a folder.")
        self.path, self._suffix, self._level = path, suffix, level
        self._inputs = {own.resolve() for own in (*inputs, *(job.audio for job in jobs))}
        self._audio_folders = {
            place
            for job in jobs
            for place in (job.audio.parent.resolve(), job.audio.resolve().parent)
            if is_file(job.audio)
        }
        nearby = {*self._audio_folders, *([path.resolve()] if path.is_dir() else [])}
        self._corpora = {
            tree.root: tree for place in nearby if (tree := find_enclosing_corpus(place))
        }
        self._holds_audio = functools.cache(_holds_audio)
        self._check_corpora(path)

    def words_file(self, job: Job) -> Path:
        return self.path / f"{job.name}.words.txt"

    def remove_leftovers(self, jobs: Sequence[Job]) -> None:
        """Those of a killed run. Another command may be writing other results here."""
        files = (own.name for job in jobs for own in (*self._files(job), self.words_file(job)))
        remove_partial_files(self.path, ["summary.csv", OOV_DICTIONARY_NAME, *files])

    def plan(self, job: Job, skip_existing: bool) -> Job | FileResult:
        """What is left to do for a recording, or a result if that is nothing."""
        result, page, _ = self._files(job)
        if skip_existing and self._is_done(job, record := self.record(job)):
            too_long = record and float(SummaryRow(*record.row).duration or 0) > MAX_PAGE_SECONDS
            if not job.report or page.exists() or too_long:
                return FileResult(job.audio, job.channel, path=result)
            job = replace(job, only_page=True)
        else:
            self._check(result, job, is_ours=skip_existing and self._is_untouched(job))
        # A page that is there must go on showing the result beside it.
        has_page = job.aligns and page.is_file() and _OWN_PAGE in page.read_bytes()
        if job.report:
            self._check(page, job, is_ours=has_page)
        return replace(job, report=job.report or has_page)

    def save(self, job: Job, file: FileResult) -> None:
        """In such an order that a kill at any moment leaves the recording to be done again."""
        file.path, page, record_path = self._files(job)
        record = Record(str(job.audio.resolve()), _digest(job.audio), _text_digest(job))
        if not job.only_page:
            write_json(record_path, asdict(record))
        if file.page:
            write_text(page, file.page)
        if not job.only_page:
            file.value.save(file.path, *[self._level] * isinstance(file.value, Alignment))
            facts = (
                _digest(file.path),
                summary_row(file)._replace(result=""),
                getattr(file.value, "guessed", {}),
            )
            write_json(record_path, asdict(Record(record.audio, record.sound, record.text, *facts)))

    def record(self, job: Job) -> Record | None:
        """None for a result that came from elsewhere."""
        with suppress(OSError, ValueError, TypeError):
            return Record(**json.loads(self._files(job)[2].read_bytes()))
        return None

    def _files(self, job: Job) -> tuple[Path, Path, Path]:
        name = job.name + self._suffix
        record = self.path / _RECORDS / short_digest(name)
        return self.path / name, self.path / f"{job.name}.html", record

    def _is_done(self, job: Job, record: Record | None) -> bool:
        result = self._files(job)[0]
        if not result.is_file() or (record and not record.result):
            return False
        if record is None:
            may_be_input = result.suffix.lower() in (".txt", ".phn", ".textgrid", ".srt", ".vtt")
            return not (may_be_input and self._is_beside_audio(result)) or is_alignment(result)
        same_sound = record.sound == _digest(job.audio)
        if same_sound and record.text == _text_digest(job):
            return True
        if not same_sound and Path(record.audio) != job.audio.resolve():
            raise SpeechError(
                f"{result} was made from another recording, {record.audio}. Choose another "
                f"{setting('out')}, "
                "or remove that file."
            )
        if not self._is_untouched(job):
            raise SpeechError(
                f"it or its transcript has changed, and so has {result}. Move that away to have "
                "a new one."
            )
        return False

    def _is_untouched(self, job: Job) -> bool:
        record, result = self.record(job), self._files(job)[0]
        return bool(record and result.is_file() and record.result in ("", _digest(result)))

    def _check(self, path: Path, job: Job, is_ours: bool) -> None:
        self._check_corpora(path.parent)
        inputs = self._inputs, {own.resolve() for own in job.transcripts[:1]}
        is_in_the_way = path.exists() and not is_ours and self._is_beside_audio(path)
        if is_in_the_way or any(path.resolve() in own for own in inputs):
            raise SpeechError(
                f"its result would overwrite {path}, which is an input or lies beside a recording. "
                f"Choose another {setting('out')}, or remove that file."
            )

    def _is_beside_audio(self, path: Path) -> bool:
        return (parent := path.parent.resolve()) in self._audio_folders or self._holds_audio(parent)

    def _check_corpora(self, folder: Path) -> None:
        for tree in self._corpora.values():
            refuse_writing_into(tree, folder, setting("out"))


def _holds_audio(folder: Path) -> bool:
    return any(path.suffix.lower() in AUDIO_SUFFIXES for path in folder.iterdir())


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _text_digest(job: Job) -> str:
    listed = [(u.speaker, u.start, u.end, u.channel, u.words) for u in job.utterances]
    texts = filter(is_file, job.transcripts[:1])  # A model's may not have been written yet.
    return short_digest(repr([job.channel, listed, *map(_digest, texts)]))
