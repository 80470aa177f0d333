"""Augmentation. Waveform changes are cached variants; the rest act on features at each step."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import resample
from speech.data import acoustics
from speech.data.settings import AugmentSettings

_BACKGROUND_DB = 45  # Under a sound without speech, as no room is quite still.


@dataclass(frozen=True)
class Variant:
    """One change to a waveform. Sample n of the result is sample `n * speed` of the original."""

    speed: float = 1.0
    warp: float = 1.0
    snr_db: float | None = None
    noise_seed: int = 0
    noise_colour: float | None = None
    reverb_seconds: float | None = None
    babble_snr_db: float | None = None
    hum_snr_db: float | None = None
    telephone: bool = False
    codec: bool = False
    sound_snr_db: float | None = None
    sound: Path | None = None  # Without a recording, the sound is music.
    speechless: bool = False  # The sound takes the place of the speech.

    def apply(self, samples: np.ndarray) -> np.ndarray:
        """In the order that sound takes: the room, the microphone, the line, the file."""
        samples = resample(samples, SAMPLE_RATE * self.speed)
        if not (count := len(samples)):
            return samples
        rng = np.random.default_rng(self.noise_seed)
        if self.sound_snr_db is not None:
            sound = (
                acoustics.recorded(self.sound, count, rng)
                if self.sound
                else acoustics.music(count, rng)
            )
            if self.speechless:
                samples = acoustics.mixed(sound, acoustics.noise(count, 1, rng), _BACKGROUND_DB)
            else:
                samples = acoustics.mixed(samples, sound, self.sound_snr_db)
        if self.reverb_seconds is not None:
            samples = acoustics.in_a_room(samples, self.reverb_seconds, rng)
        if self.babble_snr_db is not None:
            samples = acoustics.mixed(samples, acoustics.babble(samples, rng), self.babble_snr_db)
        if self.snr_db is not None:
            noise = acoustics.noise(count, self.noise_colour, rng)
            samples = acoustics.mixed(samples, noise, self.snr_db)
        if self.hum_snr_db is not None:
            samples = acoustics.mixed(samples, acoustics.hum(count, rng), self.hum_snr_db)
        if self.telephone:
            samples = acoustics.over_a_telephone(samples, rng)
        return acoustics.through_a_codec(samples, rng) if self.codec else samples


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
        variant = Variant(speed, warp, snr_db if noisy else None, seed)
        variants.append(_with_surroundings(variant, settings))
    return variants


def _with_surroundings(variant: Variant, settings: AugmentSettings) -> Variant:
    """A generator of their own leaves the other draws as they are, whichever of these are on."""
    rng = np.random.default_rng([variant.noise_seed, 1])

    def sometimes(chance: float, bounds: tuple[float, ...]) -> float | None:
        value = round(rng.uniform(bounds[0], bounds[1]), 2)
        return value if rng.random() < chance else None

    variant = replace(
        variant,
        noise_colour=sometimes(bool(settings.noise_colour), settings.noise_colour or (0, 0)),
        reverb_seconds=sometimes(settings.reverb_probability, settings.reverb_seconds),
        babble_snr_db=sometimes(settings.babble_probability, settings.babble_snr_db),
        hum_snr_db=sometimes(settings.hum_probability, settings.hum_snr_db),
        telephone=rng.random() < settings.telephone_probability,
        codec=rng.random() < settings.codec_probability,
    )
    chance = settings.sound_probability + settings.music_probability
    speechless = rng.random() < settings.speechless_probability
    snr_db, sound = sometimes(speechless or chance, settings.sound_snr_db), None
    if snr_db is not None and rng.random() * chance < settings.sound_probability:
        sounds = acoustics.list_noise_files(settings.sound_folder)
        sound = sounds[rng.integers(len(sounds))]
    return replace(variant, sound_snr_db=snr_db, sound=sound, speechless=speechless)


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
