"""Wrappers that run another callback only at certain steps or epochs."""

from collections.abc import Callable
from typing import Any

from speech.errors import require
from speech.training.callbacks.base import Callback, ProxyCallback


class PeriodicTrigger(ProxyCallback):
    """Calls a callback's `trigger` every k epochs, every k steps, or both.

    This replaces the callback's `trigger_step` and `trigger_epoch`. Its other hooks run as usual.
    """

    def __init__(
        self,
        callback: Callback,
        every_k_epochs: int | None = None,
        every_k_steps: int | None = None,
    ) -> None:
        _check_periods(every_k_epochs, every_k_steps)
        super().__init__(callback)
        self.every_k_epochs = every_k_epochs
        self.every_k_steps = every_k_steps

    def trigger_step(self) -> None:
        if _is_due(self.global_step, self.every_k_steps):
            self.trigger()

    def trigger_epoch(self) -> None:
        already_triggered = _is_due(self.global_step, self.every_k_steps)
        if _is_due(self.epoch_num, self.every_k_epochs) and not already_triggered:
            self.trigger()


class EnableCallbackIf(ProxyCallback):
    """Runs a callback's step, epoch and trigger hooks only while `predicate(callback)` is true.

    `after_step` runs if and only if `before_step` ran, even if the predicate's value has changed
    in between. The same holds for `after_epoch`. `before_train` and `after_train` always run.
    """

    def __init__(self, callback: Callback, predicate: Callable[[Callback], bool]) -> None:
        super().__init__(callback)
        self.predicate = predicate
        self._ran_before_epoch = False
        self._ran_before_step = False

    def _are_epoch_hooks_enabled(self) -> bool:
        return self.predicate(self.callback)

    def before_epoch(self) -> None:
        self._ran_before_epoch = self._are_epoch_hooks_enabled()
        if self._ran_before_epoch:
            super().before_epoch()

    def after_epoch(self) -> None:
        if self._ran_before_epoch:
            super().after_epoch()

    def trigger_epoch(self) -> None:
        if self._are_epoch_hooks_enabled():
            super().trigger_epoch()

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        self._ran_before_step = self.predicate(self.callback)
        if self._ran_before_step:
            super().before_step(feed_dict)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        if self._ran_before_step:
            super().after_step(output_dict)

    def trigger_step(self) -> None:
        if self.predicate(self.callback):
            super().trigger_step()

    def trigger(self) -> None:
        if self.predicate(self.callback):
            super().trigger()


class PeriodicCallback(EnableCallbackIf):
    """Runs a callback's step hooks at every k-th step, and all hooks during every k-th epoch.

    `PeriodicTrigger` differs in that it limits only `trigger`.
    """

    def __init__(
        self,
        callback: Callback,
        every_k_epochs: int | None = None,
        every_k_steps: int | None = None,
    ) -> None:
        _check_periods(every_k_epochs, every_k_steps)
        super().__init__(callback, predicate=lambda _: self._are_step_hooks_enabled())
        self.every_k_epochs = every_k_epochs
        self.every_k_steps = every_k_steps

    def _are_epoch_hooks_enabled(self) -> bool:
        return _is_due(self.epoch_num, self.every_k_epochs)

    def _are_step_hooks_enabled(self) -> bool:
        return self._are_epoch_hooks_enabled() or _is_due(self.global_step, self.every_k_steps)


def _is_due(count: int, period: int | None) -> bool:
    """Return whether a step or epoch number is a positive multiple of `period`, if that is set."""
    return period is not None and count > 0 and count % period == 0


def _check_periods(every_k_epochs: int | None, every_k_steps: int | None) -> None:
    periods = [period for period in (every_k_epochs, every_k_steps) if period is not None]
    require(len(periods) > 0, "Give every_k_epochs, every_k_steps or both.")
    require(
        min(periods) >= 1, f"every_k_epochs and every_k_steps must be 1 or more, not {min(periods)}"
    )
