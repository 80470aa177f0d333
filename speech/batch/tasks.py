"""What `transcribe`, `ppg` and `align` do with one recording."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Audio, Recording
from speech.batch import summary
from speech.batch import utterances as spans
from speech.batch.planning import Job
from speech.batch.summary import Outcome
from speech.corpora.utterance import Utterance
from speech.errors import AlignmentError, AudioError, SpeechError, explain_os_error, require
from speech.files import write_text
from speech.inference.results import Alignment, Annotation
from speech.inference.writers import FORMATS
from speech.inference.writers.npz import write_posteriorgram
from speech.logs import collected_warnings
from speech.recognizer import Recognizer
from speech.text.lexicon import Lexicon
from speech.text.transcripts import find_transcript, read_transcript

PAGE_SUFFIX = ".html"

logger = logging.getLogger(__name__)


@dataclass
class Task:
    recognizer: Recognizer
    phones: str | None

    def __call__(self, job: Job, target: Path | None) -> Outcome:
        """A bad file gives an outcome too, so that the others go on."""
        outcome = Outcome(job.audio, job.channel, result=target)
        with collected_warnings() as messages:
            try:
                if job.audio.is_dir():
                    raise AudioError("this folder holds no audio files.")
                if not job.audio.exists():
                    raise AudioError("no such file. Check the path.")
                self.run(job, outcome)
            except (SpeechError, OSError) as error:
                cause = explain_os_error(error) if isinstance(error, OSError) else str(error)
                return failure(job, cause)
        # The utterances of a recording are aligned as arrays, which have no name.
        named = (message.replace("The array:", f"{job.audio}:") for message in messages)
        outcome.messages = list(dict.fromkeys(named))
        if messages and outcome.outcome == summary.OK:
            outcome.outcome = summary.WARNING
        return outcome

    def run(self, job: Job, outcome: Outcome) -> None:
        raise NotImplementedError


def failure(job: Job, cause: str) -> Outcome:
    message = f"Error: {job.audio}: {cause.removeprefix(f'{job.audio}: ')}"
    return Outcome(job.audio, job.channel, summary.FAILED, messages=[message])


@dataclass
class Posteriorgrams(Task):
    temperature: float
    hop: float | None

    def run(self, job: Job, outcome: Outcome) -> None:
        assert outcome.result is not None
        found = self.recognizer.posteriorgram(
            job.audio,
            phones=self.phones,
            temperature=self.temperature,
            hop=self.hop,
            channel=job.channel,
        )
        write_posteriorgram(outcome.result, found)


@dataclass
class Transcribing(Task):
    format: str

    def run(self, job: Job, outcome: Outcome) -> None:
        found = self.recognizer.transcribe(job.audio, phones=self.phones, channel=job.channel)
        self.write(
            Annotation(job.audio, job.source, found[-1].end, found, channel=job.channel), outcome
        )

    def write(self, annotation: Annotation, outcome: Outcome) -> None:
        phones, text = annotation.phones, FORMATS[self.format][1](annotation)
        outcome.duration = annotation.duration
        outcome.confidence = sum(phone.confidence for phone in phones) / max(len(phones), 1)
        if outcome.result is None:
            outcome.printed = text
        else:
            write_text(outcome.result, text)


@dataclass
class Aligning(Transcribing):
    """With no `lexicon`, transcripts are phones. `listed` holds a Kaldi directory's utterances."""

    lexicon: Lexicon | None
    listed: dict[Path, list[Utterance]] = field(default_factory=dict)
    report: bool = False

    def run(self, job: Job, outcome: Outcome) -> None:
        kind, name = "words" if self.lexicon else "phones", "its transcript"
        utterances, speakers = self.listed.get(job.audio), {}
        if utterances is None:
            transcript = find_transcript(job.audio, kind, job.channel)
            is_result = outcome.result and outcome.result.resolve() == transcript.resolve()
            require(not is_result, f"{transcript} is its transcript. Choose another `out`.")
            name = transcript.name
            if transcript.suffix.lower() == ".textgrid":
                utterances = spans.textgrid_utterances(job.audio, transcript, kind)
        if utterances is None:
            found = self._align(
                job.audio, read_transcript(transcript, kind, job.audio.stem), job.channel
            )
        else:
            if job.channel:
                utterances = [replace(u, channel=job.channel - 1) for u in utterances]
            own = job.channel or (
                None if utterances[0].channel is None else utterances[0].channel + 1
            )
            duration = Recording(job.audio, channel=own).duration
            speakers = spans.align_each(utterances, self._align_span, duration)
            found = spans.together(speakers.values())
        self._judge(found, name, outcome)
        annotation = Annotation(
            job.audio, job.source, found.duration, found.phones, found, speakers, job.channel
        )
        self.write(annotation, outcome)
        if self.report and outcome.result:
            _write_page(outcome.result.with_suffix(PAGE_SUFFIX), annotation)

    def _align(self, audio: Audio, text: str, channel: int | None = None) -> Alignment:
        if self.lexicon is None:
            return self.recognizer.align_phones(audio, text, channel=channel)
        return self.recognizer.align(
            audio, text, dictionary=self.lexicon, phones=self.phones, channel=channel
        )

    def _align_span(self, utterance: Utterance) -> Alignment:
        if self.lexicon and utterance.words is None:
            raise AlignmentError("its TextGrid holds phones. Align them with --from phones.")
        text = utterance.words or " ".join(utterance.phones)
        return self._align((utterance.read(), SAMPLE_RATE), text)

    def _judge(self, found: Alignment, transcript: str, outcome: Outcome) -> None:
        outcome.mismatch, outcome.guessed = found.mismatch, found.guessed
        outcome.doubtful_seconds = sum(doubt.end - doubt.start for doubt in found.doubtful)
        if found.fits_badly:
            outcome.outcome = summary.BAD_FIT
            message = "Warning: %s: %s fits it badly (mismatch %.1f). Check that they agree."
            logger.warning(message, outcome.audio, transcript, found.mismatch)
        elif found.doubtful:
            outcome.outcome, (first, *others) = summary.DOUBTFUL, found.doubtful
            more = f", and {len(others):,} more places" if others else ""
            message = "Warning: %s: check %.2f to %.2f s (%s)%s."
            logger.warning(message, outcome.audio, first.start, first.end, first.reason, more)


def _write_page(path: Path, annotation: Annotation) -> None:
    from speech.inference.writers.page import (  # Few runs need its libraries.
        MAX_MINUTES,
        write_page,
    )

    if annotation.duration > 60 * MAX_MINUTES:
        message = "Warning: %s: has no page, as it lasts over %d minutes. Open its result in Praat."
        logger.warning(message, annotation.audio, MAX_MINUTES)
        return
    with collected_warnings():  # They were given when it was aligned.
        write_page(path, annotation, Recording(annotation.audio, channel=annotation.channel))
