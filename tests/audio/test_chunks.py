"""Chunks of speech. A tone that swells and fades stands for a word."""

import numpy as np
import pytest

from speech.audio import SAMPLE_RATE
from speech.audio.chunks import read_speech_chunks

MAX_SAMPLES = 10 * SAMPLE_RATE


def make_words(count, seed=0):
    """Return words of random lengths, with a pause of zeros after each."""
    rng = np.random.default_rng(seed)
    parts = []
    for length in rng.integers(SAMPLE_RATE // 2, 3 * SAMPLE_RATE, count):
        tone = np.sin(2 * np.pi * 200 * np.arange(length) / SAMPLE_RATE)
        parts += [tone * (0.2 + 0.1 * np.hanning(length)), np.zeros(SAMPLE_RATE // 3)]
    return np.concatenate(parts).astype(np.float32)


@pytest.mark.parametrize("block_count", [1, 7, 500])
def test_chunks_hold_all_the_speech_and_divide_no_word(block_count):
    samples = make_words(40, seed=block_count)
    chunks = list(read_speech_chunks(np.array_split(samples, block_count), MAX_SAMPLES))
    assert max(map(len, chunks)) <= MAX_SAMPLES
    assert not any(chunk[-SAMPLE_RATE // 10 :].any() for chunk in chunks)
    joined = np.concatenate(chunks)
    np.testing.assert_array_equal(joined[joined != 0], samples[samples != 0])


def test_long_pauses_are_left_out():
    words = make_words(3)
    room_noise = np.random.default_rng(0).normal(0, 1e-4, 60 * SAMPLE_RATE).astype(np.float32)
    chunks = read_speech_chunks([room_noise, words, room_noise, words], MAX_SAMPLES)
    assert sum(map(len, chunks)) == pytest.approx(2 * len(words), abs=2 * SAMPLE_RATE)


def test_a_chunk_is_given_before_the_rest_is_read():
    blocks = iter(np.array_split(make_words(40), 20))
    next(read_speech_chunks(blocks, MAX_SAMPLES))
    assert len(list(blocks)) >= 16
