"""Augmentation of features: crops, gain and tilt, CutMix, SpecAugment and noise patches.

These are cheap, so they are drawn again for every example. `TrainingSet.make_example`, in
dataset.py, applies them. The augmentations of waveforms are in waveform_augmentation.py.

A spectrogram here has the shape (frames, planes, bins). Its planes are the static features and
their deltas, or the layers of a pretrained encoder. Every plane gets the same mask or patch.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from speech.data.settings import AugmentSettings


def draw_crop_start(frame_count: int, crop_frames: int, rng: Generator) -> int:
    """Return the first frame of a random crop of `crop_frames` out of `frame_count` frames.

    The drawn crop may extend past either end by a quarter of its length, and is then moved inside.
    Otherwise the two ends of an utterance would rarely be trained on.
    """
    last_start = frame_count - crop_frames
    lowest_draw = -crop_frames // 4
    highest_draw = last_start + crop_frames // 4
    start = int(rng.integers(lowest_draw, highest_draw + 1))
    return min(max(start, 0), last_start)


def add_gain_and_tilt(features: np.ndarray, max_offsets: np.ndarray, rng: Generator) -> None:
    """Add a random gain and a random spectral tilt to (frames, dim) `features`, in place.

    A tilt is a gain that rises or falls from the lowest bin to the highest. In log features, both
    are an offset that is the same for every frame. `max_offsets` is (2, dim): the offset of the
    largest gain, and that of the largest tilt.
    """
    gain_and_tilt = rng.uniform(-1, 1, 2)
    features += (gain_and_tilt @ max_offsets).astype(np.float32)


class CutMixBox(NamedTuple):
    """The rectangle that CutMix replaced."""

    output_frames: slice
    bin_share: float  # The fraction of the bins that it covers: the weight of the donor's labels.


def apply_cutmix(
    spectrogram: np.ndarray, donor: np.ndarray, frame_stride: int, rng: Generator
) -> CutMixBox:
    """Copy a random rectangle of the spectrogram `donor` into `spectrogram`, and return its place.

    This is CutMix (Yun et al., 2019). The network gives one output frame for every `frame_stride`
    frames. The rectangle covers whole output frames, because each label belongs to one.
    """
    bin_count = spectrogram.shape[2]
    output_frame_count = min(len(spectrogram), len(donor)) // frame_stride
    output_frames = _draw_span(output_frame_count, max_width=output_frame_count, rng=rng)
    bins = _draw_span(bin_count, max_width=bin_count, rng=rng)
    frames = slice(output_frames.start * frame_stride, output_frames.stop * frame_stride)
    spectrogram[frames, :, bins] = donor[frames, :, bins]
    return CutMixBox(output_frames, bin_share=(bins.stop - bins.start) / bin_count)


def apply_specaugment(spectrogram: np.ndarray, settings: AugmentSettings, rng: Generator) -> None:
    """Apply SpecAugment's time masks and frequency masks to `spectrogram`, in place.

    This is SpecAugment (Park et al., 2019) without time warping. Masked values are set to zero.
    CMVN must come first, so that zero is the mean of the training set.
    """
    frame_count, _, bin_count = spectrogram.shape
    for _ in range(settings.time_masks):
        masked_frames = _draw_span(frame_count, settings.time_mask_frames, rng)
        spectrogram[masked_frames] = 0
    for _ in range(settings.frequency_masks):
        masked_bins = _draw_span(bin_count, settings.frequency_mask_bins, rng)
        spectrogram[:, :, masked_bins] = 0


def add_noise_patch(spectrogram: np.ndarray, settings: AugmentSettings, rng: Generator) -> None:
    """Add Gaussian noise to one rectangle of `spectrogram`, in place.

    The noise has unit variance, as the features have after CMVN.
    """
    frame_count, _, bin_count = spectrogram.shape
    width = min(settings.patch_frames, frame_count)
    height = min(settings.patch_bins, bin_count)
    if settings.patch_place == "random":
        first_frame, first_bin = rng.integers([frame_count - width + 1, bin_count - height + 1])
    else:
        first_frame = (frame_count - width) // 2
        first_bin = (bin_count - height) // 2
    patch = spectrogram[first_frame : first_frame + width, :, first_bin : first_bin + height]
    patch += rng.standard_normal(patch.shape, np.float32)


def _draw_span(axis_length: int, max_width: int, rng: Generator) -> slice:
    """Return a slice of an axis, at a random place and with a width from 0 to `max_width`."""
    width = int(rng.random() * (min(max_width, axis_length) + 1))
    start = int(rng.random() * (axis_length - width + 1))
    return slice(start, start + width)
