"""From how the phones of a prompt sounded, to a score from 0 to 1 for each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy import ndarray

Scorer = Mapping[str, ndarray]  # Small networks side by side. benchmarks/fit_scorer.py fits them.

FLOOR = 1e-4  # under a posterior


class Observed(NamedTuple):
    """A row for each phone of the prompt that was spoken, and a column for each scored symbol."""

    expected: ndarray  # its column
    words: ndarray  # the word that it is in
    seconds: ndarray
    pauses: ndarray  # the seconds since the phone before
    log_posteriors: ndarray  # the mean over its frames
    peaks: ndarray  # the highest posterior in them

    @property
    def goodness(self) -> ndarray:
        """Goodness of pronunciation: the expected phone's log posterior, less the best one's."""
        return self.of_expected(self.log_posteriors) - self.log_posteriors.max(1)

    def of_expected(self, table: ndarray) -> ndarray:
        return table[np.arange(len(table)), self.expected]


def scores(observed: Observed, scorer: Scorer) -> ndarray:
    """Without a scorer, plain goodness as a ratio of posteriors."""
    if not scorer:
        return np.exp(observed.goodness)
    inputs = (features(observed) - scorer["mean"]) / scorer["deviation"]
    hidden = np.einsum("pf,nfh->nph", inputs, scorer["first"]) + scorer["first_bias"]
    outputs = np.einsum("nph,nho->npo", hidden.clip(min=0), scorer["last"]) + scorer["last_bias"]
    return (0.5 + 0.5 * np.tanh(outputs[..., 0] / 2)).mean(0)


def features(observed: Observed) -> ndarray:
    """A listener judges a phone by its neighbours, its word and its speaker too."""
    log_posteriors, count = observed.log_posteriors, len(observed.expected)
    own = np.column_stack(
        [
            observed.goodness,
            np.exp(observed.goodness),
            observed.of_expected(log_posteriors),
            observed.of_expected(observed.peaks),
            np.log(observed.of_expected(observed.peaks) + FLOOR),
            log_posteriors.max(1),
            np.log(observed.seconds.clip(max=1)),
            np.log1p(10 * observed.pauses.clip(max=2)),
        ]
    )
    padded = np.pad(own, ((1, 1), (0, 0)), "edge")
    _, firsts, lengths = np.unique(observed.words, return_index=True, return_counts=True)
    of_word = [np.add.reduceat(own, firsts) / lengths[:, None], np.minimum.reduceat(own, firsts)]
    by_word = np.column_stack([*of_word, np.log(lengths)]).repeat(lengths, axis=0)
    place = np.arange(count) - firsts.repeat(lengths)
    edges = place == 0, place == lengths.repeat(lengths) - 1
    whole = np.tile(np.append(own.mean(0), own.std(0)), (count, 1))
    identity = np.eye(log_posteriors.shape[1])[observed.expected]
    context = padded[:-2], padded[2:], by_word, *edges, whole
    return np.column_stack([own, *context, identity, log_posteriors]).astype(np.float32)
