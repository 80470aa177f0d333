"""Global cepstral mean and variance normalisation (CMVN).

The statistics are measured once, on the training set, and are stored in the checkpoint. They apply
to every kind of features, not only to cepstra. Subtracting each utterance's mean
(`features.normalize=utterance`) is a separate, earlier step, which the extractor performs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

MIN_VARIANCE = 1e-8  # Prevents a division by zero in a dimension that never changes.


@dataclass(frozen=True)
class CMVN:
    """The mean and the standard deviation of each feature dimension, as float32 of shape (dim,)."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def measure(cls, utterances: Iterable[np.ndarray]) -> "CMVN":
        """Return the statistics of all frames of `utterances`, each of shape (frames, dim).

        Only running sums are kept, so the utterances need not fit in memory together.
        """
        frame_count = 0
        sum_of_values = np.zeros(1)
        sum_of_squares = np.zeros(1)
        for frames in utterances:
            values = frames.astype(np.float64)
            frame_count += len(values)
            sum_of_values = sum_of_values + values.sum(0)
            sum_of_squares = sum_of_squares + np.einsum("td,td->d", values, values)
        mean = sum_of_values / frame_count
        variance = np.maximum(sum_of_squares / frame_count - mean**2, MIN_VARIANCE)
        return cls(mean.astype(np.float32), np.sqrt(variance).astype(np.float32))

    def apply(self, frames: np.ndarray) -> np.ndarray:
        """Return (frames, dim) `frames` minus the mean, divided by the standard deviation."""
        return (frames - self.mean) / self.deviation
