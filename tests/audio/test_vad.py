"""Voice activity detection: each of its four steps, on generated sound. A frame lasts 10 ms."""

import numpy as np
import pytest

from speech.audio import SAMPLE_RATE
from speech.audio.vad import VoiceActivity, find_runs

HOP = 160


def make_voice(seconds, dbfs=-20):
    """Return a harmonic sound of about that level, whose loudness has five syllables a second."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    harmonics = sum(np.sin(2 * np.pi * 200 * multiple * times) for multiple in (1, 2))
    syllables = 0.1 + np.sin(5 * np.pi * times) ** 2
    return 10 ** (dbfs / 20) * harmonics * syllables


def make_noise(seconds, dbfs):
    noise = np.random.default_rng(0).standard_normal(round(seconds * SAMPLE_RATE))
    return 10 ** (dbfs / 20) * noise


def make_zeros(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE))


def detect(*sounds):
    return VoiceActivity(np.concatenate(sounds).astype(np.float32), HOP)


@pytest.mark.parametrize("dbfs", [-10, -90])
def test_a_voice_is_one_segment_at_any_level(dbfs):
    activity = detect(make_voice(2, dbfs))
    assert activity.find_speech_segments() == [(0, 200)]
    assert not activity.is_silent()


@pytest.mark.parametrize("value", [0.0, 0.25])
def test_constant_samples_are_silent(value):
    activity = detect(np.full(SAMPLE_RATE, value))
    assert activity.find_speech_segments() == []
    assert activity.is_silent()


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0.49, [(0, 449)]), (0.5, [(0, 200), (250, 450)])]
)
def test_digital_silence_is_removed_from_half_a_second_on(seconds, expected):
    assert (
        detect(make_voice(2), make_zeros(seconds), make_voice(2)).find_speech_segments() == expected
    )


@pytest.mark.parametrize(("seconds", "expected"), [(1.4, [(0, 540)]), (2, [(0, 225), (375, 600)])])
def test_a_long_pause_is_removed_except_for_its_margins(seconds, expected):
    activity = detect(make_voice(2), make_noise(seconds, -70), make_voice(2))
    np.testing.assert_allclose(activity.find_speech_segments(), expected, atol=1)


def test_a_pause_has_no_margin_at_either_end_of_the_audio():
    activity = detect(make_noise(2, -70), make_voice(2), make_noise(2, -70))
    np.testing.assert_allclose(activity.find_speech_segments(), [(175, 425)], atol=1)


@pytest.mark.parametrize(
    ("first_dbfs", "second_dbfs", "expected_cut"), [(-10, -40, 200), (-40, -10, 230)]
)
def test_at_a_change_of_level_the_quieter_side_gets_the_gap(first_dbfs, second_dbfs, expected_cut):
    activity = detect(make_voice(2, first_dbfs), make_noise(0.3, -80), make_voice(2, second_dbfs))
    first, second = activity.find_speech_segments()
    assert first.end == second.start == pytest.approx(expected_cut, abs=2)


def test_a_small_change_of_level_is_not_cut():
    assert detect(make_voice(2, -20), make_voice(2, -30)).find_speech_segments() == [(0, 400)]


def test_an_unvoiced_sound_does_not_lower_the_level():
    breath = [make_noise(0.2, -80), make_noise(0.9, -45), make_noise(0.2, -80)]
    assert detect(make_voice(2), *breath, make_voice(2)).find_speech_segments() == [(0, 530)]


@pytest.mark.parametrize(
    ("seconds", "dbfs", "is_room_noise"),
    [(2, -60, True), (2, -40, False), (0.5, -60, False), (0.5, -80, True)],
)
def test_steady_noise_is_silence_only_if_it_is_quiet(seconds, dbfs, is_room_noise):
    activity = detect(make_noise(seconds, dbfs))
    assert activity.is_silent() == is_room_noise
    assert (activity.find_speech_segments() == []) == is_room_noise


def test_loudness_goes_from_the_background_to_the_speech_level():
    loudness = detect(make_noise(1, -80), make_voice(2)).measure_loudness(0, 300)
    assert not loudness[:100].any()
    assert loudness[100:].min() > 0.4
    assert loudness.max() == 1


def test_runs_may_touch_both_ends():
    assert find_runs(np.array([True, False, False, True, True])) == [[0, 1], [3, 5]]
