"""The variants of a waveform, the settings that choose them, SpecAugment and noise patches."""

import numpy as np
import pytest

from speech import SpeechError
from speech.data.augmentation import Variant, add_noise_patch, apply_specaugment, list_variants
from speech.data.settings import AugmentSettings

WHITE_NOISE = 0.1 * np.random.default_rng(9).standard_normal(333, np.float32)
EVERY_EFFECT = AugmentSettings(
    variants=30,
    noise_probability=1,
    noise_colour=(0, 2),
    reverb_probability=1,
    babble_probability=1,
    hum_probability=1,
    telephone_probability=1,
    codec_probability=1,
)


def test_variants_have_the_requested_speeds_and_snr():
    variants = list_variants("ab" * 16, AugmentSettings(variants=4, speed=0.1))
    assert sorted(variant.speed for variant in variants) == [0.9, 0.95, 1, 1.05, 1.1]
    tone = np.sin(np.arange(16000, dtype=np.float32) / 5)
    assert len(Variant(speed=1.25).apply(tone)) == 12800
    noise = Variant(snr_db=20.0).apply(tone) - tone
    assert 20 * np.log10(tone.std() / noise.std()) == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize(
    "samples",
    [WHITE_NOISE[:0], WHITE_NOISE[:1], WHITE_NOISE, np.zeros(500, np.float32)],
    ids=["empty", "one sample", "short", "silent"],
)
def test_all_effects_together_keep_any_length_and_repeat_exactly(samples):
    for variant in list_variants("ab" * 8, EVERY_EFFECT)[:5]:
        augmented = variant.apply(samples)
        assert augmented.shape == samples.shape
        assert augmented.dtype == np.float32
        assert np.isfinite(augmented).all()
        assert np.array_equal(augmented, variant.apply(samples))


def test_an_effect_has_its_probability_and_leaves_the_other_draws_unchanged():
    settings = {"variants": 100, "speed": 0.1, "vtlp": 0.1, "noise_probability": 0.5}
    without_reverb = list_variants("cd" * 8, AugmentSettings(**settings))
    with_reverb = list_variants("cd" * 8, AugmentSettings(**settings, reverb_probability=0.3))
    for dry, reverberant in zip(without_reverb, with_reverb, strict=True):
        assert reverberant.warp == dry.warp
        assert reverberant.snr_db == dry.snr_db
        assert not reverberant.codec
        assert not reverberant.telephone
        assert reverberant.hum_snr_db is None
        assert reverberant.babble_snr_db is None

    reverb_times = [variant.reverb_seconds for variant in with_reverb if variant.reverb_seconds]
    assert 18 < len(reverb_times) < 42
    assert min(reverb_times) >= 0.15
    assert max(reverb_times) <= 0.9


def test_a_variant_keeps_the_repr_that_names_its_file_in_existing_caches():
    assert repr(list_variants("ab" * 8, EVERY_EFFECT)[1]) == (
        "Variant(speed=1.0, warp=1.0, snr_db=28.2, noise_seed=1031013528, noise_colour=1.45, "
        "reverb_seconds=0.26, babble_snr_db=19.89, hum_snr_db=27.26, telephone=True, "
        "codec=True, sound_snr_db=None, sound=None, speechless=False)"
    )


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


def test_specaugment_zeroes_only_whole_frames_and_whole_bins():
    spectrogram = np.ones((30, 2, 20), np.float32)
    settings = AugmentSettings(time_masks=2, frequency_masks=1)
    apply_specaugment(spectrogram, settings, np.random.default_rng(4))
    is_masked_frame = (spectrogram == 0).all(axis=(1, 2))
    is_masked_bin = (spectrogram == 0).all(axis=(0, 1))
    assert 0 < is_masked_frame.sum() <= 10
    assert 0 < is_masked_bin.sum() <= 8
    assert (spectrogram[~is_masked_frame][:, :, ~is_masked_bin] == 1).all()


def test_a_central_noise_patch_changes_only_its_rectangle():
    spectrogram = np.ones((30, 2, 20), np.float32)
    add_noise_patch(spectrogram, AugmentSettings(patch_place="centre"), np.random.default_rng(4))
    is_changed = spectrogram != 1
    assert is_changed[5:25, :, 5:15].all()
    assert is_changed.sum() == 400
