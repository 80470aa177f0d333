"""Which words get a doubt, and with which reason."""

import numpy as np
import pytest

from benchmarks.conditions import generate_held_vowel
from benchmarks.word_boundaries import read_timit_words
from speech.audio import SAMPLE_RATE
from speech.decoding.costs import Costs
from speech.decoding.graph import NO_TOKEN
from speech.inference.alignment.doubts import build_word_doubts, find_poorly_fitting_tokens
from speech.inference.results import Word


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


def list_reasons(recognizer, utterance, samples):
    """Align an utterance's words to the samples, and return the reasons without their words."""
    text = " ".join(word.label for word in read_timit_words(utterance))
    doubts = recognizer.align(samples, text, SAMPLE_RATE).doubtful
    return {doubt.reason.partition(":")[0] for doubt in doubts}


def test_a_word_that_is_said_twice_has_an_uncertain_place(english2, sample_dev):
    uncertain_count = 0
    for utterance in sample_dev[:6]:
        word = max(read_timit_words(utterance), key=lambda word: word.end - word.start)
        start, end = round(word.start * SAMPLE_RATE), round(word.end * SAMPLE_RATE)
        samples = utterance.read()
        repeated = np.concatenate([samples[:end], samples[start:]])
        assert "uncertain place" not in list_reasons(english2, utterance, samples)
        # The more serious reason "poor fit" can take its place.
        uncertain_count += "uncertain place" in list_reasons(english2, utterance, repeated)
    assert uncertain_count >= 4


def test_a_held_vowel_is_drawn_out(english2, sample_dev):
    rng = np.random.default_rng(0)
    drawn_out_count = 0
    for utterance in sample_dev[:6]:
        is_vowel = [phone[0] in "aeiou" and phone != "epi" for phone in utterance.phones]
        vowel_start, vowel_end = max(utterance.times[is_vowel], key=np.diff) * SAMPLE_RATE
        _, start, _, end, _ = np.linspace(vowel_start, vowel_end, 5).astype(int)
        samples = utterance.read()
        held_vowel = generate_held_vowel(samples[start:end], 0.7, rng)
        lengthened = np.concatenate([samples[:start], held_vowel, samples[end:]])
        assert "drawn out" not in list_reasons(english2, utterance, samples)
        drawn_out_count += "drawn out" in list_reasons(english2, utterance, lengthened)
    assert drawn_out_count >= 4


def test_a_long_run_of_words_is_quoted_by_its_ends():
    words = [Word(str(index), index, index + 1, 1, text=str(index)) for index in range(20)]
    (doubt,) = build_word_doubts(words, ["poor fit"] * 20, duration=20)
    assert (doubt.start, doubt.end) == (0, 20)
    assert doubt.reason == "poor fit: 0 1 2 3 4 5 ... 15 16 17 18 19"
