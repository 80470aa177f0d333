"""The interface of all decoders, and the two greedy decoders.

A decoder turns one utterance's network outputs into phones. Training, evaluation and inference use
the same one, and a checkpoint stores it. It is immutable, so tuning returns a new decoder:

    decoder = ViterbiDecoder.untuned(head, counts, settings)
    decoder = decoder.tuned(count_errors_on_dev)
    phones, start_frames = decoder.decode(log_probs)

The decoders that use a phone language model (LM) are in viterbi.py and beam.py. Those for RNN-T and
for attention need their head's layers, and are in speech/heads/.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy import ndarray

from speech.decoding.forced import build_linear_graph, collapse_runs, force_align
from speech.decoding.phone_counts import PhoneCounts
from speech.decoding.posteriors import PhoneScores
from speech.decoding.settings import DecoderSettings
from speech.errors import require
from speech.plain_data import from_plain_data


@dataclass(frozen=True, eq=False)
class Decoder:
    """A search for the phones of an utterance.

    A subclass overrides `phones`, and also `decode` if its search finds the times. Every
    `log_probs` argument is (frames, outputs), for one utterance. Phones are indices into
    `head.inventory`, the model's phone set.

    Attributes:
        kind: The name by which the setting `decoder.kind` chooses this class.
        start: The LM weight and the insertion penalty at which tuning starts.
        steps: The step sizes of tuning for those two. A step of 0 leaves the value as it is.
        head: The part of the model that says which of the network's outputs are which phones.
        counts: The n-grams, priors and minimum durations from the training labels.
        settings: The run's `decoder` settings.
        lm_weight: The factor on the n-gram's log probabilities.
        insertion_penalty: What each recognised phone costs, in nats. It may be negative.
    """

    kind: ClassVar[str]
    start: ClassVar[tuple[float, float]] = (0.0, 0.0)
    steps: ClassVar[tuple[float, float]] = (0.0, 0.0)

    head: PhoneScores
    counts: PhoneCounts
    settings: DecoderSettings
    lm_weight: float
    insertion_penalty: float

    # Searching.

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, in order."""
        raise NotImplementedError

    def decode(self, log_probs: ndarray) -> tuple[ndarray, ndarray]:
        """Return the recognised phones, and the first frame of each.

        The times come from forced alignment. If there is no phone, or there are more phones than
        frames, the result is one silence.
        """
        phones = np.asarray(self.phones(log_probs), np.int64)
        start_frames = self.starts(log_probs, phones) if len(phones) else None
        if start_frames is None:
            return np.array([self.head.inventory.silence]), np.zeros(1, np.int64)
        return phones, start_frames

    def starts(self, log_probs: ndarray, phones: ndarray) -> ndarray | None:
        """Force-align `phones`, and return their first frames, or None if frames are too few."""
        scores = self.frame_scores(log_probs)
        units, final_arcs = build_linear_graph(phones)
        # The training labels' minimums are left out, so that a phone may be unusually short.
        _, *relaxed_minimums = self.durations()
        path = force_align(scores, units, final_arcs, relaxed_minimums, self.head.states)
        return None if path is None else path.starts

    # What the searches score with.

    def frame_scores(self, log_probs: ndarray) -> ndarray:
        """Return the emission scores of an HMM search, as (frames, phones * states).

        They are the scaled likelihoods of a hybrid HMM system: the log of each posterior divided by
        a power of its class's prior.
        """
        scaled_log_priors = self.settings.prior_scale * self.counts.log_priors
        return self.head.state_log_probs(log_probs) - scaled_log_priors

    def durations(self, others: int = 0) -> list[ndarray]:
        """Return three sets of minimum durations for `force_align` to try, the strictest first.

        The first has the minimums from the training labels. The second limits those to one frame
        for each of a phone's states, and the third to one frame. Each set has a number of frames
        for every phone, and then for `others` further classes, such as an aligner's pause.
        """
        states = self.head.states
        label_minimums = np.append(self.counts.min_frames, np.full(others, states))
        return [label_minimums, label_minimums.clip(max=states), label_minimums.clip(max=1)]

    def weighted(self, ngram: ndarray) -> ndarray:
        """Return an n-gram table with the LM weight and the insertion penalty applied."""
        scores = self.lm_weight * ngram
        scores[..., :-1] -= self.insertion_penalty  # The last entry is the end, and not a phone.
        return scores

    @cached_property
    def language(self) -> ndarray:
        """The LM scores for beam search: `counts.ngram` with the weight and the penalty applied."""
        return self.weighted(self.counts.ngram)

    # Tuning.

    @classmethod
    def untuned(cls, head: PhoneScores, counts: PhoneCounts, settings: DecoderSettings) -> Self:
        """Return a decoder with the weights in `settings`, or with `start` where they are None."""
        lm_weight, insertion_penalty = cls.start
        if settings.lm_weight is not None:
            lm_weight = settings.lm_weight
        if settings.insertion_penalty is not None:
            insertion_penalty = settings.insertion_penalty
        return cls(head, counts, settings, lm_weight, insertion_penalty)

    def tuned(self, count_errors: Callable[["Decoder"], int]) -> Self:
        """Return a decoder whose LM weight and insertion penalty locally minimise `count_errors`.

        Tuning starts from this decoder's values. A value that is given in `settings` stays.
        """
        steps = _Weights(*self.steps)
        if self.settings.lm_weight is not None:
            steps = steps._replace(lm_weight=0.0)
        if self.settings.insertion_penalty is not None:
            steps = steps._replace(insertion_penalty=0.0)
        if not any(steps):
            return self

        @cache  # Each call decodes the dev split, and successive points share neighbours.
        def count_errors_at(weights: _Weights) -> int:
            return count_errors(replace(self, **weights._asdict()))

        initial_weights = _Weights(self.lm_weight, self.insertion_penalty)
        best_weights = _descend_grid(initial_weights, steps, count_errors_at)
        return replace(self, **best_weights._asdict())

    # Saving and loading.

    def state_dict(self, stored: Callable[[ndarray], Any]) -> dict[str, Any]:
        """Return what a file stores. `stored` gives each table a type that it can hold."""
        tables = {name: stored(table) for name, table in vars(self.counts).items()}
        return {
            "settings": asdict(self.settings),
            "lm_weight": self.lm_weight,
            "insertion_penalty": self.insertion_penalty,
            **tables,
        }

    @classmethod
    def from_state(cls, head: PhoneScores, state: dict[str, Any]) -> Self:
        """Rebuild a decoder from its `state_dict`. Raise ConfigError if it does not suit `head`."""
        counts = PhoneCounts(
            bigram=np.asarray(state["bigram"], np.float32),
            ngram=np.asarray(state["ngram"], np.float32),
            log_priors=np.asarray(state["log_priors"], np.float32),
            min_frames=np.asarray(state["min_frames"], np.int64),
        )
        is_valid = counts.is_valid_for(len(head.inventory), head.states)
        require(is_valid, "its decoder does not fit its phones")
        settings = from_plain_data(DecoderSettings, state["settings"])
        return cls(head, counts, settings, state["lm_weight"], state["insertion_penalty"])

    def describe(self) -> dict[str, Any]:
        """Return the decoder's entry in results.json: only its kind, if it has nothing to tune."""
        if not any(self.steps):
            return {"kind": self.kind}
        description = asdict(self.settings)
        del description["sharpen"]  # It affects alignment, and not recognition.
        description["kind"] = self.kind
        description["lm_weight"] = self.lm_weight
        description["insertion_penalty"] = self.insertion_penalty
        return description


