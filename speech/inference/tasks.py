"""The things that a Recognizer can do with one recording, each as a class with its options.

`Recognizer.align` makes an AlignWordsTask, and calls its `run` once. `Recognizer.align_many` makes
the same task, and batch/process.py calls its `run` for each file. The other methods are alike.

A task does not hold the model. It is sent to worker processes, and each of them loads its own.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from speech.audio.recording import Recording
from speech.errors import setting
from speech.inference.acoustic_model import AcousticModel
from speech.inference.alignment.aligner import Aligner, choose_costs
from speech.inference.checks import check_number
from speech.inference.records import select_spoken
from speech.inference.results import Alignment, Annotation, Assessment, Posteriorgram
from speech.inference.score import score_pronunciation
from speech.inference.transcribe import (
    check_posteriorgram_options,
    compute_posteriorgram,
    transcribe,
)
from speech.inference.windows import Windows
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon

Result = TypeVar("Result", bound=Annotation | Posteriorgram)
AnyAlignment = TypeVar("AnyAlignment", bound=Alignment)

# A transcript does not look English if more than this share of its different words are out of
# vocabulary (OOV) or have letters outside ASCII. Unless one is both, there must also be this many.
_MAX_ENGLISH_FOREIGN_SHARE = 1 / 3
_MIN_FOREIGN_WORDS = 3


class Task(ABC, Generic[Result]):
    """What to compute from a recording.

    The tasks share the names of their options: `symbols` is the phone set that the result is
    written in, and `cleaning` says whether clicks, hum and DC offset are removed first.
    """

    # What the task's transcript holds: "words" or "phones". None if it takes no transcript.
    transcript_kind: ClassVar[str | None] = None
    # The suffix of a saved result. None if it is the suffix of the chosen output format.
    fixed_suffix: ClassVar[str | None] = None

    @abstractmethod
    def run(self, model: AcousticModel, recording: Recording, transcript: str = "") -> Result:
        """Return the result for one recording. Without a `transcript_kind`, ignore `transcript`."""

    @property
    def input_files(self) -> list[Path]:
        """The user's dictionary and phone map, if the task has any. No result may replace them."""
        return []

    def describe_options(self) -> str:
        """Return a text that changes whenever an option, or an entry of the dictionary, does.

        Output folders store a digest of it. So an option that is None is left out, and a new option
        with that default does not make the users' results out of date.
        """
        options: dict[str, object] = {"task": type(self).__name__}
        for name, value in vars(self).items():
            if isinstance(value, OutputSymbols):
                options[name] = value.name
            elif isinstance(value, Lexicon):
                options[name] = sorted(value.user_entries.items())
                if value.maps_phones:
                    options["language"] = (value.language, sorted(value.user_phone_map.items()))
            elif value is not None:
                options[name] = value
        return repr(options)


@dataclass(frozen=True)
class TranscribeTask(Task[Annotation]):
    """Phone recognition."""

    symbols: OutputSymbols
    cleaning: bool

    def run(self, model: AcousticModel, recording: Recording, transcript: str = "") -> Annotation:
        """Return the recognised phones with their times."""
        return transcribe(Windows(model, recording, self.cleaning), self.symbols)


@dataclass(frozen=True)
class PosteriorgramTask(Task[Posteriorgram]):
    """The phone posteriors of each frame. `Recognizer.posteriorgram` explains the options."""

    fixed_suffix = ".npz"

    symbols: OutputSymbols
    cleaning: bool
    temperature: float
    hop: float | None

    def __post_init__(self) -> None:
        """Check the options here, so that a wrong one fails once and not for each recording."""
        check_number(self.temperature, "temperature")
        if self.hop is not None:
            check_number(self.hop, "hop")
        check_posteriorgram_options(self.temperature, self.hop)

    def run(
        self, model: AcousticModel, recording: Recording, transcript: str = ""
    ) -> Posteriorgram:
        """Return the recording's posteriorgram."""
        windows = Windows(model, recording, self.cleaning)
        return compute_posteriorgram(windows, self.symbols, self.temperature, self.hop)


