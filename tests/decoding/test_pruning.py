"""Pruning a long alignment: the tokens and the bands that are left must hold the right path."""

import numpy as np
import pytest

from speech.decoding.pruning import (
    ExpectedPhones,
    GreedyPhones,
    find_greedy_phones,
    list_expected_phones,
    prune_search,
)
from speech.text.front_end import Token
from speech.text.timit import timit_inventory

PHONE_COUNT = 40
PHONES_PER_TOKEN = 4
FRAMES_PER_PHONE = 8


def recognise_with_errors(spoken_phones, confused_share, missed_share):
    """Return the phones of a recogniser that confuses some at random, and misses others."""
    rng = np.random.default_rng(1)
    count = len(spoken_phones)
    is_confused = rng.random(count) < confused_share
    phones = np.where(is_confused, rng.integers(0, PHONE_COUNT, count), spoken_phones)
    kept_positions = np.flatnonzero(rng.random(count) > missed_share)
    end_frames = FRAMES_PER_PHONE * (kept_positions + 1)
    return GreedyPhones(phones[kept_positions], end_frames, FRAMES_PER_PHONE * count)


def make_phones(count, seed=0):
    return np.random.default_rng(seed).integers(0, PHONE_COUNT, count)


def prune(spoken_phones, text_phones, confused_share=0.2, missed_share=0.1):
    """Return the kept tokens and the bands for a recording and a transcript of these phones."""
    token_indices = np.arange(len(text_phones)) // PHONES_PER_TOKEN
    token_count = len(text_phones) // PHONES_PER_TOKEN
    expected = ExpectedPhones(text_phones, token_indices)
    recognised = recognise_with_errors(spoken_phones, confused_share, missed_share)
    return prune_search(recognised, expected, token_count)


def assert_path_is_searched(kept_tokens, bands, spoken_positions, text_positions):
    """Check that each spoken phone's token is kept, and is in the band of the phone's frames."""
    tokens = text_positions // PHONES_PER_TOKEN
    assert np.isin(tokens, kept_tokens).all()
    end_frames, first_tokens, end_tokens = np.array(bands).T
    band_indices = end_frames.searchsorted(FRAMES_PER_PHONE * spoken_positions, side="right")
    assert (first_tokens[band_indices] <= tokens).all()
    assert (tokens < end_tokens[band_indices]).all()


def test_a_short_transcript_is_not_pruned():
    text = make_phones(800)
    kept_tokens, bands = prune(text, text)
    assert kept_tokens.tolist() == list(range(200))
    assert bands == []


def test_narrow_bands_follow_a_transcript_that_is_spoken_as_written():
    text = make_phones(8000)
    kept_tokens, bands = prune(text, text)
    assert_path_is_searched(kept_tokens, bands, np.arange(8000), np.arange(8000))
    assert bands[-1].end_frame == 8000 * FRAMES_PER_PHONE
    assert max(band.end_token - band.first_token for band in bands) < 100  # Of 2,000 tokens.
    assert (np.diff(bands, axis=0) >= 0).all()  # `force_align` needs bands that never move back.


def test_only_the_chapter_that_was_read_and_the_ends_of_the_book_are_kept():
    book = make_phones(40_000)
    chapter_positions = np.arange(20_000, 22_000)
    kept_tokens, bands = prune(book[chapter_positions], book)
    assert_path_is_searched(kept_tokens, bands, np.arange(2000), chapter_positions)
    assert len(kept_tokens) < 1000  # Of 10,000. The chapter has 500.


def test_the_bands_cross_a_passage_that_was_not_spoken():
    text = make_phones(8000)
    text_positions = np.concatenate([np.arange(2000), np.arange(6000, 8000)])
    kept_tokens, bands = prune(text[text_positions], text)
    assert_path_is_searched(kept_tokens, bands, np.arange(4000), text_positions)


@pytest.mark.parametrize("sentence_count", [1, 30])
def test_single_sentences_are_found_far_apart_in_a_book(sentence_count):
    book = make_phones(40_000)
    sentence_starts = 2000 + 1200 * np.arange(sentence_count)
    text_positions = (sentence_starts[:, None] + np.arange(60)).ravel()
    kept_tokens, bands = prune(book[text_positions], book)
    assert_path_is_searched(kept_tokens, bands, np.arange(len(text_positions)), text_positions)


def test_the_bands_wait_during_speech_that_the_transcript_lacks():
    text = make_phones(4000)
    spoken_phones = np.concatenate([text[:2000], make_phones(3000, seed=5), text[2000:]])
    kept_tokens, bands = prune(spoken_phones, text)
    spoken_positions = np.concatenate([np.arange(2000), np.arange(5000, 7000)])
    assert_path_is_searched(kept_tokens, bands, spoken_positions, np.arange(4000))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sentence_count", "is_shuffled"), [(32, True), (4, True), (8, False)])
def test_a_weak_model_keeps_its_place_in_a_list_that_is_read_many_times(
    seed, sentence_count, is_shuffled
):
    rng = np.random.default_rng(seed)
    sentences = rng.integers(0, PHONE_COUNT, (sentence_count, 36))
    rounds = [
        rng.permutation(sentences) if is_shuffled else sentences
        for _ in range(480 // sentence_count)
    ]
    spoken_phones = np.concatenate(rounds).ravel()
    is_in_text = (rng.random(480) > 0.1).repeat(36)
    text = spoken_phones[is_in_text]

    kept_tokens, bands = prune(spoken_phones, text, confused_share=0.35, missed_share=0.2)
    assert_path_is_searched(kept_tokens, bands, np.flatnonzero(is_in_text), np.arange(len(text)))
    assert max(band.end_token - band.first_token for band in bands) < 200  # Of about 3,900 tokens.


def test_speech_of_another_text_keeps_only_the_ends_of_the_transcript():
    kept_tokens, _ = prune(make_phones(4000, seed=5), make_phones(8000))
    assert kept_tokens.tolist() == [*range(100), *range(1900, 2000)]


@pytest.mark.parametrize(
    ("frame_rate", "phones", "end_frames"), [(100, [1, 3], [7, 12]), (25, [1, 2, 3], [7, 9, 12])]
)
def test_greedy_decoding_leaves_out_silence_and_phones_under_30_ms(frame_rate, phones, end_frames):
    likeliest_classes = np.array([0, 1, 2, 3, 0]).repeat([4, 3, 2, 3, 5])
    is_silent = np.array([True, False, False, False])
    recognised = find_greedy_phones(likeliest_classes, is_silent, frame_rate)
    assert recognised.phones.tolist() == phones
    assert recognised.end_frames.tolist() == end_frames
    assert recognised.frame_count == 17


def test_without_an_anchor_one_band_holds_the_whole_transcript():
    _, bands = prune(make_phones(2), make_phones(8000))
    assert bands == [(2 * FRAMES_PER_PHONE, 0, 2000)]


def test_the_expected_phones_are_the_usual_ones_without_silence_and_annotations():
    inventory = timit_inventory()
    tokens = [
        Token("hm", [[[("hh", "m")]]], non_speech="[hm]"),
        Token("the", [[[("dh", "ah0"), ("dh", "iy")]]]),
        Token("tea", [[[("tcl", "t", "iy")]]]),
    ]
    expected = list_expected_phones(tokens, inventory)
    assert [inventory.phones[phone] for phone in expected.phones] == ["dh", "ax", "t", "iy"]
    assert expected.token_indices.tolist() == [1, 1, 2, 2]
