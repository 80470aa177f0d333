"""Each acoustic effect does to a waveform what its settings say."""

import numpy as np
import pytest
from scipy import signal
from training_sets import read_training_utterances

from speech.audio import SAMPLE_RATE
from speech.data.acoustics import generate_hum
from speech.data.augmentation import Variant

WHITE_NOISE = 0.1 * np.random.default_rng(9).standard_normal(4 * SAMPLE_RATE, np.float32)


def measure_band_db(samples, low_hz, high_hz):
    """Return the mean power density in a band of frequencies, in dB."""
    frequencies, power = signal.welch(samples, SAMPLE_RATE, nperseg=1600)
    is_in_band = (low_hz <= frequencies) & (frequencies <= high_hz)
    return 10 * np.log10(power[is_in_band].mean())


@pytest.mark.parametrize("colour", [0, 1, 2])
def test_noise_falls_three_decibels_an_octave_for_each_step_of_colour(colour):
    noise = Variant(snr_db=10, noise_colour=colour).apply(WHITE_NOISE) - WHITE_NOISE
    two_octave_fall_db = measure_band_db(noise, 500, 1000) - measure_band_db(noise, 2000, 4000)
    assert two_octave_fall_db == pytest.approx(6.02 * colour, abs=0.5)


@pytest.mark.parametrize("snr_field", ["snr_db", "babble_snr_db", "hum_snr_db"])
def test_added_noise_has_its_snr_and_is_uncorrelated_with_the_signal(snr_field):
    noise = Variant(**{snr_field: 12}).apply(WHITE_NOISE) - WHITE_NOISE
    snr_db = 10 * np.log10(np.mean(WHITE_NOISE**2) / np.mean(noise**2))
    assert snr_db == pytest.approx(12, abs=0.01)
    assert abs(np.corrcoef(noise, WHITE_NOISE)[0, 1]) < 0.02


def test_hum_is_at_either_mains_frequency():
    fundamentals_hz = set()
    for seed in range(8):
        one_second = generate_hum(SAMPLE_RATE, np.random.default_rng(seed))
        harmonics_hz = np.flatnonzero(np.abs(np.fft.rfft(one_second)) > 1)
        fundamentals_hz.add(int(np.gcd.reduce(harmonics_hz)))
    assert fundamentals_hz == {50, 60}


@pytest.mark.parametrize("rt60_seconds", [0.3, 0.8])
def test_a_room_impulse_response_has_its_reverberation_time(rt60_seconds):
    impulse = signal.unit_impulse(SAMPLE_RATE, dtype=np.float32)
    echoes = Variant(reverb_seconds=rt60_seconds).apply(impulse)[1:]
    # Schroeder's integral: the energy that remains after each sample.
    remaining_db = 10 * np.log10(np.cumsum(echoes[::-1] ** 2)[::-1])
    down_10_db = np.argmax(remaining_db < remaining_db[0] - 10)
    down_40_db = np.argmax(remaining_db < remaining_db[0] - 40)
    seconds_for_30_db = (down_40_db - down_10_db) / SAMPLE_RATE
    assert 2 * seconds_for_30_db == pytest.approx(rt60_seconds, rel=0.15)


def test_a_telephone_keeps_only_its_band():
    passband_db = measure_band_db(WHITE_NOISE, 700, 2500)
    stopband_db = measure_band_db(WHITE_NOISE, 5500, 8000)
    for seed in range(6):
        filtered = Variant(noise_seed=seed, telephone=True).apply(WHITE_NOISE)
        assert measure_band_db(filtered, 700, 2500) == pytest.approx(passband_db, abs=0.3)
        assert measure_band_db(filtered, 5500, 8000) < stopband_db - 20


@pytest.mark.parametrize("effect", [{"codec": True}, {"telephone": True}])
def test_telephones_and_codecs_change_speech_without_delaying_it(corpus_root, effect):
    original = read_training_utterances(corpus_root)[0].read()
    for seed in (0, 1, 11):  # These draw GSM, Opus and MP3.
        changed = Variant(noise_seed=seed, **effect).apply(original)
        delay_samples = signal.correlate(changed, original).argmax() - (len(original) - 1)
        assert abs(delay_samples) <= 2
        assert 1e-4 < np.var(changed - original) / np.var(original) < 1
