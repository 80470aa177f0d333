"""The errors that a user can fix, and the functions that check values and build messages.

A command prints a SpeechError's message without a traceback. Any other exception is a bug.
"""

import errno
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

_MAX_SUGGESTED_NAMES = 3
_MAX_KNOWN_NAMES_SHOWN = 12
_MAX_LIST_ITEMS_SHOWN = 10

# A library's memory errors are recognised by their class names and messages, because an exported
# model must run without importing torch.
_GPU_MEMORY_ERROR = re.compile(
    r"""
      ^OutOfMemoryError:              # torch's own allocator
    | CUDA.*out\ of\ memory           # CUDA itself, or Triton: "CUDA error: out of memory"
    | CU\w+_ALLOC(ATION)?_FAILED      # cuBLAS, cuDNN and cuFFT: "CUBLAS_STATUS_ALLOC_FAILED"
    """,
    re.VERBOSE,
)
_CPU_MEMORY_ERROR = re.compile(
    r"""
      DefaultCPUAllocator             # torch's allocator
    | can't\ allocate\ memory         # the same
    | calculation\ overflowed         # torch, for a size that no computer has
    | Failed\ to\ allocate\ memory    # ONNX Runtime's allocator
    | std::bad_alloc                  # any other C++ code in either library
    """,
    re.VERBOSE,
)

# Maps a setting's name in Python to what the running command calls it, such as `--plugin`.
_SETTING_NAMES: ContextVar[Mapping[str, str]] = ContextVar("setting_names")


class SpeechError(Exception):
    """An error that the user can fix. Its message names the cause and the fix."""


class ConfigError(SpeechError, ValueError):
    """A setting or argument is misspelt or invalid."""


class UnknownNameError(SpeechError, NotImplementedError):
    """No network, head (output layer and loss) or callback is registered under a name.

    It is also a NotImplementedError, which is what docs/python.md tells callers to expect.
    """


class AudioError(SpeechError):
    """A recording cannot be read or is damaged."""


class CorpusError(SpeechError):
    """A corpus is missing or damaged."""


class CheckpointError(SpeechError):
    """A checkpoint cannot be read or written, or does not fit the network."""


class TrainingError(SpeechError):
    """A run cannot start or continue."""


class AlignmentError(SpeechError):
    """A transcript cannot be aligned to its recording."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which is saved in `folder`. `signal` is the signal's number."""

    def __init__(self, folder: Path, signal: int) -> None:
        super().__init__(folder, signal)  # Unpickling calls the constructor with these arguments.
        self.folder = folder
        self.signal = signal

    def __str__(self) -> str:
        return f"The run is saved, and can be resumed from {self.folder}"


# ---- Checking settings ----
# The keyword names the value in the message: `require_positive(lr=0)` says "lr must be above 0".


def require(condition: bool, message: str) -> None:
    """Raise a ConfigError with this message unless the condition holds."""
    if not condition:
        raise ConfigError(message)


def require_positive(**values: float | None) -> None:
    """Raise a ConfigError unless each value is above 0, or is None."""
    for name, value in values.items():
        require(value is None or value > 0, f"{name} must be above 0, not {value}")


def require_non_negative(**values: float) -> None:
    """Raise a ConfigError unless each value is 0 or more."""
    for name, value in values.items():
        require(value >= 0, f"{name} must be 0 or more, not {value}")


def require_at_most(limit: int, **values: float) -> None:
    """Raise a ConfigError unless each value is `limit` or less."""
    for name, value in values.items():
        require(value <= limit, f"{name} must be at most {limit:,}, not {value:,}")


def require_fraction(**values: float) -> None:
    """Raise a ConfigError unless each value is at least 0 and below 1."""
    for name, value in values.items():
        require(0 <= value < 1, f"{name} must be at least 0 and below 1, not {value}")


# ---- Building messages ----


def setting(name: str, value: str | None = None) -> str:
    """Return a setting as the user types it, for an error message.

    Use it only for a setting whose name depends on the command. `setting("encoder", "PATH")` is
    `features.encoder=PATH` in `speech train` and `--encoder PATH` in `speech align`. In a call from
    Python, where `naming_settings` has not declared the name, it is `encoder=PATH` in backticks.

    Put a list in brackets, as in `setting("plugins", "[FILE]")`. They are kept in `plugins=[FILE]`,
    and removed in `--plugin FILE`.
    """
    command_line_name = get_setting_names().get(name)
    if command_line_name is None:
        return f"`{name}`" if value is None else f"`{name}={value}`"
    if value is None:
        return command_line_name
    if command_line_name.startswith("--"):
        return f"{command_line_name} {value.strip('[]')}"
    return f"{command_line_name}={value}"


@contextmanager
def naming_settings(command_line_names: Mapping[str, str]) -> Iterator[None]:
    """Declare what the running command calls its settings, for `setting` to look up.

    The argument maps a name in Python to what the user types, as in `{"plugins": "--plugin"}`.
    An inner block adds to the names of an outer block, and overrides them.
    """
    token = _SETTING_NAMES.set({**get_setting_names(), **command_line_names})
    try:
        yield
    finally:
        _SETTING_NAMES.reset(token)


