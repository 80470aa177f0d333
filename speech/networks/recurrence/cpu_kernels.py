"""The loops behind the CPU backend, written so that numba vectorises them.

`forward` and `backward` each take one direction of the utterances in `rows`, longest first.
Shapes and equations are in `tape.py`.
"""

import numpy as np
from numpy import ndarray

from speech.networks.recurrence.tape import LAYER_NORM_EPSILON
from speech.runtime.compiled import compiled

TILE_ROWS, TILE_COLUMNS = 4, 3  # Twelve sums and their operands fill 16 vector registers.
_NEGLIGIBLE = 1e-20  # A decaying state is cut to zero before it turns denormal, which is slow.


@compiled(vectorise=True)
def _multiply(left: ndarray, right: ndarray, rows: int, out: ndarray) -> None:
    """out[:rows] = left[:rows] @ right.T, for arrays padded to whole tiles."""
    zero = out.dtype.type(0)
    for j in range(0, len(right), TILE_COLUMNS):
        u, v, w = right[j], right[j + 1], right[j + 2]
        for i in range(0, rows, TILE_ROWS):
            a, b, c, d = left[i], left[i + 1], left[i + 2], left[i + 3]
            au = av = aw = bu = bv = bw = cu = cv = cw = du = dv = dw = zero
            for k in range(len(u)):
                au, av, aw = au + a[k] * u[k], av + a[k] * v[k], aw + a[k] * w[k]
                bu, bv, bw = bu + b[k] * u[k], bv + b[k] * v[k], bw + b[k] * w[k]
                cu, cv, cw = cu + c[k] * u[k], cv + c[k] * v[k], cw + c[k] * w[k]
                du, dv, dw = du + d[k] * u[k], dv + d[k] * v[k], dw + d[k] * w[k]
            out[i, j], out[i, j + 1], out[i, j + 2] = au, av, aw
            out[i + 1, j], out[i + 1, j + 1], out[i + 1, j + 2] = bu, bv, bw
            out[i + 2, j], out[i + 2, j + 1], out[i + 2, j + 2] = cu, cv, cw
            out[i + 3, j], out[i + 3, j + 1], out[i + 3, j + 2] = du, dv, dw


@compiled(vectorise=True)
def _squash(values: ndarray, tanh: bool) -> None:
    """Sigmoid or tanh in place, good to 1e-12. A call to `exp` would not be vectorised."""
    gain = 2.0 if tanh else 1.0
    for k in range(len(values)):
        x = -gain * values[k]
        x = (-36.0 if x < -36.0 else 36.0 if x > 36.0 else x) / 256
        high = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040))
        power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * high)))
        for _ in range(8):  # exp(256 x) is exp(x) squared eight times.
            power *= power
        values[k] = gain / (1 + power) - (gain - 1)


@compiled(vectorise=True)
def _copy(source: ndarray, target: ndarray) -> None:
    for k in range(min(len(source), len(target))):
        target[k] = source[k]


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
    _copy(grad, grad_product)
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
    state = np.zeros((len(rows) + TILE_ROWS, weight.shape[2]), weight.dtype)
    recurrent = np.zeros((len(state), weight.shape[1]), weight.dtype)
    unkept_gates = np.empty(width, weight.dtype)
    live = len(rows)
    for time in range(lengths[rows[0]]):
        while lengths[rows[live - 1]] <= time:
            live -= 1
        _multiply(state, weight[own], live, recurrent)
        for i in range(live):
            row = rows[i]
            frame = starts[row] + (lengths[row] - 1 - time if direction else time)
            product = recurrent[i][:width]
            gate = gates[direction, frame] if keep else unkept_gates
            scale = _normalise(product) if layer_norm else 1.0
            if reset_gate:
                _full_gates(inputs[frame, own], product, bias[own], gate)
            else:
                _minimal_gates(tanh, inputs[frame, own], product, gate)
            if keep:
                _copy(state[i], previous[direction, frame])
            if products.shape[1]:
                _copy(product, products[direction, frame])
                scales[direction, frame] = scale
            _blend(gate, mask[direction, row], state[i])
            _copy(state[i], states[frame, direction])


@compiled(vectorise=True)
def backward(
    tanh: bool, layer_norm: bool, reset_gate: bool,
    direction: int, rows: ndarray, starts: ndarray, lengths: ndarray,
    weight: ndarray, mask: ndarray, grad_states: ndarray,
    grad_inputs: ndarray, grad_products: ndarray,
    previous: ndarray, gates: ndarray, products: ndarray, scales: ndarray,
) -> None:  # fmt: skip
    own, hidden = direction % len(weight), mask.shape[2]
    grad_recurrent = np.zeros((len(rows) + TILE_ROWS, weight.shape[2]), weight.dtype)
    through_weight = np.zeros((len(grad_recurrent), weight.shape[1]), weight.dtype)
    through_update = np.zeros((len(rows), hidden), weight.dtype)
    live = 0
    for time in range(lengths[rows[0]] - 1, -1, -1):
        while live < len(rows) and lengths[rows[live]] > time:
            live += 1
        for i in range(live):
            row = rows[i]
            frame = starts[row] + (lengths[row] - 1 - time if direction else time)
            at = direction, frame
            grad_state, incoming = through_update[i], grad_states[frame, direction]
            carried, grad = through_weight[i], grad_inputs[at]
            for k in range(hidden):
                grad_state[k] += incoming[k] + carried[k]
            curved = tanh or reset_gate
            _blend_back(curved, gates[at], mask[direction, row], previous[at], grad_state, grad)
            if reset_gate:
                _reset_back(gates[at], products[at], grad, grad_products[at])
            elif layer_norm:
                _normalise_back(grad, products[at], scales[at], grad_products[at])
            _copy(grad_products[at], grad_recurrent[i])
        _multiply(grad_recurrent, weight[own], live, through_weight)
