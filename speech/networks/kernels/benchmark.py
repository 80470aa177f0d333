"""Time a backend on random inputs. The self-test uses the same kind of inputs."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from speech.networks.kernels.operands import Backend, Cell, Operands, SavedActivations
from speech.networks.packing import Packing

_BENCHMARK_LENGTHS = [64] * 8  # 8 utterances of 64 frames
_BENCHMARK_REPEATS = 4


class KernelCase(NamedTuple):
    """The options and sizes of a layer that a Triton kernel is compiled for.

    The batch size and the lengths are not among them. operands.py explains the fields.
    """

    cell: Cell
    product_dtype: torch.dtype
    directions: int
    weight_sets: int
    hidden_size: int
    needs_backward: bool  # If not, there is only a forward pass, which saves no activations.


class RandomProblem(NamedTuple):
    """Random arguments for a backend's forward and backward passes."""

    operands: Operands
    inputs: Tensor  # (total_frames, weight_sets, gate_size)
    grad_states: Tensor  # (total_frames, directions, hidden_size)


def make_random_problem(
    device: torch.device, case: KernelCase, lengths: Sequence[int]
) -> RandomProblem:
    """Return the same random tensors at every call, for utterances of `lengths` frames."""
    generator = torch.Generator().manual_seed(0)  # The run's own random numbers must not change.

    def draw_normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    hidden_size = case.hidden_size
    gate_size = 2 * hidden_size
    packing = Packing(lengths, max(lengths), device)
    # With weights this small, the state does not grow from frame to frame.
    weight = draw_normal(case.weight_sets, gate_size, hidden_size) / (2 * hidden_size**0.5)
    bias = draw_normal(case.weight_sets, gate_size)
    mask = draw_normal(case.directions, len(lengths), hidden_size).sigmoid()  # From 0 to 1.
    return RandomProblem(
        Operands(case.cell, packing, weight, bias, mask, case.product_dtype),
        inputs=draw_normal(packing.total_frames, case.weight_sets, gate_size),
        grad_states=draw_normal(packing.total_frames, case.directions, hidden_size),
    )


def time_backend(backend: Backend, device: torch.device, case: KernelCase) -> float:
    """Return the seconds that `backend` takes for a forward pass and any backward pass.

    It is the shortest of a few repeats, because the first one includes compiling.
    """
    operands, inputs, grad_states = make_random_problem(device, case, _BENCHMARK_LENGTHS)
    durations = []
    for _ in range(_BENCHMARK_REPEATS):
        start = time.perf_counter()
        saved = SavedActivations.allocate(operands, case.needs_backward)
        result = backend.forward(operands, inputs, saved)
        if case.needs_backward:
            result = backend.backward(operands, grad_states, saved).inputs
        result.sum().item()  # This waits until the GPU has finished.
        durations.append(time.perf_counter() - start)
    return min(durations)
