"""Which words get the doubt "poor fit", when the model fits the right words well or badly."""

import numpy as np
import pytest

from speech.decoding.graph import NO_TOKEN, Costs
from speech.inference.alignment.doubts import find_poorly_fitting_tokens


def find_poor_fits(word_leads):
    """Return the doubted words, if the phone loop leads by these nats in the middle of each."""
    leads = np.full((len(word_leads), 4), -100.0)
    leads[:, 1] = word_leads
    frame_tokens = np.arange(len(word_leads))[:, None].repeat(4, axis=1)
    frame_tokens[:, 3] = NO_TOKEN  # A pause follows each word.
    return find_poorly_fitting_tokens(leads.ravel(), frame_tokens.ravel(), Costs())


@pytest.mark.parametrize(
    ("usual_lead", "word_count", "doubted"),
    [
        (1, 200, {0, 1}),
        (8, 200, {1}),  # With this weak model, right words also reach a lead of 50.
        (8, 20, {0, 1}),  # So few words do not show what is usual.
    ],
)
def test_a_poor_fit_stands_out_from_the_other_words(usual_lead, word_count, doubted):
    assert find_poor_fits([50, 90, *[usual_lead] * word_count]) == doubted


def test_many_mistakes_do_not_hide_each_other():
    assert find_poor_fits([50] * 40 + [1] * 160) == set(range(40))


def test_a_transcript_that_is_wrong_throughout_is_doubted():
    assert find_poor_fits([110] * 200) == set(range(200))
