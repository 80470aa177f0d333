"""The `features` and `finetune` groups of settings."""

from dataclasses import dataclass
from typing import Any, Literal

from speech.audio import SAMPLE_RATE
from speech.errors import require, require_fraction, require_non_negative, require_positive

MAX_STACKED_FRAMES = 8
MIN_HIGHPASS_HZ = 60
MAX_HIGHPASS_HZ = 500
MIN_WINDOW_MS = 5
MAX_WINDOW_MS = 128

# The order of these names is part of the feature cache's key.
_LOG_MEL_SETTINGS = (
    "num_mels",
    "deltas",
    "preemphasis",
    "window_ms",
    "hop_ms",
    "dynamic_range_db",
    "highpass_hz",
)
_SETTINGS_BY_KIND = {
    "fbank": _LOG_MEL_SETTINGS,
    "mfcc": (*_LOG_MEL_SETTINGS, "num_ceps"),
    "wav2vec2": ("layers", "precision", "with_fbank"),
}


@dataclass(frozen=True)
class FeatureSettings:
    """The `features` settings, which decide what a feature frame holds."""

    # Log-mel energies, MFCCs, or the output of a pretrained wav2vec 2.0, HuBERT or WavLM encoder.
    kind: Literal["fbank", "mfcc", "wav2vec2"] = "fbank"
    # `global` normalises each recording's loudness, and then applies CMVN with the training set's
    # statistics. `utterance` also subtracts the mean of the utterance's speech frames, before CMVN.
    normalize: Literal["utterance", "global"] = "utterance"
    # Frame stacking: join this many frames into one, which lowers the frame rate.
    stack: int = 1

    # For fbank and mfcc:
    num_mels: int = 40  # The number of mel filters.
    num_ceps: int = 13  # The number of cepstral coefficients. Only mfcc uses it.
    deltas: Literal[0, 1, 2] = 0  # 1 appends deltas. 2 appends deltas and delta-deltas.
    preemphasis: float = 0.0  # The coefficient a in y[n] = x[n] - a * x[n - 1].
    highpass_hz: float = 80.0  # Remove DC offset, noise and hum below this. 0 turns the filter off.
    window_ms: float = 25.0  # The length of a frame's Hann window.
    hop_ms: float = 10.0  # The time from one frame to the next.
    # Mel energies have a floor this far below the typical power of the utterance's speech frames.
    dynamic_range_db: float = 80.0

    # For wav2vec2:
    encoder: str = "facebook/wav2vec2-base-960h"  # A Hugging Face id or a local folder.
    layers: tuple[int, ...] = (2, 5, 8)  # Concatenate the outputs of these transformer layers.
    finetune: bool = False  # Train the encoder too. Its last layer is then used, not `layers`.
    keep_layers: int | None = None  # When fine-tuning, remove the layers above this one.
    # int8 runs a frozen encoder about twice as fast on an x86 processor, and caches its features in
    # 16 bits. Other devices compute in float32, which gives nearly the same features.
    precision: Literal["float32", "int8"] = "float32"
    # Append log-mel energies to a frozen encoder's features, and use their frame rate, for more
    # precise phone boundaries. The settings for fbank then apply too.
    with_fbank: bool = False

    def __post_init__(self) -> None:
        require(
            1 <= self.stack <= MAX_STACKED_FRAMES,
            f"stack must be from 1 to {MAX_STACKED_FRAMES}, not {self.stack}",
        )
        self._check_filterbank_settings()
        self._check_encoder_settings()

    def _check_filterbank_settings(self) -> None:
        require_positive(num_ceps=self.num_ceps, dynamic_range_db=self.dynamic_range_db)
        require_fraction(preemphasis=self.preemphasis)
        require(
            self.highpass_hz == 0 or MIN_HIGHPASS_HZ <= self.highpass_hz <= MAX_HIGHPASS_HZ,
            f"highpass_hz must be 0, or {MIN_HIGHPASS_HZ} to {MAX_HIGHPASS_HZ}",
        )
        require(
            MIN_WINDOW_MS <= self.window_ms <= MAX_WINDOW_MS,
            f"window_ms must be {MIN_WINDOW_MS} to {MAX_WINDOW_MS}, not {self.window_ms}",
        )
        require(1 <= self.hop_ms <= self.window_ms, "hop_ms must be from 1 to window_ms")
        max_mels = self.fft_size // 4  # One filter for every two bins of the spectrum.
        require(
            1 <= self.num_mels <= max_mels,
            f"num_mels must be from 1 to {max_mels} with this window",
        )
        if self.kind == "mfcc":
            require(self.num_ceps <= self.num_mels, "num_ceps cannot exceed num_mels")

    def _check_encoder_settings(self) -> None:
        require(
            len(self.layers) > 0 and min(self.layers) >= 0,
            "layers must list layer numbers from 0 up",
        )
        require_positive(keep_layers=self.keep_layers)
        if self.finetune:
            require(self.kind == "wav2vec2", "finetune needs features=wav2vec2")
            require(self.stack == 1, "stack must be 1 when fine-tuning")

    @property
    def relevant_names(self) -> list[str]:
        """The names of the settings that affect this kind of features.

        `encoder` is never among them. An encoder is identified by its weights, not by its path.
        """
        if self.finetune:
            return ["kind", "finetune", "keep_layers"]
        names = ["kind", "normalize", "stack", *_SETTINGS_BY_KIND[self.kind]]
        if self.kind == "wav2vec2" and self.with_fbank:
            names += _LOG_MEL_SETTINGS
        return names

    @property
    def extractor_settings(self) -> dict[str, Any]:
        """The settings that affect the extractor's output, by name. `stack` is applied later."""
        return {name: getattr(self, name) for name in self.relevant_names if name != "stack"}

    @property
    def filterbank_bins(self) -> int:
        """The number of static values in an fbank or mfcc frame, which excludes the deltas."""
        return self.num_ceps if self.kind == "mfcc" else self.num_mels

    @property
    def window(self) -> int:
        """`window_ms` in samples at 16 kHz."""
        return round(self.window_ms * SAMPLE_RATE / 1000)

    @property
    def hop(self) -> int:
        """`hop_ms` in samples at 16 kHz."""
        return round(self.hop_ms * SAMPLE_RATE / 1000)

    @property
    def fft_size(self) -> int:
        """The smallest power of two that is at least the window's length in samples."""
        return 2 ** (self.window - 1).bit_length()


@dataclass(frozen=True)
class FinetuneSettings:
    """The `finetune` settings, which decide how `features.finetune=true` trains the encoder."""

    encoder_lr: float = 1e-4  # The encoder's learning rate. It follows the optimiser's schedule.
    frozen_epochs: float = 1.0  # The number of epochs before the encoder starts to learn.
    mask_share: float = 0.1  # Time masking hides about this fraction of the transformer's input.
    mask_frames: int = 4  # The length of one masked span, in the transformer's frames.
    gradient_checkpointing: bool = False  # Saves memory, at the cost of a second forward pass.

    def __post_init__(self) -> None:
        require_positive(encoder_lr=self.encoder_lr, mask_frames=self.mask_frames)
        require_non_negative(frozen_epochs=self.frozen_epochs)
        require_fraction(mask_share=self.mask_share)
