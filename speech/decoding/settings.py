"""The `decoder` settings of a run, which a checkpoint stores with its decoder."""

from dataclasses import dataclass
from typing import Literal

from speech.errors import require, require_fraction, require_non_negative

_MAX_BEAM_SIZE = 1024


@dataclass(frozen=True)
class DecoderSettings:
    """Which search recognises phones, and how.

    Attributes:
        kind: A search that the model's loss allows, such as `viterbi`, `beam` or `greedy`. `auto`
            is the first that the loss's head lists in `decoders`.
        lm_weight: The factor on the phone n-gram's log probabilities. With None, it is tuned on the
            dev split.
        insertion_penalty: What each recognised phone costs, in nats. With None, it is tuned too.
        prior_scale: Posteriors are divided by the class priors to this power.
        duration_quantile: A phone's minimum duration is this quantile of its training durations.
        ngram_order: The order of the n-gram in beam search. Viterbi search always uses a bigram.
        beam_size: How many hypotheses beam search keeps.
        sharpen: Whether aligned boundaries move half-way to the fastest change of the spectrum.
    """

    kind: str = "auto"
    lm_weight: float | None = None
    insertion_penalty: float | None = None
    prior_scale: float = 0.5
    duration_quantile: float = 0.05
    ngram_order: Literal[1, 2, 3] = 3
    beam_size: int = 16
    sharpen: bool = False

    def __post_init__(self) -> None:
        require_non_negative(lm_weight=self.lm_weight or 0, prior_scale=self.prior_scale)
        require_fraction(duration_quantile=self.duration_quantile)
        require(
            1 <= self.beam_size <= _MAX_BEAM_SIZE, f"beam_size must be from 1 to {_MAX_BEAM_SIZE:,}"
        )
