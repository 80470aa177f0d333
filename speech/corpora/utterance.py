"""What every corpus format is read into."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE

MAX_SECONDS = 120


@dataclass(frozen=True, eq=False, slots=True)
class Utterance:
    """A span of one channel of a recording, with whatever labels it has. Times are in seconds."""

    id: str
    speaker: str
    audio: Path
    digest: str  # of the samples, so that it is the same in any container
    samples: int  # at 16 kHz
    start: float = 0.0  # in the recording
    channel: int | None = None  # None mixes them.
    words: str | None = None
    phones: tuple[str, ...] = ()
    times: np.ndarray | None = None  # (phones, 2): each one's start and end, from `start` on
    dialect: str = ""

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
