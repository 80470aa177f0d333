"""The interface that every decoder has. Training, evaluation and inference share it.

The best class of each frame.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np

from speech.decoding.forced import build_linear_graph, force_align, runs
from speech.decoding.phone_counts import PhoneCounts
from speech.decoding.posteriors import PhoneScores
from speech.decoding.settings import DecoderSettings
from speech.errors import require
from speech.plain_data import from_plain_data

_MOST_MOVES = 16  # A model that has learnt nothing yet would lead the tuning on and on.


@dataclass(frozen=True, eq=False)
class Decoder:
    """Override `phones`, and `decode` too if the search finds times of its own.

    `log_probs` arguments are (frames, head.width), for one utterance.
    """

    kind: ClassVar[str]
    # For the LM weight and the insertion penalty: where tuning starts, and its steps.
    start: ClassVar[tuple[float, float]] = (0.0, 0.0)
    steps: ClassVar[tuple[float, float]] = (0.0, 0.0)

    head: PhoneScores
    counts: PhoneCounts
    settings: DecoderSettings
    lm_weight: float
    insertion_penalty: float

    @classmethod
    def untuned(cls, head: PhoneScores, counts: PhoneCounts, settings: DecoderSettings) -> Self:
        given = settings.lm_weight, settings.insertion_penalty
        weights = (
            start if own is None else own for own, start in zip(given, cls.start, strict=True)
        )
        return cls(head, counts, settings, *weights)

    @classmethod
    def from_state(cls, head: PhoneScores, state: dict[str, Any]) -> Self:
        tables = {k: np.asarray(state[k], np.float32) for k in ("bigram", "ngram", "log_priors")}
        counts = PhoneCounts(**tables, min_frames=np.asarray(state["min_frames"], np.int64))
        require(counts.fit(len(head.inventory), head.states), "its decoder does not fit its phones")
        settings = from_plain_data(DecoderSettings, state["settings"])
        return cls(head, counts, settings, state["lm_weight"], state["insertion_penalty"])

    def state_dict(self, stored: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        """`stored` turns an array into what the file can hold."""
        return {
            "settings": asdict(self.settings),
            "lm_weight": self.lm_weight,
            "insertion_penalty": self.insertion_penalty,
            **{name: stored(table) for name, table in vars(self.counts).items()},
        }

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        """The recognised classes, in order."""
        raise NotImplementedError

    def decode(self, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Phones and their first frames."""
        phones = np.asarray(self.phones(log_probs), np.int64)
        starts = self.starts(log_probs, phones) if len(phones) else None
        if starts is None:
            return np.array([self.head.inventory.silence]), np.zeros(1, np.int64)
        return phones, starts

    def starts(self, log_probs: np.ndarray, phones: np.ndarray) -> np.ndarray | None:
        """The first frame of each of these phones, or None if the frames are too few."""
        scores, states = self.frame_scores(log_probs), self.head.states
        path = force_align(scores, *build_linear_graph(phones), self.durations()[1:], states)
        return path and path.starts

    def durations(self, others: int = 0) -> list[np.ndarray]:
        """The fewest frames of each phone and of `others` further classes, ever more loosely."""
        usual = np.append(self.counts.min_frames, np.full(others, self.head.states))
        return [usual, usual.clip(max=self.head.states), usual.clip(max=1)]

    def frame_scores(self, log_probs: np.ndarray) -> np.ndarray:
        """(frames, phones * states): log posteriors, divided by the priors."""
        priors = self.settings.prior_scale * self.counts.log_priors
        return self.head.state_log_probs(log_probs) - priors

    def weighted(self, ngram: np.ndarray) -> np.ndarray:
        """An n-gram table under this decoder's weight and penalty."""
        scores = self.lm_weight * ngram
        scores[..., :-1] -= self.insertion_penalty
        return scores

    @cached_property
    def language(self) -> np.ndarray:
        return self.weighted(self.counts.ngram)

    def tuned(self, count_errors: Callable[["Decoder"], int]) -> Self:
        """Walk from the present weights over a grid, for as long as a neighbour is better."""
        weight_step = self.steps[0] * (self.settings.lm_weight is None)
        penalty_step = self.steps[1] * (self.settings.insertion_penalty is None)
        if not (weight_step or penalty_step):
            return self

        @cache
        def errors(point: tuple[float, float]) -> int:
            return count_errors(replace(self, lm_weight=point[0], insertion_penalty=point[1]))

        here, best = None, (self.lm_weight, self.insertion_penalty)
        for _ in range(_MOST_MOVES):
            if best == here:
                break
            weight, penalty = here = best
            neighbours = (
                (round(max(weight + i * weight_step, 0), 6), round(penalty + j * penalty_step, 6))
                # More weight also means fewer phones, so the valley runs along one diagonal.
                for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1))
            )
            best = min([here, *neighbours], key=errors)
        return replace(self, lm_weight=best[0], insertion_penalty=best[1])

    def describe(self) -> dict[str, Any]:
        if not any(self.steps):
            return {"kind": self.kind}
        weights = {"lm_weight": self.lm_weight, "insertion_penalty": self.insertion_penalty}
        recognising = {k: v for k, v in asdict(self.settings).items() if k != "sharpen"}
        return {**recognising, "kind": self.kind, **weights}


class GreedyDecoder(Decoder):
    kind = "greedy"

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        return self.decode(log_probs)[0]

    def decode(self, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return runs(self.head.posteriors(log_probs).argmax(1))


class GreedyCTCDecoder(Decoder):
    kind = "greedy"

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        classes, _ = runs(log_probs.argmax(1))
        return classes[classes != len(self.head.inventory)]
