"""The recurrence on the CPU: compiled loops, with whole sequences dealt out to threads.

Sequences do not depend on each other, so the threads never meet between frames.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.networks.recurrence import cpu_kernels
from speech.networks.recurrence.cpu_kernels import TILE_COLUMNS, TILE_ROWS
from speech.networks.recurrence.tape import Operands, Tape
from speech.networks.recurrence.threads import run_jobs

_VECTOR = 16  # Rows padded to this length need no scalar tail in a product.


def forward(operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
    states = operands.new_states()
    tensors = _padded(operands.weight), operands.bias, operands.mask, inputs, states, *tape
    _run(cpu_kernels.forward, operands, tensors)
    return states


def backward(operands: Operands, grad_states: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    gradients = tape.new_gradients(operands.cell)
    tensors = _padded(operands.weight.mT), operands.mask, grad_states, *gradients, *tape
    _run(cpu_kernels.backward, operands, tensors)
    return gradients


def _padded(weight: Tensor) -> Tensor:
    _, outputs, inputs = weight.shape
    return functional.pad(weight, (0, -inputs % _VECTOR, 0, -outputs % TILE_COLUMNS)).contiguous()


def _run(kernel: Callable[..., None], operands: Operands, tensors: tuple[Tensor, ...]) -> None:
    packing, directions = operands.packing, len(operands.mask)
    threads = torch.get_num_threads()
    longest_first = np.argsort(-packing.lengths, kind="stable")
    groups = max(1, min(threads // directions, packing.batch // TILE_ROWS))
    arrays = [tensor.numpy() for tensor in tensors]

    def run_job(job: int) -> None:
        group, direction = divmod(job, directions)
        rows = longest_first[group::groups].copy()
        kernel(*operands.cell, direction, rows, packing.starts, packing.lengths, *arrays)

    run_jobs(run_job, groups * directions, threads)
