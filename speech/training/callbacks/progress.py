"""Showing the progress of a run: a progress bar, and a log line for each epoch."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from speech.training.callbacks.base import Callback

SECONDS_BETWEEN_PROGRESS_LINES = 30

logger = logging.getLogger(__name__)


class ProgressBar(Callback):
    """Shows the time left in a progress bar, or in occasional log lines if there is no terminal."""

    writer_only = True
    _bar: "tqdm[Any] | None" = None

    def before_train(self) -> None:
        self._start_step = self.global_step
        self._start_time = time.monotonic()
        self._last_line_time = self._start_time
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=self.trainer.last_step, initial=self.global_step, unit="step", smoothing=0
            )

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {output_dict['loss']:.3f}", refresh=False)
            self._bar.update()
        elif time.monotonic() - self._last_line_time >= SECONDS_BETWEEN_PROGRESS_LINES:
            self._log_time_left()

    def _log_time_left(self) -> None:
        now = time.monotonic()
        seconds_per_step = (now - self._start_time) / (self.global_step - self._start_step)
        steps_left = self.trainer.last_step - self.global_step
        time_left = tqdm.format_interval(seconds_per_step * steps_left)
        logger.info("step %d of %d, %s left", self.global_step, self.trainer.last_step, time_left)
        self._last_line_time = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class EpochLog(Callback):
    """Logs a line after each epoch and after each dev evaluation.

    The line has the training loss and the frame accuracy, averaged over all frames since the
    previous line. `dev_label` is the name of the dev split in that line.
    """

    writer_only = True

    def __init__(self, dev_label: str = "dev") -> None:
        self.dev_label = dev_label
        # The number of frames since the previous line, and the loss and accuracy summed over them.
        self._sums: dict[str, float] = {}

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if output_dict["skipped"]:
            return
        frames = output_dict["frames"]
        self._add("frames", frames)
        self._add("loss", output_dict["loss"] * frames)
        if "accuracy/frame" in output_dict["monitors"]:
            self._add("accuracy", output_dict["monitors"]["accuracy/frame"] * frames)

    def _add(self, key: str, amount: float) -> None:
        self._sums[key] = self._sums.get(key, 0.0) + amount

    def trigger_step(self) -> None:
        if "dev/per" in self.trainer.monitors:
            self.trigger()

    def after_train(self) -> None:
        if self.trainer.finished:
            self.trigger()

    def trigger(self) -> None:
        if not self._sums:
            return
        monitors = self.trainer.monitors
        frames = self._sums["frames"]
        columns = [f"epoch {self.epoch_num}", f"step {self.global_step}"]
        columns.append(f"loss {self._sums['loss'] / frames:.3f}")
        if "accuracy" in self._sums:
            columns.append(f"accuracy {self._sums['accuracy'] / frames:.1%}")
        columns.append(f"lr {monitors['lr']:.2e}")
        if "dev/per" in monitors:
            columns.append(f"{self.dev_label} PER {monitors['dev/per']:.2f}%")
        logger.info("%s", "  ".join(columns))
        self._sums = {}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = dict(state)
