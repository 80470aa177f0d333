"""What the training labels say about phones: their order, frequency and duration."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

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


def estimate_ngram(sequences: Iterable[np.ndarray], phones: int, order: int) -> np.ndarray:
    """Log probabilities, with one axis of `phones + 1` for each position.

    The extra symbol is the start of the utterance in a history, and its end when predicted.
    """
    ngrams: Counter[tuple[int, ...]] = Counter()
    for sequence in sequences:
        padded = [phones] * (order - 1) + sequence.tolist() + [phones]
        ngrams.update(zip(*(padded[shift:] for shift in range(order)), strict=False))
    counts = np.zeros((phones + 1,) * order)
    for ngram, count in ngrams.items():
        counts[ngram] = count
    probabilities = np.full(phones + 1, 1 / (phones + 1))
    for forgotten in range(order - 1, -1, -1):
        seen = counts.sum(axis=tuple(range(forgotten)))
        kinds = np.maximum((seen > 0).sum(-1, keepdims=True), 1)
        probabilities = (seen + kinds * probabilities) / (seen.sum(-1, keepdims=True) + kinds)
    return np.log(probabilities).astype(np.float32)
