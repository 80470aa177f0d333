"""The loop. Evaluating, saving and logging are callbacks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

from speech.errors import require
from speech.training.callbacks.base import Callback
from speech.training.distributed import ProcessGroup

_POSITION = ("global_step", "epoch_num", "completed_epochs", "monitors", "stopped")


class BatchSource(Protocol):
    def __len__(self) -> int:
        """Steps in an epoch."""

    def epoch(self, epoch: int, start: int = 0) -> Iterable[dict[str, Any]]: ...


class Trainer(ABC):
    """`global_step` and `epoch_num` count from 1, and are 0 before the first.

    `monitors` holds the latest step's figures. Callbacks may add to it, and it is what is logged.
    """

    def __init__(
        self,
        batches: BatchSource,
        max_epochs: int,
        max_steps: int | None = None,
        callbacks: Sequence[Callback] = (),
        group: ProcessGroup | None = None,
    ) -> None:
        self.batches, self.group = batches, group or ProcessGroup()
        self.planned_steps = max_epochs * len(batches)
        self.last_step = min(self.planned_steps, max_steps or self.planned_steps)
        self.callbacks = [c for c in callbacks if self.group.is_main or not c.writer_only]
        self.global_step = self.epoch_num = self.completed_epochs = 0
        self.monitors: dict[str, float] = {}
        self.stopped = False  # for good, as by early stopping
        self.signal = 0  # the signal that interrupted the run
        for callback in self.callbacks:
            callback.set_trainer(self)

    @abstractmethod
    def run_step(self, feed_dict: dict[str, Any]) -> dict[str, Any]:
        """Train on one batch. The result holds `monitors`, a dict of numbers."""

    def train(self) -> None:
        with ExitStack() as cleanup:
            for callback in self.callbacks:
                cleanup.callback(callback.close)
            self._call("before_train")
            # A run that was saved between an epoch's last step and its end still owes that end.
            while self._steps_into_epoch == len(self.batches) or self._goes_on():
                self._run_epoch()
            self._call("after_train")

    def _run_epoch(self) -> None:
        self.epoch_num = self.completed_epochs + 1
        self._call("before_epoch")
        for feed_dict in self.batches.epoch(self.epoch_num, self._steps_into_epoch):
            self._begin_step()
            self._call("before_step", feed_dict)
            output_dict = self.run_step(feed_dict)
            position = {"step": self.global_step, "epoch": self.epoch_num}
            self.monitors = {**position, **output_dict["monitors"]}
            self._call("after_step", output_dict)
            self._call("trigger_step")
            if not self._goes_on():
                break
        self._call("after_epoch")
        if self._steps_into_epoch == len(self.batches):
            self.completed_epochs += 1
            self._call("trigger_epoch")

    def _begin_step(self) -> None:
        self.global_step += 1

    def stop(self) -> None:
        """Finish the run after this step."""
        self.stopped = True

    @property
    def finished(self) -> bool:
        return self.stopped or self.global_step >= self.last_step

    @property
    def _steps_into_epoch(self) -> int:
        return self.global_step - self.completed_epochs * len(self.batches)

    def _goes_on(self) -> bool:
        # Every rank takes the same decision, or the others would wait for it for ever.
        stopped, signal = self.group.largest(self.stopped, self.signal)
        if stopped:
            self.stopped = True
        if signal:
            self.signal = signal
        return not (signal or self.finished)

    def _call(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)

    def state_dict(self) -> dict[str, Any]:
        states: dict[str, Any] = {}
        for callback in self.callbacks:
            if state := callback.state_dict():
                clash = f"Two callbacks with state are named {callback.name}. Set one's .name."
                require(callback.name not in states, clash)
                states[callback.name] = state
        return {**{key: getattr(self, key) for key in _POSITION}, "callbacks": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key in _POSITION:
            setattr(self, key, state[key])
        for callback in self.callbacks:
            if callback.name in state["callbacks"]:
                callback.load_state_dict(state["callbacks"][callback.name])
