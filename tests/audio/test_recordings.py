"""Recordings with faults in the signal: a DC offset, clicks, hum, level changes, a narrow band."""

import numpy as np
import pytest
import soundfile
import soxr
import torch

from speech import load_model
from speech.audio.cleaning import remove_clicks, remove_dc_offset, remove_hum
from speech.audio.reading import read_audio
from speech.audio.vad import VoiceActivity


@pytest.fixture
def waveform(test_split):
    return np.concatenate([utterance.read() for utterance in test_split[:3]])


def add_click(waveform):
    """Return a copy in which one sample is nearly at full scale."""
    clicked = waveform.copy()
    clicked[9000] = 0.99
    return clicked


@pytest.mark.parametrize("clean", [remove_clicks, remove_hum, remove_dc_offset])
def test_clean_speech_is_left_as_it_is(waveform, clean):
    assert clean(waveform) is waveform


def test_hum_is_removed_with_its_harmonics(waveform):
    times = np.arange(len(waveform)) / 16000
    harmonics = [
        np.sin(2 * np.pi * 59.93 * order * times + order) / order for order in (1, 2, 3, 7)
    ]
    hum = sum(harmonics) * waveform.std() / 8
    cleaned = remove_hum((waveform + hum).astype(np.float32))
    assert (cleaned - waveform).std() < 0.15 * hum.std()


def test_a_click_is_removed(waveform):
    quiet_speech = waveform / 20
    assert np.abs(remove_clicks(add_click(quiet_speech))).max() == np.abs(quiet_speech).max()


def test_a_dc_offset_is_removed(waveform):
    cleaned = remove_dc_offset(waveform + 0.1)
    np.testing.assert_allclose(cleaned, waveform - waveform.mean(), atol=1e-6)


@pytest.mark.parametrize("pitch_hz", [100, 120])
def test_a_steady_voice_is_not_taken_for_hum(pitch_hz):
    times = np.arange(3 * 16000) / 16000
    harmonics = [np.sin(2 * np.pi * pitch_hz * order * times) / order for order in range(1, 30)]
    voice = sum(harmonics).astype(np.float32)
    assert remove_hum(voice) is voice


def test_a_single_word_in_faint_noise_is_not_taken_for_a_click(real_data):
    noise = 1e-4 * np.random.default_rng(0).standard_normal(17 * 16000).astype(np.float32)
    word_start = 100_000
    for label_path in sorted(real_data.glob("timit-sample/*/sx*.wrd"))[::2]:
        sentence = read_audio(label_path.with_suffix(".wav"))
        for line in label_path.read_text().splitlines():
            start, end, word = line.split()
            word_samples = sentence[int(start) : int(end)]
            samples = noise.copy()
            samples[word_start : word_start + len(word_samples)] += word_samples
            assert remove_clicks(samples) is samples, (label_path, word)


def test_cleaning_can_be_turned_off(speech, trained_run, recognizer, test_split):
    clicked = add_click(test_split[0].read() / 20)
    soundfile.write("a.wav", clicked, 16000, "FLOAT")
    speech("ppg", trained_run, "a.wav", "--out", "out", "--no-cleaning")
    uncleaned_posteriors = np.load("out/a.npz")["probabilities"]

    log_posteriors, _ = load_model(trained_run)(torch.from_numpy(clicked)[None])
    np.testing.assert_allclose(uncleaned_posteriors, log_posteriors[0].exp(), atol=1e-4)
    cleaned_posteriors = recognizer.posteriorgram("a.wav").probabilities
    assert np.abs(uncleaned_posteriors - cleaned_posteriors).max() > 0.01


@pytest.mark.parametrize("gain", [30, 1 / 30])
def test_a_change_of_level_starts_a_new_speech_segment(test_split, gain):
    first = test_split[0].read()
    second = test_split[-1].read()
    assert len(VoiceActivity(np.concatenate([first, second]), 160).find_speech_segments()) == 1

    segments = VoiceActivity(np.concatenate([gain * first, second]), 160).find_speech_segments()
    _, (boundary_frame, _) = segments
    # The first utterance ends with silence, and the second starts with it.
    pause_start = test_split[0].starts[-1]
    pause_end = len(first) + test_split[-1].starts[1]
    assert pause_start - 400 < 160 * boundary_frame < pause_end + 400


def test_only_narrowband_speech_gets_a_warning(speech, trained_run, waveform):
    soundfile.write("wide.wav", waveform, 16000)
    soundfile.write("narrow.wav", soxr.resample(waveform, 16000, 8000), 8000, "ULAW")
    messages = speech("transcribe", trained_run, ".").err
    assert "narrow.wav: lacks the band" in messages
    assert "wide.wav" not in messages
