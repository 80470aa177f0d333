"""Telling the user how the run is going."""

import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from speech.training.callbacks.base import Callback

_PLAIN_LINE_SECONDS = 30

logger = logging.getLogger(__name__)


class ProgressBar(Callback):
    """A bar with the time left, or a plain line now and then when this is not a terminal."""

    writer_only = True
    _bar: "tqdm[Any] | None" = None

    def before_train(self) -> None:
        self._first_step = self.global_step
        self._started = self._last_line = time.monotonic()
        if sys.stderr.isatty():
            total = self.trainer.last_step
            self._bar = tqdm(total=total, initial=self.global_step, unit="step", smoothing=0)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {output_dict['loss']:.3f}", refresh=False)
            self._bar.update()
        elif (now := time.monotonic()) - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line, step, last = now, self.global_step, self.trainer.last_step
            left = (now - self._started) / (step - self._first_step) * (last - step)
            logger.info("step %d of %d, %s left", step, last, tqdm.format_interval(left))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class EpochLog(Callback):
    """One line for each epoch or dev score, with training averages weighted by frames."""

    writer_only = True

    def __init__(self, dev_name: str = "dev") -> None:
        self.dev_name = dev_name
        self.sums: dict[str, float] = {}

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if not output_dict["skipped"]:
            shown = {"frames": 1.0, "loss": output_dict["loss"]}
            if "accuracy/frame" in output_dict["monitors"]:
                shown["accuracy"] = output_dict["monitors"]["accuracy/frame"]
            for key, value in shown.items():
                self.sums[key] = self.sums.get(key, 0.0) + value * output_dict["frames"]

    def trigger_step(self) -> None:
        if "dev/per" in self.trainer.monitors:
            self.trigger()

    def after_train(self) -> None:
        if self.trainer.finished:
            self.trigger()

    def trigger(self) -> None:
        if not self.sums:
            return
        monitors, frames = self.trainer.monitors, self.sums["frames"]
        parts = [f"epoch {self.epoch_num}", f"step {self.global_step}"]
        parts.append(f"loss {self.sums['loss'] / frames:.3f}")
        if "accuracy" in self.sums:
            parts.append(f"accuracy {self.sums['accuracy'] / frames:.1%}")
        parts.append(f"lr {monitors['lr']:.2e}")
        if "dev/per" in monitors:
            parts.append(f"{self.dev_name} PER {monitors['dev/per']:.2f}%")
        logger.info("%s", "  ".join(parts))
        self.sums = {}

    def state_dict(self) -> dict[str, Any]:
        return dict(self.sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums = dict(state)
