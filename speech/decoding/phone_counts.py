"""What decoders learn from the training labels: the order, frequency and duration of phones.

An n-gram is a dense table with one axis for each position. Each axis has an entry for every phone,
and a last entry for the edge of the utterance: its start in a history, and its end when predicted.

    bigram[a, b]    log P(b follows a)
    bigram[-1, b]   log P(b is the first phone)
    bigram[a, -1]   log P(the utterance ends after a)
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

# No minimum duration exceeds this. Each frame of a minimum adds an HMM state to the search.
_LONGEST_MINIMUM_FRAMES = 8


@dataclass(frozen=True, eq=False)
class PhoneCounts:
    """The statistics of the training labels. A checkpoint stores them under these names.

    Attributes:
        bigram: (phones + 1, phones + 1) log probabilities, for Viterbi search.
        ngram: The same with `ngram_order` axes, for beam search.
        log_priors: (phones * states,) the log of each output class's share of the frames.
        min_frames: (phones,) each phone's minimum duration.
    """

    bigram: ndarray
    ngram: ndarray
    log_priors: ndarray
    min_frames: ndarray

    @classmethod
    def from_sequences(
        cls, sequences: Sequence[ndarray], phone_count: int, states: int, ngram_order: int
    ) -> "PhoneCounts":
        """Estimate the n-grams from phone sequences that have no times.

        The priors are uniform, and every phone may be as short as one frame.
        """
        class_count = phone_count * states
        return cls(
            bigram=estimate_ngram(sequences, phone_count, order=2),
            ngram=estimate_ngram(sequences, phone_count, ngram_order),
            log_priors=np.full(class_count, -np.log(class_count), np.float32),
            min_frames=np.ones(phone_count, np.int64),
        )

    def with_times(
        self, frames_per_class: ndarray, phones: ndarray, durations: ndarray, quantile: float
    ) -> "PhoneCounts":
        """Return a copy whose priors and minimum durations come from timed labels.

        `phones` lists every phone that occurs in the labels, and `durations` its length in frames.
        A phone's minimum duration is the `quantile` of its durations.
        """
        min_frames = np.ones_like(self.min_frames)
        for phone in np.unique(phones):
            short_duration = np.quantile(durations[phones == phone], quantile)
            min_frames[phone] = np.clip(round(short_duration), 1, _LONGEST_MINIMUM_FRAMES)
        smoothed_counts = frames_per_class + 1  # An unseen class must not have a prior of zero.
        log_priors = np.log(smoothed_counts / smoothed_counts.sum()).astype(np.float32)
        return replace(self, log_priors=log_priors, min_frames=min_frames)

    def is_valid_for(self, phone_count: int, states: int) -> bool:
        """Return whether the tables suit a model of this many phones and states per phone.

        The compiled searches do not check array bounds, so tables from a file must pass this.
        """
        return (
            self.bigram.shape == (phone_count + 1, phone_count + 1)
            and set(self.ngram.shape) == {phone_count + 1}
            and self.log_priors.shape == (phone_count * states,)
            and self.min_frames.shape == (phone_count,)
            and self.min_frames.min() >= 1
        )


def estimate_ngram(sequences: Iterable[ndarray], phone_count: int, order: int) -> ndarray:
    """Return the log probabilities of a phone n-gram with interpolated Witten-Bell smoothing.

    Each order is mixed with the next lower one, and the unigram with a uniform distribution. The
    more different phones have followed a history, the more weight the lower order gets.
    """
    full_counts = _count_ngrams(sequences, phone_count, order)
    probabilities = np.full(phone_count + 1, 1 / (phone_count + 1))
    for current_order in range(1, order + 1):
        oldest_positions = tuple(range(order - current_order))
        counts = full_counts.sum(axis=oldest_positions)
        history_counts = counts.sum(-1, keepdims=True)
        distinct_followers = np.maximum((counts > 0).sum(-1, keepdims=True), 1)
        smoothed_counts = counts + distinct_followers * probabilities
        probabilities = smoothed_counts / (history_counts + distinct_followers)
    return np.log(probabilities).astype(np.float32)


def _count_ngrams(sequences: Iterable[ndarray], phone_count: int, order: int) -> ndarray:
    """Return how often each n-gram occurs, as a table with `order` axes."""
    edge = phone_count
    count_by_ngram: Counter[tuple[int, ...]] = Counter()
    for sequence in sequences:
        padded = [edge] * (order - 1) + sequence.tolist() + [edge]
        shifted_copies = [padded[shift:] for shift in range(order)]
        count_by_ngram.update(zip(*shifted_copies, strict=False))
    counts = np.zeros((phone_count + 1,) * order)
    for ngram, count in count_by_ngram.items():
        counts[ngram] = count
    return counts
