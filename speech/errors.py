"""Errors that are the user's to fix. Commands print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class SpeechError(Exception):
    """The message names the cause and the fix."""


class ConfigError(SpeechError, ValueError):
    """A setting or argument is misspelt or invalid."""


class UnknownNameError(SpeechError, NotImplementedError):
    """No network or callback is registered under a name."""


class AudioError(SpeechError):
    """A recording cannot be read or is damaged."""


class CorpusError(SpeechError):
    """A corpus is missing or damaged."""


class CheckpointError(SpeechError):
    """A checkpoint cannot be read or written, or does not fit the network."""


class TrainingError(SpeechError):
    """A run cannot start or go on."""


class AlignmentError(SpeechError):
    """A transcript cannot be aligned to its recording."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ConfigError(message)


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_non_negative(**values: float) -> None:
    for name, value in values.items():
        require(value >= 0, f"{name} must be 0 or more, not {value}")


def require_fraction(**values: float) -> None:
    for name, value in values.items():
        require(0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them all."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Known names: {', '.join(names)}."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise SpeechError(
            f"{purpose} needs the optional extra '{extra}' ({error}). "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        ) from error
