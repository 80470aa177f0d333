"""Callbacks that record a run's monitors and show its progress.

A monitor is a number that is logged for a step, such as the loss. `trainer.monitors` holds those of
the latest step, and `ParameterMonitor` adds to them. `MetricsFile` and `TensorBoard` write them to
the run folder. `ProgressBar` and `EpochLog` summarise them for the user who watches the run.
"""

import json
import logging
import math
import os
import sys
import time
from abc import ABC, abstractmethod
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO

from tqdm import tqdm

from speech.context import ForwardContext
from speech.errors import import_extra
from speech.model.run_folder import parse_metrics_line
from speech.training.callbacks.base import Callback

if TYPE_CHECKING:
    from speech.training.trainer import TIMITTrainer

SECONDS_BETWEEN_PROGRESS_LINES = 30

logger = logging.getLogger(__name__)


class ParameterMonitor(Callback):
    """Monitors each parameter's root mean square (RMS), its gradient's RMS, and their ratio.

    The ratio is the gradient's RMS divided by the parameter's.
    """

    trainer: "TIMITTrainer"
    writer_only = True

    def trigger(self) -> None:
        """Add the statistics of the network's parameters to the latest step's monitors."""
        context = ForwardContext()
        context.monitor_param_rms(self.trainer.network)
        context.monitor_param_gradrms(self.trainer.network)
        context.monitor_param_gradrms_ratio(self.trainer.network)
        for key, value in context.monitors.items():
            self.trainer.monitors[key] = value.item()


class MonitorWriter(Callback, ABC):
    """Writes the monitors of each step once.

    A step is written when the next one begins or the run ends. Until then, callbacks can still add
    monitors to it, such as the dev PER at the end of an epoch.
    """

    writer_only = True

    @abstractmethod
    def write(self, monitors: dict[str, float]) -> None:
        """Write the monitors of one step."""

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        """Write the previous step."""
        self._write_latest_step()

    def after_train(self) -> None:
        """Write the last step."""
        self._write_latest_step()

    def _write_latest_step(self) -> None:
        if self.trainer.monitors:
            self.write(self.trainer.monitors)


class MetricsFile(MonitorWriter):
    """Writes metrics.jsonl, with exactly one line for each step however often the run resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None

    def before_train(self) -> None:
        """Open the file, and delete the lines of the current step and of all later steps.

        A resumed run writes the current step again from its checkpoint, and repeats later ones.
        """
        self._file = self.path.open("a+b")
        self._file.seek(0)
        bytes_to_keep = 0
        for line in self._file:
            monitors = parse_metrics_line(line)
            if monitors is None or monitors["step"] >= self.global_step:
                break
            bytes_to_keep += len(line)
        self._file.truncate(bytes_to_keep)

    def write(self, monitors: dict[str, float]) -> None:
        """Append the monitors as one line of JSON."""
        assert self._file is not None
        # JSON has no NaN or infinity.
        values = {key: value if math.isfinite(value) else None for key, value in monitors.items()}
        self._file.write(json.dumps(values, default=float).encode() + b"\n")
        self._file.flush()

    def state_dict(self) -> dict[str, Any]:
        """Force the file to disk, and return no state.

        This is called just before a checkpoint is saved. After a power cut, the file then has a
        line for every step before that checkpoint.
        """
        if self._file is not None:
            os.fsync(self._file.fileno())
        return {}

    def close(self) -> None:
        """Close the file, if it is open."""
        file = self._file
        self._file = None
        if file is not None:
            file.close()


def import_tensorboard() -> ModuleType:
    """Return `torch.utils.tensorboard`, or raise an error that says how to install it."""
    return import_extra("torch.utils.tensorboard", "tensorboard", "tensorboard=true")


class TensorBoard(MonitorWriter):
    """Writes each monitor as a TensorBoard scalar."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: Any = None

    def before_train(self) -> None:
        """Open TensorBoard's event file."""
        # `purge_step` hides the steps that a resumed run is about to repeat.
        tensorboard = import_tensorboard()
        self._writer = tensorboard.SummaryWriter(str(self.folder), purge_step=self.global_step)

    def write(self, monitors: dict[str, float]) -> None:
        """Add a point to the curve of each monitor."""
        for key, value in monitors.items():
            if key != "step":
                self._writer.add_scalar(key, float(value), monitors["step"])

    def close(self) -> None:
        """Close the event file, if it is open."""
        if self._writer is not None:
            self._writer.close()


class ProgressBar(Callback):
    """Shows the time left in a progress bar, or in occasional log lines if there is no terminal."""

    writer_only = True
    _bar: "tqdm[Any] | None" = None

    def before_train(self) -> None:
        """Start the clock, and show the bar if standard error is a terminal."""
        self._start_step = self.global_step
        self._start_time = time.monotonic()
        self._last_line_time = self._start_time
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=self.trainer.last_step, initial=self.global_step, unit="step", smoothing=0
            )

    def after_step(self, output_dict: dict[str, Any]) -> None:
        """Advance the bar. Without one, log the time left if a line is due."""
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
        """Close the bar, if there is one."""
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
        """Add the step's loss and accuracy to the sums, weighted by its frames."""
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
        """Log a line if the dev split was scored at this step."""
        if "dev/per" in self.trainer.monitors:
            self.trigger()

    def after_train(self) -> None:
        """Log a line for the last steps of a finished run."""
        if self.trainer.finished:
            self.trigger()

    def trigger(self) -> None:
        """Log a line, unless no step has been taken since the previous one."""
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
        """Return the sums since the previous line."""
        return dict(self._sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the sums."""
        self._sums = dict(state)
