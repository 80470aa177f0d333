"""What is done with each of many recordings."""

import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.data.corpora.utterance import Utterance
from speech.errors import (
    AlignmentError,
    AudioError,
    SpeechError,
    explain_os_error,
    is_full_disk,
    setting,
)
from speech.files import write_text
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.aligner import Aligner
from speech.inference.alignment.utterances import align_each, on_their_channels, textgrid_utterances
from speech.inference.batch.jobs import Job
from speech.inference.results import Alignment
from speech.inference.score import score_pronunciation
from speech.inference.transcribe import posteriorgram, transcribe
from speech.inference.whisper import transcribe_with_whisper
from speech.inference.windows import Windows
from speech.inference.writers.subtitles import retime_cues
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon
from speech.text.transcripts import (
    NoTranscriptError,
    find_transcripts,
    is_alignment,
    read_subtitle_file,
    read_transcript,
)

MAX_PAGE_SECONDS = 600


@dataclass
class FileResult:
    """`value` is None if there is an `error`, or if the recording was skipped."""

    audio: Path
    channel: int | None = None
    value: Any = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    path: Path | None = None  # where it is saved
    page: str | None = field(default=None, repr=False)


def failure(job: Job, error: SpeechError | OSError) -> FileResult:
    cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
    return FileResult(job.audio, job.channel, error=cause.removeprefix(f"{job.audio}: "))


@dataclass
class Task:
    """It transcribes, and its subclasses do otherwise."""

    symbols: OutputSymbols
    cleaning: bool

    def prepare(self, job: Job) -> Job:
        """Find what else it needs, and refuse what can be seen to fail."""
        if job.audio.is_dir():
            raise AudioError("this folder holds no audio files.")
        if not job.audio.exists():
            raise AudioError("no such file. Check the path.")
        return job

    def __call__(self, model: AcousticModel, job: Job) -> FileResult:
        """A bad file gives a result too, so that the others go on."""
        try:
            result = FileResult(job.audio, job.channel)
            recording = Recording(job.audio, channel=job.channel)
            result.value = self.run(Windows(model, recording, self.cleaning), job, result)
        except (SpeechError, OSError) as error:
            if isinstance(error, OSError) and is_full_disk(
                error
            ):  # Only temporary files are written.
                raise SpeechError(f"{tempfile.gettempdir()}: {explain_os_error(error)}") from error
            return failure(job, error)
        result.warnings[:0] = result.value.warnings
        return result

    def run(self, windows: Windows, job: Job, result: FileResult) -> Any:
        return replace(transcribe(windows, self.symbols), name=job.plain_name)


@dataclass
class Posteriorgrams(Task):
    temperature: float
    hop: float | None

    def run(self, windows: Windows, job: Job, result: FileResult) -> Any:
        return posteriorgram(windows, self.symbols, self.temperature, self.hop)


@dataclass
class Aligning(Task):
    lexicon: Lexicon | None  # With none, transcripts are phones.
    report: bool
    stress: bool = False
    syllables: bool = False
    words_from: str | None = None  # a Whisper model, for recordings without a transcript

    @property
    def kind(self) -> str:
        return "words" if self.lexicon else "phones"

    def prepare(self, job: Job) -> Job:
        if (job := replace(super().prepare(job), report=self.report)).utterances:
            return job
        try:
            return replace(job, transcripts=find_transcripts(job.audio, self.kind, job.channel))
        except NoTranscriptError:
            if not (self.words_from and job.words_file):
                raise
            return replace(job, transcripts=[job.words_file])

    def run(self, windows: Windows, job: Job, result: FileResult) -> Any:
        transcript, utterances = next(iter(job.transcripts), None), job.utterances
        if self.words_from and transcript and not transcript.exists():
            is_english = bool(self.lexicon and self.lexicon.is_english)
            write_text(
                transcript, transcribe_with_whisper(self.words_from, windows.recording, is_english)
            )
        if transcript and transcript.suffix.lower() == ".textgrid":
            utterances = textgrid_utterances(job.audio, transcript, self.kind)
            if transcript.stem.lower() == job.audio.stem.lower():  # It is not one channel's own.
                utterances = on_their_channels(utterances, windows.recording)
        if transcript and transcript.suffix.lower() in (".srt", ".vtt"):
            result.warnings += [
                f"{transcript.name} is its transcript, and not {other.name}, which is an alignment."
                for other in job.transcripts[1:]
                if is_alignment(other)
            ]
        if transcript and not utterances:
            found = self._align(windows, read_transcript(transcript, self.kind, job.audio.stem))
            if subtitles := read_subtitle_file(transcript):
                found = retime_cues(found, subtitles)
        else:
            found = align_each(utterances, partial(self._align_span, windows), windows.recording)
        found = replace(found, name=job.plain_name)
        result.warnings += _to_check(found, transcript.name if transcript else "its transcript")
        if job.report and found.duration > MAX_PAGE_SECONDS:
            too_long = f"has no page, as it lasts over {MAX_PAGE_SECONDS // 60} minutes."
            result.warnings.append(f"{too_long} Open its result in Praat.")
        elif job.report:
            from speech.inference.writers.page import as_page  # Few runs need its libraries.

            result.page = as_page(found, windows.recording)
        return found

    def _align(self, windows: Windows, text: str) -> Alignment:
        if self.lexicon is None:
            return Aligner(windows).align_phones(text.split())
        aligner = Aligner(windows, stress=self.stress, syllables=self.syllables)
        return aligner.align_words(text, self.lexicon, self.symbols)

    def _align_span(self, whole: Windows, utterance: Utterance) -> Alignment:
        if self.lexicon and utterance.words is None:
            raise AlignmentError(
                f"its TextGrid holds phones. Align them with {setting('source', 'phones')}."
            )
        windows = Windows(whole.model, Recording(utterance.read(), SAMPLE_RATE), self.cleaning)
        return self._align(windows, utterance.words or " ".join(utterance.phones))


@dataclass
class Assessing(Aligning):
    def _align(self, windows: Windows, text: str) -> Alignment:
        assert self.lexicon is not None
        return score_pronunciation(windows, text, self.lexicon, self.symbols)


def _to_check(found: Alignment, transcript: str) -> list[str]:
    if found.fits_badly:
        return [
            f"{transcript} fits it badly (mismatch {found.mismatch:.1f}). Check that they agree."
        ]
    more = f", and {len(found.doubtful) - 1:,} more places" * (len(found.doubtful) > 1)
    return [f"check {d.start:.2f} to {d.end:.2f} s ({d.reason}){more}." for d in found.doubtful[:1]]
