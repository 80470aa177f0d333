"""Recordings: reading and cleaning them, and where frames lie in them."""

from dataclasses import dataclass

import numpy as np

SAMPLE_RATE = 16_000
DEFAULT_LOOKAHEAD_SECONDS = (
    0.24  # The seconds that a live stream waits before it takes a phone for final.
)
MAX_HOURS = 24  # of a recording that is aligned, or that has to be decoded first


@dataclass(frozen=True)
class FrameGrid:
    """Frame i is centred on sample `offset + i * hop`."""

    hop: int
    offset: float

    def centres(self, count: int, first: int = 0) -> np.ndarray:
        return self.offset + self.hop * np.arange(first, first + count, dtype=np.float64)

    def starts(self, frames: np.ndarray) -> np.ndarray:
        """The sample at which a phone that begins with each of `frames` begins."""
        return np.where(frames > 0, self.offset + self.hop * (frames - 0.5), 0.0)

    def stacked(self, stack: int) -> "FrameGrid":
        return FrameGrid(self.hop * stack, self.offset + self.hop * (stack - 1) / 2)
