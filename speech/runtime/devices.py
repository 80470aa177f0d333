"""Choosing the device, and explaining its limits."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from speech.errors import ConfigError, SpeechError, require


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is the GPU when there is one; `cpu`, `cuda` and `cuda:N` are taken as given."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    valid = name in ("cpu", "cuda") or (kind == "cuda" and index.isdigit())
    require(valid, f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ConfigError(
            f"The device {name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use auto or cpu, or install a CUDA build."
        )
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


@contextmanager
def explain_memory_errors(advice: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise SpeechError(f"The GPU ran out of memory. {advice}") from error
    except (MemoryError, RuntimeError) as error:
        # torch has no class for the CPU's refusals.
        refused = "can't allocate memory" in str(error) or "calculation overflowed" in str(error)
        if not (refused or isinstance(error, MemoryError)):
            raise
        raise SpeechError(f"The computer ran out of memory. {advice}") from error
