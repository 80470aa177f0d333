"""Which implementation of the recurrence runs."""

import functools
import logging
import time
from importlib import import_module
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor

from speech.errors import ConfigError
from speech.networks.packing import Packing
from speech.networks.recurrence import cpu, portable
from speech.networks.recurrence.tape import Backend, Cell, Operands, Tape

BackendName = Literal["auto", "portable", "fused"]

# Whether the kernel won its race, by case. A run saves these, as another race could end otherwise.
race_results: dict[str, bool] = {}

logger = logging.getLogger(__name__)


class Case(NamedTuple):
    cell: Cell
    dtype: torch.dtype
    directions: int
    sets: int
    hidden: int


def choose_backend(name: BackendName, operands: Operands) -> Backend:
    """`fused` is compiled loops on the CPU and Triton on a GPU. `auto` tries Triton out first."""
    weight = operands.weight
    if name == "portable":
        return portable
    if weight.device.type == "cpu":
        return cpu
    if weight.device.type != "cuda" or weight.dtype != torch.float32:
        if name == "fused":
            raise ConfigError("`backend=fused` needs the CPU, or float32 weights on CUDA.")
        return portable
    if name == "fused":
        return _triton()
    sizes = len(operands.mask), len(weight), weight.shape[2]
    return best_on_card(weight.device, Case(operands.cell, operands.product_dtype, *sizes))


def best_on_card(device: torch.device, case: Case) -> Backend:
    """The kernel, if it is right and faster here. A repeatable run cannot depend on a timing."""
    if not _kernel_agrees(device, case):
        return portable
    if torch.are_deterministic_algorithms_enabled():
        return _triton()
    if (key := repr(tuple(case))) not in race_results:
        ours, theirs = (_seconds(backend, device, case) for backend in (_triton(), portable))
        race_results[key] = ours < theirs
        if ours >= theirs:
            logger.info("The Triton kernel is not used on %s: it is the slower path.", device)
    return _triton() if race_results[key] else portable


def _triton() -> Backend:
    try:
        return cast(Backend, import_module("speech.networks.recurrence.gpu"))
    except ImportError as error:
        raise ConfigError(
            f"The GPU kernel needs Triton ({error}), which comes with torch's CUDA builds for "
            "Linux, and a C compiler."
        ) from error


def _trial(device: torch.device, case: Case, lengths: Tensor) -> tuple[Operands, Tensor, Tensor]:
    """Operands, inputs and a gradient. Their own generator keeps them from changing the run."""
    generator, (cell, dtype, directions, sets, hidden) = torch.Generator().manual_seed(0), case

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    packing = Packing(random(len(lengths), int(lengths.max()), 1), lengths)
    weight = random(sets, 2 * hidden, hidden) / (2 * hidden**0.5)
    mask = random(directions, len(lengths), hidden).sigmoid()
    operands = Operands(cell, packing, dtype, weight, random(sets, 2 * hidden), mask)
    inputs = random(packing.total, sets, 2 * hidden)
    return operands, inputs, random(packing.total, directions, hidden)


@functools.cache
def _kernel_agrees(device: torch.device, case: Case) -> bool:
    # More rows than one program takes, and more frames than one graph.
    operands, inputs, grad = _trial(device, case, torch.arange(18) + 1)
    shared = Tape.empty(operands, keep=True)
    states = portable.forward(operands, inputs, shared)
    expected = [states, states, *shared, *portable.backward(operands, grad, shared)]
    try:
        triton, tape = _triton(), Tape.empty(operands, keep=True)
        found = [triton.forward(operands, inputs, t) for t in (Tape.empty(operands, False), tape)]
        found += [*tape, *triton.backward(operands, grad, shared)]
        tolerance = 1e-4 if case.dtype == torch.float32 else 3e-2
        for ours, theirs in zip(found, expected, strict=True):
            if not (ours - theirs).norm() <= tolerance * theirs.norm():
                raise ArithmeticError("its results differ from the portable path's")
    except Exception as error:  # Compilers and drivers raise all kinds, and none may end a run.
        logger.warning("The Triton kernel is not used on %s: %s", device, error)
        return False
    return True


def _seconds(backend: Backend, device: torch.device, case: Case) -> float:
    """The quickest of a few passes, of which the first compiles."""
    operands, inputs, grad = _trial(device, case, torch.full((8,), 64))
    times = []
    for _ in range(4):
        started, tape = time.perf_counter(), Tape.empty(operands, keep=True)
        backend.forward(operands, inputs, tape)
        backend.backward(operands, grad, tape)[0].sum().item()  # It waits for the card.
        times.append(time.perf_counter() - started)
    return min(times)
