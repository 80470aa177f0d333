"""The last and the best checkpoint, and stopping at the end of a step to save them."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speech.cluster import preemption_signal
from speech.files import write_json
from speech.model.checkpoint import save_checkpoint
from speech.training.callbacks.base import Callback
from speech.training.callbacks.evaluation import DevEvaluation, OnDevScore

Snapshot = Callable[[], dict[str, Any]]


logger = logging.getLogger(__name__)


class BestCheckpoint(OnDevScore):
    """Saves the model, and its scores, whenever dev improves."""

    writer_only = True

    def __init__(
        self, path: Path, snapshot: Snapshot, results_path: Path, evaluation: DevEvaluation
    ) -> None:
        super().__init__()
        self.path, self.snapshot = path, snapshot
        self.results_path, self.evaluation = results_path, evaluation

    def before_train(self) -> None:
        if self.best < math.inf and not self.path.exists():
            logger.warning("%s has been deleted or moved. The next score replaces it.", self.path)
            self.best, self._seen_step = math.inf, 0
            self.trainer.monitors.pop("dev/per", None)  # Or the end would not score again.

    def improved(self) -> None:
        save_checkpoint(self.snapshot(), self.path)
        write_json(self.results_path, self.evaluation.results)

    def after_train(self) -> None:
        self.trigger()


class LastCheckpoint(Callback):
    """Saves all that resuming needs. It goes last, so that it sees the others' final state."""

    writer_only = True

    def __init__(
        self, path: Path, snapshot: Snapshot, every_steps: int | None, every_minutes: float
    ) -> None:
        self.path, self.snapshot = path, snapshot
        self.every_steps, self.every_minutes = every_steps, every_minutes
        self._saved_at = time.monotonic()

    def before_train(self) -> None:
        if self.global_step == 0:
            self.trigger()

    def trigger_step(self) -> None:
        by_steps = self.every_steps and self.global_step % self.every_steps == 0
        if by_steps or time.monotonic() - self._saved_at >= 60 * self.every_minutes:
            self.trigger()

    def trigger(self, finished: bool = False) -> None:
        resume = {**self.trainer.state_dict(), "finished": finished}
        save_checkpoint({**self.snapshot(), "resume": resume}, self.path)
        self._saved_at = time.monotonic()

    def after_train(self) -> None:
        self.trigger(self.trainer.finished)


class StopOnSignal(Callback):
    """A second Ctrl-C stops at once, except under torchrun, which repeats the signal itself."""

    def __init__(self) -> None:
        self._previous: dict[signal.Signals, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, {signal.SIGINT, signal.SIGTERM, preemption_signal()}):
                self._previous[number] = signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if self.trainer.signal == number == signal.SIGINT and self.trainer.group.size == 1:
            raise KeyboardInterrupt
        if self.trainer.signal != preemption_signal():  # Slurm may send SIGTERM too.
            self.trainer.signal = number

    def close(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())
