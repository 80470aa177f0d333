"""Data augmentation, first of the waveform and then of its features.

The waveform gets speed perturbation, vocal tract length perturbation (VTLP), noise, reverberation,
a telephone line or a codec. These are too slow to apply at every step. So `list_variants` gives
each utterance a fixed list of changed copies, its variants, whose features are computed once and
cached. Each example then picks one variant. acoustics.py has the signal processing.

The features get crops, gain and tilt, CutMix, SpecAugment and noise patches. These are cheap, so
`TrainingSet.make_example`, in dataset.py, draws them again for every example.

A spectrogram here has the shape (frames, planes, bins). Its planes are the static features and
their deltas, or the layers of a pretrained encoder. Every plane gets the same mask or patch.
"""

import functools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from speech.audio import SAMPLE_RATE
from speech.audio.reading import resample
from speech.data import acoustics
from speech.data.settings import AugmentSettings

_PINK_NOISE_COLOUR = 1
_NOISE_FLOOR_SNR_DB = 45  # How far the room's noise lies below a background without speech.


# ---- Waveform augmentation ----


@dataclass(frozen=True)
class Variant:
    """The complete description of one augmented copy of a waveform. None turns an effect off.

    The feature cache names its files by a hash of this class's repr. Renaming the class, or adding,
    renaming or reordering a field, makes every existing cache be computed again.
    """

    # Speed perturbation: sample n of the copy is sample `n * speed` of the original.
    speed: float = 1.0
    # The factor of vocal tract length perturbation (VTLP). The filterbank applies it, not `apply`.
    warp: float = 1.0
    snr_db: float | None = None  # The signal-to-noise ratio (SNR) of Gaussian noise.
    noise_seed: int = 0  # The seed of every random draw in `apply`.
    noise_colour: float | None = None  # 0 is white, 1 pink and 2 brown. None is nearly white.
    reverb_seconds: float | None = None  # The room's RT60: the time for echoes to fall by 60 dB.
    babble_snr_db: float | None = None  # The SNR of babble noise: several voices at once.
    hum_snr_db: float | None = None  # The SNR of power line hum.
    telephone: bool = False  # Whether to keep only the telephone band.
    codec: bool = False  # Whether to encode and decode with a lossy codec.
    sound_snr_db: float | None = None  # The SNR of a background: a recorded noise, or music.
    sound: Path | None = None  # The file of the recorded noise. None means generated music.
    speechless: bool = False  # Whether the background replaces the speech.

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """Return the augmented copy of 16 kHz `samples`.

        The effects are applied in the order in which a real recording gets them: the sounds and
        echoes of the room, the microphone's noise, the telephone line, and the file's codec.
        """
        samples = perturb_speed(samples, self.speed)
        if len(samples) == 0:
            return samples
        rng = np.random.default_rng(self.noise_seed)
        if self.sound_snr_db is not None:
            samples = self._add_background(samples, self.sound_snr_db, rng)
        if self.reverb_seconds is not None:
            samples = acoustics.add_reverberation(samples, self.reverb_seconds, rng)
        if self.babble_snr_db is not None:
            babble = acoustics.generate_babble(samples, rng)
            samples = acoustics.mix_at_snr(samples, babble, self.babble_snr_db)
        if self.snr_db is not None:
            noise = acoustics.generate_noise(len(samples), self.noise_colour, rng)
            samples = acoustics.mix_at_snr(samples, noise, self.snr_db)
        if self.hum_snr_db is not None:
            hum = acoustics.generate_hum(len(samples), rng)
            samples = acoustics.mix_at_snr(samples, hum, self.hum_snr_db)
        if self.telephone:
            samples = acoustics.simulate_telephone(samples, rng)
        if self.codec:
            samples = acoustics.simulate_codec(samples, rng)
        return samples

    def _add_background(self, samples: np.ndarray, snr_db: float, rng: Generator) -> np.ndarray:
        """Return `samples` plus a recorded noise or music. With `speechless`, omit the speech."""
        if self.sound is None:
            background = acoustics.generate_music(len(samples), rng)
        else:
            background = acoustics.loop_noise_file(self.sound, len(samples), rng)
        if not self.speechless:
            return acoustics.mix_at_snr(samples, background, snr_db)
        # No real room is completely silent.
        noise_floor = acoustics.generate_noise(len(samples), _PINK_NOISE_COLOUR, rng)
        return acoustics.mix_at_snr(background, noise_floor, _NOISE_FLOOR_SNR_DB)


