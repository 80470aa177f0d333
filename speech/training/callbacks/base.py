"""The hooks of the training loop, and the callbacks that a config can name."""

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from speech.errors import ConfigError, UnknownNameError, setting

if TYPE_CHECKING:
    from speech.training.trainer import Trainer
F = TypeVar("F", bound=Callable[..., "Callback"])

_FACTORIES: dict[str, Callable[..., "Callback"]] = {}


class Callback:
    """Override the hooks you need. They run in this order:

    before_train
        before_epoch
            before_step, after_step, trigger_step
        after_epoch, trigger_epoch
    after_train

    `trigger` is the callback's action. It runs after each epoch, or when a PeriodicTrigger says.
    """

    trainer: "Trainer"
    writer_only = False  # Under torchrun, run on the first process alone.
    _name = ""

    @property
    def name(self) -> str:
        """The key of this callback's state in a checkpoint."""
        return self._name or type(self).__name__

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def global_step(self) -> int:
        return self.trainer.global_step

    @property
    def epoch_num(self) -> int:
        return self.trainer.epoch_num

    def set_trainer(self, trainer: "Trainer") -> None:
        self.trainer = trainer

    def before_train(self) -> None:
        pass

    def before_epoch(self) -> None:
        pass

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        pass

    def after_step(self, output_dict: dict[str, Any]) -> None:
        pass

    def trigger_step(self) -> None:
        pass

    def after_epoch(self) -> None:
        pass

    def trigger_epoch(self) -> None:
        self.trigger()

    def trigger(self) -> None:
        pass

    def after_train(self) -> None:
        pass

    def close(self) -> None:
        """Release files and the like. Unlike `after_train`, this also runs after an error."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain data to keep for a resumed run."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ProxyCallback(Callback):
    """Passes every hook on to `callback`."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback
        self.name, self.writer_only = callback.name, callback.writer_only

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


def register_callback(factory: F) -> F:
    """Let a run's `callbacks` setting name this class or function."""
    _FACTORIES[factory.__name__] = factory
    return factory


def build_callback(name: str, options: Mapping[str, Any]) -> Callback:
    if name not in _FACTORIES:
        raise UnknownNameError(
            f"No callback is registered as '{name}'. Known callbacks: "
            f"{', '.join(sorted(_FACTORIES)) or 'none'}. Import yours with "
            f"{setting('plugins', '[FILE.py]')}."
        )
    try:
        inspect.signature(_FACTORIES[name]).bind(**options)
    except TypeError as error:
        raise ConfigError(f"The callback {name}: {error}.") from error
    callback = _FACTORIES[name](**options)
    callback.name = name
    return callback
