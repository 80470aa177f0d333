"""The hooks of the training loop, the wrappers that schedule a callback, and the callback registry.

`Callback` defines the hooks. The wrappers, which extend `ProxyCallback`, decide when another
callback runs, so that the callback itself says only what to do:

    PeriodicTrigger(MyCallback(), every_k_steps=100)

`register_callback` lets a run's config name a callback and give its arguments.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from speech.errors import ConfigError, UnknownNameError, require

if TYPE_CHECKING:
    from speech.training.trainer import Trainer

CallbackFactory = TypeVar("CallbackFactory", bound=Callable[..., "Callback"])

_REGISTERED_CALLBACKS: dict[str, Callable[..., "Callback"]] = {}


class Callback:
    """Code that the trainer calls at fixed points of a run. Override the hooks that you need.

    The hooks run in this order:

        before_train
            before_epoch
                before_step, after_step, trigger_step
            after_epoch, trigger_epoch
        after_train
        close

    A periodic action, such as evaluating, belongs in `trigger`. It runs after each epoch, unless
    the callback is wrapped in a `PeriodicTrigger` with another period.

    Attributes:
        writer_only: If true, the callback runs only in the main process of a torchrun job, which
            is the process that writes files.
    """

    trainer: "Trainer"
    writer_only = False
    _name = ""

    @property
    def name(self) -> str:
        """The key of this callback's state in a checkpoint. By default it is the class's name."""
        return self._name or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def global_step(self) -> int:
        """The trainer's current step, counted from 1."""
        return self.trainer.global_step

    @property
    def epoch_num(self) -> int:
        """The trainer's current epoch, counted from 1."""
        return self.trainer.epoch_num

    def set_trainer(self, trainer: "Trainer") -> None:
        """Attach the callback to its trainer. The trainer's constructor calls this."""
        self.trainer = trainer

    def before_train(self) -> None:
        """Run before the first step, and again whenever the run is resumed."""

    def before_epoch(self) -> None:
        """Run before an epoch, and again if the run is resumed within that epoch."""

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        """Run before a step, with its batch, which may be changed in place.

        Use `get_forward_context()` here to set a hyperparameter or add a loss for this step.
        """

    def after_step(self, output_dict: dict[str, Any]) -> None:
        """Run after the weight update, with what the trainer's `run_step` returned.

        TIMITTrainer returns `loss`, `frames`, `skipped`, `monitors` and `outputs`.
        """

    def trigger_step(self) -> None:
        """Run after each step, when `after_step` has been called on all callbacks."""

    def after_epoch(self) -> None:
        """Run after an epoch, even one that was cut short."""

    def trigger_epoch(self) -> None:
        """Run after a complete epoch, when `after_epoch` has been called on all callbacks."""
        self.trigger()

    def trigger(self) -> None:
        """Carry out the callback's periodic action."""

    def after_train(self) -> None:
        """Run when the run has finished or a signal has stopped it. See `trainer.finished`."""

    def close(self) -> None:
        """Release files and other resources. Unlike `after_train`, this runs after an error too."""

    def state_dict(self) -> dict[str, Any]:
        """Return the tensors and plain data that the callback needs when the run is resumed."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class ProxyCallback(Callback):
    """Passes every hook on to another callback. `PeriodicTrigger` and others extend it."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback
        self.name = callback.name
        self.writer_only = callback.writer_only

    def set_trainer(self, trainer: "Trainer") -> None:
        """Attach this callback and the wrapped one to the trainer."""
        super().set_trainer(trainer)
        self.callback.set_trainer(trainer)

    def before_train(self) -> None:
        """Run the wrapped callback's `before_train`."""
        self.callback.before_train()

    def before_epoch(self) -> None:
        """Run the wrapped callback's `before_epoch`."""
        self.callback.before_epoch()

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        """Run the wrapped callback's `before_step`."""
        self.callback.before_step(feed_dict)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        """Run the wrapped callback's `after_step`."""
        self.callback.after_step(output_dict)

    def trigger_step(self) -> None:
        """Run the wrapped callback's `trigger_step`."""
        self.callback.trigger_step()

    def after_epoch(self) -> None:
        """Run the wrapped callback's `after_epoch`."""
        self.callback.after_epoch()

    def trigger_epoch(self) -> None:
        """Run the wrapped callback's `trigger_epoch`."""
        self.callback.trigger_epoch()

    def trigger(self) -> None:
        """Run the wrapped callback's `trigger`."""
        self.callback.trigger()

    def after_train(self) -> None:
        """Run the wrapped callback's `after_train`."""
        self.callback.after_train()

    def close(self) -> None:
        """Close the wrapped callback."""
        self.callback.close()

    def state_dict(self) -> dict[str, Any]:
        """Return the wrapped callback's state."""
        return self.callback.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the wrapped callback's state."""
        self.callback.load_state_dict(state)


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
        """Trigger the callback if this step is due."""
        if _is_due(self.global_step, self.every_k_steps):
            self.trigger()

    def trigger_epoch(self) -> None:
        """Trigger the callback if this epoch is due, unless its last step has already done so."""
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
        """Pass the hook on if the epoch hooks are enabled."""
        self._ran_before_epoch = self._are_epoch_hooks_enabled()
        if self._ran_before_epoch:
            super().before_epoch()

    def after_epoch(self) -> None:
        """Pass the hook on if `before_epoch` was passed on."""
        if self._ran_before_epoch:
            super().after_epoch()

    def trigger_epoch(self) -> None:
        """Pass the hook on if the epoch hooks are enabled."""
        if self._are_epoch_hooks_enabled():
            super().trigger_epoch()

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        """Pass the hook on if the predicate is true."""
        self._ran_before_step = self.predicate(self.callback)
        if self._ran_before_step:
            super().before_step(feed_dict)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        """Pass the hook on if `before_step` was passed on."""
        if self._ran_before_step:
            super().after_step(output_dict)

    def trigger_step(self) -> None:
        """Pass the hook on if the predicate is true."""
        if self.predicate(self.callback):
            super().trigger_step()

    def trigger(self) -> None:
        """Pass the hook on if the predicate is true."""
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


def register_callback(factory: CallbackFactory) -> CallbackFactory:
    """Register a callback class, or a function that returns a callback, under its own name.

    A run's `callbacks` setting can then name it, as in `+callbacks.MyCallback.argument=1`.
    """
    _REGISTERED_CALLBACKS[factory.__name__] = factory
    return factory


def build_named_callbacks(arguments_by_name: Mapping[str, Any]) -> list[Callback]:
    """Return the registered callbacks that a run's `callbacks` setting names."""
    return [_build_callback(name, arguments or {}) for name, arguments in arguments_by_name.items()]


def _build_callback(name: str, arguments: Mapping[str, Any]) -> Callback:
    if name not in _REGISTERED_CALLBACKS:
        known_names = ", ".join(sorted(_REGISTERED_CALLBACKS)) or "none"
        raise UnknownNameError(
            f"No callback is registered as '{name}'. Known callbacks: {known_names}. "
            "Import yours with plugins=[FILE.py]."
        )
    factory = _REGISTERED_CALLBACKS[name]
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise ConfigError(f"The callback {name}: {error}.") from error
    callback = factory(**arguments)
    callback.name = name
    return callback
