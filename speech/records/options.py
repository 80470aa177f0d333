"""Checking a YAML file's options against the signature of a registered part."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, get_type_hints

from speech.errors import ConfigError, suggest
from speech.records.plain import from_plain


def check_options(function: Callable[..., Any], options: Mapping[str, Any], owner: str) -> None:
    """`options` must be what `function` takes, by name and by annotated type."""
    parameters = inspect.signature(function).parameters
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    try:
        hints = get_type_hints(function.__init__ if inspect.isclass(function) else function)
    except NameError:
        hints = {}
    for key, value in options.items():
        if key not in parameters:
            if not takes_any:
                raise ConfigError(f"{key} is not an option of {owner}. {suggest(key, parameters)}")
        elif parameters[key].kind not in variadic and _is_plain(hints.get(key)):
            from_plain(hints[key], value, key)
    for key, parameter in parameters.items():
        needed = parameter.default is parameter.empty and parameter.kind not in variadic
        if needed and key not in options:
            raise ConfigError(f"{key} needs a value for {owner}.")


def _is_plain(hint: Any) -> bool:
    """Any other annotation is for the part itself to check."""
    if inspect.isclass(hint) or not hasattr(hint, "__args__"):
        return hint in (bool, int, float, str, type(None))
    return not any(inspect.isclass(part) and not _is_plain(part) for part in hint.__args__)
