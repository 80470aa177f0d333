"""What every corpus format is read into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile

MAX_SECONDS = 120


@dataclass(frozen=True, eq=False, slots=True)
class Utterance:
    """A span of one channel of a recording, with whatever labels it has. Times are in seconds."""

    id: str
    speaker: str
    audio: Path
    start: float = 0.0  # in the recording
    end: float | None = None  # None is the recording's end.
    channel: int | None = None  # From 0. None mixes them.
    words: str | None = None
    phones: tuple[str, ...] = ()
    times: np.ndarray | None = None  # (phones, 2): each one's start and end, from `start` on
    part: str = ""  # The split that the corpus itself puts it in, if any.
    dialect: str = ""
    mispronounced: tuple[int, ...] = ()  # Places in `phones`. A loss of frames ignores them.
    # Readers leave the rest to be filled in.
    digest: str = ""  # of the samples, so that it is the same in any container
    samples: int = 0  # at 16 kHz
    from_dictionary: bool = False  # Whether `phones` are only its words' first pronunciations.
    guessed_words: int = 0
    weight: float = 1.0  # How often it is trained on in an epoch.

    def read(self) -> np.ndarray:
        return AudioFile(self.audio).span(self.start, self.end, self.channel)

    @property
    def place(self) -> str:
        whole = not self.start and self.end is None
        return str(self.audio) if whole else f"{self.audio} at {self.start:.2f} s"

    @property
    def starts(self) -> np.ndarray:
        """The sample at which each phone begins."""
        return self._in_samples(0)

    @property
    def ends(self) -> np.ndarray:
        return self._in_samples(1)

    def _in_samples(self, column: int) -> np.ndarray:
        times = np.zeros(0) if self.times is None else self.times[:, column]
        return np.rint(times * SAMPLE_RATE).astype(np.int64)


def sample_evenly(
    utterances: Sequence[Utterance], most: int = 20_000, seconds: float = math.inf
) -> Sequence[Utterance]:
    """Every k-th one, with k just large enough for these limits."""
    total = sum(utterance.samples for utterance in utterances) / SAMPLE_RATE
    return utterances[:: max(math.ceil(len(utterances) / most), math.ceil(total / seconds), 1)]
