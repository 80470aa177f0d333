"""Aligned words against TIMIT's .wrd files."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Indel

from speech.data.corpora.utterance import Utterance
from speech.files import read_text
from speech.inference.results import Word
from speech.text.label_files import Interval, parse_timed_labels


def spoken_words(utterance: Utterance) -> list[Interval]:
    labels = utterance.audio.with_suffix(".WRD" if utterance.audio.stem.isupper() else ".wrd")
    return parse_timed_labels(read_text(labels), labels) or []


def edge_errors(true: Sequence[Interval], found: Sequence[Word]) -> np.ndarray:
    """Each start's and end's error in seconds. A word that was not aligned counts as missed."""
    edges = np.full((len(true), 2), np.inf)
    labels = [word.label for word in true], [word.word for word in found]
    for at, first, count in Indel.opcodes(*labels).as_matching_blocks():
        own = [(word.start, word.end) for word in found[first : first + count]]
        edges[at : at + count] = np.reshape(own, (-1, 2))
    return np.abs(edges - [word[:2] for word in true]).ravel()
