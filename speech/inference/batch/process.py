"""Run a task on one file of a batch, and turn its result or its error into a FileResult.

A task takes a recording and perhaps its transcript. This module reads them from files. A transcript
is either one text for the whole recording, or timed utterances from a TextGrid or a Kaldi
directory. In the second case the task runs on each utterance, and the results are joined.

Errors and warnings are shown after the recording's path, as in "a.wav: no such file."
"""

import tempfile
from collections.abc import Sequence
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
    translate_inference_memory_errors,
)
from speech.files import write_text
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.utterances import (
    align_utterances,
    assign_speaker_channels,
    read_utterances_from_textgrid,
)
from speech.inference.batch.jobs import Job
from speech.inference.results import Alignment, Annotation
from speech.inference.tasks import Task
from speech.inference.whisper import WhisperTranscriber
from speech.inference.writers.subtitles import retime_cues
from speech.text.transcripts import (
    NoTranscriptError,
    find_transcripts,
    is_aligner_output,
    read_subtitle_file,
    read_transcript,
)

MAX_PAGE_SECONDS = 600  # A page holds its audio, and so takes about 3 MB for each minute.


@dataclass
class FileResult:
    """The outcome for one recording of a batch.

    Attributes:
        audio: The recording's path.
        channel: The channel that was used, counted from 1, or None if the channels were mixed.
        value: The result, such as an Alignment. None if the recording failed or was skipped.
        error: Why the recording failed, or None.
        warnings: The result's own warnings, and those of the batch, such as for a doubtful span.
        path: Where the result is saved, if the batch has an output folder.
        page: The HTML of the web page, with `report=True`.
    """

    audio: Path
    channel: int | None = None
    value: Any = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    path: Path | None = None
    page: str | None = field(default=None, repr=False)

    @property
    def is_skipped(self) -> bool:
        """Whether the recording was not processed, because it has a saved result already."""
        return self.value is None and not self.error


def make_failure(job: Job, error: SpeechError | OSError) -> FileResult:
    """Return the result of a job that failed. Its `error` does not repeat the recording's path."""
    cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
    return FileResult(job.audio, job.channel, error=cause.removeprefix(f"{job.audio}: "))


@dataclass(frozen=True)
class FileProcessor:
    """Runs a task on files. `prepare` is called in the main process, and `process` in any process.

    `report` adds a web page to each alignment. `whisper` writes the transcripts that are missing.
    """

    task: Task[Any]
    report: bool = False
    whisper: WhisperTranscriber | None = None

    def prepare(self, job: Job, whisper_transcript: Path | None) -> Job:
        """Return the job with its transcripts. Raise a SpeechError if a file is missing.

        `whisper_transcript` is where Whisper's words for this recording are, or will be, saved.
        """
        if job.audio.is_dir():
            raise AudioError("this folder holds no audio files.")
        if not job.audio.exists():
            raise AudioError("no such file. Check the path.")
        job = replace(job, needs_page=self.report)
        if self.task.transcript_kind is None or job.utterances:
            return job
        try:
            transcripts = find_transcripts(job.audio, self.task.transcript_kind, job.channel)
        except NoTranscriptError:
            if self.whisper is None or whisper_transcript is None:
                raise
            transcripts = [whisper_transcript]
        return replace(job, transcripts=transcripts)

    def process(self, model: AcousticModel, job: Job) -> FileResult:
        """Run a prepared job. Return its error as a result too, so that the other files go on.

        Only a full disk raises, because all the other files would fail in the same way.
        """
        try:
            with translate_inference_memory_errors():
                return self._run_job(model, job)
        except (SpeechError, OSError) as error:
            if isinstance(error, OSError) and is_full_disk(error):
                # The results are saved later, so what is full here is the temporary folder.
                raise SpeechError(f"{tempfile.gettempdir()}: {explain_os_error(error)}") from error
            return make_failure(job, error)

    def _run_job(self, model: AcousticModel, job: Job) -> FileResult:
        """Return the task's result for a job, with its warnings and any page."""
        recording = Recording(job.audio, channel=job.channel)
        if self.task.transcript_kind is None:
            value = self.task.run(model, recording)
        else:
            value = self._run_with_transcript(model, recording, job, self.task.transcript_kind)
        if isinstance(value, Annotation):
            value = replace(value, name=job.ctm_name)

        # On the command line, a warning's advice names the flag and not the Python argument.
        warnings = [text.replace("`channel=1`", setting("channel", "1")) for text in value.warnings]
        result = FileResult(job.audio, job.channel, value, warnings=warnings)
        if isinstance(value, Alignment):
            result.warnings += _describe_unused_alignments(job.transcripts)
            result.warnings += _describe_what_to_check(value, job.transcripts)
            if job.needs_page:
                _add_page(result, recording)
        return result

    def _run_with_transcript(
        self, model: AcousticModel, recording: Recording, job: Job, kind: str
    ) -> Alignment:
        """Run the task on the job's transcript, which holds "words" or "phones" as `kind` says."""
        run_on_utterance = partial(self._run_on_utterance, model)
        if job.utterances:
            return align_utterances(job.utterances, run_on_utterance, recording)

        transcript = job.transcripts[0]
        if self.whisper and not transcript.exists():
            write_text(transcript, self.whisper.transcribe(recording))
        utterances = _read_utterances(transcript, job.audio, recording, kind)
        if utterances:
            return align_utterances(utterances, run_on_utterance, recording)

        text = read_transcript(transcript, kind, job.audio.stem)
        alignment = self.task.run(model, recording, text)
        subtitles = read_subtitle_file(transcript)
        if subtitles:
            return replace(alignment, cues=retime_cues(subtitles, alignment.words))
        return alignment

    def _run_on_utterance(self, model: AcousticModel, utterance: Utterance) -> Alignment:
        """Run the task on one utterance. The result's times count from the utterance's start."""
        if self.task.transcript_kind == "words" and utterance.words is None:
            raise AlignmentError(
                f"its TextGrid holds phones. Align them with {setting('source', 'phones')}."
            )
        text = utterance.words or " ".join(utterance.phones)
        return self.task.run(model, Recording(utterance.read(), SAMPLE_RATE), text)


