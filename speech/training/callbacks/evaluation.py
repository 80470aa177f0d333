"""Scoring the dev split during training, and the callbacks that use its phone error rate (PER)."""

import logging
import math
from typing import TYPE_CHECKING, Any

from speech.data.corpora.corpus import Corpus
from speech.data.corpora.utterance import sample_evenly
from speech.data.feature_cache import FeatureCache
from speech.evaluation.evaluator import Evaluator, NonFiniteOutputError
from speech.evaluation.results import build_results
from speech.evaluation.scoring import PhoneScorer
from speech.model.model import Model
from speech.training.callbacks.base import Callback
from speech.training.distributed import ProcessGroup
from speech.training.run_setup import RunRecord
from speech.training.settings import TrainConfig

if TYPE_CHECKING:
    from speech.training.trainer import TIMITTrainer

# Tuning decodes its utterances many times, so during training it uses only this much dev audio.
DECODER_TUNING_SECONDS = 120

logger = logging.getLogger(__name__)


class DevEvaluation(Callback):
    """Tunes the decoder's language-model weight and insertion penalty, and scores the dev split.

    It adds `dev/per` (in percent), `dev/loss` and `dev/frame_accuracy` to `trainer.monitors`.
    `results` holds the latest scores in the form of results.json.
    """

    def __init__(
        self,
        config: TrainConfig,
        corpus: Corpus,
        model: Model,
        feature_cache: FeatureCache,
        record: RunRecord,
        group: ProcessGroup,
    ) -> None:
        self.model = model
        self.results: dict[str, Any] = {}
        self._corpus = corpus
        self._record = record
        dev_utterances = corpus.split("dev")
        self._tuning_utterances = sample_evenly(dev_utterances, max_seconds=DECODER_TUNING_SECONDS)
        self._scorer = PhoneScorer(model.inventory, corpus, "dev", config.protocol)
        process_utterances = dev_utterances[group.rank :: group.size]
        self._evaluator = Evaluator(
            process_utterances,
            feature_cache,
            self._scorer,
            config.trainer.eval_batch_size,
            group.gather,
        )

    def trigger(self) -> None:
        """Tune the decoder, score the dev split, and add the scores to the monitors."""
        # Every process must score the model that the main process saves.
        self.trainer.group.broadcast_buffers(self.model.network)
        try:
            evaluation = self._evaluator.evaluate(self.model, self._tuning_utterances)
        except NonFiniteOutputError as error:
            # An RNN with ReLU can overflow on dev and recover later, so training continues.
            logger.warning("%s", error)
            self.trainer.monitors["dev/per"] = math.inf
            return
        # Checkpoints store the tuned decoder, and the next tuning starts from it.
        self.model.decoder = evaluation.model.decoder

        run = self._record.to_dict(self.epoch_num, self.global_step)
        self.results = build_results(
            evaluation.scored_utterances,
            self.model,
            self._corpus,
            "dev",
            self._scorer,
            run,
            finished=False,
        )
        for key in ("per", "loss", "frame_accuracy"):
            if self.results[key] is not None:
                self.trainer.monitors[f"dev/{key}"] = self.results[key]

    def after_train(self) -> None:
        """Score the last step of the run, unless it has been scored already."""
        if self.trainer.finished and "dev/per" not in self.trainer.monitors:
            self.trigger()


class DevScoreWatcher(Callback):
    """Tracks the best dev PER, and calls `on_improvement` or `on_no_improvement` for each score."""

    def __init__(self) -> None:
        self.best_per = math.inf
        self.evaluations_since_best = 0
        self._last_handled_step = 0

    def on_improvement(self) -> None:
        """Act on a dev PER that is the lowest so far."""

    def on_no_improvement(self) -> None:
        """Act on a dev PER that is no lower than the best so far."""

    def trigger_step(self) -> None:
        """Look for a new dev score, as the dev split may be scored after any step."""
        self.trigger()

    def trigger(self) -> None:
        """Compare this step's dev PER, if there is one, with the best so far."""
        per = self.trainer.monitors.get("dev/per")
        # The last step of an epoch triggers twice: once as a step, and once as the epoch's end.
        if per is None or self._last_handled_step == self.global_step:
            return
        self._last_handled_step = self.global_step
        if per < self.best_per:
            self.best_per = per
            self.evaluations_since_best = 0
            self.on_improvement()
        else:
            self.evaluations_since_best += 1
            self.on_no_improvement()

    def state_dict(self) -> dict[str, Any]:
        """Return the best PER, the evaluations since then, and the last step that was handled."""
        return {
            "best": self.best_per,
            "stalls": self.evaluations_since_best,
            "seen_step": self._last_handled_step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.best_per = state["best"]
        self.evaluations_since_best = state["stalls"]
        self._last_handled_step = state["seen_step"]


class EarlyStopping(DevScoreWatcher):
    """Ends the run after `patience` evaluations in a row with no better dev PER."""

    def __init__(self, patience: int) -> None:
        super().__init__()
        self.patience = patience

    def on_no_improvement(self) -> None:
        """Stop the trainer after `patience` such evaluations."""
        if self.evaluations_since_best >= self.patience:
            logger.info(
                "Stopping early: no better dev score in %d evaluations", self.evaluations_since_best
            )
            self.trainer.stop()


class HalveOnPlateau(DevScoreWatcher):
    """Halves the learning rate after every `patience` evaluations with no better dev PER."""

    trainer: "TIMITTrainer"

    def __init__(self, patience: int) -> None:
        super().__init__()
        self.patience = patience

    def on_no_improvement(self) -> None:
        """Halve the learning rate at every `patience`-th such evaluation."""
        if self.evaluations_since_best % self.patience == 0:
            self.trainer.lr_scale /= 2
