"""Augmentation's settings. All is off by default. Frames are counted before any stacking."""

import math
from dataclasses import dataclass
from typing import Literal

from speech.errors import require, require_at_most, require_non_negative

_KINDS = "noise reverb babble hum telephone codec sound music speechless".split()
_CHANCES = [f"{kind}_probability" for kind in _KINDS]
_RANGES = {
    "noise_snr_db": (-math.inf, math.inf),
    "noise_colour": (-2, 4),
    "reverb_seconds": (0.01, 5),
    "babble_snr_db": (-100, 200),
    "hum_snr_db": (-100, 200),
    "sound_snr_db": (-100, 200),
    "excerpt_frames": (8, 10_000),
}


@dataclass(frozen=True)
class AugmentSettings:
    # Changes to the waveform are computed once, into this many cached copies of each utterance.
    variants: int = 0
    speed: float = 0.0  # 0.1 spreads the copies from 0.9 to 1.1 times the speed.
    vtlp: float = 0.0  # 0.1 warps each copy's frequencies by a factor from 0.9 to 1.1.
    noise_probability: float = 0.0  # The share of copies that get coloured noise,
    noise_snr_db: tuple[float, ...] = (15.0, 50.0)  # at a signal-to-noise ratio in this range,
    # and of a colour in this one: 0 is white, 1 pink and 2 brown. None stays near white.
    noise_colour: tuple[float, ...] | None = None
    reverb_probability: float = 0.0  # A generated room,
    reverb_seconds: tuple[float, ...] = (0.15, 0.9)  # which takes this long to decay by 60 dB.
    babble_probability: float = 0.0  # A crowd, made of the utterance played backwards.
    babble_snr_db: tuple[float, ...] = (8.0, 25.0)
    hum_probability: float = 0.0  # The mains, with harmonics.
    hum_snr_db: tuple[float, ...] = (10.0, 35.0)
    telephone_probability: float = 0.0  # Only the band from about 300 to 3,400 Hz.
    codec_probability: float = 0.0  # MP3, Opus or GSM, at a low bit rate.
    sound_probability: float = 0.0  # A recorded noise,
    sound_folder: str | None = None  # from the audio files at or under this folder.
    music_probability: float = 0.0  # Generated music.
    sound_snr_db: tuple[float, ...] = (3.0, 25.0)  # for both
    speechless_probability: float = 0.0  # Only such noise or music, which is labelled as silence.

    # The rest are drawn again for each example.
    gain_db: float = 0.0  # Up to this much gain, after level normalisation.
    tilt_db: float = 0.0  # Up to this much tilt, from the lowest bin to the highest.
    crop_frames: int = 0  # Train on random crops this long. It needs a loss of single frames.
    excerpt_probability: float = 0.0  # The share of batches cut up, as a live stream is heard,
    excerpt_frames: tuple[int, ...] = (60, 200)  # into excerpts of a length in this range.
    time_masks: int = 0
    time_mask_frames: int = 5  # the widest mask
    frequency_masks: int = 0
    frequency_mask_bins: int = 8
    patch_probability: float = 0.0  # A box of Gaussian noise in the spectrogram,
    patch_place: Literal["random", "centre"] = "random"  # and where it lies.
    patch_frames: int = 20
    patch_bins: int = 10
    cutmix_probability: float = 0.0  # A box from another utterance, with mixed targets.

    def __post_init__(self) -> None:
        numbers = {key: value for key, value in vars(self).items() if type(value) in (int, float)}
        require_non_negative(**numbers)
        for key, value in numbers.items():
            require(value <= 1 or not key.endswith("probability"), f"{key} must be from 0 to 1")
        require_at_most(100, variants=self.variants)
        require_at_most(1000, time_masks=self.time_masks, frequency_masks=self.frequency_masks)
        require_at_most(10**9, **numbers)
        require(self.speed <= 0.5, "speed is the largest change, at most 0.5: 0.1 is 0.9 to 1.1")
        require(self.vtlp <= 0.3, "vtlp is the largest change, at most 0.3: 0.1 is 0.9 to 1.1")
        for key, (least, most) in _RANGES.items():
            if (own := getattr(self, key)) is not None:
                require(len(own) == 2 and own[0] <= own[1], f"{key} must be [lowest,highest]")
                require(least <= own[0] and own[1] <= most, f"{key} must be from {least} to {most}")
        require(
            self.variants > 0 or not self.changes_waveform,
            "variants must be above 0 to change the waveform. augment=none turns all off",
        )

    @property
    def waveform(self) -> tuple[object, ...]:
        """The settings that decide the cached copies."""
        names = "variants", "speed", "vtlp", "sound_folder", *_CHANCES, *_RANGES
        return tuple(getattr(self, name) for name in names)

    @property
    def changes_waveform(self) -> bool:
        return any(getattr(self, name) for name in ("speed", "vtlp", *_CHANCES))
