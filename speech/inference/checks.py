"""Check the types of the arguments that a user gives to a Recognizer or to a result's `save`.

A wrong type would otherwise fail deep inside another module, with a message that does not say what
to change. Each function's `name` is the argument's name in the method that the user called.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import SupportsFloat

from speech.errors import ConfigError, require, setting
from speech.files import expand_path


def parse_path(value: object, name: str) -> Path:
    """Return the value as a Path with `~` expanded. Raise a ConfigError if it is not a path."""
    if not isinstance(value, str | os.PathLike):
        raise _make_type_error(value, name, "a path, as a string or a Path")
    path = os.fsdecode(value)
    require("\0" not in path, f"{setting(name)} holds a null character, which no path can have.")
    return expand_path(path)


def parse_paths(value: object, name: str) -> list[Path]:
    """Return one path, or each of several paths, in a list."""
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return [parse_path(value, name)]
    return [parse_path(item, name) for item in value]


def check_transcript(value: object, name: str) -> None:
    """Raise a ConfigError unless the value is a string."""
    if not isinstance(value, str):
        raise _make_type_error(value, name, 'the words as one string, such as "she had your suit"')


def parse_phone_labels(value: object, name: str) -> list[str]:
    """Return phone labels as a list. They may be given as "sh iy" or as ["sh", "iy"]."""
    if isinstance(value, str):
        return value.split()
    expected = 'phone labels, such as "sh iy" or ["sh", "iy"]'
    if isinstance(value, bytes) or not isinstance(value, Iterable):
        raise _make_type_error(value, name, expected)
    labels = list(value)
    for label in labels:
        if not isinstance(label, str):
            raise _make_type_error(label, name, expected)
    return labels


def parse_names(value: object, name: str) -> tuple[str, ...]:
    """Return one name, or each of several names, in a tuple. None gives no names."""
    if value is None:
        return ()
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for item in names:
        if not isinstance(item, str):
            raise _make_type_error(item, name, "a name or a list of names")
    return names


def check_number(value: object, name: str) -> None:
    """Raise a ConfigError unless the value is a number, whether Python's or NumPy's."""
    if not isinstance(value, SupportsFloat):
        raise _make_type_error(value, name, "a number")


def _make_type_error(value: object, name: str, expected: str) -> ConfigError:
    """Return the error for an argument that is not what `expected` describes."""
    actual = "None" if value is None else f"a value of type {type(value).__name__}"
    return ConfigError(f"{setting(name)} takes {expected}, not {actual}.")