@dataclass(frozen=True)
class AlignWordsTask(Task[Alignment]):
    """Forced alignment to words. `Recognizer.align` explains the options."""

    transcript_kind = "words"

    symbols: OutputSymbols
    cleaning: bool
    lexicon: Lexicon
    stress: bool
    syllables: bool

    def run(self, model: AcousticModel, recording: Recording, transcript: str = "") -> Alignment:
        """Return the times of the transcript's words and of their phones."""
        windows = Windows(model, recording, self.cleaning)
        costs = choose_costs(model, self.lexicon)
        aligner = Aligner(windows, costs, stress=self.stress, syllables=self.syllables)
        alignment = aligner.align_words(transcript, self.lexicon, self.symbols)
        is_english_assumed = self.lexicon.is_english and self.lexicon.language is None
        if is_english_assumed and _seems_foreign(alignment):
            warning = (
                "its words do not look English, but were pronounced as English. Name their "
                f"language with {setting('language', 'CODE')}, or {setting('language', 'ipa')}."
            )
            return replace(alignment, warnings=[*alignment.warnings, warning])
        return alignment

    @property
    def input_files(self) -> list[Path]:
        """The files that the lexicon was read from."""
        return self.lexicon.files


@dataclass(frozen=True)
class AlignPhonesTask(Task[Alignment]):
    """Forced alignment to phone labels. The transcript is ["sh", "iy"] or "sh iy"."""

    transcript_kind = "phones"

    cleaning: bool

    def run(
        self, model: AcousticModel, recording: Recording, transcript: str | list[str] = ""
    ) -> Alignment:
        """Return exactly the transcript's labels, with their times."""
        labels = transcript.split() if isinstance(transcript, str) else transcript
        windows = Windows(model, recording, self.cleaning)
        return Aligner(windows, windows.model.costs).align_phones(labels)


@dataclass(frozen=True)
class ScoreTask(Task[Assessment]):
    """Pronunciation scoring. The transcript is the prompt that the speaker was asked to read."""

    transcript_kind = "words"

    symbols: OutputSymbols
    cleaning: bool
    lexicon: Lexicon

    def run(self, model: AcousticModel, recording: Recording, transcript: str = "") -> Assessment:
        """Return the alignment to the prompt, with a score for each phone and word."""
        windows = Windows(model, recording, self.cleaning)
        return score_pronunciation(windows, transcript, self.lexicon, self.symbols)

    @property
    def input_files(self) -> list[Path]:
        """The files that the lexicon was read from."""
        return self.lexicon.files


def _seems_foreign(alignment: Alignment) -> bool:
    """Return whether the English dictionary lacks too many words for them to be only names."""
    words = {word.word for word in alignment.words}
    oov_words = set(alignment.guessed)
    # The English dictionary is also searched without accents, and so finds many foreign words.
    accented_words = {word for word in words if not word.isascii()}
    foreign_words = accented_words | oov_words
    is_enough_evidence = (
        bool(accented_words & oov_words) or len(foreign_words) >= _MIN_FOREIGN_WORDS
    )
    return is_enough_evidence and len(foreign_words) > _MAX_ENGLISH_FOREIGN_SHARE * len(words)


def warn_of_bad_fit(alignment: AnyAlignment, transcript_name: str) -> AnyAlignment:
    """Return the alignment of a whole recording, with a warning if its transcript fits badly."""
    if not alignment.fits_badly:
        return alignment
    subject = f"an utterance of {transcript_name}" if alignment.speakers else transcript_name
    evidence = f"mismatch {alignment.mismatch:.1f}"
    unspoken_count = len(alignment.words) - len(select_spoken(alignment.words))
    if unspoken_count:
        evidence += f", with {unspoken_count:,} of {len(alignment.words):,} words not spoken"
    warning = f"{subject} fits it badly ({evidence}). Check that they agree."
    return replace(alignment, warnings=[*alignment.warnings, warning])
