"""The loops behind the CPU backend, written so that numba vectorises them.

`forward` and `backward` each take one direction of the utterances in `rows`, longest first.
Shapes and equations are in `tape.py`.
"""

import numpy as np
from numpy import ndarray

from speech.jit import compiled
from speech.networks.kernels.cpu_product import PANEL, convert, multiply
from speech.networks.kernels.operands import LAYER_NORM_EPSILON

_NEGLIGIBLE = 1e-20  # A decaying state is cut to zero before it turns denormal, which is slow.


@compiled(vectorise=True)
def _squash(values: ndarray, tanh: bool) -> None:
    """Sigmoid or tanh in place. A call to `exp` would not be vectorised.

    With g(x) = exp(x) - 1, g(2 x) = g(x) * (g(x) + 2), which loses no digits as it is repeated.
    """
    real = values.dtype.type
    gain, one, two, limit = real(2 if tanh else 1), real(1), real(2), real(36)
    for k in range(len(values)):
        x = -gain * values[k]
        x = (-limit if x < -limit else limit if x > limit else x) * real(1 / 256)
        high = real(1 / 24) + x * (real(1 / 120) + x * (real(1 / 720) + x * real(1 / 5040)))
        grown = x * (one + x * (real(1 / 2) + x * (real(1 / 6) + x * high)))
        for _ in range(8):
            grown *= grown + two
        values[k] = gain / (two + grown) - (gain - one)


@compiled(vectorise=True)
def _normalise(product: ndarray) -> float:
    mean = variance = product.dtype.type(0)
    for k in range(len(product)):
        mean += product[k]
    mean = product.dtype.type(mean / len(product))
    for k in range(len(product)):
        variance += (product[k] - mean) * (product[k] - mean)
    scale = product.dtype.type(1 / np.sqrt(variance / len(product) + LAYER_NORM_EPSILON))
    for k in range(len(product)):
        product[k] = (product[k] - mean) * scale
    return scale


@compiled(vectorise=True)
def _normalise_back(grad: ndarray, normalised: ndarray, scale: float, out: ndarray) -> None:
    mean = along = grad.dtype.type(0)
    for k in range(len(grad)):
        mean += grad[k]
        along += grad[k] * normalised[k]
    mean, along = grad.dtype.type(mean / len(grad)), grad.dtype.type(along / len(grad))
    for k in range(len(grad)):
        out[k] = (grad[k] - mean - along * normalised[k]) * scale


