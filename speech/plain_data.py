"""Plain data in, checked dataclasses out: the one gate for configs and checkpoints.

pydantic checks the types. What is ours is the wording, which names a setting as its user does.
"""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast, get_type_hints

from speech.errors import ConfigError, suggest_name

T = TypeVar("T")

_PLAIN = (bool, int, float, str)
_WANTED = {
    "bool_type": "true or false", "int_type": "a whole number", "string_type": "text",
    "float_type": "a number", "finite_number": "a number", "dict_type": "a group of settings",
    "dataclass_type": "a group of settings", "list_type": "a list in brackets",
    "tuple_type": "a list in brackets",
}  # fmt: skip


def from_plain_data(hint: type[T], value: Any, name: str = "") -> T:
    """`value` as the type `hint`. Unknown keys and wrong types are refused by dotted name."""
    from pydantic import ValidationError

    try:
        # As JSON, because its strict mode lets a dict be a dataclass and a list be a tuple.
        text = json.dumps([value], default=_as_json)
        return _adapter(cast(Any, hint)).validate_json(text, strict=True, extra="forbid")[0]
    except ValidationError as error:
        raise ConfigError(_explain(error.errors()[0], hint, name)) from None


@functools.cache
def _adapter(hint: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    # In a list, because a dataclass takes these options only from a type that holds it.
    options = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(list[hint], config=options)


def _as_json(value: Any) -> Any:
    return (
        os.fspath(value) if isinstance(value, os.PathLike) else copy_plain_data(value, "A setting")
    )


def _explain(error: Mapping[str, Any], hint: Any, name: str) -> str:
    key = ".".join(part for part in (name, *error["loc"]) if part and isinstance(part, str))
    if error["type"] == "value_error":  # A dataclass's own check, which names one of its fields.
        return f"{key}.{error['ctx']['error']}".lstrip(".")
    if error["type"] == "unexpected_keyword_argument":
        return f"{key} is not a setting. {suggest_name(key, dotted_names(hint))}"
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace("'", "").replace(" or ", ", ")
        return f"{key} must be one of {choices}, not {error['input']!r}"
    if error["type"] in _WANTED:
        return f"{key} must be {_WANTED[error['type']]}, not {error['input']!r}"
    return f"{key}: {error['msg']}"


def dotted_names(cls: Any, prefix: str = "") -> list[str]:
    """Every field of a dataclass, before the fields of those that it holds."""
    hints = get_type_hints(cls)
    groups = [name for name, hint in hints.items() if dataclasses.is_dataclass(hint)]
    nested = (key for name in groups for key in dotted_names(hints[name], f"{prefix}{name}."))
    return [*(prefix + name for name in hints), *nested]


def copy_plain_data(
    value: Any, name: str, convert: Mapping[type, Callable[[Any], Any]] = {}
) -> Any:
    """A deep copy that holds only what `torch.load(weights_only=True)` accepts.

    `convert` admits further types, each with the function that copies it.
    """
    if value is None or type(value) in _PLAIN:
        return value
    for kind, copy in convert.items():
        if isinstance(value, kind):
            return copy(value)
    if isinstance(value, Mapping):
        return {
            copy_plain_data(key, name): copy_plain_data(item, f"{name}.{key}", convert)
            for key, item in value.items()
        }
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = [copy_plain_data(item, name, convert) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if getattr(value, "shape", None) == ():
        return value.item()
    raise ConfigError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "Use numbers, text, None, lists and dicts."
    )


def flatten_keys(values: Any, prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat.update(flatten_keys(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat
