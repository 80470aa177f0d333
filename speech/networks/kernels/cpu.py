"""The recurrence on the CPU: compiled loops, with whole sequences dealt out to threads.

Sequences do not depend on each other, so the threads never meet between frames.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from speech.jit import run_in_parallel
from speech.networks.kernels import cpu_kernels
from speech.networks.kernels.cpu_product import ROWS, as_array, in_panels
from speech.networks.kernels.operands import Operands, Tape


def forward(operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
    states = operands.new_states()
    weight = in_panels(operands.weight.mT, operands.product_dtype)
    tensors = weight, operands.bias, operands.mask, inputs, states, *tape
    _run(cpu_kernels.forward, operands, tensors)
    return states


def backward(operands: Operands, grad_states: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    gradients = tape.new_gradients(operands.cell)
    weight = in_panels(operands.weight, operands.product_dtype)
    tensors = weight, operands.mask, grad_states, *gradients, *tape
    _run(cpu_kernels.backward, operands, tensors)
    return gradients


def _run(kernel: Callable[..., None], operands: Operands, tensors: tuple[Tensor, ...]) -> None:
    packing, directions = operands.packing, len(operands.mask)
    threads = torch.get_num_threads()
    longest_first = np.argsort(-packing.lengths, kind="stable")
    groups = max(1, min(threads // directions, packing.batch // ROWS))
    arrays = [as_array(tensor) for tensor in tensors]

    def run_job(job: int) -> None:
        group, direction = divmod(job, directions)
        rows = longest_first[group::groups].copy()
        kernel(*operands.cell, direction, rows, packing.starts, packing.lengths, *arrays)

    run_in_parallel(run_job, groups * directions, threads)
