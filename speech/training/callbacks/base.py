"""The hooks of the training loop, and the registry of callbacks that a config can name."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from speech.errors import ConfigError, UnknownNameError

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
        super().set_trainer(trainer)
        self.callback.set_trainer(trainer)

    def before_train(self) -> None:
        self.callback.before_train()

    def before_epoch(self) -> None:
        self.callback.before_epoch()

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        self.callback.before_step(feed_dict)

    def after_step(self, output_dict: dict[str, Any]) -> None:
        self.callback.after_step(output_dict)

    def trigger_step(self) -> None:
        self.callback.trigger_step()

    def after_epoch(self) -> None:
        self.callback.after_epoch()

    def trigger_epoch(self) -> None:
        self.callback.trigger_epoch()

    def trigger(self) -> None:
        self.callback.trigger()

    def after_train(self) -> None:
        self.callback.after_train()

    def close(self) -> None:
        self.callback.close()

    def state_dict(self) -> dict[str, Any]:
        return self.callback.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.callback.load_state_dict(state)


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
