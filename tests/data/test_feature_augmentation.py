"""SpecAugment and noise patches change only the part of a spectrogram that they should."""

import numpy as np

from speech.data.augmentation import add_noise_patch, apply_specaugment
from speech.data.settings import AugmentSettings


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
