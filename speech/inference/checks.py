"""Clear errors for a caller of Recognizer: for an argument of a wrong type, and a lack of memory.

Without these checks, both would fail deep inside another module, with a message that does not say
what to change.
"""

import errno
import os
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import SupportsFloat

from speech.errors import ConfigError, SpeechError, require, setting
from speech.files import expand_path

# ---- Arguments. `name` is the argument's name in the method that the user called. ----


def parse_path(value: object, name: str) -> Path:
    """Return a path with `~` expanded. Raise a ConfigError for any other value, such as a file."""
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
    """Return phone labels as a list. They may be given as one, or as a string with spaces."""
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


def check_number(value: object, name: str) -> None:
    """Raise a ConfigError unless the value is a number, whether Python's or NumPy's."""
    if not isinstance(value, SupportsFloat):
        raise _make_type_error(value, name, "a number")


def _make_type_error(value: object, name: str, expected: str) -> ConfigError:
    """Return the error for an argument that is not what `expected` describes."""
    actual = "None" if value is None else f"a value of type {type(value).__name__}"
    return ConfigError(f"{setting(name)} takes {expected}, not {actual}.")


# ---- A lack of memory ----

# The libraries' errors are recognised by their class names and messages, because an exported model
# must run without importing torch.
_GPU_MEMORY_ERROR = re.compile(
    r"""
      ^OutOfMemoryError:              # torch's own allocator
    | CUDA.*out\ of\ memory           # CUDA itself: "CUDA error: out of memory"
    | CU\w+_ALLOC(ATION)?_FAILED      # cuBLAS, cuDNN and cuFFT: "CUBLAS_STATUS_ALLOC_FAILED"
    """,
    re.VERBOSE,
)
_CPU_MEMORY_ERROR = re.compile(
    r"""
      DefaultCPUAllocator             # torch: "DefaultCPUAllocator: can't allocate memory"
    | Failed\ to\ allocate\ memory    # ONNX Runtime's allocator
    | std::bad_alloc                  # any other C++ code in either library
    """,
    re.VERBOSE,
)


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Turn a lack of GPU or CPU memory into a SpeechError.

    A checkpoint's Model does this itself while its network runs. This covers all the rest: reading
    the audio, the searches (an RNN-T's runs on the GPU), ONNX Runtime, and Whisper.
    """
    try:
        yield
    except SpeechError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base class.
        if _is_out_of_gpu_memory(error):
            message = (
                "The GPU ran out of memory. Stop other jobs that use it, "
                f"or use the CPU with {setting('device', 'cpu')}."
            )
        elif _is_out_of_cpu_memory(error):
            message = (
                "The computer ran out of memory. Close other programs, or run fewer jobs at once."
            )
        else:
            raise
        # The traceback holds the arrays of the failed calls, and the next recording needs the room.
        traceback.clear_frames(error.__traceback__)
        raise SpeechError(message) from error


def _is_out_of_gpu_memory(error: Exception) -> bool:
    """Return whether the error is a failed allocation on the GPU."""
    return bool(_GPU_MEMORY_ERROR.search(f"{type(error).__name__}: {error}"))


def _is_out_of_cpu_memory(error: Exception) -> bool:
    """Return whether the error is a failed allocation in the computer's main memory."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_CPU_MEMORY_ERROR.search(str(error)))
