import numpy as np
import pytest
from scipy import signal

from speech import SpeechError
from speech.data import acoustics
from speech.data.augmentation import Variant, variants_of
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.settings import AugmentSettings

WHITE = 0.1 * np.random.default_rng(9).standard_normal(64_000, np.float32)
KINDS = ["noise", "reverb", "babble", "hum", "telephone", "codec"]
ALL = AugmentSettings(30, noise_colour=(0, 2), **{f"{kind}_probability": 1 for kind in KINDS})


def level(samples, low, high):
    hertz, power = signal.welch(samples, 16000, nperseg=1600)
    return 10 * np.log10(power[(low <= hertz) & (hertz <= high)].mean())


@pytest.mark.parametrize("colour", [0, 1, 2])
def test_noise_falls_three_decibels_an_octave_for_each_step_of_colour(colour):
    added = Variant(snr_db=10, noise_colour=colour).apply(WHITE) - WHITE
    fall = level(added, 500, 1000) - level(added, 2000, 4000)
    assert fall == pytest.approx(6.02 * colour, abs=0.5)


@pytest.mark.parametrize("key", ["snr_db", "babble_snr_db", "hum_snr_db"])
def test_what_is_added_has_its_ratio_and_is_not_the_speech(key):
    added = Variant(**{key: 12}).apply(WHITE) - WHITE
    assert 10 * np.log10(np.mean(WHITE**2) / np.mean(added**2)) == pytest.approx(12, abs=0.01)
    assert abs(np.corrcoef(added, WHITE)[0, 1]) < 0.02


def test_hum_is_at_either_mains_frequency():
    found = set()
    for seed in range(8):
        spectrum = np.abs(np.fft.rfft(acoustics.hum(16000, np.random.default_rng(seed))))
        found.add(int(np.gcd.reduce(np.flatnonzero(spectrum > 1))))
    assert found == {50, 60}


@pytest.mark.parametrize("seconds", [0.3, 0.8])
def test_a_room_decays_in_its_time(seconds):
    response = Variant(reverb_seconds=seconds).apply(signal.unit_impulse(16000, dtype=np.float32))
    remaining = 10 * np.log10(np.cumsum(response[:0:-1] ** 2)[::-1])  # Schroeder's integral
    early, late = (np.argmax(remaining < remaining[0] - fall) for fall in (10, 40))
    assert 2 * (late - early) / 16000 == pytest.approx(seconds, rel=0.15)


def test_a_telephone_keeps_only_its_band():
    for seed in range(6):
        heard = Variant(noise_seed=seed, telephone=True).apply(WHITE)
        assert level(heard, 700, 2500) == pytest.approx(level(WHITE, 700, 2500), abs=0.3)
        assert level(heard, 5500, 8000) < level(WHITE, 5500, 8000) - 20


@pytest.mark.parametrize("change", [{"codec": True}, {"telephone": True}])
def test_lines_and_codecs_change_speech_but_not_its_times(corpus_root, change):
    talk = read_corpus(find_timit_tree(corpus_root)).split("train")[0].read()
    for seed in (0, 1, 11):  # GSM, Opus and MP3
        heard = Variant(noise_seed=seed, **change).apply(talk)
        assert abs(signal.correlate(heard, talk).argmax() - len(talk) + 1) <= 2
        assert 1e-4 < np.var(heard - talk) / np.var(talk) < 1


@pytest.mark.parametrize("samples", [WHITE[:0], WHITE[:1], WHITE[:333], 0 * WHITE[:500]])
def test_all_at_once_keep_any_length_and_repeat_exactly(samples):
    for variant in variants_of("ab" * 8, ALL)[:5]:
        changed = variant.apply(samples)
        assert (changed.shape, changed.dtype) == (samples.shape, np.float32)
        assert np.isfinite(changed).all() and np.array_equal(changed, variant.apply(samples))


def test_each_kind_comes_as_often_as_asked_and_leaves_the_other_draws_alone():
    plain = variants_of("cd" * 8, AugmentSettings(100, 0.1, 0.1, 0.5))
    more = variants_of("cd" * 8, AugmentSettings(100, 0.1, 0.1, 0.5, reverb_probability=0.3))
    assert [(v.warp, v.snr_db) for v in plain] == [(v.warp, v.snr_db) for v in more]
    rooms = [v.reverb_seconds for v in more if v.reverb_seconds]
    assert 18 < len(rooms) < 42 and min(rooms) >= 0.15 and max(rooms) <= 0.9
    assert not any(v.codec or v.telephone or v.hum_snr_db or v.babble_snr_db for v in more)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"codec_probability": 0.5}, "variants must be above 0"),
        ({"reverb_seconds": (0.5,)}, "lowest,highest"),
        ({"reverb_seconds": (0.1, 500)}, "from 0.01 to 5"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(SpeechError, match=message):
        AugmentSettings(**settings)
