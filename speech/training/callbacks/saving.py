"""Saving a run: best.pt, last.pt and the final results, and stopping safely on a signal."""

import logging
import math
import signal
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from speech.cluster import get_preemption_signal
from speech.data.corpora.corpus import Corpus
from speech.data.feature_cache import FeatureCache
from speech.errors import TrainingError
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import build_results, format_headline
from speech.evaluation.scoring import PhoneScorer
from speech.files import write_json
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.networks.kernels.backends import kernel_choices
from speech.training.callbacks.base import Callback
from speech.training.callbacks.evaluation import DevEvaluation, DevScoreWatcher
from speech.training.run_setup import RunRecord
from speech.training.settings import TrainConfig
from speech.training.trainer import Trainer

logger = logging.getLogger(__name__)


class BestCheckpoint(DevScoreWatcher):
    """Saves best.pt and results.json whenever the dev PER improves."""

    writer_only = True

    def __init__(
        self, folder: RunFolder, model: Model, record: RunRecord, evaluation: DevEvaluation
    ) -> None:
        super().__init__()
        self.folder = folder
        self.model = model
        self.record = record
        self.evaluation = evaluation

    def before_train(self) -> None:
        """Forget the best score of a resumed run if its best.pt is gone."""
        if self.best_per == math.inf or self.folder.best.exists():
            return
        logger.warning(
            "%s has been deleted or moved. The next score replaces it.", self.folder.best
        )
        self.best_per = math.inf
        self._last_handled_step = 0
        # This makes DevEvaluation score the model again, even if no step is left.
        self.trainer.monitors.pop("dev/per", None)

    def on_improvement(self) -> None:
        """Save the model and its dev results."""
        run = self.record.to_dict(self.epoch_num, self.global_step)
        save_checkpoint({**self.model.to_checkpoint(), "run": run}, self.folder.best)
        write_json(self.folder.results, self.evaluation.results)

    def after_train(self) -> None:
        """Handle a dev score that `DevEvaluation` has added at the end of the run."""
        self.trigger()


class LastCheckpoint(Callback):
    """Saves last.pt, which holds the latest model and all that resuming needs.

    It is saved before the first step, after each epoch, at intervals of `every_steps` and of
    `every_minutes`, and at the end. speech/training/resuming.py reads it.
    """

    writer_only = True

    def __init__(
        self,
        path: Path,
        model: Model,
        record: RunRecord,
        every_steps: int | None,
        every_minutes: float,
    ) -> None:
        self.path = path
        self.model = model
        self.record = record
        self.every_steps = every_steps
        self.every_minutes = every_minutes
        self._last_save_time = time.monotonic()

    def before_train(self) -> None:
        """Save a new run before its first step."""
        if self.global_step == 0:
            self._save(finished=False)

    def trigger_step(self) -> None:
        """Save if either interval has passed."""
        is_due_by_steps = self.every_steps is not None and self.global_step % self.every_steps == 0
        minutes_since_save = (time.monotonic() - self._last_save_time) / 60
        if is_due_by_steps or minutes_since_save >= self.every_minutes:
            self._save(finished=False)

    def trigger(self) -> None:
        """Save at the end of an epoch."""
        self._save(finished=False)

    def after_train(self) -> None:
        """Save, and record whether the run has finished or was interrupted."""
        self._save(finished=self.trainer.finished)

    def _save(self, finished: bool) -> None:
        save_last_checkpoint(self.trainer, self.model, self.record, self.path, finished)
        self._last_save_time = time.monotonic()


def save_last_checkpoint(
    trainer: Trainer, model: Model, record: RunRecord, path: Path, finished: bool
) -> None:
    """Save the model together with the state of its trainer and of the trainer's callbacks."""
    training_state = {
        **trainer.state_dict(),
        "trainer": type(trainer).__name__,
        # The GPU kernels that were timed as fastest. Timing them again might choose others.
        "kernel_races": dict(kernel_choices),
        "finished": finished,
    }
    run = record.to_dict(trainer.epoch_num, trainer.global_step)
    save_checkpoint({**model.to_checkpoint(), "run": run, "resume": training_state}, path)


