"""What the recogniser returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.errors import translate_os_errors
from speech.files import atomic_path, expand_path, write_text


@dataclass(frozen=True)
class Segment:
    """Times are in seconds. The confidence is the phone's mean posterior over its frames.

    In an alignment of words, it has its place in `words`, and a vowel has the dictionary's stress.
    """

    phone: str
    start: float
    end: float
    confidence: float
    word_index: int | None = field(default=None, compare=False)
    stress: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ScoredPhone(Segment):
    """Silence and added sounds are not `expected`. A skipped phone is not `heard`."""

    expected: str | None = None
    heard: str | None = None
    score: float | None = None  # From 0 to 1. Silence has none.


@dataclass(frozen=True)
class Added:
    """Speech that the prompt lacks. `word` is one that sounds like it, if there is any."""

    word: str | None
    heard: str
    start: float
    end: float


@dataclass(frozen=True)
class Syllable:
    phones: str  # apart by spaces
    start: float
    end: float
    word_index: int | None
    stress: int | None


@dataclass(frozen=True)
class Word:
    """`word` is in lower case, and `text` as the transcript has it.

    `score` is 1 where its phones are the likeliest. One that was not spoken has 0, and no length.
    """

    word: str
    start: float
    end: float
    confidence: float
    score: float = 1.0
    text: str = ""
    punctuated: str = field(default="", compare=False)  # `text`, with the marks around it
    spaced: bool = field(default=True, compare=False)  # Whether a space follows that,
    line: int = field(default=0, compare=False)  # and the line that it stands in.


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    text: str  # in WebVTT's markup
    words: list[Word]
    speaker: str = ""


@dataclass(frozen=True, order=True)
class Doubt:
    start: float
    end: float
    reason: str


@dataclass(frozen=True)
class Ignored:
    """Text that looked like no speech, and that the audio does not hold."""

    text: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """Timed phones, and all that an output format says of their recording."""

    phones: list[Segment]
    duration: float
    warnings: list[str] = field(default_factory=list)
    audio: str = field(default="", compare=False)
    channel: int | None = field(default=None, compare=False)
    name: str = field(default="", compare=False)  # for CTM. By default it follows `audio`.

    def save(self, path: str | Path, level: str = "phones") -> None:
        """The suffix picks the format: .TextGrid, .json, .csv, .ctm, .phn, .txt, .srt or .vtt.

        With `level="words"`, a line of .csv, .ctm or .txt is a word.
        """
        from speech.inference.writers import writer_for  # They import this module.

        with translate_os_errors(path := expand_path(path)):
            write_text(path, writer_for(path, level)(self))


@dataclass(frozen=True, kw_only=True)
class Alignment(Annotation):
    """`mismatch` is how much likelier the best phones are than these, in nats for each frame."""

    words: list[Word]
    mismatch: float = 0.0
    fits_badly: bool = False
    guessed: dict[str, str] = field(default_factory=dict)  # words that the dictionary lacks
    doubtful: list[Doubt] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    syllables: list[Syllable] | None = None  # if they were asked for
    unlabelled: Collection[str | None] = ()  # Phones that a TextGrid leaves empty.
    cues: list[Cue] | None = None  # if its transcript was subtitles
    speakers: dict[str, "Alignment"] = field(default_factory=dict)  # the same, by speaker


@dataclass(frozen=True, kw_only=True)
class Assessment(Alignment):
    """Its phones are ScoredPhones. A word's `score`, and its own, are the means of theirs."""

    added: list[Added]

    @property
    def score(self) -> float:
        scored = (phone for phone in self.phones if isinstance(phone, ScoredPhone))
        return fmean([phone.score or 0.0 for phone in scored if phone.expected] or [0.0])

    @property
    def skipped(self) -> list[str]:
        return [word.text for word in self.words if word.start == word.end]


class PhoneSegments(list[Segment]):
    """Segments that cover a recording from start to end."""

    def __init__(self, whole: Annotation) -> None:
        super().__init__(whole.phones)
        self.warnings, self.save = whole.warnings, whole.save


class _PosteriorgramArrays(NamedTuple):
    probabilities: np.ndarray  # (frames, phones); each row sums to 1
    phones: list[str]
    times: np.ndarray  # the centre of each frame, in seconds


class Posteriorgram(_PosteriorgramArrays):
    warnings: Sequence[str] = ()

    def save(self, path: str | Path) -> None:
        """As a NumPy archive."""
        path = expand_path(path)
        with translate_os_errors(path), atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **self._asdict())


def to_boundary_times(starts: np.ndarray, duration: float) -> list[float]:
    """Starts in samples -> times that rise strictly from 0 to `duration`."""
    room = int(duration * SAMPLE_RATE) - np.arange(len(starts), 0, -1)
    inner = np.minimum(starts.round(), room)[1:] / SAMPLE_RATE
    return [0.0, *inner.tolist(), duration]
