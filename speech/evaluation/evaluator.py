"""Run a model over the utterances of a split, and score each one.

evaluate.py uses this, and so does every evaluation on the dev split during training.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.targets import make_targets
from speech.decoding.boundaries import refine_starts
from speech.decoding.decoder import Decoder
from speech.errors import CheckpointError
from speech.evaluation.scoring import PhoneScorer, Score
from speech.heads.head import Targets
from speech.model.model import Model

# An all-gather: it takes this process's list, and returns the lists of all processes, joined.
# With a single process, `list` does this.
Gather = Callable[[list[Any]], list[Any]]


class NonFiniteOutputError(CheckpointError):
    """The network's outputs contain NaN or infinity."""


@dataclass(frozen=True)
class ScoredUtterance:
    """Everything that is measured on one utterance."""

    utterance: Utterance
    score: Score  # The alignment of the hypothesis with the reference, and its errors.
    frame_count: int  # The number of the network's output frames.
    loss: float | None  # Summed over the frames. None if the labels do not allow a loss.
    is_too_short_for_ctc: bool  # Whether it has fewer frames than its phones need.

    # The counts behind frame accuracy. They are 0 unless the model was trained on frame labels and
    # the utterance's labels have times.
    labelled_frames: int
    correct_frames: int  # The reference phone has the highest posterior.
    top3_frames: int  # The reference phone has one of the three highest posteriors.

    # For each boundary between two reference phones, the error of forced alignment in samples.
    # It is empty if boundaries were not measured.
    boundary_errors: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    """The outcome of `Evaluator.evaluate`."""

    model: Model  # The model as it was scored. After tuning, it is a copy with the tuned decoder.
    scored_utterances: list[ScoredUtterance]  # Those of all processes, in the order of their ids.


