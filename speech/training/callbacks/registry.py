"""Callbacks that a config can name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from speech.errors import ConfigError, UnknownNameError
from speech.training.callbacks.base import Callback

F = TypeVar("F", bound=Callable[..., Callback])

_FACTORIES: dict[str, Callable[..., Callback]] = {}


def register_callback(factory: F) -> F:
    """Let a run's `callbacks` setting name this class or function."""
    _FACTORIES[factory.__name__] = factory
    return factory


def build_callback(name: str, options: Mapping[str, Any]) -> Callback:
    if name not in _FACTORIES:
        raise UnknownNameError(
            f"No callback is registered as '{name}'. Known callbacks: "
            f"{', '.join(sorted(_FACTORIES)) or 'none'}. Import yours with `plugins=[FILE.py]`."
        )
    try:
        inspect.signature(_FACTORIES[name]).bind(**options)
    except TypeError as error:
        raise ConfigError(f"The callback {name}: {error}.") from error
    callback = _FACTORIES[name](**options)
    callback.name = name
    return callback
