"""From network outputs to phones and their times. Training, evaluation and inference share it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import torch

from speech.data.targets import OutputLayout, Targets
from speech.errors import require, require_fraction, require_non_negative
from speech.evaluation.beam import beam_search
from speech.evaluation.forced import Unit, force_align, in_a_row, runs
from speech.evaluation.ngram import estimate_ngram
from speech.evaluation.viterbi import viterbi
from speech.features.extractor import FrameGrid
from speech.records import from_plain

_LONGEST_MINIMUM = 8  # frames
_SPIKE_DECAY, _SPIKE_REACH = 0.8, 10  # for each frame, and in frames
_TABLES = ("bigram", "ngram", "log_priors", "min_frames")
# For the LM weight and the insertion penalty: where tuning starts, and its steps.
_START = {"viterbi": (1.5, 0.0), "beam": (0.4, -1.0), "greedy": (0.0, 0.0)}
_STEPS = {"viterbi": (0.5, 1.0), "beam": (0.2, 0.5)}


@dataclass(frozen=True)
class DecoderSettings:
    """conf/decoder/auto.yaml explains each setting."""

    kind: Literal["auto", "greedy", "viterbi", "beam"] = "auto"
    lm_weight: float | None = None
    insertion_penalty: float | None = None
    prior_scale: float = 0.5
    duration_quantile: float = 0.05
    ngram_order: Literal[1, 2, 3] = 3
    beam_size: int = 16

    def __post_init__(self) -> None:
        require_non_negative(lm_weight=self.lm_weight or 0, prior_scale=self.prior_scale)
        require_fraction(duration_quantile=self.duration_quantile)
        require(1 <= self.beam_size <= 1024, "beam_size must be from 1 to 1,024")

    def kind_for(self, layout: OutputLayout) -> str:
        require(self.kind != "viterbi" or layout.frame, "decoder=viterbi needs loss=frame or joint")
        require(self.kind != "beam" or layout.ctc, "decoder=beam needs loss=ctc or joint")
        return self.kind if self.kind != "auto" else "viterbi" if layout.frame else "beam"


@dataclass(frozen=True, eq=False)
class Decoder:
    """`log_probs` arguments are (frames, layout.dim), normalised within each head."""

    layout: OutputLayout
    settings: DecoderSettings
    bigram: np.ndarray
    ngram: np.ndarray
    log_priors: np.ndarray
    min_frames: np.ndarray
    lm_weight: float = 0.0
    insertion_penalty: float = 0.0

    @classmethod
    def estimate(
        cls,
        targets: Sequence[Targets],
        layout: OutputLayout,
        grid: FrameGrid,
        settings: DecoderSettings,
    ) -> "Decoder":
        """Count the training labels. Without a frame loss, their times are not read."""
        sequences = [target.phones for target in targets]
        counts = np.ones(layout.phones * layout.states)
        min_frames = np.ones(layout.phones, np.int64)
        if layout.frame:
            for target in targets:
                labels = target.at(grid.centres(1 + target.edges[-1] // grid.hop), layout.states)
                counts += np.bincount(labels, minlength=len(counts))
            phones = np.concatenate(sequences)
            durations = np.concatenate([np.diff(target.edges) for target in targets]) / grid.hop
            for phone in np.unique(phones):
                shortest = np.quantile(durations[phones == phone], settings.duration_quantile)
                min_frames[phone] = np.clip(round(shortest), 1, _LONGEST_MINIMUM)
        bigram = estimate_ngram(sequences, layout.phones, 2)
        ngram = estimate_ngram(sequences, layout.phones, settings.ngram_order if layout.ctc else 1)
        log_priors = np.log(counts / counts.sum()).astype(np.float32)
        return cls(layout, settings, bigram, ngram, log_priors, min_frames).with_settings(settings)

    def with_settings(self, settings: DecoderSettings) -> "Decoder":
        """Weights that `settings` leave open are put back to where tuning starts."""
        weight, penalty = _START[settings.kind_for(self.layout)]
        weight = weight if settings.lm_weight is None else settings.lm_weight
        penalty = penalty if settings.insertion_penalty is None else settings.insertion_penalty
        return replace(self, settings=settings, lm_weight=weight, insertion_penalty=penalty)

    @property
    def kind(self) -> str:
        return self.settings.kind_for(self.layout)

    def tuned(self, count_errors: Callable[["Decoder"], int]) -> "Decoder":
        """Walk from the present weights over a grid, for as long as a neighbour is better."""
        if self.kind == "greedy":
            return self
        weight_step, penalty_step = _STEPS[self.kind]
        weight_step *= self.settings.lm_weight is None
        penalty_step *= self.settings.insertion_penalty is None

        @cache
        def errors(point: tuple[float, float]) -> int:
            return count_errors(replace(self, lm_weight=point[0], insertion_penalty=point[1]))

        here, best = None, (self.lm_weight, self.insertion_penalty)
        while best != here:
            weight, penalty = here = best
            neighbours = (
                (round(max(weight + i * weight_step, 0), 6), round(penalty + j * penalty_step, 6))
                # More weight also means fewer phones, so the valley runs along one diagonal.
                for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))
            )
            best = min([here, *neighbours], key=errors)
        return replace(self, lm_weight=best[0], insertion_penalty=best[1])

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        if not self._reads_ctc:
            return self.decode(log_probs)[0]
        head = log_probs[:, self.layout.frame_dim :]
        if self.kind == "beam":
            return beam_search(head, self._language, self.settings.beam_size)
        classes, _ = runs(head.argmax(1))
        return classes[classes != self.layout.blank]

    def decode(self, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Phones and their first frames."""
        if self.kind == "viterbi":
            scores = self.frame_scores(log_probs)
            return viterbi(scores, self._language, self.min_frames, self.layout.states)
        if not self._reads_ctc:
            return runs(self.posteriors(log_probs).argmax(1))
        phones = self.phones(log_probs)
        path = self.align(log_probs, *in_a_row(phones)) if len(phones) else None
        if path is None:
            return np.array([self.layout.phone_set.silence]), np.zeros(1, np.int64)
        return phones, path[1]

    def align(
        self, log_probs: np.ndarray, units: Sequence[Unit], finals: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """As `force_align`. Minimum durations are dropped when the frames are too few for them."""
        scores, states = self.frame_scores(log_probs), self.layout.states
        return force_align(
            scores, units, finals, np.minimum(self.min_frames, states), states
        ) or force_align(scores, units, finals, np.ones_like(self.min_frames), states)

    def frame_scores(self, log_probs: np.ndarray) -> np.ndarray:
        """(frames, phones * states): log posteriors, divided by the priors."""
        if not self.layout.frame:
            return np.log(self.posteriors(log_probs) + 1e-30)
        return log_probs[:, : self.layout.frame_dim] - self.settings.prior_scale * self.log_priors

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """(frames, phones). States are summed. CTC's blank frames continue the phone before."""
        weights = np.exp(log_probs[:, : self.layout.phones * self.layout.states]) + 1e-30
        weights = np.einsum("fps->fp", weights.reshape(len(weights), self.layout.phones, -1))
        if not self.layout.frame:
            spikes = weights.copy()
            for distance in range(1, _SPIKE_REACH + 1):
                weights[distance:] += _SPIKE_DECAY**distance * spikes[:-distance]
        return weights / weights.sum(1, keepdims=True)

    @property
    def _reads_ctc(self) -> bool:
        return self.kind == "beam" or not self.layout.frame

    @cached_property
    def _language(self) -> np.ndarray:
        scores = self.lm_weight * (self.ngram if self.kind == "beam" else self.bigram)
        scores[..., :-1] -= self.insertion_penalty
        return scores

    def describe(self) -> dict[str, Any]:
        if self.kind == "greedy":
            return {"kind": "greedy"}
        weights = {"lm_weight": self.lm_weight, "insertion_penalty": self.insertion_penalty}
        return {**asdict(self.settings), "kind": self.kind, **weights}

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": asdict(self.settings),
            "lm_weight": self.lm_weight,
            "insertion_penalty": self.insertion_penalty,
            **{name: torch.from_numpy(getattr(self, name)) for name in _TABLES},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], layout: OutputLayout) -> "Decoder":
        classes, settings = layout.phones + 1, from_plain(DecoderSettings, state["settings"])
        bigram, ngram, log_priors, min_frames = (state[name].numpy() for name in _TABLES)
        # The compiled searches do not check their bounds.
        fits = bigram.shape == (classes, classes) and set(ngram.shape) == {classes}
        fits = fits and min_frames.shape == (layout.phones,) and min_frames.min() >= 1
        require(fits, "its decoder tables do not fit its phone set")
        weights = state["lm_weight"], state["insertion_penalty"]
        return cls(layout, settings, bigram, ngram, log_priors, min_frames, *weights)


def refine_starts(posteriors: np.ndarray, phones: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Move each boundary by up to half a frame, by how the two frames beside it are shared."""
    before, after, frame = phones[:-1], phones[1:], starts[1:]

    def share_of_before(at: np.ndarray) -> np.ndarray:
        one, other = posteriors[at, before] + 1e-12, posteriors[at, after] + 1e-12
        return one / (one + other)

    shift = share_of_before(frame - 1) + share_of_before(frame) - 1
    return np.concatenate([starts[:1], frame + shift.clip(-0.45, 0.45)])