class Evaluator:
    """Scores any model on a fixed list of utterances.

    In distributed training, each process has an evaluator with its own part of the split, and
    `gather` joins their results. All the processes must then call `evaluate` together.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        cache: FeatureCache,
        phone_scorer: PhoneScorer,
        batch_size: int,
        gather: Gather = list,
    ) -> None:
        # Batches of utterances with similar lengths need little padding.
        self.utterances = sorted(
            utterances, key=lambda utterance: (utterance.sample_count, utterance.id)
        )
        self.cache = cache
        self.phone_scorer = phone_scorer
        self.batch_size = batch_size
        self.gather = gather

    def evaluate(
        self, model: Model, tune_on: Collection[Utterance] = (), boundaries: bool = False
    ) -> Evaluation:
        """Decode and score every utterance. `model` is not changed.

        Args:
            model: The model to score.
            tune_on: Some or all of the split's utterances. The decoder's language model weight and
                insertion penalty are first tuned to make the fewest errors on them. This makes the
                scores optimistic, so use it only on the dev split.
            boundaries: Whether to measure phone boundary errors too, by forced alignment.
        """
        log_probs_by_utterance = self._compute_log_probs(model)
        self._require_finite(log_probs_by_utterance)
        if tune_on:
            tuned_decoder = self._tune_decoder(model.decoder, tune_on, log_probs_by_utterance)
            model = replace(model, decoder=tuned_decoder)

        scored_utterances = [
            self._score_utterance(model, utterance, log_probs, boundaries)
            for utterance, log_probs in log_probs_by_utterance.items()
        ]
        scored_utterances = self.gather(scored_utterances)
        return Evaluation(model, sorted(scored_utterances, key=lambda scored: scored.utterance.id))

    def _compute_log_probs(self, model: Model) -> dict[Utterance, np.ndarray]:
        """Run the network, and return each utterance's (frames, classes) log probabilities."""
        log_probs_by_utterance: dict[Utterance, np.ndarray] = {}
        # The longest batch goes first, so that the later ones reuse its memory.
        for start in reversed(range(0, len(self.utterances), self.batch_size)):
            batch = self.utterances[start : start + self.batch_size]
            features = [self.cache.get(utterance) for utterance in batch]
            log_probs_by_utterance.update(zip(batch, model.log_probs(features), strict=True))
        return log_probs_by_utterance

    def _require_finite(self, log_probs_by_utterance: dict[Utterance, np.ndarray]) -> None:
        """Raise `NonFiniteOutputError` in every process if any of them has a NaN or infinity."""
        non_finite_ids = [
            utterance.id
            for utterance, log_probs in log_probs_by_utterance.items()
            if not np.isfinite(log_probs).all()
        ]
        non_finite_ids = self.gather(non_finite_ids)
        if non_finite_ids:
            raise NonFiniteOutputError(
                f"The network's outputs are not finite for {len(non_finite_ids)} utterances, such "
                f"as {non_finite_ids[0]}. It has diverged: lower optimizer.lr, or use model=sligru."
            )

    def _tune_decoder(
        self,
        decoder: Decoder,
        tune_on: Collection[Utterance],
        log_probs_by_utterance: dict[Utterance, np.ndarray],
    ) -> Decoder:
        """Return a decoder like `decoder`, with its weights tuned on the utterances `tune_on`."""
        # In distributed training, this process has only some of `tune_on`.
        local_utterances = [
            utterance for utterance in tune_on if utterance in log_probs_by_utterance
        ]

        def count_errors(candidate: Decoder) -> int:
            error_counts = []
            for utterance in local_utterances:
                log_probs = log_probs_by_utterance[utterance]
                error_counts.append(self._decode_and_align(candidate, utterance, log_probs).errors)
            return sum(self.gather(error_counts))

        return decoder.tuned(count_errors)

    def _decode_and_align(
        self, decoder: Decoder, utterance: Utterance, log_probs: np.ndarray
    ) -> Score:
        """Decode one utterance, and align the hypothesis with the utterance's reference."""
        phone_labels = decoder.head.inventory.phones
        hypothesis = [phone_labels[phone_class] for phone_class in decoder.phones(log_probs)]
        return self.phone_scorer.score_hypothesis(utterance.phones, hypothesis)

    def _score_utterance(
        self, model: Model, utterance: Utterance, log_probs: np.ndarray, boundaries: bool
    ) -> ScoredUtterance:
        """Measure one utterance's phone errors, and whatever else its labels allow."""
        head = model.head  # The output layer and its loss.
        frame_count = len(log_probs)
        frame_centres = model.grid.centres(frame_count)  # In samples.
        targets = make_targets(utterance, model.inventory)

        # Phone errors can be counted even if the model and the corpus have different phone sets.
        # Every other measure needs labels in the model's phone set, and most also need their times.
        has_targets = self.phone_scorer.has_same_phone_set
        has_timed_targets = has_targets and utterance.times is not None

        has_frame_loss = head.uses_times  # False for a loss on whole sequences, such as CTC.

        loss = None
        if has_timed_targets or (has_targets and not has_frame_loss):
            loss = head.reported_loss(log_probs, targets, frame_centres)

        reference_ranks = np.zeros(0)
        if has_timed_targets and has_frame_loss:
            frame_labels = targets.at(frame_centres)  # The reference phone at each frame.
            reference_ranks = _rank_reference_phones(head.posteriors(log_probs), frame_labels)

        boundary_errors = np.zeros(0)
        if has_timed_targets and boundaries:
            boundary_errors = _measure_boundary_errors(model, log_probs, targets)

        is_too_short = not has_frame_loss and frame_count < head.fewest_frames(targets.phones)
        return ScoredUtterance(
            utterance=utterance,
            score=self._decode_and_align(model.decoder, utterance, log_probs),
            frame_count=frame_count,
            loss=loss,
            is_too_short_for_ctc=is_too_short,
            labelled_frames=len(reference_ranks),
            correct_frames=int((reference_ranks == 0).sum()),
            top3_frames=int((reference_ranks < 3).sum()),
            boundary_errors=boundary_errors,
        )


def _rank_reference_phones(posteriors: np.ndarray, frame_labels: np.ndarray) -> np.ndarray:
    """Return, for each frame, how many phones have a higher posterior than the reference phone.

    `posteriors` is (frames, phones), and `frame_labels` is (frames,). Rank 0 is a correct frame.
    """
    reference_posteriors = posteriors[np.arange(len(posteriors)), frame_labels]
    return (posteriors > reference_posteriors[:, None]).sum(axis=1)


def _measure_boundary_errors(model: Model, log_probs: np.ndarray, targets: Targets) -> np.ndarray:
    """Force-align the reference phones, and return each boundary's absolute error in samples.

    The utterance's own start and end are not counted. If it has too few frames to be aligned, every
    error is infinite.
    """
    reference_boundaries = targets.edges[1:-1]  # In samples.
    start_frames = model.decoder.starts(log_probs, targets.phones)
    if start_frames is None:
        return np.full(len(reference_boundaries), np.inf)
    posteriors = model.head.posteriors(log_probs)
    # Move each boundary by up to half a frame, according to the posteriors on its two sides.
    fractional_start_frames = refine_starts(posteriors, targets.phones, start_frames)
    aligned_boundaries = model.grid.starts(fractional_start_frames)[1:]
    return np.abs(aligned_boundaries - reference_boundaries)
