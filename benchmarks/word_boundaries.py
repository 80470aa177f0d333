"""Read TIMIT's word times, and measure an alignment's word boundaries against them.

A word's boundaries are its start and its end. Each counts by itself, even where two words meet.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Indel

from speech.data.corpora.utterance import Utterance
from speech.files import read_text
from speech.inference.results import Word
from speech.text.label_files import Interval, parse_timed_labels

# The tables give the percentage of the boundaries within each of these errors.
NARROW_TOLERANCE_SECONDS = 0.02
WIDE_TOLERANCE_SECONDS = 0.05

_ERROR_DECIMALS = 6  # Without rounding, an error of exactly 20 ms could count as over 20 ms.


def read_timit_words(utterance: Utterance) -> list[Interval]:
    """Return the words of a TIMIT utterance with their times, from its .wrd file."""
    # Copies of TIMIT have their file names in upper or in lower case.
    suffix = ".WRD" if utterance.audio.stem.isupper() else ".wrd"
    path = utterance.audio.with_suffix(suffix)
    return parse_timed_labels(read_text(path), path) or []


def match_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[int, int]]:
    """Return (reference index, hypothesis index) for each word of a longest common subsequence."""
    return [
        (block.a + offset, block.b + offset)
        for block in Indel.opcodes(reference, hypothesis).as_matching_blocks()
        for offset in range(block.size)
    ]


def measure_start_and_end_errors(reference_word: Interval, aligned_word: Word) -> np.ndarray:
    """Return the absolute errors of one word's start and end, in seconds."""
    errors = [aligned_word.start - reference_word.start, aligned_word.end - reference_word.end]
    return np.abs(errors).round(_ERROR_DECIMALS)


def measure_boundary_errors(
    reference_words: Sequence[Interval], aligned_words: Sequence[Word]
) -> np.ndarray:
    """Return the errors in seconds of each reference word's start and end, as (words, 2).

    They are infinite for a word that the alignment lacks, so it is within no tolerance.
    """
    errors = np.full((len(reference_words), 2), np.inf)
    reference_labels = [word.label for word in reference_words]
    aligned_labels = [word.word for word in aligned_words]
    for index, aligned_index in match_words(reference_labels, aligned_labels):
        errors[index] = measure_start_and_end_errors(
            reference_words[index], aligned_words[aligned_index]
        )
    return errors