@compiled(vectorise=True)
def _minimal_gates(tanh: bool, x: ndarray, product: ndarray, gates: ndarray) -> None:
    for k in range(len(gates)):
        gates[k] = x[k] + product[k]
    update, candidate = gates[: len(gates) // 2], gates[len(gates) // 2 :]
    _squash(update, False)
    if tanh:
        _squash(candidate, True)
    else:
        zero = gates.dtype.type(0)
        for k in range(len(candidate)):
            candidate[k] = zero if candidate[k] < zero else candidate[k]


@compiled(vectorise=True)
def _full_gates(x: ndarray, product: ndarray, bias: ndarray, gates: ndarray) -> None:
    """Reset, update and candidate, in the order of `torch.nn.GRU`."""
    for k in range(len(gates)):
        product[k] += bias[k]
        gates[k] = x[k] + product[k]
    split = len(gates) // 3 * 2
    _squash(gates[:split], False)
    candidate, x, product = gates[split:], x[split:], product[split:]
    for k in range(len(candidate)):
        candidate[k] = x[k] + gates[k] * product[k]
    _squash(candidate, True)


@compiled(vectorise=True)
def _reset_back(gates: ndarray, product: ndarray, grad: ndarray, grad_product: ndarray) -> None:
    hidden = len(gates) // 3
    one, grad_candidate, product = gates.dtype.type(1), grad[2 * hidden :], product[2 * hidden :]
    for k in range(hidden):
        grad[k] = grad_candidate[k] * product[k] * gates[k] * (one - gates[k])
    convert(grad, grad_product)
    grad_product = grad_product[2 * hidden :]
    for k in range(hidden):
        grad_product[k] *= gates[k]


@compiled(vectorise=True)
def _blend(gates: ndarray, mask: ndarray, state: ndarray) -> None:
    hidden, zero = len(mask), state.dtype.type(0)
    update, candidate = gates[-2 * hidden :], gates[-hidden:]
    negligible = state.dtype.type(_NEGLIGIBLE)
    for k in range(hidden):
        new = candidate[k] * mask[k]
        new += update[k] * (state[k] - new)
        state[k] = zero if abs(new) < negligible else new


@compiled(vectorise=True)
def _blend_back(
    tanh: bool, gates: ndarray, mask: ndarray, previous: ndarray, grad_state: ndarray, grad: ndarray
) -> None:
    """Fill in the update and candidate parts of `grad`, and pass `grad_state` one step back."""
    hidden, zero, one = len(mask), gates.dtype.type(0), gates.dtype.type(1)
    update, candidate = gates[-2 * hidden :], gates[-hidden:]
    grad_update, grad_candidate = grad[-2 * hidden :], grad[-hidden:]
    for k in range(hidden):
        z = update[k]
        grad_update[k] = grad_state[k] * z * (one - z) * (previous[k] - candidate[k] * mask[k])
    for k in range(hidden):
        c = candidate[k]
        slope = one - c * c if tanh else one if c > zero else zero
        grad_candidate[k] = grad_state[k] * (one - update[k]) * mask[k] * slope
    for k in range(hidden):
        grad_state[k] *= update[k]


@compiled(vectorise=True)
def forward(
    tanh: bool, layer_norm: bool, reset_gate: bool,
    direction: int, rows: ndarray, starts: ndarray, lengths: ndarray,
    weight: ndarray, bias: ndarray, mask: ndarray, inputs: ndarray, states: ndarray,
    previous: ndarray, gates: ndarray, products: ndarray, scales: ndarray,
) -> None:  # fmt: skip
    own = direction % len(weight)
    width, keep = inputs.shape[2], gates.shape[1] > 0
    state = np.zeros((len(rows), mask.shape[2]), mask.dtype)
    staged = np.zeros((len(rows), weight.shape[2]), weight.dtype)
    recurrent = np.zeros((len(rows), weight.shape[1] * PANEL), mask.dtype)
    x, unkept_gates = np.empty(width, mask.dtype), np.empty(width, mask.dtype)
    live = len(rows)
    for time in range(lengths[rows[0]]):
        while lengths[rows[live - 1]] <= time:
            live -= 1
        multiply(staged, weight[own], live, recurrent, time % 2 == 1)
        for i in range(live):
            row = rows[i]
            frame = starts[row] + (lengths[row] - 1 - time if direction else time)
            product = recurrent[i][:width]
            gate = gates[direction, frame] if keep else unkept_gates
            scale = _normalise(product) if layer_norm else 1.0
            convert(inputs[frame, own], x)
            if reset_gate:
                _full_gates(x, product, bias[own], gate)
            else:
                _minimal_gates(tanh, x, product, gate)
            if keep:
                convert(state[i], previous[direction, frame])
            if products.shape[1]:
                convert(product, products[direction, frame])
                scales[direction, frame] = scale
            _blend(gate, mask[direction, row], state[i])
            convert(state[i], states[frame, direction])
            convert(state[i], staged[i])


@compiled(vectorise=True)
def backward(
    tanh: bool, layer_norm: bool, reset_gate: bool,
    direction: int, rows: ndarray, starts: ndarray, lengths: ndarray,
    weight: ndarray, mask: ndarray, grad_states: ndarray,
    grad_inputs: ndarray, grad_products: ndarray,
    previous: ndarray, gates: ndarray, products: ndarray, scales: ndarray,
) -> None:  # fmt: skip
    own, hidden = direction % len(weight), mask.shape[2]
    staged = np.zeros((len(rows), weight.shape[2]), weight.dtype)
    through_weight = np.zeros((len(rows), weight.shape[1] * PANEL), mask.dtype)
    through_update = np.zeros((len(rows), hidden), mask.dtype)
    incoming, before = np.empty(hidden, mask.dtype), np.empty(hidden, mask.dtype)
    grad = np.empty(gates.shape[2], mask.dtype)
    grad_product = np.empty_like(grad) if reset_gate or layer_norm else grad
    live = 0
    for time in range(lengths[rows[0]] - 1, -1, -1):
        while live < len(rows) and lengths[rows[live]] > time:
            live += 1
        for i in range(live):
            row = rows[i]
            frame = starts[row] + (lengths[row] - 1 - time if direction else time)
            at = direction, frame
            grad_state, carried = through_update[i], through_weight[i]
            convert(grad_states[frame, direction], incoming)
            convert(previous[at], before)
            for k in range(hidden):
                grad_state[k] += incoming[k] + carried[k]
            _blend_back(
                tanh or reset_gate, gates[at], mask[direction, row], before, grad_state, grad
            )
            if reset_gate:
                _reset_back(gates[at], products[at], grad, grad_product)
            elif layer_norm:
                _normalise_back(grad, products[at], scales[at], grad_product)
            convert(grad, grad_inputs[at])
            if reset_gate or layer_norm:
                convert(grad_product, grad_products[at])
            convert(grad_product, staged[i])
        multiply(staged, weight[own], live, through_weight, time % 2 == 1)