def _read_utterances(
    transcript: Path, audio: Path, recording: Recording, kind: str
) -> list[Utterance]:
    """Return the timed utterances of a TextGrid. Any other transcript has none."""
    if transcript.suffix.lower() != ".textgrid":
        return []
    utterances = read_utterances_from_textgrid(audio, transcript, kind)
    # All speakers of a transcript such as a-ch2.TextGrid are on the channel that it names.
    is_for_one_channel = transcript.stem.lower() != audio.stem.lower()
    return utterances if is_for_one_channel else assign_speaker_channels(utterances, recording)


def _describe_unused_alignments(transcripts: Sequence[Path]) -> list[str]:
    """If the transcript is a subtitle file, return a warning for each unused aligned TextGrid."""
    if not transcripts or transcripts[0].suffix.lower() not in (".srt", ".vtt"):
        return []
    subtitles, *others = transcripts
    return [
        f"{subtitles.name} is its transcript, and not {other.name}, which is an alignment."
        for other in others
        if is_aligner_output(other)
    ]


def _describe_what_to_check(alignment: Alignment, transcripts: Sequence[Path]) -> list[str]:
    """Return a warning if the transcript fits badly or there are doubts, and else no warning."""
    if alignment.fits_badly:
        name = transcripts[0].name if transcripts else "its transcript"
        return [f"{name} fits it badly (mismatch {alignment.mismatch:.1f}). Check that they agree."]
    if not alignment.doubtful:
        return []
    doubt, *other_doubts = alignment.doubtful
    warning = f"check {doubt.start:.2f} to {doubt.end:.2f} s ({doubt.reason})"
    if other_doubts:
        warning += f", and {len(other_doubts):,} more places"
    return [f"{warning}."]


def _add_page(result: FileResult, recording: Recording) -> None:
    """Give an alignment's result its web page, or a warning if the recording is too long."""
    if result.value.duration > MAX_PAGE_SECONDS:
        result.warnings.append(
            f"has no page, as it lasts over {MAX_PAGE_SECONDS // 60} minutes. "
            "Open its result in Praat."
        )
        return
    # Few commands need the page's libraries, so they are not imported at start-up.
    from speech.inference.writers.page import render_alignment_page

    result.page = render_alignment_page(result.value, recording, result.warnings)
