"""What the training labels say about phones: their order, frequency and duration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speech.search.ngram import estimate_ngram

_LONGEST_MINIMUM = 8  # frames


@dataclass(frozen=True, eq=False)
class PhoneCounts:
    bigram: np.ndarray  # log probabilities, as `estimate_ngram` gives them
    ngram: np.ndarray
    log_priors: np.ndarray  # of each state of each phone
    min_frames: np.ndarray  # of each phone

    @classmethod
    def of_sequences(
        cls, sequences: Sequence[np.ndarray], phones: int, states: int, order: int
    ) -> "PhoneCounts":
        """With no times, all classes are equally likely and may be as short as a frame."""
        return cls(
            estimate_ngram(sequences, phones, 2),
            estimate_ngram(sequences, phones, order),
            np.full(phones * states, -np.log(phones * states), np.float32),
            np.ones(phones, np.int64),
        )

    def with_times(
        self, frames: np.ndarray, phones: np.ndarray, durations: np.ndarray, quantile: float
    ) -> "PhoneCounts":
        """`frames` counts each class. `durations` are those of `phones`, in frames."""
        min_frames = np.ones_like(self.min_frames)
        for phone in np.unique(phones):
            shortest = np.quantile(durations[phones == phone], quantile)
            min_frames[phone] = np.clip(round(shortest), 1, _LONGEST_MINIMUM)
        log_priors = np.log((frames + 1) / (frames + 1).sum()).astype(np.float32)
        return PhoneCounts(self.bigram, self.ngram, log_priors, min_frames)

    def fit(self, phones: int, states: int) -> bool:
        """The compiled searches do not check their bounds, so a loaded table must be checked."""
        return (
            self.bigram.shape == (phones + 1, phones + 1)
            and set(self.ngram.shape) == {phones + 1}
            and self.log_priors.shape == (phones * states,)
            and self.min_frames.shape == (phones,)
            and self.min_frames.min() >= 1
        )
