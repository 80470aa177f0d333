"""Stopping at the end of a step on SIGINT, SIGTERM or a cluster's warning."""

import signal
import threading
from typing import Any

from speech.hardware.cluster import warning_signal
from speech.training.callbacks.base import Callback


class StopOnSignal(Callback):
    """A second Ctrl-C stops at once, except under torchrun, which repeats the signal itself."""

    def __init__(self) -> None:
        self._previous: dict[signal.Signals, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, {signal.SIGINT, signal.SIGTERM, warning_signal()}):
                self._previous[number] = signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        if self.trainer.signal == number == signal.SIGINT and self.trainer.group.size == 1:
            raise KeyboardInterrupt
        if self.trainer.signal != warning_signal():  # Slurm may send SIGTERM too.
            self.trainer.signal = number

    def close(self) -> None:
        while self._previous:
            signal.signal(*self._previous.popitem())
