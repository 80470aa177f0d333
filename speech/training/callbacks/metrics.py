"""Recording each step's monitors."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from speech import monitors
from speech.errors import import_extra
from speech.model.run_folder import parse_metrics_line
from speech.training.callbacks.base import Callback

if TYPE_CHECKING:
    from speech.training.step import TIMITTrainer


class StepRecorder(Callback):
    """Records a step when the next one begins, as only then have all callbacks added to it."""

    writer_only = True

    def record(self, monitors: dict[str, float]) -> None:
        raise NotImplementedError

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        if self.trainer.monitors:
            self.record(self.trainer.monitors)

    def after_train(self) -> None:
        self.before_step({})


class MetricsFile(StepRecorder):
    """metrics.jsonl: one line for each step, however often the run was killed and resumed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: BinaryIO | None = None

    def before_train(self) -> None:
        # The checkpoint holds its own step's monitors, and later steps will be taken again.
        self._file = self.path.open("a+b")
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if (record := parse_metrics_line(line)) is None or record["step"] >= self.global_step:
                break
            kept += len(line)
        self._file.truncate(kept)

    def record(self, monitors: dict[str, float]) -> None:
        assert self._file is not None
        finite = {key: value if math.isfinite(value) else None for key, value in monitors.items()}
        self._file.write(json.dumps(finite, default=float).encode() + b"\n")
        self._file.flush()

    def state_dict(self) -> dict[str, Any]:
        if self._file is not None:  # A checkpoint is being saved, and must not outrun this file.
            os.fsync(self._file.fileno())
        return {}

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()


class TensorBoard(StepRecorder):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writer: Any = None

    @staticmethod
    def library() -> Any:
        return import_extra("torch.utils.tensorboard", "tensorboard", "tensorboard=true")

    def before_train(self) -> None:
        self._writer = self.library().SummaryWriter(str(self.folder), purge_step=self.global_step)

    def record(self, monitors: dict[str, float]) -> None:
        for key in monitors.keys() - {"step"}:
            self._writer.add_scalar(key, float(monitors[key]), monitors["step"])

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


class ParameterMonitor(Callback):
    """Adds the RMS of each parameter and of its gradient to the step's monitors."""

    trainer: "TIMITTrainer"
    writer_only = True

    def trigger(self) -> None:
        for measure in (
            monitors.monitor_param_rms,
            monitors.monitor_param_gradrms,
            monitors.monitor_param_gradrms_ratio,
        ):
            values = measure(self.trainer.network)
            self.trainer.monitors.update({key: value.item() for key, value in values.items()})
