"""Errors that are the user's to fix. Commands print them without a traceback."""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

_SETTING_NAMES: ContextVar[Mapping[str, str]] = ContextVar("setting_names")


class SpeechError(Exception):
    """The message names the cause and the fix."""


class ConfigError(SpeechError, ValueError):
    """A setting or argument is misspelt or invalid."""


class UnknownNameError(SpeechError, NotImplementedError):
    """No network, head or callback is registered under a name."""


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


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which was saved first."""

    def __init__(self, folder: Path, signal: int) -> None:
        super().__init__(folder, signal)
        self.folder, self.signal = folder, signal

    def __str__(self) -> str:
        return f"The run is saved, and can be resumed from {self.folder}"


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ConfigError(message)


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_non_negative(**values: float) -> None:
    for name, value in values.items():
        require(value >= 0, f"{name} must be 0 or more, not {value}")


def require_at_most(limit: int, **values: float) -> None:
    for name, value in values.items():
        require(value <= limit, f"{name} must be at most {limit:,}, not {value:,}")


def require_fraction(**values: float) -> None:
    for name, value in values.items():
        require(0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}")


def suggest_name(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names. A dotted name matches by its end too."""
    names = sorted(known)
    by_end = [full for full in names if full.endswith(f".{name.rpartition('.')[2]}")]
    ends = {full.rpartition(".")[2]: full for full in names}
    nearest = by_end or get_close_matches(name, names, n=1)
    nearest = nearest or [ends[end] for end in get_close_matches(name, ends, n=1)]
    if nearest:
        return f"Did you mean {' or '.join(nearest[:3])}?"
    return f"Known names include {', '.join(names[:12])}."


def format_list(names: Sequence[object], most: int = 10) -> str:
    return ", ".join(map(str, names[:most])) + ", ..." * (len(names) > most)


@contextmanager
def translate_os_errors(path: Path | None = None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # The reader has left, which is no fault.
        raise
    except OSError as error:
        place = f"{path or error.filename}: " if path or error.filename else ""
        raise SpeechError(f"{place}{explain_os_error(error)}") from error


def explain_os_error(error: OSError) -> str:
    """The cause and the fix."""
    if is_full_disk(error):
        return f"the disk is full ({error.strerror}). Make room on it."
    if error.errno == errno.ENAMETOOLONG:
        return "its name, or its result's, is too long. Give it a shorter one."
    return f"{error.strerror or error}. Check the path and its rights."


def is_full_disk(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise SpeechError(
            f"{purpose} needs the optional extra '{extra}' ({error}). "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        ) from error


def setting(name: str, value: str | None = None) -> str:
    """Return a setting as the user types it, for an error message.

    Use it for a setting whose name depends on the command. `setting("encoder", "PATH")` is
    `features.encoder=PATH` in train.py and `--encoder PATH` in `speech align`. In a call from
    Python it is the argument's name in backticks. Any other setting is written out in its message.
    """
    typed_name = current_setting_names().get(name)
    assignment = "" if value is None else f"={value}"
    if typed_name is None:
        return f"`{name}{assignment}`"
    if typed_name.startswith("--") and value is not None:
        return f"{typed_name} {value.strip('[]')}"
    return typed_name + assignment


def current_setting_names() -> Mapping[str, str]:
    """Return the names that `naming_settings` has declared."""
    return _SETTING_NAMES.get({})


@contextmanager
def naming_settings(typed_names: Mapping[str, str]) -> Iterator[None]:
    """Declare what the running command calls its settings, for `setting` to look up."""
    token = _SETTING_NAMES.set({**current_setting_names(), **typed_names})
    try:
        yield
    finally:
        _SETTING_NAMES.reset(token)
