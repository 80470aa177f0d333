"""Everything that decides what a feature frame holds."""

from dataclasses import dataclass
from typing import Literal

from speech.audio import SAMPLE_RATE
from speech.errors import require, require_fraction, require_positive


@dataclass(frozen=True)
class FeatureSettings:
    """conf/features/ explains each setting."""

    kind: Literal["fbank", "mfcc", "wav2vec2"] = "fbank"
    normalize: Literal["utterance", "global"] = "utterance"
    stack: int = 1
    num_mels: int = 40
    num_ceps: int = 13
    deltas: Literal[0, 1, 2] = 0
    preemphasis: float = 0.0
    window_ms: float = 25.0
    hop_ms: float = 10.0
    dynamic_range_db: float = 80.0
    encoder: str = "facebook/wav2vec2-base-960h"
    layers: tuple[int, ...] = (2, 5, 8)

    def __post_init__(self) -> None:
        require_positive(num_ceps=self.num_ceps, dynamic_range_db=self.dynamic_range_db)
        require_fraction(preemphasis=self.preemphasis)
        require(1 <= self.stack <= 8, f"stack must be from 1 to 8, not {self.stack}")
        require(5 <= self.window_ms <= 128, f"window_ms must be 5 to 128, not {self.window_ms}")
        require(1 <= self.hop_ms <= self.window_ms, "hop_ms must be from 1 to window_ms")
        most = self.fft_size // 4
        require(1 <= self.num_mels <= most, f"num_mels must be from 1 to {most} with this window")
        too_many = self.kind == "mfcc" and self.num_ceps > self.num_mels
        require(not too_many, "num_ceps cannot exceed num_mels")
        require(min(self.layers, default=-1) >= 0, "layers must list layer numbers from 0 up")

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
