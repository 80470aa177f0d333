"""Augmentation's settings. All is off by default. Frames are counted before any stacking."""

from dataclasses import dataclass
from typing import Literal

from speech.errors import require, require_at_most, require_non_negative


@dataclass(frozen=True)
class AugmentSettings:
    # Changes to the waveform are computed once, into this many cached copies of each utterance.
    variants: int = 0
    speed: float = 0.0  # 0.1 spreads the copies from 0.9 to 1.1 times the speed.
    vtlp: float = 0.0  # 0.1 warps each copy's frequencies by a factor from 0.9 to 1.1.
    noise_probability: float = 0.0  # The share of copies that get coloured noise,
    noise_snr_db: tuple[float, ...] = (15.0, 50.0)  # at a signal-to-noise ratio in this range.

    # The rest are drawn again for each example.
    gain_db: float = 0.0  # Up to this much gain, after level normalisation.
    tilt_db: float = 0.0  # Up to this much tilt, from the lowest bin to the highest.
    crop_frames: int = 0  # Train on random crops this long. It needs a loss of single frames.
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
        snr = self.noise_snr_db
        require(len(snr) == 2 and snr[0] <= snr[1], "noise_snr_db must be [lowest,highest]")
        require(
            self.variants > 0 or not self.changes_waveform,
            "variants must be above 0 for speed, vtlp or noise. `augment=none` turns all off",
        )

    @property
    def waveform(self) -> tuple[object, ...]:
        """The settings that decide the cached copies."""
        return self.variants, self.speed, self.vtlp, self.noise_probability, self.noise_snr_db

    @property
    def changes_waveform(self) -> bool:
        return bool(self.speed or self.vtlp or self.noise_probability)
