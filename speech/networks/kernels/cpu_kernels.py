"""A recurrent layer's loop over time for the CPU, in functions that numba compiles.

operands.py has the equations, whose letters are used here, and the shapes of the arrays. cpu.py
calls `forward` and `backward`. The other functions each work on one frame of one utterance. They
are written as simple loops over arrays, because numba vectorises those and they allocate no memory.
Constants are cast to the arrays' type, or numba would compute in float64.

A loop that writes one array and reads another must not have `vectorise=True`. The compiler gives it
a vector and a scalar version, and chooses by how close the arrays lie in memory. If it may reorder
the arithmetic, the two round differently, and a resumed run is no longer exact. Such a loop has no
sum over its elements, so it is vectorised without that option too.
"""

import numpy as np
from numpy import ndarray

from speech.jit import compiled
from speech.networks.kernels.cpu_product import PANEL_COLUMNS, copy_row, multiply_by_panels
from speech.networks.kernels.operands import LAYER_NORM_EPSILON

# A state that decays below this becomes zero, because arithmetic on denormal numbers (the floats
# that are closest to zero) is slow.
_SMALLEST_STATE = 1e-20
_MAX_EXPONENT = 36  # Beyond this, sigmoid and tanh are within rounding of their limits.
_EXPONENT_DOUBLINGS = 8  # See `_apply_sigmoid_or_tanh`.


@compiled()
def forward(
    tanh: bool,
    layer_norm: bool,
    reset_gate: bool,
    direction: int,
    utterances: ndarray,
    starts: ndarray,
    lengths: ndarray,
    weight_panels: ndarray,
    bias: ndarray,
    mask: ndarray,
    inputs: ndarray,
    states: ndarray,
    saved_previous_states: ndarray,
    saved_gates: ndarray,
    saved_products: ndarray,
    saved_inverse_stds: ndarray,
) -> None:
    """Run one direction of the cell, and write `states` and the saved activations.

    `utterances` holds positions in the batch, sorted longest first. So the utterances that have
    not ended at a step are the first `active_count`. `starts` and `lengths`, (batch,), give each
    utterance's first row in `inputs` and its number of frames. `weight_panels` is the transpose of
    U, as `cpu_product.arrange_in_panels` returns it. The other arguments are `inputs` (x) and the
    fields of `Cell`, `Operands` and `SavedActivations`.
    """
    weight_set = direction % len(weight_panels)
    _, panel_count, panel_rows, _ = weight_panels.shape
    hidden_size = mask.shape[2]
    gate_size = inputs.shape[2]
    must_save = saved_gates.shape[1] > 0
    must_save_products = saved_products.shape[1] > 0

    # These have one row for each utterance. `product_input` is h in the type of the weights.
    state = np.zeros((len(utterances), hidden_size), mask.dtype)
    product_input = np.zeros((len(utterances), panel_rows), weight_panels.dtype)
    products = np.zeros((len(utterances), panel_count * PANEL_COLUMNS), mask.dtype)
    x = np.empty(gate_size, mask.dtype)
    temporary_gates = np.empty(gate_size, mask.dtype)

    active_count = len(utterances)
    for step in range(lengths[utterances[0]]):
        while lengths[utterances[active_count - 1]] <= step:
            active_count -= 1
        is_odd_step = step % 2 == 1
        multiply_by_panels(
            product_input, weight_panels[weight_set], active_count, products, is_odd_step
        )
        for row in range(active_count):
            utterance = utterances[row]
            time = lengths[utterance] - 1 - step if direction == 1 else step
            frame = starts[utterance] + time
            product = products[row][:gate_size]
            gates = saved_gates[direction, frame] if must_save else temporary_gates

            inverse_std = _apply_layer_norm(product) if layer_norm else 1.0
            copy_row(inputs[frame, weight_set], x)
            if reset_gate:
                _compute_gru_gates(x, product, bias[weight_set], gates)
            else:
                _compute_minimal_gates(tanh, x, product, gates)
            if must_save:
                copy_row(state[row], saved_previous_states[direction, frame])
            if must_save_products:
                copy_row(product, saved_products[direction, frame])
                saved_inverse_stds[direction, frame] = inverse_std

            _update_state(gates, mask[direction, utterance], state[row])
            copy_row(state[row], states[frame, direction])
            copy_row(state[row], product_input[row])