def get_setting_names() -> Mapping[str, str]:
    """Return the names that `naming_settings` has declared.

    A worker process does not inherit them. Send it these names, and declare them again there.
    """
    return _SETTING_NAMES.get({})


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known names closest to a misspelt name.

    If no name is close, the sentence lists some of the known names.
    """
    known_names = sorted(known)
    similar_names = _find_similar_names(name, known_names)
    if similar_names:
        return f"Did you mean {' or '.join(similar_names[:_MAX_SUGGESTED_NAMES])}?"
    return f"Known names include {', '.join(known_names[:_MAX_KNOWN_NAMES_SHOWN])}."


def _find_similar_names(name: str, known_names: Sequence[str]) -> list[str]:
    """Return the known names that `name` may stand for.

    A name may begin with its group of settings: in `trainer.device`, the group is `trainer`.
    """
    # The group may be wrong or missing, as in `device`.
    last_part = name.rpartition(".")[2]
    in_other_groups = [known for known in known_names if known.endswith(f".{last_part}")]
    if in_other_groups:
        return in_other_groups

    # The name may be misspelt, as in `trainer.devcie`.
    close_names = get_close_matches(name, known_names, n=1)
    if close_names:
        return close_names

    # The group may be missing and the rest misspelt, as in `devcie`.
    names_by_last_part = {known.rpartition(".")[2]: known for known in known_names}
    return [names_by_last_part[part] for part in get_close_matches(name, names_by_last_part, n=1)]


def format_count(count: int, noun: str) -> str:
    """Return a number with a noun that has a regular plural, as in "1 file" or "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(items: Sequence[object]) -> str:
    """Join the items with commas. After `_MAX_LIST_ITEMS_SHOWN` of them, end with "..."."""
    text = ", ".join(str(item) for item in items[:_MAX_LIST_ITEMS_SHOWN])
    if len(items) > _MAX_LIST_ITEMS_SHOWN:
        text += ", ..."
    return text


# ---- Turning Python's errors into ones that name the fix ----


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise a SpeechError that says how to install it.

    `extra` is the name in pyproject.toml under which the module is installed. `purpose` is what
    needs the module, and it begins the message.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise SpeechError(
            f"{purpose} needs the optional extra '{extra}' ({error}). "
            f'In the project\'s folder, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def translate_os_errors(path: Path | None = None) -> Iterator[None]:
    """Turn an OSError into a SpeechError that names `path`, or else the error's own file."""
    try:
        yield
    except BrokenPipeError:
        raise  # A program such as `head` has stopped reading the output, which is not an error.
    except OSError as error:
        failed_path = path or error.filename
        prefix = f"{failed_path}: " if failed_path else ""
        raise SpeechError(prefix + explain_os_error(error)) from error


def explain_os_error(error: OSError) -> str:
    """Return the cause of an OSError and its fix, worded to follow a file's name and a colon."""
    if is_full_disk(error):
        return f"the disk is full ({error.strerror}). Make room on it."
    if error.errno == errno.ENAMETOOLONG:
        return "its name, or its result's, is too long. Give it a shorter one."
    return f"{error.strerror or error}. Check the path and its rights."


def is_full_disk(error: BaseException | None) -> bool:
    """Return whether the error says that the disk, or the user's quota on it, is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def translate_memory_errors(advice: str, gpu_advice: str | None = None) -> Iterator[None]:
    """Turn a lack of GPU or CPU memory into a SpeechError that ends with `advice`.

    `gpu_advice` replaces `advice` if it is the GPU that lacks memory. The arrays of the functions
    that failed are freed, so that the caller can go on with other work.
    """
    try:
        yield
    except SpeechError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        if _is_out_of_gpu_memory(error):
            message = f"The GPU ran out of memory. {gpu_advice or advice}"
        elif _is_out_of_cpu_memory(error):
            message = f"The computer ran out of memory. {advice}"
        else:
            raise
        # The traceback would keep the failed functions' arrays for as long as the error is kept.
        traceback.clear_frames(error.__traceback__)
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()  # It does nothing if CUDA has not started.
        raise SpeechError(message) from error


def translate_inference_memory_errors() -> AbstractContextManager[None]:
    """Return `translate_memory_errors` with the advice for someone who uses a trained model."""
    return translate_memory_errors(
        "Close other programs, or run fewer jobs at once.",
        gpu_advice=f"Stop other jobs that use it, or use the CPU with {setting('device', 'cpu')}.",
    )


def _is_out_of_gpu_memory(error: Exception) -> bool:
    """Return whether the error is a failed allocation on the GPU."""
    return bool(_GPU_MEMORY_ERROR.search(f"{type(error).__name__}: {error}"))


def _is_out_of_cpu_memory(error: Exception) -> bool:
    """Return whether the error is a failed allocation in the computer's main memory."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_CPU_MEMORY_ERROR.search(str(error)))
