"""Plain data in, checked dataclasses out: the one gate for configs and checkpoints."""

import dataclasses
import math
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from speech.errors import ConfigError, require, suggest

T = TypeVar("T")

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def from_plain(cls: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build a dataclass, refusing unknown keys and wrong types by their dotted names."""
    hints = get_type_hints(cls)
    known = [field.name for field in dataclasses.fields(cast(Any, cls))]
    for key in values:
        if key not in known:
            advice = suggest(f"{prefix}{key}", (prefix + name for name in known))
            raise ConfigError(f"{prefix}{key} is not a setting. {advice}")
    checked = {key: check_type(value, hints[key], prefix + key) for key, value in values.items()}
    try:
        return cls(**checked)
    except ConfigError as error:
        raise ConfigError(f"{prefix}{error}") from None


def check_type(value: Any, hint: Any, name: str) -> Any:
    """Return `value` as the annotation `hint` describes it. Other annotations pass unchecked."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType) and len(arguments) == 2 and type(None) in arguments:
        inner = next(argument for argument in arguments if argument is not type(None))
        return None if value is None else check_type(value, inner, name)
    if origin is Literal:
        choices = ", ".join(map(str, arguments))
        require(value in arguments, f"{name} must be one of {choices}, not {value!r}")
    elif origin in (list, Sequence) or (origin is tuple and arguments[-1] is Ellipsis):
        require(isinstance(value, list | tuple), f"{name} must be a list: {name}=[{value}]")
        items = [check_type(item, arguments[0], name) for item in value]
        return tuple(items) if origin is tuple else items
    elif origin is dict or dataclasses.is_dataclass(hint):
        require(isinstance(value, Mapping), f"{name} must be a group of settings, not {value!r}")
        return dict(value) if origin is dict else from_plain(hint, value, f"{name}.")
    elif hint in (bool, int, float, str):
        if hint is float and type(value) is int:
            return float(value)
        fits = type(value) is hint and (hint is not float or math.isfinite(value))
        require(fits, f"{name} must be {_KINDS[hint]}, not {value!r}")
    return value


def copy_plain(value: Any, name: str, convert: Mapping[type, Callable[[Any], Any]] = {}) -> Any:
    """A deep copy that holds only what `torch.load(weights_only=True)` accepts.

    `convert` admits further types, each with the function that copies it.
    """
    if value is None or type(value) in _KINDS:
        return value
    for kind, copy in convert.items():
        if isinstance(value, kind):
            return copy(value)
    if isinstance(value, Mapping):
        return {
            copy_plain(key, name): copy_plain(item, f"{name}.{key}", convert)
            for key, item in value.items()
        }
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = [copy_plain(item, name, convert) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if getattr(value, "shape", None) == ():
        return value.item()
    raise ConfigError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "Use numbers, text, None, lists and dicts."
    )


def flatten(values: Any, prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
