"""What the recogniser returns, and the symbols it can be written in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.errors import require
from speech.text.inventory import Inventory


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


class Symbols:
    """A model's classes in one of its inventory's folds. `of_class` has None for a deleted one."""

    def __init__(self, inventory: Inventory, name: int | str | None = None) -> None:
        name = str(name or inventory.name).lower()
        choices = list(dict.fromkeys([inventory.name, *inventory.folds]))
        require(name in choices, f"This model's phones can be {', '.join(choices)}, not {name}.")
        finer = name.isdigit() and int(name) > len(inventory)
        require(not finer, f"This model has {len(inventory)} phones, so not {name}.")
        self.of_class = [inventory.fold(phone, name) for phone in inventory.phones]
        self.silence = self.of_class[inventory.silence] or ""
        self.labels = sorted({symbol for symbol in self.of_class if symbol})
        merges = [[symbol == label for label in self.labels] for symbol in self.of_class]
        self.merges = np.array(merges, np.float32)

    def merge(self, posteriors: np.ndarray) -> np.ndarray:
        """(frames, classes) -> (frames, labels). A deleted class's share goes to all the rest."""
        # einsum, because numpy's own threads would wake and compete with torch's.
        merged = np.einsum("fc,cl->fl", posteriors, self.merges) + 1e-30
        return merged / merged.sum(1, keepdims=True)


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
