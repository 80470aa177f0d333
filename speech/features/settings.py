"""Everything that decides what a feature frame holds."""

from dataclasses import dataclass
from typing import Any, Literal

from speech.audio import SAMPLE_RATE
from speech.errors import require, require_fraction, require_non_negative, require_positive


@dataclass(frozen=True)
class FeatureSettings:
    kind: Literal["fbank", "mfcc", "wav2vec2"] = "fbank"
    # Both choices take out the recording level and standardise with training-set statistics.
    # `utterance` first subtracts the mean of the utterance's speech frames; `global` does not.
    normalize: Literal["utterance", "global"] = "utterance"
    stack: int = 1  # Join this many frames into one, which lowers the frame rate.

    # For fbank and mfcc.
    num_mels: int = 40
    num_ceps: int = 13  # mfcc only
    deltas: Literal[0, 1, 2] = 0  # 1 adds deltas, and 2 delta-deltas too.
    preemphasis: float = 0.0
    highpass_hz: float = 80.0  # Offset, noise and hum under this are taken out. 0 leaves them.
    window_ms: float = 25.0
    hop_ms: float = 10.0
    dynamic_range_db: float = 80.0  # Mel energies are floored this far under the speech level.

    # For wav2vec2.
    encoder: str = "facebook/wav2vec2-base-960h"  # A Hugging Face id or a local folder.
    layers: tuple[int, ...] = (2, 5, 8)  # Outputs of these transformer layers, side by side.
    finetune: bool = False  # Train the encoder too. The network then reads its last layer alone.
    keep_layers: int | None = None  # When fine-tuning, drop the layers above this one.

    def __post_init__(self) -> None:
        require_positive(num_ceps=self.num_ceps, dynamic_range_db=self.dynamic_range_db)
        require_fraction(preemphasis=self.preemphasis)
        require(
            not self.highpass_hz or 60 <= self.highpass_hz <= 500,
            "highpass_hz must be 0, or 60 to 500",
        )
        require(1 <= self.stack <= 8, f"stack must be from 1 to 8, not {self.stack}")
        require(5 <= self.window_ms <= 128, f"window_ms must be 5 to 128, not {self.window_ms}")
        require(1 <= self.hop_ms <= self.window_ms, "hop_ms must be from 1 to window_ms")
        most = self.fft_size // 4
        require(1 <= self.num_mels <= most, f"num_mels must be from 1 to {most} with this window")
        too_many = self.kind == "mfcc" and self.num_ceps > self.num_mels
        require(not too_many, "num_ceps cannot exceed num_mels")
        require(min(self.layers, default=-1) >= 0, "layers must list layer numbers from 0 up")
        require_positive(keep_layers=self.keep_layers)
        if self.finetune:
            require(self.kind == "wav2vec2", "finetune needs features=wav2vec2")
            require(self.stack == 1, "stack must be 1 when fine-tuning")

    @property
    def in_use(self) -> list[str]:
        """The settings that change this kind's frames. An encoder is known by its weights."""
        if self.finetune:
            return ["kind", "finetune", "keep_layers"]
        spectral = ["num_mels", "deltas", "preemphasis", "window_ms", "hop_ms", "dynamic_range_db"]
        spectral.append("highpass_hz")
        own = {"fbank": spectral, "mfcc": [*spectral, "num_ceps"], "wav2vec2": ["layers"]}
        return ["kind", "normalize", "stack", *own[self.kind]]

    @property
    def extracted(self) -> dict[str, Any]:
        """Those that change the extractor's own output, which comes before any stacking."""
        return {name: getattr(self, name) for name in self.in_use if name != "stack"}

    @property
    def filterbank_bins(self) -> int:
        return self.num_ceps if self.kind == "mfcc" else self.num_mels

    @property
    def window(self) -> int:
        return round(self.window_ms * SAMPLE_RATE / 1000)

    @property
    def hop(self) -> int:
        return round(self.hop_ms * SAMPLE_RATE / 1000)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window - 1).bit_length()


@dataclass(frozen=True)
class FinetuneSettings:
    """How the encoder is trained, with `features.finetune`."""

    encoder_lr: float = 1e-4  # It follows the optimiser's schedule.
    frozen_epochs: float = 1.0  # At first, only the network on top of it learns.
    mask_share: float = 0.1  # About this share of its input frames is masked,
    mask_frames: int = 4  # in spans of this many.
    gradient_checkpointing: bool = False  # Less memory, for a second forward pass.

    def __post_init__(self) -> None:
        require_positive(encoder_lr=self.encoder_lr, mask_frames=self.mask_frames)
        require_non_negative(frozen_epochs=self.frozen_epochs)
        require_fraction(mask_share=self.mask_share)
