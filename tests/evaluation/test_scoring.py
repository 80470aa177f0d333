"""Counting phone errors under each scoring protocol."""

import pytest
from conftest import TIMIT

from speech.evaluation.scoring import score


@pytest.mark.parametrize(
    ("protocol", "reference_length", "error_counts"),
    [
        ("kaldi", 6, {"deletions": 2, "substitutions": 1}),
        ("merged_silence", 5, {"deletions": 1, "substitutions": 1}),
        ("optional_silence", 6, {"substitutions": 1}),
        ("no_silence", 3, {"substitutions": 1}),
    ],
)
def test_each_protocol_treats_silence_in_its_own_way(protocol, reference_length, error_counts):
    # Folded to 39 phones, these are "sil sil b ih sil s" and "sil b ih z".
    reference = "h# bcl b q ix pau s".split()
    hypothesis = "h# b ih z".split()
    result = score(reference, hypothesis, protocol, TIMIT)
    assert len(result.reference) == reference_length
    assert result.counts == error_counts
