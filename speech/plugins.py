"""Plugins: importing them, remembering which ones the user trusts, and checking their options.

A plugin is a user's Python file. `import_plugins` runs its decorators, such as `@register_head`,
which make its networks, heads and callbacks available by name. Importing a file runs its code, so
a resumed run imports only the plugins that `trust_plugins` has recorded for it.

`check_options` compares a config's options with the signature of a network or a head, whether that
comes from a plugin or is built in. A head is a loss with its targets and decoders.
"""

import hashlib
import importlib.util
import inspect
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Any, get_type_hints

from platformdirs import user_state_path

from speech.errors import ConfigError, suggest_name
from speech.files import expand_path
from speech.plain_data import PLAIN_SCALAR_TYPES, from_plain_data

_VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)  # *args and **kwargs


def import_plugins(files: Iterable[str | Path]) -> None:
    """Import each Python file, unless this process has already imported it.

    Pass only files that the user named. Never pass files that a checkpoint names, because loading
    a checkpoint must not run code.
    """
    for file in files:
        _import_plugin(file)


def _import_plugin(file: str | Path) -> None:
    path = expand_path(file).resolve()
    # The name comes from the whole path, so it cannot clash with another plugin or a library.
    module_name = f"speech_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if module_name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(module_name, path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise ConfigError(f"{file}: no such Python file. Give the plugin's path, with .py.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]  # The user can then correct the file and import it again.
        raise


def trust_plugins(token_file: Path, plugins: Sequence[str]) -> None:
    """Record that the user has named these plugins for the run that `token_file` belongs to.

    A run folder lists its plugins, but it may come from someone else. The record is therefore an
    empty marker file in the user's state folder (~/.local/state on Linux), where a downloaded run
    cannot put one.
    """
    if not plugins:
        return
    with suppress(OSError):  # Without a marker, the user must name the plugins again to resume.
        if not token_file.exists():
            token_file.write_text(secrets.token_hex(16))
        marker = _get_marker_path(token_file, plugins)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def are_plugins_trusted(token_file: Path, plugins: Sequence[str]) -> bool:
    """Return whether `trust_plugins` was called for exactly these plugins and this run."""
    if not plugins:
        return True
    return token_file.is_file() and _get_marker_path(token_file, plugins).exists()


def _get_marker_path(token_file: Path, plugins: Sequence[str]) -> Path:
    """Return the marker's path, whose name is a hash of the plugin paths and of the run's token.

    The token is a random text in the run folder, so the marker is still found if that folder moves.
    """
    identity = ascii((token_file.read_bytes(), list(plugins)))
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return user_state_path("timit-speech", appauthor=False) / "plugins" / digest


def check_options(function: Callable[..., Any], options: Mapping[str, Any], owner: str) -> None:
    """Raise a ConfigError unless `function(**options)` is a valid call.

    The error is for an unknown option, a missing option, or a value that does not fit a plain type
    annotation such as `int` or `list[str]`. `function` may be a class. `owner` is its name in the
    message, such as "cbhg" in "size is not an option of cbhg".
    """
    parameters = inspect.signature(function).parameters
    annotations = _read_annotations(function)
    takes_kwargs = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())

    for name, value in options.items():
        if name in parameters:
            is_variadic = parameters[name].kind in _VARIADIC_KINDS
            if not is_variadic and _is_plain_type(annotations.get(name)):
                from_plain_data(annotations[name], value, name)  # It raises for a wrong type.
        elif not takes_kwargs:
            suggestion = suggest_name(name, parameters)
            raise ConfigError(f"{name} is not an option of {owner}. {suggestion}")

    for name, parameter in parameters.items():
        is_required = parameter.default is Parameter.empty and parameter.kind not in _VARIADIC_KINDS
        if is_required and name not in options:
            raise ConfigError(f"{name} needs a value for {owner}.")


def _read_annotations(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the type annotations of a function's parameters, or of a class's constructor."""
    try:
        return get_type_hints(function.__init__ if inspect.isclass(function) else function)
    except NameError:  # An annotation names a type that is imported only for type checking.
        return {}


def _is_plain_type(annotation: Any) -> bool:
    """Return whether an annotation describes plain data, as `int` and `list[float]` do.

    A value with any other annotation, such as `Inventory`, is left for the function to check.
    """
    is_generic = not inspect.isclass(annotation) and hasattr(annotation, "__args__")  # `list[int]`
    if not is_generic:
        return annotation in PLAIN_SCALAR_TYPES
    # Arguments that are not classes, such as the values of a Literal, are not examined.
    classes = [argument for argument in annotation.__args__ if inspect.isclass(argument)]
    return all(argument in PLAIN_SCALAR_TYPES for argument in classes)
