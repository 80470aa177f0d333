"""Which implementation of the recurrence runs."""

import functools
import logging
import threading
from importlib import import_module
from typing import Any, Literal

import torch

from speech.devices import is_cuda
from speech.errors import ConfigError
from speech.networks.kernels import cpu, portable
from speech.networks.kernels.benchmark import Case, seconds
from speech.networks.kernels.operands import Backend, Operands
from speech.networks.kernels.selftest import Verdict, verdict_on

BackendName = Literal["auto", "portable", "fused"]

# Whether the kernel won its race, by case. A run saves these, as another race could end otherwise.
kernel_choices: dict[str, bool] = {}

_CHOOSING = threading.Lock()  # DataParallel's threads must come to one choice.
_reported = threading.Event()  # Training and scoring are two cases, which tend to fail together.

logger = logging.getLogger(__name__)


def choose_backend(name: BackendName, operands: Operands, trains: bool) -> Backend:
    """`fused` is compiled loops on the CPU and Triton on a GPU. `auto` tries Triton out first."""
    weight = operands.weight
    if name == "portable":
        return portable
    if weight.device.type == "cpu":
        return cpu
    if not is_cuda(weight.device) or weight.dtype != torch.float32:
        if name == "fused":
            raise ConfigError("model.backend=fused needs the CPU, or float32 weights on CUDA.")
        return portable
    if name == "fused":
        return _triton()
    sizes = len(operands.mask), len(weight), weight.shape[2]
    with _CHOOSING:
        case = Case(operands.cell, operands.product_dtype, *sizes, trains)
        return best_on_card(weight.device, case)


def best_on_card(device: torch.device, case: Case) -> Backend:
    """The kernel, if it is right and faster here. A repeatable run cannot depend on a timing."""
    if not _is_proven(device, case):
        return portable
    if torch.are_deterministic_algorithms_enabled():
        return _triton()
    if (key := repr(tuple(case[:-1])) + ("" if case.trains else " forward")) not in kernel_choices:
        ours, theirs = (seconds(backend, device, case) for backend in (_triton(), portable))
        kernel_choices[key] = ours < theirs
        if ours >= theirs:
            logger.info("The Triton kernel is not used on %s: it is the slower path.", device)
    return _triton() if kernel_choices[key] else portable


def _triton() -> Any:
    try:
        return import_module("speech.networks.kernels.gpu")
    except ImportError as error:
        raise ConfigError(
            f"The GPU kernel needs Triton ({error}), which comes with torch's CUDA builds for "
            "Linux, and a C compiler."
        ) from error


@functools.cache
def _is_proven(device: torch.device, case: Case) -> bool:
    try:
        verdict = verdict_on(device, case, _triton().platform(device))
    except Exception as error:  # Triton, or what it builds its driver with, is missing.
        verdict = Verdict(str(error).rstrip("."))
    if verdict.fault is not None and not _reported.is_set():
        _reported.set()
        logger.log(
            logging.WARNING if verdict.is_new else logging.INFO,
            "The Triton kernel is not used on %s: %s. The portable path takes over.%s",
            device,
            verdict.fault,
            f" To try the kernel again, delete {verdict.record}" if verdict.record else "",
        )
    return verdict.fault is None
