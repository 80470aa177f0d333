"""Phone n-grams with Witten-Bell smoothing, as dense tables."""

from collections import Counter
from collections.abc import Iterable

import numpy as np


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
