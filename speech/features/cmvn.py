"""The last steps before the network: training-set statistics, then frame stacking."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CMVN:
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def measure(cls, utterances: Iterable[np.ndarray]) -> "CMVN":
        count, sums = 0, np.zeros((2, 1))
        for frames in utterances:
            count += len(frames)
            wide = frames.astype(np.float64)
            sums = sums + np.stack([wide.sum(0), np.einsum("td,td->d", wide, wide)])
        mean, square = sums / count
        deviation = np.sqrt(np.maximum(square - mean**2, 1e-8))
        return cls(mean.astype(np.float32), deviation.astype(np.float32))

    def apply(self, frames: np.ndarray) -> np.ndarray:
        return (frames - self.mean) / self.deviation
