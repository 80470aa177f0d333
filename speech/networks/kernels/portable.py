"""The minimal GRU's loop over time in plain torch operations, for any device.

Each step of the loop computes one frame of both directions of every *active* utterance, which is
one that has not ended. operands.py has the equations and explains the shapes.
"""

import numpy as np
import torch
from torch import Tensor

from speech.networks.kernels.operands import (
    LAYER_NORM_EPSILON,
    Gradients,
    Operands,
    SavedActivations,
)
from speech.networks.packing import Packing


def forward(operands: Operands, inputs: Tensor, saved: SavedActivations) -> Tensor:
    """Return the states, (total_frames, directions, hidden_size), and fill `saved`."""
    cell = operands.cell
    steps = _TimeSteps(operands.packing, operands.directions)
    transposed_weight = operands.weight.mT.contiguous().expand(operands.directions, -1, -1)
    mask = operands.mask[:, steps.longest_first]
    inputs_by_direction = inputs.transpose(0, 1).expand(operands.directions, -1, -1)
    # `gates_by_step` starts as a copy of x. Each step overwrites its part with z and c.
    gates_by_step = steps.split(inputs_by_direction)

    states = []
    previous_states = []
    products = []
    inverse_stds = []
    state = torch.zeros_like(mask)  # (directions, batch, hidden_size)
    for gates, active_count in zip(gates_by_step, steps.active_counts, strict=True):
        state = state[:, :active_count]
        previous_states.append(state)
        product = torch.bmm(state, transposed_weight)
        if cell.layer_norm:
            product, _, inverse_std = torch.native_layer_norm(
                product, product.shape[-1:], None, None, LAYER_NORM_EPSILON
            )
            if saved.are_needed:
                products.append(product)
                inverse_stds.append(inverse_std[..., 0])
        gates.add_(product)
        update_gate, candidate = gates.chunk(2, dim=-1)
        update_gate = update_gate.sigmoid_()
        candidate = candidate.tanh_() if cell.tanh else candidate.relu_()
        # lerp(c, h, z) is z * h + (1 - z) * c.
        state = torch.lerp(candidate * mask[:, :active_count], state, update_gate)
        states.append(state)

    if saved.are_needed:
        steps.join(previous_states, out=saved.previous_states)
        steps.join(gates_by_step, out=saved.gates)
        if cell.layer_norm:
            steps.join(products, out=saved.products)
            steps.join(inverse_stds, out=saved.inverse_stds)
    packed_states = operands.allocate_states()
    steps.join(states, out=packed_states.transpose(0, 1))
    return packed_states


def backward(operands: Operands, grad_states: Tensor, saved: SavedActivations) -> Gradients:
    """Return the gradients of x and p, by backpropagation through time."""
    cell = operands.cell
    steps = _TimeSteps(operands.packing, operands.directions)
    weight = operands.weight.expand(operands.directions, -1, -1)
    mask = operands.mask[:, steps.longest_first]
    grad_outputs = steps.split(grad_states.transpose(0, 1))
    previous_states = steps.split(saved.previous_states)
    gates = steps.split(saved.gates)
    products = steps.split(saved.products) if cell.layer_norm else []
    inverse_stds = steps.split(saved.inverse_stds) if cell.layer_norm else []

    grad_inputs = []
    grad_products = []
    grad_from_later_steps = torch.zeros_like(mask)
    for step in reversed(range(len(steps.active_counts))):
        active_count = steps.active_counts[step]
        active_mask = mask[:, :active_count]
        update_gate, candidate = gates[step].chunk(2, dim=-1)
        grad_state = grad_from_later_steps[:, :active_count] + grad_outputs[step]

        grad_masked_candidate = grad_state * (1 - update_gate)  # The gradient of c * m.
        # `grad_update` and `grad_candidate` are the gradients of z and c before their activations.
        state_minus_candidate = previous_states[step] - candidate * active_mask
        grad_update = grad_masked_candidate * update_gate * state_minus_candidate
        activation_slope = 1 - candidate.square() if cell.tanh else candidate > 0
        grad_candidate = grad_masked_candidate * active_mask * activation_slope
        grad_input = torch.cat([grad_update, grad_candidate], dim=-1)
        grad_inputs.append(grad_input)

        grad_product = grad_input
        if cell.layer_norm:
            grad_product = _layer_norm_backward(grad_input, products[step], inverse_stds[step])
            grad_products.append(grad_product)
        # The previous state h gets a gradient through the term z * h, and through p = U h.
        grad_from_later_steps[:, :active_count] = torch.baddbmm(
            grad_state * update_gate, grad_product, weight
        )

    gradients = Gradients.allocate(cell, saved)
    steps.join(grad_inputs[::-1], out=gradients.inputs)
    if cell.layer_norm:
        steps.join(grad_products[::-1], out=gradients.products)
    return gradients


def _layer_norm_backward(grad: Tensor, normalised: Tensor, inverse_std: Tensor) -> Tensor:
    """Return the gradient of a layer norm's input, given `grad` for its output `normalised`."""
    through_mean = grad.mean(-1, keepdim=True)
    through_variance = normalised * (grad * normalised).mean(-1, keepdim=True)
    return (grad - through_mean - through_variance) * inverse_std[..., None]


class _TimeSteps:
    """Rearranges packed frames into the steps of the loop, and back.

    Utterances are sorted longest first. The ones that are still active at a step, because they
    have not ended, are then the first `active_counts[step]`.
    """

    def __init__(self, packing: Packing, directions: int) -> None:
        longest_first = np.argsort(-packing.lengths, kind="stable")
        starts = packing.starts[longest_first]
        lengths = packing.lengths[longest_first]
        is_active = np.arange(lengths[0])[:, None] < lengths  # (steps, batch)
        step, utterance = np.nonzero(is_active)  # Both are (total_frames,), ordered by step.
        forward_frames = starts[utterance] + step
        backward_frames = starts[utterance] + lengths[utterance] - 1 - step
        # The packed rows in the order in which the loop visits them, (directions, total_frames).
        frames = np.stack([forward_frames, backward_frames])[:directions]

        self.active_counts: list[int] = np.bincount(step).tolist()
        self.longest_first = packing.to_device(longest_first)
        self._frame_index = packing.to_device(frames)
        self._direction_index = torch.arange(directions, device=packing.device)[:, None]

    def split(self, packed: Tensor) -> list[Tensor]:
        """Copy (directions, total_frames, ...) into a (directions, active_count, ...) per step."""
        in_step_order = packed[self._direction_index, self._frame_index]
        return list(in_step_order.split(self.active_counts, dim=1))

    def join(self, by_step: list[Tensor], out: Tensor) -> None:
        """Undo `split`, and write the result into `out`."""
        out[self._direction_index, self._frame_index] = torch.cat(by_step, dim=1)
