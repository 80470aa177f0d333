"""Running a model over a split and scoring each utterance."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.targets import make_targets
from speech.errors import CheckpointError
from speech.evaluation.scoring import PhoneScorer, Score
from speech.model.model import Model
from speech.search.decoder import Decoder
from speech.search.forced import refine_starts

Gather = Callable[[list[Any]], list[Any]]


class NonFiniteOutputError(CheckpointError):
    """The network gave NaN or infinity."""


@dataclass(frozen=True)
class ScoredUtterance:
    """One utterance's results."""

    utterance: Utterance
    score: Score
    frames: int
    loss: float | None  # summed over the frames, where the labels give one
    too_short: bool
    labelled_frames: int  # 0 unless both the head and the labels have times
    correct_frames: int
    top3_frames: int
    boundary_errors: np.ndarray  # in samples


@dataclass(frozen=True)
class Evaluation:
    """The scores of a split, and the model that got them, which has the tuned decoder."""

    model: Model
    utterances: list[ScoredUtterance]


class Evaluator:
    """`gather` joins a list over the processes that share a split; each passes its own part."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache: FeatureCache,
        scoring: PhoneScorer,
        batch_size: int,
        gather: Gather = list,
    ) -> None:
        self.utterances = sorted(utterances, key=lambda u: (u.samples, u.id))
        self.cache, self.scoring = cache, scoring
        self.batch_size, self.gather = batch_size, gather

    def evaluate(
        self, model: Model, tune_on: Collection[Utterance] = (), boundaries: bool = False
    ) -> Evaluation:
        """The decoder's weights are first fitted to those of `tune_on`, so it is for dev only."""
        outputs = self._forward(model)
        if tune_on:
            some = {utterance: outputs[utterance] for utterance in tune_on if utterance in outputs}
            decoder = model.decoder.tuned(lambda decoder: self._errors(decoder, some))
            model = replace(model, decoder=decoder)
        outcomes = [self._outcome(model, u, output, boundaries) for u, output in outputs.items()]
        return Evaluation(
            model, sorted(self.gather(outcomes), key=lambda outcome: outcome.utterance.id)
        )

    def _forward(self, model: Model) -> dict[Utterance, np.ndarray]:
        outputs: dict[Utterance, np.ndarray] = {}
        # The longest go first, so that the rest reuse their memory.
        for start in reversed(range(0, len(self.utterances), self.batch_size)):
            batch = self.utterances[start : start + self.batch_size]
            log_probs = model.log_probs([self.cache.get(utterance) for utterance in batch])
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
        phones = decoder.head.inventory.phones
        return self.scoring(utterance.phones, [phones[p] for p in decoder.phones(log_probs)])

    def _errors(self, decoder: Decoder, outputs: dict[Utterance, np.ndarray]) -> int:
        return sum(self.gather([self._score(decoder, *item).errors for item in outputs.items()]))

    def _outcome(
        self, model: Model, utterance: Utterance, log_probs: np.ndarray, boundaries: bool
    ) -> ScoredUtterance:
        head, frames = model.head, len(log_probs)
        targets, centres = make_targets(utterance, model.inventory), model.grid.centres(frames)
        posteriors, ranks, misses = head.posteriors(log_probs), np.zeros(0), np.zeros(0)
        timed = utterance.times is not None and self.scoring.same_labels
        has_loss = timed or (self.scoring.same_labels and not head.uses_times)
        if head.uses_times and timed:
            true = posteriors[np.arange(frames), targets.at(centres)]
            ranks = (posteriors > true[:, None]).sum(1)
        if boundaries and timed:
            misses = np.full(len(targets.phones) - 1, np.inf)
            if (frames_at := model.decoder.starts(log_probs, targets.phones)) is not None:
                starts = model.grid.starts(refine_starts(posteriors, targets.phones, frames_at))
                misses = np.abs(starts[1:] - targets.edges[1:-1])
        return ScoredUtterance(
            utterance,
            self._score(model.decoder, utterance, log_probs),
            frames,
            head.reported_loss(log_probs, targets, centres) if has_loss else None,
            head.fewest_frames(targets.phones) > frames and not head.uses_times,
            len(ranks),
            int((ranks == 0).sum()),
            int((ranks < 3).sum()),
            misses,
        )
