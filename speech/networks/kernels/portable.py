"""The minimal cell in torch operations, for any device. Both directions share one loop."""

import numpy as np
import torch
from torch import Tensor

from speech.networks.kernels.operands import LAYER_NORM_EPSILON, Operands, Tape
from speech.networks.packing import Packing


class _Steps:
    """Frames in the order they are visited: longest utterance first, so live rows are a prefix."""

    def __init__(self, packing: Packing, directions: int) -> None:
        order = np.argsort(-packing.lengths, kind="stable")
        starts, lengths = packing.starts[order], packing.lengths[order]
        time, row = np.nonzero(np.arange(lengths[0])[:, None] < lengths)
        frames = np.stack([starts[row] + time, starts[row] + lengths[row] - 1 - time])
        self.live_rows: list[int] = np.bincount(time).tolist()
        self.order = packing.on_device(order)
        self._frames = packing.on_device(frames[:directions])
        self._direction = torch.arange(directions, device=packing.device)[:, None]

    def split(self, values: Tensor) -> list[Tensor]:
        """(directions, frames, ...) -> one (directions, live rows, ...) for each step."""
        return list(values[self._direction, self._frames].split(self.live_rows, dim=1))

    def join(self, steps: list[Tensor], into: Tensor) -> None:
        into[self._direction, self._frames] = torch.cat(steps, dim=1)


def forward(operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
    cell, directions = operands.cell, len(operands.mask)
    steps = _Steps(operands.packing, directions)
    weight = operands.weight.mT.contiguous().expand(directions, -1, -1)
    mask = operands.mask[:, steps.order]
    state = torch.zeros_like(mask)
    # `split` copies, so each step turns its own inputs into gates in place.
    gates = steps.split(inputs.transpose(0, 1).expand(directions, -1, -1))
    states, previous, products, scales = [], [], [], []
    for gate, live in zip(gates, steps.live_rows, strict=True):
        state = state[:, :live]
        previous.append(state)
        product = torch.bmm(state, weight)
        if cell.layer_norm:
            product, _, scale = torch.native_layer_norm(
                product, product.shape[-1:], None, None, LAYER_NORM_EPSILON
            )
            if tape.keeps:
                products.append(product)
                scales.append(scale[..., 0])
        update, candidate = gate.add_(product).chunk(2, dim=-1)
        candidate = candidate.tanh_() if cell.tanh else candidate.relu_()
        state = torch.lerp(candidate * mask[:, :live], state, update.sigmoid_())
        states.append(state)

    for recorded, into in zip((previous, gates, products, scales), tape, strict=True):
        if into.shape[1]:
            steps.join(recorded, into)
    result = operands.new_states()
    steps.join(states, result.transpose(0, 1))
    return result


def backward(operands: Operands, grad_states: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    cell, directions = operands.cell, len(operands.mask)
    steps = _Steps(operands.packing, directions)
    weight = operands.weight.expand(directions, -1, -1)
    mask = operands.mask[:, steps.order]
    incoming, previous, gates = map(
        steps.split, (grad_states.transpose(0, 1), tape.previous, tape.gates)
    )
    products, scales = map(steps.split, tape[2:]) if cell.layer_norm else ([], [])
    carried = torch.zeros_like(mask)
    grad_inputs, grad_products = [], []
    for step, live in reversed(list(enumerate(steps.live_rows))):
        grad_state = carried[:, :live] + incoming[step]
        update, candidate = gates[step].chunk(2, dim=-1)
        slope = 1 - candidate.square() if cell.tanh else candidate > 0
        grad_new = grad_state * (1 - update)
        grad_update = grad_new * update * (previous[step] - candidate * mask[:, :live])
        grad = torch.cat([grad_update, grad_new * mask[:, :live] * slope], dim=-1)
        grad_inputs.append(grad)
        if cell.layer_norm:
            along = products[step] * (grad * products[step]).mean(-1, keepdim=True)
            grad = (grad - grad.mean(-1, keepdim=True) - along) * scales[step][..., None]
            grad_products.append(grad)
        carried[:, :live] = torch.baddbmm(grad_state * update, grad, weight)

    result = tape.new_gradients(cell)
    steps.join(grad_inputs[::-1], result[0])
    if cell.layer_norm:
        steps.join(grad_products[::-1], result[1])
    return result
