"""Run a recurrent layer's loop over time on the CPU, in threads that call cpu_kernels.py.

operands.py has the equations, whose letters are used here. `arrange_in_panels` puts the weights in
the memory layout that the kernels' matrix product reads.

A job is one direction of some whole utterances. Jobs do not depend on each other, so the threads
never wait for each other between frames.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from speech.jit import run_in_parallel
from speech.networks.kernels import cpu_kernels
from speech.networks.kernels.cpu_product import TILE_ROWS, arrange_in_panels, view_as_array
from speech.networks.kernels.operands import Gradients, Operands, SavedActivations


def forward(operands: Operands, inputs: Tensor, saved: SavedActivations) -> Tensor:
    """Return the states, (total_frames, directions, hidden_size), and fill `saved`."""
    states = operands.allocate_states()
    weight_panels = arrange_in_panels(operands.weight.mT, operands.product_dtype)
    tensors = [weight_panels, operands.bias, operands.mask, inputs, states, *saved]
    _run_in_threads(cpu_kernels.forward, operands, tensors)
    return states


def backward(operands: Operands, grad_states: Tensor, saved: SavedActivations) -> Gradients:
    """Return the gradients of x and p, by backpropagation through time."""
    gradients = Gradients.allocate(operands.cell, saved)
    weight_panels = arrange_in_panels(operands.weight, operands.product_dtype)
    tensors = [weight_panels, operands.mask, grad_states, *gradients, *saved]
    _run_in_threads(cpu_kernels.backward, operands, tensors)
    return gradients


def _run_in_threads(
    kernel: Callable[..., None], operands: Operands, tensors: Sequence[Tensor]
) -> None:
    """Divide the batch into jobs, and call `kernel` once for each.

    `kernel` is `cpu_kernels.forward` or `backward`. Its first arguments are the fields of the cell
    and the description of the job. `tensors` are the remaining ones, in order.
    """
    packing = operands.packing
    thread_count = torch.get_num_threads()
    # The matrix product takes TILE_ROWS utterances at once, so a smaller group is inefficient.
    max_groups = min(thread_count // operands.directions, packing.batch_size // TILE_ROWS)
    group_count = max(1, max_groups)
    longest_first = np.argsort(-packing.lengths, kind="stable")
    arrays = [view_as_array(tensor) for tensor in tensors]

    def run_job(job: int) -> None:
        group, direction = divmod(job, operands.directions)
        # Taking every n-th utterance gives the groups similar numbers of frames.
        utterances = longest_first[group::group_count].copy()
        kernel(*operands.cell, direction, utterances, packing.starts, packing.lengths, *arrays)

    run_in_parallel(run_job, group_count * operands.directions, thread_count)
