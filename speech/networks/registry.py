"""Register network factories by name, and record how a network was built.

A factory is a function or class that builds a network. A checkpoint stores its name and arguments,
and no code. Loading the checkpoint builds the network again with the factory of that name.
"""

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

FactoryArguments = ParamSpec("FactoryArguments")
FactoryResult = TypeVar("FactoryResult")

_FACTORIES: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class NetConstructor:
    """The name of a registered factory and its arguments, which together describe a network.

    It names no module to import, so a checkpoint cannot make the program run other code.
    """

    name: str
    arguments: dict[str, Any]

    def get(self) -> nn.Module:
        """Build the network, with newly initialised weights."""
        factory = find_factory(self.name)
        arguments = copy_plain_data(self.arguments, self.name)
        check_options(factory, arguments, self.name)
        with translate_memory_errors(f"The network {self.name} is too large. Lower its sizes."):
            factory_result = _call_with_recorded_arguments(factory, arguments)
            return _extract_network(factory_result)


def model_constructor(
    factory: Callable[FactoryArguments, FactoryResult],
) -> Callable[FactoryArguments, FactoryResult]:
    """Register a function that builds a network, under the function's name. It is a decorator.

    The function returns a module, or a tuple that begins with one. That module gains the attribute
    `constructor`, a `NetConstructor` with all the arguments of the call, including the defaults.

        @model_constructor
        def my_net(input_dim: int, output_dim: int, hidden_size: int = 256):
            return MyNet(input_dim, output_dim, hidden_size)
    """
    name = factory.__name__
    signature = inspect.signature(factory)
    if name in _FACTORIES and _FACTORIES[name].__module__.startswith("speech."):
        raise ConfigError(f"The network name '{name}' is built in. Rename your factory.")

    @functools.wraps(factory)
    def build(*args: FactoryArguments.args, **kwargs: FactoryArguments.kwargs) -> FactoryResult:
        arguments = _record_arguments(signature.bind(*args, **kwargs), name)
        result = factory(*args, **kwargs)
        network = _extract_network(result)
        network.constructor = NetConstructor(name, arguments)  # type: ignore[assignment]
        return result

    _FACTORIES[name] = build
    return build


def register_class(name: str, network_class: type[nn.Module], **defaults: Any) -> None:
    """Register a class as the factory `name`. `defaults` replace those of its `__init__`."""
    factory: Any = functools.partial(network_class, **defaults)
    factory.__name__ = name
    factory.__module__ = network_class.__module__
    factory.__annotations__ = get_type_hints(network_class.__init__)
    model_constructor(factory)


def find_factory(name: str) -> Callable[..., Any]:
    """Return the factory that is registered as `name`, or raise `UnknownNameError`."""
    if name not in _FACTORIES:
        raise UnknownNameError(
            f"No network is registered as '{name}'. Known networks: "
            f"{', '.join(sorted(_FACTORIES))}. For your own, name the file that defines it "
            f"with {setting('plugins', '[my_net.py]')}."
        )
    return _FACTORIES[name]


def _extract_network(factory_result: Any) -> nn.Module:
    """Return the module that a factory returned, either alone or first in a tuple."""
    network = factory_result[0] if isinstance(factory_result, tuple) else factory_result
    if not isinstance(network, nn.Module):
        raise ConfigError(f"A network factory must return a torch module, not {network!r}.")
    return network


def _record_arguments(call: inspect.BoundArguments, factory_name: str) -> dict[str, Any]:
    """Return a copy of every argument of `call` by its name, including the defaults.

    The values of `*args` are recorded as one sequence, and those of `**kwargs` one by one.
    """
    call.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in call.arguments.items():
        plain_value = copy_plain_data(value, f"The argument '{name}' of {factory_name}")
        if call.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(plain_value)
        else:
            arguments[name] = plain_value
    return arguments


def _call_with_recorded_arguments(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call `factory` with the result of `_record_arguments`.

    Positional-only arguments and `*args` cannot be passed by name, so this passes arguments by
    position wherever the signature allows it.
    """
    positional = []
    keywords = dict(arguments)
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional.extend(keywords.pop(name, ()))
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            positional.append(keywords.pop(name, parameter.default))
    return factory(*positional, **keywords)
