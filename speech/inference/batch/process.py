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
from speech.data.corpora.formats.time_aligned import WholeRecording
from speech.data.corpora.utterance import Utterance
from speech.errors import (
    AlignmentError,
    AudioError,
    SpeechError,
    explain_os_error,
    format_count,
    is_full_disk,
    setting,
    translate_inference_memory_errors,
)
from speech.files import write_text
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.retiming import retime_subtitles
from speech.inference.alignment.utterances import (
    TextGridTranscript,
    align_utterances,
    assign_speaker_channels,
    read_textgrid_transcript,
)
from speech.inference.batch.jobs import Job
from speech.inference.results import Alignment, Annotation
from speech.inference.tasks import Task, warn_of_bad_fit
from speech.inference.whisper import WHISPER_SUFFIX, WhisperTranscriber
from speech.text.subtitle_files import SUBTITLE_SUFFIXES
from speech.text.subtitles import join_spoken_lines, list_subtitles
from speech.text.transcripts import (
    NoTranscriptError,
    find_transcripts,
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
        warnings: The result's own `warnings`, and then those about its files, doubts and cues.
        path: Where the result is saved, if the batch has an output folder.
        page: The HTML of the web page, with `report=True`.
        notes: Which transcript and which of its tiers were used, if there was a choice. Unlike a
            warning, a note does not affect the outcome in the summary.
    """

    audio: Path
    channel: int | None = None
    value: Any = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    path: Path | None = None
    page: str | None = field(default=None, repr=False)
    notes: list[str] = field(default_factory=list)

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

    Attributes:
        report: Whether each alignment gets a web page.
        whisper: It writes the transcripts that are missing.
        tiers: The names of the TextGrid tiers that hold the transcript. Without any, the
            tiers are guessed.
        output_suffix: The suffix of the format in which the results are saved.
        language: The language of the transcripts, if it is known. It chooses among subtitles.
    """

    task: Task[Any]
    report: bool = False
    whisper: WhisperTranscriber | None = None
    tiers: Sequence[str] = ()
    output_suffix: str = ""
    language: str | None = None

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
            transcripts = find_transcripts(
                job.audio,
                self.task.transcript_kind,
                job.channel,
                self._list_preferred_suffixes(),
                self.language,
            )
        except NoTranscriptError:
            if self.whisper is None or whisper_transcript is None:
                raise
            transcripts = [whisper_transcript]
        else:
            # What was found may be only an earlier result, which `OutputFolder.plan` puts last.
            if self.whisper and whisper_transcript and whisper_transcript.exists():
                transcripts.append(whisper_transcript)
        return replace(job, transcripts=transcripts)

    def _list_preferred_suffixes(self) -> list[str]:
        """Return the kinds of transcript that the user's options ask for, if any."""
        if self.tiers:
            return [".textgrid"]
        if self.output_suffix in SUBTITLE_SUFFIXES:  # Within one format, all the markup is kept.
            return [self.output_suffix, *SUBTITLE_SUFFIXES]
        return []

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
        recording = Recording(job.audio, channel=job.channel, track=job.track)
        kind = self.task.transcript_kind
        if kind is None:
            result = FileResult(job.audio, job.channel, self.task.run(model, recording))
        else:
            result = self._run_with_transcript(model, recording, job, kind)
            name = job.transcripts[0].name if job.transcripts else "its transcript"
            result.value = warn_of_bad_fit(result.value, name)
            result.warnings += _describe_doubts(result.value)
            if self.tiers and not result.value.speakers:
                result.warnings.append(f"has no TextGrid, so {setting('tiers')} does not apply.")
            result.notes = _describe_choice(job.transcripts) + result.notes
        if isinstance(result.value, Annotation):
            result.value = replace(result.value, name=job.ctm_name)
        result.warnings = [*result.value.warnings, *result.warnings]
        if job.needs_page and isinstance(result.value, Alignment):
            _add_page(result, recording)
        return result

    def _run_with_transcript(
        self, model: AcousticModel, recording: Recording, job: Job, kind: str
    ) -> FileResult:
        """Run the task on the job's transcript, which holds "words" or "phones" as `kind` says."""
        if job.utterances:
            run_on_utterance = partial(self._run_on_utterance, model)
            alignment = align_utterances(job.utterances, run_on_utterance, recording)
            return FileResult(job.audio, job.channel, alignment)

        transcript = job.transcripts[0]
        if transcript.suffix.lower() == ".textgrid":
            return self._run_with_textgrid(model, recording, job, kind)
        if transcript.suffix.lower() in SUBTITLE_SUFFIXES:
            return self._run_with_subtitles(model, recording, job)
        if self.whisper and transcript.name.endswith(WHISPER_SUFFIX):
            if not transcript.exists():
                write_text(transcript, self.whisper.transcribe(recording))
            recording.warnings += self.whisper.list_warnings(transcript, recording)
        text = read_transcript(transcript, kind, job.audio.stem)
        return FileResult(job.audio, job.channel, self.task.run(model, recording, text))

    def _run_with_textgrid(
        self, model: AcousticModel, recording: Recording, job: Job, kind: str
    ) -> FileResult:
        """Run the task on each utterance of a TextGrid, and keep its other tiers for the result."""
        path = job.transcripts[0]
        whole_recording = WholeRecording(job.audio.stem, job.audio, recording.duration)
        transcript = read_textgrid_transcript(path, whole_recording, kind, self.tiers)
        utterances = [replace(utterance, track=job.track) for utterance in transcript.utterances]
        # All speakers of a transcript such as a-ch2.TextGrid are on the channel that it names.
        is_for_one_channel = path.stem.lower() == f"{job.audio.stem}-ch{job.channel}".lower()
        if not is_for_one_channel:
            utterances = assign_speaker_channels(utterances, recording)
        alignment = align_utterances(utterances, partial(self._run_on_utterance, model), recording)
        alignment = replace(alignment, other_tiers=transcript.other_tiers)
        return FileResult(job.audio, job.channel, alignment, notes=_describe_tiers(transcript))

    def _run_with_subtitles(
        self, model: AcousticModel, recording: Recording, job: Job
    ) -> FileResult:
        """Run the task on the text of a subtitle file, and give its cues new times."""
        file = read_subtitle_file(job.transcripts[0])
        subtitles = list_subtitles(file)
        alignment = self.task.run(model, recording, join_spoken_lines(subtitles))
        alignment, cue_warnings = retime_subtitles(file, subtitles, alignment)
        warnings = cue_warnings if self.output_suffix in SUBTITLE_SUFFIXES else []
        return FileResult(job.audio, job.channel, alignment, warnings=warnings)

    def _run_on_utterance(self, model: AcousticModel, utterance: Utterance) -> Alignment:
        """Run the task on one utterance. The result's times count from the utterance's start."""
        if self.task.transcript_kind == "words" and utterance.words is None:
            raise AlignmentError(
                f"its TextGrid holds phones. Align them with {setting('source', 'phones')}."
            )
        text = utterance.words or " ".join(utterance.phones)
        return self.task.run(model, Recording(utterance.read(), SAMPLE_RATE), text)


def _describe_choice(transcripts: Sequence[Path]) -> list[str]:
    """Return at most one note, on which transcript was used, if the recording has several."""
    if len(transcripts) < 2:
        return []
    used_name, *other_names = (transcript.name for transcript in transcripts)
    return [f"{used_name} is its transcript, and not {' or '.join(other_names)}."]


def _describe_tiers(transcript: TextGridTranscript) -> list[str]:
    """Return at most one note, on which tiers were aligned, if the TextGrid has several."""
    other_names = [tier.shown_name for tier in transcript.other_tiers]
    if len(transcript.tier_names) + len(other_names) < 2:
        return []
    noun = "tier" if len(transcript.tier_names) == 1 else "tiers"
    note = f"took the transcript from the {noun} {', '.join(map(repr, transcript.tier_names))}"
    if other_names:
        note += f", and not from {', '.join(map(repr, other_names))}"
    return [f"{note}. {setting('tiers')} chooses the tiers."]


def _describe_doubts(alignment: Alignment) -> list[str]:
    """Return at most one warning about the doubts. One text that fits badly has its own."""
    if not alignment.doubtful or (alignment.fits_badly and not alignment.speakers):
        return []
    doubt, *other_doubts = alignment.doubtful
    warning = f"check {doubt.start:.2f} to {doubt.end:.2f} s ({doubt.reason})"
    if other_doubts:
        warning += f", and {format_count(len(other_doubts), 'more place')}"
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
