"""The registry of network factories, and the record that rebuilds a network from it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, get_type_hints

from torch import nn

from speech.devices import translate_memory_errors
from speech.errors import ConfigError, UnknownNameError, setting
from speech.plain_data import copy_plain_data
from speech.plugins import check_options

P = ParamSpec("P")
R = TypeVar("R")

_FACTORIES: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class NetConstructor:
    """A registered factory's name and all its arguments. It names no code to import."""

    name: str
    arguments: dict[str, Any]

    def get(self) -> nn.Module:
        """A freshly initialised network."""
        factory = find_factory(self.name)
        arguments = copy_plain_data(self.arguments, self.name)
        check_options(factory, arguments, self.name)
        with translate_memory_errors(f"The network {self.name} is too large. Lower its sizes."):
            return _network_in(_call_by_name(factory, arguments))


def model_constructor(factory: Callable[P, R]) -> Callable[P, R]:
    """Register a factory under its own name, and attach `.constructor` to what it builds."""
    name, signature = factory.__name__, inspect.signature(factory)
    earlier = _FACTORIES.get(name)
    if earlier is not None and earlier.__module__.startswith("speech."):
        raise ConfigError(f"The network name '{name}' is built in. Rename your factory.")

    @functools.wraps(factory)
    def build(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for key, value in bound.arguments.items():
            is_extra = signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD
            record = copy_plain_data(value, f"The argument '{key}' of {name}")
            arguments.update(record if is_extra else {key: record})
        built = factory(*args, **kwargs)
        _network_in(built).constructor = NetConstructor(name, arguments)  # type: ignore[assignment]
        return built

    _FACTORIES[name] = build
    return build


def register_class(name: str, cls: type[nn.Module], **defaults: Any) -> None:
    """Register a class as a factory that has its signature, with `defaults` changed."""
    factory: Any = functools.partial(cls, **defaults)
    factory.__name__, factory.__module__ = name, cls.__module__
    factory.__annotations__ = get_type_hints(cls.__init__)
    model_constructor(factory)


def find_factory(name: str) -> Callable[..., Any]:
    if name not in _FACTORIES:
        raise UnknownNameError(
            f"No network is registered as '{name}'. Known networks: "
            f"{', '.join(sorted(_FACTORIES))}. For your own, name the file that defines it "
            f"with {setting('plugins', '[my_net.py]')}."
        )
    return _FACTORIES[name]


def _network_in(built: Any) -> nn.Module:
    network = built[0] if isinstance(built, tuple) else built
    if not isinstance(network, nn.Module):
        raise ConfigError(f"A network factory must return a torch module, not {network!r}.")
    return network


def _call_by_name(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    positional = []
    for key, p in inspect.signature(factory).parameters.items():
        if p.kind is p.VAR_POSITIONAL:
            positional.extend(arguments.pop(key, ()))
        elif p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            positional.append(arguments.pop(key, p.default))
    return factory(*positional, **arguments)