CLEAN = Variant()  # The original recording, unchanged.


def perturb_speed(samples: np.ndarray, speed: float) -> np.ndarray:
    """Return `samples` played `speed` times as fast, which changes both tempo and pitch.

    This is speed perturbation (Ko et al., 2015). The samples are treated as if they had been
    recorded at another rate, and are resampled to 16 kHz.
    """
    return resample(samples, SAMPLE_RATE * speed)


@functools.lru_cache(maxsize=4096)
def list_variants(digest: str, settings: AugmentSettings) -> list[Variant]:
    """Return an utterance's variants: `CLEAN`, and then `settings.variants` random ones.

    `digest` is the hexadecimal hash of the utterance's samples. It seeds the draws in place of the
    run's seed, so that all runs make the same variants and can share one feature cache.
    """
    variants = [CLEAN]
    if not settings.changes_waveform:
        return variants
    rng = np.random.default_rng(int(digest[:16], 16))
    for index in range(settings.variants):
        warp = round(1 + settings.vtlp * rng.uniform(-1, 1), 2)
        snr_db = round(rng.uniform(settings.noise_snr_db[0], settings.noise_snr_db[1]), 1)
        noise_seed = int(rng.integers(2**31))
        has_noise = rng.random() < settings.noise_probability
        variant = Variant(
            speed=_choose_speed(index, settings.variants, settings.speed),
            warp=warp,
            snr_db=snr_db if has_noise else None,
            noise_seed=noise_seed,
        )
        # The other effects have a separate generator, so they leave the draws above as they are.
        effects_rng = np.random.default_rng([noise_seed, 1])
        variant = _draw_room_and_channel(variant, settings, effects_rng)
        variant = _draw_background(variant, settings, effects_rng)
        variants.append(variant)
    return variants


def _choose_speed(index: int, variant_count: int, max_change: float) -> float:
    """Return the speed of variant number `index`.

    The speeds come in pairs on both sides of 1, with the largest change first. Four variants with
    a `max_change` of 0.1 get 0.9, 1.1, 0.95 and 1.05.
    """
    pair_count = math.ceil(variant_count / 2)
    change = max_change * (1 - (index // 2) / pair_count)
    is_slower = index % 2 == 0
    return round(1 - change if is_slower else 1 + change, 4)


def _draw_room_and_channel(variant: Variant, settings: AugmentSettings, rng: Generator) -> Variant:
    """Return `variant` with a random noise colour, room, babble, hum, telephone and codec."""
    if settings.noise_colour is None:
        # This is always None. The call advances `rng` as far as the other branch does.
        noise_colour = _draw_optional(0, (0, 0), rng)
    else:
        noise_colour = _draw_optional(1, settings.noise_colour, rng)
    return replace(
        variant,
        noise_colour=noise_colour,
        reverb_seconds=_draw_optional(settings.reverb_probability, settings.reverb_seconds, rng),
        babble_snr_db=_draw_optional(settings.babble_probability, settings.babble_snr_db, rng),
        hum_snr_db=_draw_optional(settings.hum_probability, settings.hum_snr_db, rng),
        telephone=rng.random() < settings.telephone_probability,
        codec=rng.random() < settings.codec_probability,
    )


def _draw_background(variant: Variant, settings: AugmentSettings, rng: Generator) -> Variant:
    """Return `variant` with a recorded noise, with music or with neither, drawn at random."""
    background_probability = settings.sound_probability + settings.music_probability
    speechless = rng.random() < settings.speechless_probability
    # A variant without speech always has a background.
    snr_db = _draw_optional(1 if speechless else background_probability, settings.sound_snr_db, rng)
    if snr_db is None:
        return variant

    noise_file = None
    is_recorded_noise = rng.random() * background_probability < settings.sound_probability
    if is_recorded_noise:
        noise_files = acoustics.list_noise_files(settings.sound_folder)
        noise_file = noise_files[rng.integers(len(noise_files))]
    return replace(variant, sound_snr_db=snr_db, sound=noise_file, speechless=speechless)


def _draw_optional(probability: float, bounds: tuple[float, ...], rng: Generator) -> float | None:
    """Return, with `probability`, a value drawn uniformly from `bounds`. Otherwise return None.

    It always makes two draws, so that turning one effect on does not change the others' draws.
    """
    value = round(rng.uniform(bounds[0], bounds[1]), 2)
    return value if rng.random() < probability else None


# ---- Feature augmentation ----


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
