"""Check, copy and flatten plain data, which is what configs and checkpoints hold.

Plain data is None, booleans, numbers and strings, and lists, tuples and dicts of those.
`from_plain_data` turns it into dataclasses. pydantic checks the types, and this module rewrites the
errors so that they name a setting as the user does, such as `trainer.batch_size`.
"""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast, get_type_hints

from speech.errors import ConfigError, suggest_name

T = TypeVar("T")

PLAIN_SCALAR_TYPES = (bool, int, float, str, type(None))

# For each of pydantic's error types, what the value should have been.
_EXPECTED_VALUES = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a number",
    "string_type": "text",
    "dict_type": "a group of settings",
    "dataclass_type": "a group of settings",
    "list_type": "a list in brackets",
    "tuple_type": "a list in brackets",
}


def from_plain_data(target_type: type[T], value: Any, name: str = "") -> T:
    """Convert plain data to `target_type`, which is usually a dataclass of settings.

    Raise a ConfigError for an unknown key, a value of the wrong type, or a value that the
    dataclass itself refuses. The message begins with the setting's key. `name` is the start of that
    key: with the name `trainer`, the field `batch_size` is called `trainer.batch_size`.
    """
    from pydantic import ValidationError  # It is slow to import, and not every command needs it.

    validator = _build_list_validator(cast(Any, target_type))
    # The value goes through JSON, because only for JSON does pydantic's strict mode accept a dict
    # for a dataclass and a list for a tuple.
    json_list = json.dumps([value], default=_convert_for_json)
    try:
        return validator.validate_json(json_list, strict=True, extra="forbid")[0]
    except ValidationError as error:
        first_error = error.errors()[0]
        raise ConfigError(_explain_validation_error(first_error, target_type, name)) from None


@functools.cache
def _build_list_validator(item_type: Any) -> Any:
    """Return a pydantic TypeAdapter for a list of `item_type`.

    pydantic refuses a `ConfigDict` for a dataclass, but accepts one for a list of dataclasses.
    """
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(list[item_type], config=config)


def _convert_for_json(value: Any) -> Any:
    """Convert a value that `json` cannot write, such as a path or a NumPy scalar."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return copy_plain_data(value, "A setting")


def _explain_validation_error(error: Mapping[str, Any], target_type: Any, name: str) -> str:
    """Return the message for one entry of pydantic's `ValidationError.errors()`."""
    # The error's location also holds list indices, which are not part of a setting's key.
    key_parts = [part for part in (name, *error["loc"]) if part and isinstance(part, str)]
    key = ".".join(key_parts)
    error_type = error["type"]
    if error_type == "value_error":
        # A dataclass's `__post_init__` raised it, with a message that begins with a field's name.
        return ".".join([*key_parts, str(error["ctx"]["error"])])
    if error_type == "unexpected_keyword_argument":
        return f"{key} is not a setting. {suggest_name(key, _list_dotted_keys(target_type))}"
    if error_type == "literal_error":
        choices = error["ctx"]["expected"].replace("'", "").replace(" or ", ", ")
        return f"{key} must be one of {choices}, not {error['input']!r}"
    if error_type in _EXPECTED_VALUES:
        return f"{key} must be {_EXPECTED_VALUES[error_type]}, not {error['input']!r}"
    return f"{key}: {error['msg']}"


def _list_dotted_keys(settings_class: Any, prefix: str = "") -> list[str]:
    """Return the dotted key of every field of a dataclass, and of the dataclasses inside it."""
    keys = []
    for field_name, field_type in get_type_hints(settings_class).items():
        keys.append(prefix + field_name)
        if dataclasses.is_dataclass(field_type):
            keys += _list_dotted_keys(field_type, f"{prefix}{field_name}.")
    return keys


def copy_plain_data(
    value: Any, name: str, convert: Mapping[type, Callable[[Any], Any]] = {}
) -> Any:
    """Return a deep copy that `torch.load(weights_only=True)` accepts, or raise a ConfigError.

    Any mapping becomes a dict, any sequence except a tuple becomes a list, and a NumPy or torch
    scalar becomes a Python number.

    Args:
        value: What to copy.
        name: What the error message calls the value.
        convert: Further types to accept, each with the function that copies a value of that type.
    """
    if type(value) in PLAIN_SCALAR_TYPES:  # Not isinstance: torch.load refuses their subclasses.
        return value
    for accepted_type, copy_value in convert.items():
        if isinstance(value, accepted_type):
            return copy_value(value)
    if isinstance(value, Mapping):
        return {
            copy_plain_data(key, name): copy_plain_data(item, f"{name}.{key}", convert)
            for key, item in value.items()
        }
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = [copy_plain_data(item, name, convert) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    is_scalar_array = getattr(value, "shape", None) == ()
    if is_scalar_array:
        return value.item()
    raise ConfigError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. "
        "Use numbers, text, None, lists and dicts."
    )


def flatten_keys(values: Any, prefix: str = "") -> dict[str, Any]:
    """Return nested mappings as one dict with dotted keys: `{"a": {"b": 1}}` gives `{"a.b": 1}`.

    Each key begins with `prefix`. An empty mapping stays as a value, so that its key is not lost.
    """
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and len(value) > 0:
            flat_values.update(flatten_keys(value, f"{prefix}{key}."))
        else:
            flat_values[f"{prefix}{key}"] = value
    return flat_values