@compiled()
def backward(
    tanh: bool,
    layer_norm: bool,
    reset_gate: bool,
    direction: int,
    utterances: ndarray,
    starts: ndarray,
    lengths: ndarray,
    weight_panels: ndarray,
    mask: ndarray,
    grad_states: ndarray,
    grad_inputs: ndarray,
    grad_products: ndarray,
    saved_previous_states: ndarray,
    saved_gates: ndarray,
    saved_products: ndarray,
    saved_inverse_stds: ndarray,
) -> None:
    """Take the steps of `forward` in reverse, and write `grad_inputs` and `grad_products`.

    Those are the gradients of x and p. Here `weight_panels` holds U itself, not its transpose.
    """
    weight_set = direction % len(weight_panels)
    _, panel_count, panel_rows, _ = weight_panels.shape
    hidden_size = mask.shape[2]
    candidate_uses_tanh = tanh or reset_gate
    transforms_product = reset_gate or layer_norm

    # These have one row for each utterance. `product_input` is the gradient of p in the type of the
    # weights. The next step gives a state two gradients, through p = U h and through z * h.
    product_input = np.zeros((len(utterances), panel_rows), weight_panels.dtype)
    grad_through_product = np.zeros((len(utterances), panel_count * PANEL_COLUMNS), mask.dtype)
    grad_through_update = np.zeros((len(utterances), hidden_size), mask.dtype)
    grad_output = np.empty(hidden_size, mask.dtype)
    previous_state = np.empty(hidden_size, mask.dtype)
    grad_x = np.empty(saved_gates.shape[2], mask.dtype)
    grad_product = np.empty_like(grad_x) if transforms_product else grad_x

    active_count = 0
    for step in range(lengths[utterances[0]] - 1, -1, -1):
        while active_count < len(utterances) and lengths[utterances[active_count]] > step:
            active_count += 1
        for row in range(active_count):
            utterance = utterances[row]
            time = lengths[utterance] - 1 - step if direction == 1 else step
            frame = starts[utterance] + time
            gates = saved_gates[direction, frame]
            copy_row(grad_states[frame, direction], grad_output)
            copy_row(saved_previous_states[direction, frame], previous_state)

            # The state's whole gradient is summed in place, in its row of `grad_through_update`.
            grad_state = grad_through_update[row]
            grad_from_product = grad_through_product[row]
            for k in range(hidden_size):
                grad_state[k] += grad_output[k] + grad_from_product[k]
            utterance_mask = mask[direction, utterance]
            _backpropagate_state_update(
                candidate_uses_tanh, gates, utterance_mask, previous_state, grad_state, grad_x
            )
            if reset_gate:
                _backpropagate_reset_gate(
                    gates, saved_products[direction, frame], grad_x, grad_product
                )
            elif layer_norm:
                normalised = saved_products[direction, frame]
                inverse_std = saved_inverse_stds[direction, frame]
                _layer_norm_backward(grad_x, normalised, inverse_std, grad_product)

            copy_row(grad_x, grad_inputs[direction, frame])
            if transforms_product:
                copy_row(grad_product, grad_products[direction, frame])
            copy_row(grad_product, product_input[row])
        is_odd_step = step % 2 == 1
        multiply_by_panels(
            product_input,
            weight_panels[weight_set],
            active_count,
            grad_through_product,
            is_odd_step,
        )


@compiled(inline=True)
def _compute_minimal_gates(tanh: bool, x: ndarray, product: ndarray, gates: ndarray) -> None:
    """Write the minimal cell's update gate and candidate into the two halves of `gates`."""
    for k in range(len(gates)):
        gates[k] = x[k] + product[k]
    hidden_size = len(gates) // 2
    update = gates[:hidden_size]
    candidate = gates[hidden_size:]
    _apply_sigmoid_or_tanh(update, False)
    if tanh:
        _apply_sigmoid_or_tanh(candidate, True)
    else:
        zero = gates.dtype.type(0)
        for k in range(len(candidate)):
            candidate[k] = zero if candidate[k] < zero else candidate[k]  # A NaN stays a NaN.


@compiled(inline=True)
def _compute_gru_gates(x: ndarray, product: ndarray, bias: ndarray, gates: ndarray) -> None:
    """Write `nn.GRU`'s reset gate, update gate and candidate into `gates`, in that order.

    `bias` is added to `product` in place.
    """
    for k in range(len(gates)):
        product[k] += bias[k]
        gates[k] = x[k] + product[k]
    candidate_start = len(gates) // 3 * 2
    _apply_sigmoid_or_tanh(gates[:candidate_start], False)

    candidate = gates[candidate_start:]
    candidate_x = x[candidate_start:]
    candidate_product = product[candidate_start:]
    for k in range(len(candidate)):
        reset = gates[k]
        candidate[k] = candidate_x[k] + reset * candidate_product[k]
    _apply_sigmoid_or_tanh(candidate, True)


@compiled(inline=True)
def _backpropagate_reset_gate(
    gates: ndarray, product: ndarray, grad_x: ndarray, grad_product: ndarray
) -> None:
    """Write the reset gate's part of `grad_x`, and all of `grad_product`.

    The update gate's and the candidate's parts of `grad_x` must have been written already.
    """
    hidden_size = len(gates) // 3
    one = gates.dtype.type(1)
    reset = gates[:hidden_size]
    grad_candidate = grad_x[2 * hidden_size :]
    candidate_product = product[2 * hidden_size :]
    for k in range(hidden_size):
        grad_x[k] = grad_candidate[k] * candidate_product[k] * reset[k] * (one - reset[k])

    copy_row(grad_x, grad_product)
    grad_candidate_product = grad_product[2 * hidden_size :]
    for k in range(hidden_size):
        grad_candidate_product[k] *= reset[k]


