"""Wrappers that decide when a callback runs."""

from collections.abc import Callable
from typing import Any

from speech.errors import require
from speech.training.callbacks.base import Callback, ProxyCallback


class EnableCallbackIf(ProxyCallback):
    """Passes step, epoch and trigger hooks on while `predicate(callback)` holds.

    An `after` hook runs exactly when its `before` hook did. The two train hooks always run.
    """

    def __init__(self, callback: Callback, predicate: Callable[[Callback], bool]) -> None:
        super().__init__(callback)
        self.predicate = predicate
        self._in_epoch = self._in_step = False

    def _epoch_enabled(self) -> bool:
        return self.predicate(self.callback)

    def before_epoch(self) -> None:
        self._in_epoch = self._epoch_enabled()
        if self._in_epoch:
            super().before_epoch()

    def after_epoch(self) -> None:
        if self._in_epoch:
            super().after_epoch()

    def trigger_epoch(self) -> None:
        if self._epoch_enabled():
            super().trigger_epoch()

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        self._in_step = self.predicate(self.callback)
        if self._in_step:
            super().before_step(feed_dict)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if self._in_step:
            super().after_step(output_dict)

    def trigger_step(self) -> None:
        if self.predicate(self.callback):
            super().trigger_step()

    def trigger(self) -> None:
        if self.predicate(self.callback):
            super().trigger()


class PeriodicCallback(EnableCallbackIf):
    """Enables the step hooks at every k-th step, and all hooks throughout every k-th epoch."""

    def __init__(
        self,
        callback: Callback,
        every_k_epochs: int | None = None,
        every_k_steps: int | None = None,
    ) -> None:
        _check_periods(every_k_epochs, every_k_steps)
        super().__init__(
            callback, lambda _: self._epoch_enabled() or _is_due(self.global_step, every_k_steps)
        )
        self.every_k_epochs, self.every_k_steps = every_k_epochs, every_k_steps

    def _epoch_enabled(self) -> bool:
        return _is_due(self.epoch_num, self.every_k_epochs)


class PeriodicTrigger(ProxyCallback):
    """Calls `trigger()` every k steps or epochs, in place of the callback's two trigger hooks."""

    def __init__(
        self,
        callback: Callback,
        every_k_epochs: int | None = None,
        every_k_steps: int | None = None,
    ) -> None:
        _check_periods(every_k_epochs, every_k_steps)
        super().__init__(callback)
        self.every_k_epochs, self.every_k_steps = every_k_epochs, every_k_steps

    def trigger_step(self) -> None:
        if _is_due(self.global_step, self.every_k_steps):
            self.trigger()

    def trigger_epoch(self) -> None:
        fired_by_step = _is_due(self.global_step, self.every_k_steps)
        if _is_due(self.epoch_num, self.every_k_epochs) and not fired_by_step:
            self.trigger()


def _is_due(count: int, period: int | None) -> bool:
    return period is not None and count > 0 and count % period == 0


def _check_periods(*periods: int | None) -> None:
    given = [period for period in periods if period is not None]
    require(bool(given), "Give every_k_epochs, every_k_steps or both.")
    require(
        min(given) >= 1, f"every_k_epochs and every_k_steps must be 1 or more, not {min(given)}"
    )