class FinalResults(Callback):
    """At the end of a run, tunes the decoder of best.pt on all of dev, and writes the results."""

    writer_only = True

    def __init__(
        self,
        config: TrainConfig,
        corpus: Corpus,
        feature_cache: FeatureCache,
        record: RunRecord,
        folder: RunFolder,
    ) -> None:
        self.config = config
        self.corpus = corpus
        self.feature_cache = feature_cache
        self.record = record
        self.folder = folder

    def after_train(self) -> None:
        """If the run has finished, update best.pt, and write results.json and the report."""
        if not self.trainer.finished:
            return
        config = self.config
        folder = self.folder
        if not folder.best.exists():
            raise TrainingError("No dev score was finite. Lower optimizer.lr, or use model=sligru.")
        checkpoint = load_checkpoint(folder.best)
        device = self.feature_cache.extractor.device
        model = Model.from_checkpoint(checkpoint, folder.best, device, config.features.encoder)

        utterances = self.corpus.split("dev")
        scorer = PhoneScorer(model.inventory, self.corpus, "dev", config.protocol)
        evaluator = Evaluator(
            utterances, self.feature_cache, scorer, config.trainer.eval_batch_size
        )
        # `boundaries` also measures the errors in the times of phone boundaries.
        evaluation = evaluator.evaluate(model, tune_on=utterances, boundaries=True)
        tuned_model = evaluation.model

        checkpoint["decoder"] = tuned_model.to_checkpoint()["decoder"]
        # Record the time of the whole run, and not only the time up to the best epoch.
        checkpoint["run"]["seconds"] = self.record.measure_training_seconds()
        save_checkpoint(checkpoint, folder.best)

        # The run may have been extended since best.pt was saved, so use the current settings.
        run = {**checkpoint["run"], "config": config.record()}
        results = build_results(
            evaluation.scored_utterances, tuned_model, self.corpus, "dev", scorer, run
        )
        write_json(folder.results, results)
        # The command prints this line itself, so it is logged to the file alone.
        score_summary = format_headline(results)
        logger.info(
            "Best, at epoch %s: %s", results["epoch"], score_summary, extra={"console": False}
        )

        if config.report:
            from speech.evaluation.report import write_report  # matplotlib is slow to import.

            write_report(
                folder.report,
                results,
                evaluation.scored_utterances,
                tuned_model,
                self.feature_cache,
                folder.read_metrics(),
            )
            logger.info("Report: %s", folder.report)


class StopOnSignal(Callback):
    """Makes Ctrl-C, SIGTERM and a cluster's preemption signal end the run after the current step.

    `LastCheckpoint` then saves it. A second Ctrl-C stops at once. The preemption signal is a
    scheduler's warning that it is about to stop the job.
    """

    def __init__(self) -> None:
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def before_train(self) -> None:
        """Install the signal handlers."""
        if threading.current_thread() is not threading.main_thread():
            return  # Python lets only the main thread handle signals.
        for signal_number in {signal.SIGINT, signal.SIGTERM, get_preemption_signal()}:
            if signal_number is not None:
                previous_handler = signal.signal(signal_number, self._handle_signal)
                self._previous_handlers[signal_number] = previous_handler

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        is_second_ctrl_c = signal_number == signal.SIGINT and self.trainer.signal == signal.SIGINT
        # torchrun forwards Ctrl-C, so its processes get each Ctrl-C twice.
        if is_second_ctrl_c and self.trainer.group.size == 1:
            raise KeyboardInterrupt
        # Slurm may send SIGTERM after the preemption signal. Keep the preemption signal, because
        # only that one makes the scheduler start the job again later.
        if self.trainer.signal != get_preemption_signal():
            self.trainer.signal = signal_number

    def close(self) -> None:
        """Restore the previous signal handlers."""
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)
        self._previous_handlers.clear()