class GreedyDecoder(Decoder):
    """Takes the most probable phone of each frame, and merges equal neighbours."""

    kind = "greedy"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, in order."""
        phones, _ = self.decode(log_probs)
        return phones

    def decode(self, log_probs: ndarray) -> tuple[ndarray, ndarray]:
        """Return the recognised phones, and the first frame of each."""
        return collapse_runs(self.head.posteriors(log_probs).argmax(1))


class GreedyCTCDecoder(Decoder):
    """CTC best-path decoding, which takes the most probable class of each frame."""

    kind = "greedy"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the best classes, after merging equal neighbours and then removing blanks."""
        blank = len(self.head.inventory)
        classes, _ = collapse_runs(log_probs.argmax(1))
        return classes[classes != blank]


# Tuning stops after this many moves. With a model that has learnt nothing yet, it would go on.
_MAX_TUNING_MOVES = 16
# The moves on the grid, in steps of (LM weight, insertion penalty). Raising either value gives
# fewer phones, so the good pairs lie along the diagonal on which one rises and the other falls.
_TUNING_MOVES = ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))
_GRID_DECIMALS = 6  # Rounding makes a grid point the same number by whichever moves it is reached.


class _Weights(NamedTuple):
    """A point of the tuning grid, or the grid's step sizes."""

    lm_weight: float
    insertion_penalty: float


def _descend_grid(
    weights: _Weights, steps: _Weights, count_errors: Callable[[_Weights], int]
) -> _Weights:
    """Move from `weights` to the best neighbouring grid point, for as long as that is better."""
    for _ in range(_MAX_TUNING_MOVES):
        # In a tie, `min` takes the first candidate, which is the current point.
        best_weights = min([weights, *_list_neighbours(weights, steps)], key=count_errors)
        if best_weights == weights:
            break
        weights = best_weights
    return weights


def _list_neighbours(weights: _Weights, steps: _Weights) -> list[_Weights]:
    """Return the grid points that are one move away. The LM weight is never negative."""
    neighbours = []
    for weight_move, penalty_move in _TUNING_MOVES:
        lm_weight = max(weights.lm_weight + weight_move * steps.lm_weight, 0)
        penalty = weights.insertion_penalty + penalty_move * steps.insertion_penalty
        neighbours.append(
            _Weights(round(lm_weight, _GRID_DECIMALS), round(penalty, _GRID_DECIMALS))
        )
    return neighbours
