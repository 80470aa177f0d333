"""Augmentation. Waveform changes are cached variants; the rest act on features at each step."""

import functools
from dataclasses import dataclass

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import resample
from speech.batching.settings import AugmentSettings


@dataclass(frozen=True)
class Variant:
    """One change to a waveform. Sample n of the result is sample `n * speed` of the original."""

    speed: float = 1.0
    warp: float = 1.0
    snr_db: float | None = None
    noise_seed: int = 0

    def apply(self, samples: np.ndarray) -> np.ndarray:
        samples = resample(samples, SAMPLE_RATE * self.speed)
        if self.snr_db is None or not len(samples):
            return samples
        rng = np.random.default_rng(self.noise_seed)
        white = rng.standard_normal(len(samples) + 1, np.float32)
        noise = white[1:] + np.float32(rng.uniform(-0.5, 1.0)) * white[:-1]  # bright to dull
        gain = np.sqrt(np.square(samples).mean() / np.square(noise).mean())
        return samples + noise * np.float32(gain * 10 ** (-self.snr_db / 20))


CLEAN = Variant()


@functools.lru_cache(4096)
def variants_of(digest: str, settings: AugmentSettings) -> list[Variant]:
    """The clean recording first. They are seeded by the audio, so that all runs share a cache."""
    if not settings.changes_waveform:
        return [CLEAN]
    rng = np.random.default_rng(int(digest[:16], 16))
    variants, (low, high) = [CLEAN], settings.noise_snr_db
    for index in range(settings.variants):
        # Pairs at equal distances on both sides of 1, from the outside in.
        distance = 1 - (index // 2) / -(-settings.variants // 2)
        speed = round(1 + settings.speed * distance * (1 if index % 2 else -1), 4)
        warp = round(1 + settings.vtlp * rng.uniform(-1, 1), 2)
        snr_db, seed = round(rng.uniform(low, high), 1), int(rng.integers(1 << 31))
        noisy = rng.random() < settings.noise_probability
        variants.append(Variant(speed, warp, snr_db, seed) if noisy else Variant(speed, warp))
    return variants


def random_span(size: int, longest: int, rng: np.random.Generator) -> slice:
    width = int(rng.random() * (min(longest, size) + 1))
    start = int(rng.random() * (size - width + 1))
    return slice(start, start + width)


def mask_and_patch(frames: np.ndarray, settings: AugmentSettings, rng: np.random.Generator) -> None:
    """Change standardised (frames, planes, bins) in place. A mask is zero: the training mean."""
    count, _, bins = frames.shape
    for _ in range(settings.time_masks):
        frames[random_span(count, settings.time_mask_frames, rng)] = 0
    for _ in range(settings.frequency_masks):
        frames[:, :, random_span(bins, settings.frequency_mask_bins, rng)] = 0
    if rng.random() < settings.patch_probability:
        width, height = min(settings.patch_frames, count), min(settings.patch_bins, bins)
        left, low = (count - width) // 2, (bins - height) // 2
        if settings.patch_place == "random":
            left, low = rng.integers([count - width + 1, bins - height + 1])
        patch = frames[left : left + width, :, low : low + height]
        patch += rng.standard_normal(patch.shape, np.float32)
