"""Users' own networks, heads and callbacks: importing their files, and checking their options."""

import hashlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from speech.errors import ConfigError, suggest_name
from speech.files import expand_path
from speech.plain_data import from_plain_data


def import_plugins(files: Iterable[str | Path]) -> None:
    """Run each file once per process. Only the user names these, never a checkpoint."""
    for file in files:
        path = expand_path(file).resolve()
        name = f"speech_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
        if name in sys.modules:
            continue
        spec = importlib.util.spec_from_file_location(name, path) if path.is_file() else None
        if spec is None or spec.loader is None:
            raise ConfigError(f"{file}: no such Python file. Give the plugin's path, with .py.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise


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
                raise ConfigError(
                    f"{key} is not an option of {owner}. {suggest_name(key, parameters)}"
                )
        elif parameters[key].kind not in variadic and _is_plain(hints.get(key)):
            from_plain_data(hints[key], value, key)
    for key, parameter in parameters.items():
        needed = parameter.default is parameter.empty and parameter.kind not in variadic
        if needed and key not in options:
            raise ConfigError(f"{key} needs a value for {owner}.")


def _is_plain(hint: Any) -> bool:
    """Any other annotation is for the part itself to check."""
    if inspect.isclass(hint) or not hasattr(hint, "__args__"):
        return hint in (bool, int, float, str, type(None))
    return not any(inspect.isclass(part) and not _is_plain(part) for part in hint.__args__)
