"""The speech level and the high-pass filter, for arrays and for tensors, and the bandwidth."""

import numpy as np
import pytest
import torch
from scipy import signal

from speech.audio import SAMPLE_RATE
from speech.audio.levels import (
    apply_high_pass,
    apply_high_pass_to_tensor,
    design_high_pass,
    is_wideband,
    measure_speech_level_db,
)

HOP = 160


def make_noise(sample_count):
    return 0.1 * np.random.default_rng(0).standard_normal(sample_count, np.float32)


@pytest.mark.parametrize("frame_count", [1, 2, 40, 1000])
def test_an_array_and_a_tensor_have_the_same_speech_level(frame_count):
    frame_db = np.random.default_rng(0).uniform(-250, 0, frame_count)
    from_tensor = measure_speech_level_db(torch.from_numpy(frame_db), HOP)
    assert from_tensor.item() == pytest.approx(measure_speech_level_db(frame_db, HOP))


def test_silence_and_a_short_loud_event_do_not_set_the_speech_level():
    speech_db = np.full(200, -30.0)
    silence_db = np.full(1000, -120.0)
    cough_db = np.full(40, 0.0)
    frame_db = np.concatenate([silence_db, cough_db, speech_db])
    assert measure_speech_level_db(frame_db, HOP) == pytest.approx(-30, abs=0.1)


def test_one_short_word_is_not_taken_for_a_loud_event():
    frame_db = np.concatenate([np.full(300, -100.0), np.full(30, -20.0)])
    assert measure_speech_level_db(frame_db, HOP) == pytest.approx(-20, abs=0.1)


def test_the_high_pass_filter_equals_scipy():
    samples = make_noise(SAMPLE_RATE)
    samples -= samples[:1600].mean()
    expected = signal.sosfilt(design_high_pass(80.0), samples)
    np.testing.assert_allclose(apply_high_pass(samples, 80.0), expected, atol=1e-6)


def test_the_high_pass_filter_removes_offset_and_hum_and_keeps_the_voice():
    sections = design_high_pass(80.0)
    _, stopband = signal.sosfreqz(sections, [0, 20, 50, 60], fs=SAMPLE_RATE)
    _, passband = signal.sosfreqz(sections, [200, 1000], fs=SAMPLE_RATE)
    assert (np.abs(stopband) < 0.02).all()
    assert np.abs(passband) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("cutoff_hz", [60.0, 80.0, 500.0])
@pytest.mark.parametrize("sample_count", [1, 127, 128, 129, 20_000])
def test_the_high_pass_filter_is_the_same_for_tensors_and_arrays(cutoff_hz, sample_count):
    hum = 0.1 * np.sin(2 * np.pi * 50 * np.arange(sample_count) / SAMPLE_RATE)
    samples = (make_noise(sample_count) + hum + 0.2).astype(np.float32)
    from_tensor = apply_high_pass_to_tensor(torch.from_numpy(samples), cutoff_hz)
    np.testing.assert_allclose(from_tensor, apply_high_pass(samples, cutoff_hz), atol=1e-6)


def test_audio_without_high_frequencies_is_not_wideband():
    noise = make_noise(2 * SAMPLE_RATE)
    low_pass = signal.butter(16, 3400, fs=SAMPLE_RATE, output="sos")
    assert is_wideband(noise) is True
    assert is_wideband(signal.sosfilt(low_pass, noise)) is False


def test_the_bandwidth_of_short_audio_is_unknown():
    assert is_wideband(make_noise(SAMPLE_RATE // 2)) is None
