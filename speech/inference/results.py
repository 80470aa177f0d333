"""What the recogniser returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE


@dataclass(frozen=True)
class Segment:
    """Times are in seconds. The confidence is the phone's mean posterior over its frames."""

    phone: str
    start: float
    end: float
    confidence: float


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


@dataclass(frozen=True, order=True)
class Doubt:
    start: float
    end: float
    reason: str


@dataclass(frozen=True)
class Alignment:
    """`mismatch` is how much likelier the best phones are than these, in nats for each frame."""

    words: list[Word]
    phones: list[Segment]
    duration: float
    mismatch: float
    fits_badly: bool
    guessed: dict[str, str] = field(default_factory=dict)  # words that the dictionary lacks
    doubtful: list[Doubt] = field(default_factory=list)


class Posteriorgram(NamedTuple):
    probabilities: np.ndarray  # (frames, phones); each row sums to 1
    phones: list[str]
    times: np.ndarray  # the centre of each frame, in seconds


def mean_over_segments(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))


def per_frame(values: Sequence[int] | np.ndarray, starts: np.ndarray, frames: int) -> np.ndarray:
    return np.repeat(values, np.diff(starts, append=frames))


def edges_in_seconds(starts: np.ndarray, duration: float) -> list[float]:
    """Starts in samples -> times that rise strictly from 0 to `duration`."""
    room = int(duration * SAMPLE_RATE) - np.arange(len(starts), 0, -1)
    inner = np.minimum(starts.round(), room)[1:] / SAMPLE_RATE
    return [0.0, *inner.tolist(), duration]


@dataclass(frozen=True)
class Annotation:
    """What an output format is given. A transcription has no `alignment`."""

    audio: Path
    name: str  # of only letters, digits, - and _
    duration: float
    phones: Sequence[Segment]
    alignment: Alignment | None = None
    speakers: dict[str, Alignment] = field(default_factory=dict)  # the same, by speaker
    channel: int | None = None
