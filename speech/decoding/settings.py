"""How phones are searched for."""

from dataclasses import dataclass
from typing import Literal

from speech.errors import require, require_fraction, require_non_negative


@dataclass(frozen=True)
class DecoderSettings:
    kind: str = "auto"  # One of the head's decoders. `auto` is its first.
    lm_weight: float | None = None  # None is tuned on dev.
    insertion_penalty: float | None = None  # Likewise.
    prior_scale: float = 0.5  # Posteriors are divided by the class priors to this power.
    duration_quantile: float = 0.05  # Viterbi holds a phone as long as this quantile of its kind.
    ngram_order: Literal[1, 2, 3] = 3  # for beam search
    beam_size: int = 16
    sharpen: bool = False  # Move aligned boundaries half-way to the fastest change of spectrum.

    def __post_init__(self) -> None:
        require_non_negative(lm_weight=self.lm_weight or 0, prior_scale=self.prior_scale)
        require_fraction(duration_quantile=self.duration_quantile)
        require(1 <= self.beam_size <= 1024, "beam_size must be from 1 to 1,024")
