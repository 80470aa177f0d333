"""Which implementation of the recurrence runs."""

import functools
import logging
from importlib import import_module
from typing import Literal, cast

import torch
from torch import Tensor

from speech.errors import ConfigError
from speech.networks.packing import Packing
from speech.networks.recurrence import cpu, portable
from speech.networks.recurrence.tape import Backend, Cell, Operands, Tape

BackendName = Literal["auto", "portable", "fused"]

logger = logging.getLogger(__name__)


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
    shape = len(operands.mask), len(weight), weight.shape[2]
    return checked_triton(weight.device, operands.cell, operands.product_dtype, *shape)


def _triton() -> Backend:
    try:
        return cast(Backend, import_module("speech.networks.recurrence.gpu"))
    except ImportError as error:
        raise ConfigError(f"The GPU kernel needs Triton ({error}): pip install triton") from error


@functools.cache
def checked_triton(
    device: torch.device, cell: Cell, dtype: torch.dtype, directions: int, sets: int, hidden: int
) -> Backend:
    """Triton, if the very kernels that will run agree with the portable path on this device."""
    # Its own generator, so that the check does not change the run.
    generator, lengths = torch.Generator().manual_seed(0), torch.arange(18) % 5 + 1

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    packing = Packing(random(18, 5, 1), lengths)
    weight, mask = random(sets, 2 * hidden, hidden) / hidden**0.5, random(directions, 18, hidden)
    operands = Operands(cell, packing, dtype, weight, random(sets, 2 * hidden), mask.sigmoid())
    inputs, grad = (
        random(packing.total, sets, 2 * hidden),
        random(packing.total, directions, hidden),
    )
    shared = Tape.empty(operands, keep=True)
    states = portable.forward(operands, inputs, shared)
    expected = [states, states, *shared, *portable.backward(operands, grad, shared)]
    try:
        triton, tape = _triton(), Tape.empty(operands, keep=True)
        found = [triton.forward(operands, inputs, t) for t in (Tape.empty(operands, False), tape)]
        found += [*tape, *triton.backward(operands, grad, shared)]
        tolerance = 1e-4 if dtype == torch.float32 else 3e-2
        for ours, theirs in zip(found, expected, strict=True):
            if not (ours - theirs).norm() <= tolerance * theirs.norm():
                raise ArithmeticError("its results differ from the portable path's")
    except Exception as error:  # Compilers and drivers raise all kinds, and none may end a run.
        logger.warning("The Triton kernel is not used on %s: %s", device, error)
        return portable
    return triton
