"""The `augment.*` settings. Every augmentation is off by default; conf/augment/ turns some on."""

import math
from dataclasses import dataclass
from typing import Literal

from speech.errors import require, require_at_most, require_non_negative

_MAX_VARIANTS = 100
_MAX_MASKS = 1000
_MAX_SPEED_CHANGE = 0.5
_MAX_VTLP_CHANGE = 0.3
_MAX_OF_ANY_NUMBER = 10**9  # The upper limit of the settings that have no limit of their own.

# Keep the order of the next two tables. The feature cache hashes `variants_key`, which follows it.
_WAVEFORM_PROBABILITIES = (
    "noise_probability",
    "reverb_probability",
    "babble_probability",
    "hum_probability",
    "telephone_probability",
    "codec_probability",
    "sound_probability",
    "music_probability",
    "speechless_probability",
)
# The settings that are a range, [lowest, highest], each with the limits that it must lie within.
_RANGE_LIMITS = {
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
    """How the training speech is augmented. The dev and test splits are never augmented.

    A pair of numbers is a range, [lowest, highest], from which a value is drawn uniformly. SNR is
    the signal-to-noise ratio. A frame loss is one that trains on a label for each frame, such as
    loss=frame, unlike CTC.

    Frames are counted before any stacking, and are 10 ms apart by default. Bins are the values of
    one frame, such as its mel bands, not counting deltas.
    """

    # ---- Waveform augmentation. It is computed once, and its features are cached. ----

    # How many changed copies (variants) of each utterance to make, at most 100. Each example is
    # drawn from these and the original, with equal probability. The settings of this section need
    # at least one variant, and one variant can get several of their effects.
    variants: int = 0

    # Speed perturbation (Ko et al., 2015): the largest relative change of speed, at most 0.5.
    # With 0.1, the variants are spread evenly from 0.9 to 1.1 times the original speed.
    speed: float = 0.0

    # Vocal tract length perturbation (VTLP; Jaitly and Hinton, 2013): the largest relative change
    # of frequency, at most 0.3. With 0.1, each variant's frequency axis is warped by a random
    # factor from 0.9 to 1.1. It needs features=fbank or mfcc.
    vtlp: float = 0.0

    # The probability that a variant gets Gaussian noise.
    noise_probability: float = 0.0
    # The range of the Gaussian noise's SNR, in dB.
    noise_snr_db: tuple[float, ...] = (15.0, 50.0)
    # The range of the Gaussian noise's colour, within -2 to 4. Its power falls as
    # 1 / frequency**colour, so 0 is white, 1 is pink and 2 is brown. With null, it is nearly white.
    noise_colour: tuple[float, ...] | None = None

    # The probability that a variant is convolved with a generated room impulse response.
    reverb_probability: float = 0.0
    # The range of the room's reverberation time (RT60), within 0.01 to 5: the seconds that its
    # echoes take to decay by 60 dB.
    reverb_seconds: tuple[float, ...] = (0.15, 0.9)

    # The probability that a variant gets babble noise: six voices, which are made by playing the
    # utterance itself backwards at other speeds.
    babble_probability: float = 0.0
    # The range of the babble's SNR, in dB.
    babble_snr_db: tuple[float, ...] = (8.0, 25.0)

    # The probability that a variant gets mains hum: 50 or 60 Hz, with harmonics.
    hum_probability: float = 0.0
    # The range of the hum's SNR, in dB.
    hum_snr_db: tuple[float, ...] = (10.0, 35.0)

    # The probability that a variant keeps only the telephone band, about 300 to 3,400 Hz.
    telephone_probability: float = 0.0

    # The probability that a variant goes through MP3, Opus or GSM at a low bit rate.
    codec_probability: float = 0.0

    # The probability that a variant gets a recorded noise from `sound_folder` as its background.
    sound_probability: float = 0.0
    # The folder of recorded noises. Its subfolders are searched too. The first 30 seconds of a
    # file are used, in a loop.
    sound_folder: str | None = None
    # The probability that a variant gets generated music as its background. No variant gets both
    # music and a recorded noise.
    music_probability: float = 0.0
    # The range of the SNR of a recorded noise or of music, in dB.
    sound_snr_db: tuple[float, ...] = (3.0, 25.0)
    # The probability that a variant has a background and no speech, and is labelled as silence.
    # The background is a recorded noise or music, in the ratio of `sound_probability` to
    # `music_probability`. It is music if both are 0.
    speechless_probability: float = 0.0

    # ---- Feature augmentation. It is drawn again for each example. ----

    # The largest random change of level, up or down, in dB. It is added after the recording's
    # loudness has been normalised.
    gain_db: float = 0.0
    # The largest random spectral tilt, up or down, in dB from the lowest bin to the highest.
    tilt_db: float = 0.0

    # Train on random crops of this many frames. 0 trains on whole utterances. An epoch holds about
    # as much audio either way. It needs a frame loss, such as loss=frame.
    crop_frames: int = 0

    # The probability that a batch is made of excerpts, which prepare a model for live use. An
    # excerpt is a crop that is normalised without the audio that follows it, as in a live stream.
    # It needs a frame loss.
    excerpt_probability: float = 0.0
    # The range of an excerpt's length in frames, within 8 to 10,000. A batch draws one length.
    excerpt_frames: tuple[int, ...] = (60, 200)

    # SpecAugment (Park et al., 2019): how many time masks an example gets. Excerpts get none.
    time_masks: int = 0
    # The largest width of a SpecAugment time mask, in frames. Widths are drawn from 0 up to this.
    time_mask_frames: int = 5
    # How many SpecAugment frequency masks an example gets.
    frequency_masks: int = 0
    # The largest width of a SpecAugment frequency mask, in bins. Widths are drawn from 0 up to it.
    frequency_mask_bins: int = 8

    # The probability that Gaussian noise is added to one rectangular patch of the spectrogram.
    patch_probability: float = 0.0
    # Where the noise patch lies: at a random place, or in the centre of the example.
    patch_place: Literal["random", "centre"] = "random"
    # The length of the noise patch, in frames.
    patch_frames: int = 20
    # The height of the noise patch, in bins.
    patch_bins: int = 10

    # CutMix (Yun et al., 2019): the probability that a random rectangle of the spectrogram is
    # replaced by that of another utterance. The frames that it covers are trained on the labels of
    # both, each weighted by the fraction of the bins that it fills. It needs a frame loss.
    cutmix_probability: float = 0.0

    def __post_init__(self) -> None:
        self._check_numbers()
        self._check_ranges()
        if self.changes_waveform:
            require(
                self.variants > 0,
                "variants must be above 0 to change the waveform. augment=none turns all off",
            )

    @property
    def changes_waveform(self) -> bool:
        """Whether any waveform augmentation is turned on."""
        names = ("speed", "vtlp", *_WAVEFORM_PROBABILITIES)
        return any(getattr(self, name) > 0 for name in names)

    @property
    def variants_key(self) -> tuple[object, ...]:
        """A value that is equal only for settings that make the same variants."""
        names = ("variants", "speed", "vtlp", "sound_folder", *_WAVEFORM_PROBABILITIES)
        return tuple(getattr(self, name) for name in (*names, *_RANGE_LIMITS))

    def _check_numbers(self) -> None:
        """Refuse a setting that is a single number and lies outside its limits."""
        numbers = {name: value for name, value in vars(self).items() if type(value) in (int, float)}
        require_non_negative(**numbers)
        for name, value in numbers.items():
            if name.endswith("probability"):
                require(value <= 1, f"{name} must be from 0 to 1")
        require_at_most(_MAX_VARIANTS, variants=self.variants)
        require_at_most(
            _MAX_MASKS, time_masks=self.time_masks, frequency_masks=self.frequency_masks
        )
        require_at_most(_MAX_OF_ANY_NUMBER, **numbers)
        require(
            self.speed <= _MAX_SPEED_CHANGE,
            f"speed is the largest change, at most {_MAX_SPEED_CHANGE}: 0.1 is 0.9 to 1.1",
        )
        require(
            self.vtlp <= _MAX_VTLP_CHANGE,
            f"vtlp is the largest change, at most {_MAX_VTLP_CHANGE}: 0.1 is 0.9 to 1.1",
        )

    def _check_ranges(self) -> None:
        """Refuse a range that is not two numbers in order, or that lies outside its limits."""
        for name, (lower_limit, upper_limit) in _RANGE_LIMITS.items():
            bounds = getattr(self, name)
            if bounds is None:
                continue
            is_ordered_pair = len(bounds) == 2 and bounds[0] <= bounds[1]
            require(is_ordered_pair, f"{name} must be [lowest,highest]")
            is_within_limits = lower_limit <= bounds[0] and bounds[1] <= upper_limit
            require(is_within_limits, f"{name} must be from {lower_limit} to {upper_limit}")