@compiled(inline=True)
def _update_state(gates: ndarray, mask: ndarray, state: ndarray) -> None:
    """Replace `state` by z * state + (1 - z) * c * mask.

    With or without a reset gate, z and c are the last two parts of `gates`.
    """
    hidden_size = len(mask)
    zero = state.dtype.type(0)
    smallest_state = state.dtype.type(_SMALLEST_STATE)
    update = gates[-2 * hidden_size :]
    candidate = gates[-hidden_size:]
    for k in range(hidden_size):
        masked_candidate = candidate[k] * mask[k]
        new_state = masked_candidate + update[k] * (state[k] - masked_candidate)
        state[k] = zero if abs(new_state) < smallest_state else new_state


@compiled(inline=True)
def _backpropagate_state_update(
    tanh: bool,
    gates: ndarray,
    mask: ndarray,
    previous_state: ndarray,
    grad_state: ndarray,
    grad_x: ndarray,
) -> None:
    """Write the update gate's and the candidate's parts of `grad_x`.

    `grad_state` is then replaced by the gradient that the previous state gets through z * h.
    """
    hidden_size = len(mask)
    zero = gates.dtype.type(0)
    one = gates.dtype.type(1)
    update = gates[-2 * hidden_size :]
    candidate = gates[-hidden_size:]
    grad_update = grad_x[-2 * hidden_size :]
    grad_candidate = grad_x[-hidden_size:]
    for k in range(hidden_size):
        z = update[k]
        grad_times_sigmoid_slope = grad_state[k] * z * (one - z)
        grad_update[k] = grad_times_sigmoid_slope * (previous_state[k] - candidate[k] * mask[k])
    for k in range(hidden_size):
        c = candidate[k]
        relu_slope = one if c > zero else zero
        slope = one - c * c if tanh else relu_slope
        grad_candidate[k] = grad_state[k] * (one - update[k]) * mask[k] * slope
    for k in range(hidden_size):
        grad_state[k] *= update[k]


@compiled(vectorise=True)
def _apply_layer_norm(values: ndarray) -> float:
    """Normalise `values` in place, and return 1 / their standard deviation."""
    dtype = values.dtype.type
    total = dtype(0)
    for k in range(len(values)):
        total += values[k]
    mean = dtype(total / len(values))
    squared_deviations = dtype(0)
    for k in range(len(values)):
        squared_deviations += (values[k] - mean) * (values[k] - mean)
    inverse_std = dtype(1 / np.sqrt(squared_deviations / len(values) + LAYER_NORM_EPSILON))
    for k in range(len(values)):
        values[k] = (values[k] - mean) * inverse_std
    return inverse_std


@compiled(inline=True)
def _layer_norm_backward(
    grad: ndarray, normalised: ndarray, inverse_std: float, out: ndarray
) -> None:
    """Write the gradient of a layer norm's input, given `grad` for its output `normalised`."""
    grad_mean, grad_times_output_mean = _average_layer_norm_gradient(grad, normalised)
    for k in range(len(grad)):
        out[k] = (grad[k] - grad_mean - grad_times_output_mean * normalised[k]) * inverse_std


@compiled(vectorise=True)
def _average_layer_norm_gradient(grad: ndarray, normalised: ndarray) -> tuple[float, float]:
    """Return the mean of `grad`, and the mean of `grad * normalised`."""
    dtype = grad.dtype.type
    grad_total = dtype(0)
    grad_times_output_total = dtype(0)
    for k in range(len(grad)):
        grad_total += grad[k]
        grad_times_output_total += grad[k] * normalised[k]
    return dtype(grad_total / len(grad)), dtype(grad_times_output_total / len(grad))


@compiled(vectorise=True)
def _apply_sigmoid_or_tanh(values: ndarray, tanh: bool) -> None:
    """Apply tanh or the sigmoid in place, without calling `exp`, which numba cannot vectorise.

    Both are gain / (1 + exp(-gain * v)) - (gain - 1), where gain is 2 for tanh and 1 for sigmoid.
    The exponent is first divided by 2**8, so that a short Taylor series gives expm1 = exp - 1. It
    is then doubled 8 times with expm1(2 x) = expm1(x) * (expm1(x) + 2), which loses no digits.
    """
    dtype = values.dtype.type
    gain = dtype(2 if tanh else 1)
    one = dtype(1)
    two = dtype(2)
    limit = dtype(_MAX_EXPONENT)
    for k in range(len(values)):
        exponent = -gain * values[k]
        if exponent < -limit:  # With comparisons, a NaN stays a NaN.
            exponent = -limit
        elif exponent > limit:
            exponent = limit
        x = exponent * dtype(1 / 2**_EXPONENT_DOUBLINGS)
        higher_order_terms = dtype(1 / 24) + x * (
            dtype(1 / 120) + x * (dtype(1 / 720) + x * dtype(1 / 5040))
        )
        expm1 = x * (one + x * (dtype(1 / 2) + x * (dtype(1 / 6) + x * higher_order_terms)))
        for _ in range(_EXPONENT_DOUBLINGS):
            expm1 *= expm1 + two
        values[k] = gain / (two + expm1) - (gain - one)
