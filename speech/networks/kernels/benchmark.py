"""The recurrence on made-up numbers: whether a backend is right, and how long it takes."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speech.networks.kernels import portable
from speech.networks.kernels.operands import Backend, Cell, Operands, Tape
from speech.networks.packing import Packing

_LENGTHS = range(1, 19)  # More rows than one program takes, and more frames than one graph.
_TIMED_LENGTHS = [64] * 8


class Case(NamedTuple):
    """All that a compiled kernel is specific to. The batch and its lengths are not part of it."""

    cell: Cell
    dtype: torch.dtype
    directions: int
    sets: int
    hidden: int
    trains: bool  # Otherwise there is only a forward pass, which keeps no tape.


class Trial:
    def __init__(self, device: torch.device, case: Case) -> None:
        self.case = case
        self._operands, self._inputs, self._grad = _made_up(device, case, _LENGTHS)
        self._tape = Tape.empty(self._operands, case.trains)
        self._expected = self._results(portable, self._tape)

    def agrees(self, backend: Backend) -> bool:
        """With the portable path."""
        found = self._results(backend, Tape.empty(self._operands, self.case.trains))
        tolerance = 1e-4 if self.case.dtype == torch.float32 else 3e-2
        return all(
            (ours - theirs).norm() <= tolerance * theirs.norm()
            for ours, theirs in zip(found, self._expected, strict=True)
        )

    def _results(self, backend: Backend, tape: Tape) -> list[Tensor]:
        results = [backend.forward(self._operands, self._inputs, tape), *tape]
        if self.case.trains:  # From one tape, as rounding could put a ReLU on its other side.
            results += backend.backward(self._operands, self._grad, self._tape)
        return results


def seconds(backend: Backend, device: torch.device, case: Case) -> float:
    """The quickest of a few passes, of which the first compiles."""
    operands, inputs, grad = _made_up(device, case, _TIMED_LENGTHS)
    times = []
    for _ in range(4):
        started, tape = time.perf_counter(), Tape.empty(operands, case.trains)
        result = backend.forward(operands, inputs, tape)
        if case.trains:
            result = backend.backward(operands, grad, tape)[0]
        result.sum().item()  # It waits for the card.
        times.append(time.perf_counter() - started)
    return min(times)


def _made_up(
    device: torch.device, case: Case, lengths: Sequence[int]
) -> tuple[Operands, Tensor, Tensor]:
    """Operands, inputs and a gradient. Their own generator keeps them from changing the run."""
    generator, (cell, dtype, directions, sets, hidden, _) = torch.Generator().manual_seed(0), case

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    packing = Packing(random(len(lengths), max(lengths), 1), torch.tensor(lengths))
    weight = random(sets, 2 * hidden, hidden) / (2 * hidden**0.5)
    mask = random(directions, len(lengths), hidden).sigmoid()
    operands = Operands(cell, packing, dtype, weight, random(sets, 2 * hidden), mask)
    inputs = random(packing.total, sets, 2 * hidden)
    return operands, inputs, random(packing.total, directions, hidden)
