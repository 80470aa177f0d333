"""Scoring the dev split during training, and acting on that score."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.evaluation.evaluator import Evaluator, NonFiniteOutputError, ScoredUtterance
from speech.model.model import Model
from speech.training.callbacks.base import Callback

if TYPE_CHECKING:
    from speech.training.step import TIMITTrainer

_TUNING_SECONDS = 120

logger = logging.getLogger(__name__)


class DevEvaluation(Callback):
    """Adds dev's scores to the step's monitors as `dev/...`.

    The decoder is tuned on a minute or two of dev each time, and on all of it only at the end.
    """

    def __init__(
        self,
        model: Model,
        evaluator: Evaluator,
        dev: Sequence[Utterance],
        summarise: Callable[[Sequence[ScoredUtterance]], dict[str, Any]],
    ) -> None:
        self.model, self.evaluator, self.summarise = model, evaluator, summarise
        self._tuning = sample_evenly(dev, seconds=_TUNING_SECONDS)
        self.results: dict[str, Any] = {}

    def trigger(self) -> None:
        self.trainer.group.broadcast_buffers(self.model.network)
        try:
            evaluation = self.evaluator.evaluate(self.model, self._tuning)
        except NonFiniteOutputError as error:  # A ReLU cell can overflow on dev, and recover.
            logger.warning("%s", error)
            self.trainer.monitors["dev/per"] = math.inf
            return
        self.model.decoder = evaluation.model.decoder
        self.results = self.summarise(evaluation.utterances)
        for key in ("per", "loss", "frame_accuracy"):
            if self.results[key] is not None:
                self.trainer.monitors[f"dev/{key}"] = self.results[key]

    def after_train(self) -> None:
        if self.trainer.finished and "dev/per" not in self.trainer.monitors:
            self.trigger()


class OnDevScore(Callback):
    """Calls `improved` or `stalled` once for each dev score. It must follow the evaluation."""

    def __init__(self) -> None:
        self.best = math.inf
        self.stalls = 0
        self._seen_step = 0

    def improved(self) -> None:
        pass

    def stalled(self) -> None:
        pass

    def trigger_step(self) -> None:
        self.trigger()

    def trigger(self) -> None:
        per = self.trainer.monitors.get("dev/per")
        if per is None or self._seen_step == self.global_step:
            return
        self._seen_step = self.global_step
        if per < self.best:
            self.best, self.stalls = per, 0
            self.improved()
        else:
            self.stalls += 1
            self.stalled()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "stalls": self.stalls, "seen_step": self._seen_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.stalls, self._seen_step = state["best"], state["stalls"], state["seen_step"]


class EarlyStopping(OnDevScore):
    def __init__(self, patience: int) -> None:
        super().__init__()
        self.patience = patience

    def stalled(self) -> None:
        if self.stalls >= self.patience:
            logger.info("Stopping early: no better dev score in %d evaluations", self.stalls)
            self.trainer.stop()


class HalveOnPlateau(OnDevScore):
    trainer: "TIMITTrainer"

    def __init__(self, patience: int) -> None:
        super().__init__()
        self.patience = patience

    def stalled(self) -> None:
        if self.stalls % self.patience == 0:
            self.trainer.lr_scale /= 2
