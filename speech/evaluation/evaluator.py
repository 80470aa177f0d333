"""Running a system over a split and scoring each utterance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from speech.data.cache import FeatureCache
from speech.data.corpus import Utterance
from speech.data.targets import Targets
from speech.errors import CheckpointError
from speech.evaluation.decoder import Decoder, refine_starts
from speech.evaluation.forced import in_a_row
from speech.evaluation.scoring import Protocol, Score, score
from speech.evaluation.system import System

Gather = Callable[[list[Any]], list[Any]]


class NonFiniteOutputError(CheckpointError):
    """The network gave NaN or infinity."""


@dataclass(frozen=True)
class Outcome:
    """One utterance's results. Frame counts are 0 without a frame head."""

    utterance: Utterance
    score: Score
    frames: int
    loss: float | None  # summed over the frames; None when it is too short for CTC
    correct_frames: int
    top3_frames: int
    boundary_errors: np.ndarray  # in samples


class Evaluator:
    """`gather` joins a list over the processes that share a split; each passes its own part."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache: FeatureCache,
        protocol: Protocol = "kaldi",
        batch_size: int = 16,
        gather: Gather = list,
    ) -> None:
        self.utterances = sorted(utterances, key=lambda u: (u.samples, u.id))
        self.cache, self.protocol = cache, protocol
        self.batch_size, self.gather = batch_size, gather

    def run(self, system: System, tune: bool = False, boundaries: bool = False) -> list[Outcome]:
        """`tune` first fits the system's decoder weights to this split, so it is for dev only."""
        outputs = self._forward(system)
        if tune:
            system.decoder = system.decoder.tuned(lambda decoder: self._errors(decoder, outputs))
        outcomes = [self._outcome(system, u, output, boundaries) for u, output in outputs.items()]
        return sorted(self.gather(outcomes), key=lambda outcome: outcome.utterance.id)

    def _forward(self, system: System) -> dict[Utterance, np.ndarray]:
        outputs: dict[Utterance, np.ndarray] = {}
        for start in range(0, len(self.utterances), self.batch_size):
            batch = self.utterances[start : start + self.batch_size]
            log_probs = system.log_probs([self.cache.get(utterance) for utterance in batch])
            outputs.update(zip(batch, log_probs, strict=True))
        if broken := self.gather(
            [u.id for u, out in outputs.items() if not np.isfinite(out).all()]
        ):
            raise NonFiniteOutputError(
                f"The network's outputs are not finite for {len(broken)} utterances, such as "
                f"{broken[0]}. It has diverged: lower optimizer.lr, or use model=sligru."
            )
        return outputs

    def _score(self, decoder: Decoder, utterance: Utterance, log_probs: np.ndarray) -> Score:
        labels = decoder.layout.phone_set.labels
        return score(
            utterance.phones, [labels[p] for p in decoder.phones(log_probs)], self.protocol
        )

    def _errors(self, decoder: Decoder, outputs: dict[Utterance, np.ndarray]) -> int:
        return sum(self.gather([self._score(decoder, *item).errors for item in outputs.items()]))

    def _outcome(
        self, system: System, utterance: Utterance, log_probs: np.ndarray, boundaries: bool
    ) -> Outcome:
        layout, decoder, frames = system.layout, system.decoder, len(log_probs)
        targets = Targets.of(utterance, layout.phone_set)
        posteriors, correct, top3 = decoder.posteriors(log_probs), 0, 0
        if layout.frame:
            true = posteriors[np.arange(frames), targets.at(system.grid.centres(frames))]
            rank = (posteriors > true[:, None]).sum(1)
            correct, top3 = int((rank == 0).sum()), int((rank < 3).sum())
            loss: float | None = float(-np.log(true + 1e-30).sum())
        else:
            loss = _ctc_loss(log_probs, targets, layout.blank)
        misses = np.zeros(0)
        if boundaries:
            misses = np.full(len(targets.phones) - 1, np.inf)
            if path := decoder.align(log_probs, *in_a_row(targets.phones)):
                starts = system.grid.starts(refine_starts(posteriors, targets.phones, path[1]))
                misses = np.abs(starts[1:] - targets.edges[1:-1])
        result = self._score(decoder, utterance, log_probs)
        return Outcome(utterance, result, frames, loss, correct, top3, misses)


def _ctc_loss(log_probs: np.ndarray, targets: Targets, blank: int) -> float | None:
    if targets.ctc_frames > len(log_probs):
        return None
    tensors = torch.from_numpy(log_probs), torch.from_numpy(targets.phones)
    lengths = torch.tensor(len(log_probs)), torch.tensor(len(targets.phones))
    return functional.ctc_loss(*tensors, *lengths, blank=blank, reduction="sum").item()
