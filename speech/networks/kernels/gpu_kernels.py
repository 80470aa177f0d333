"""The Triton kernels for one time step of the minimal GRU, forward and backward.

operands.py has the equations, whose letters are used here.

A launch runs many *programs*, parallel instances of the kernel. Each computes a *tile*: one
direction of TILE_ROWS utterances and TILE_UNITS hidden units. That spreads the recurrent weights
over the whole GPU. Programs never wait for each other, and see each other's results only in the
next launch. Layer norm needs sums over all the units, so with it a step takes two launches.

A CUDA graph replays its launches with fixed arguments. So both kernels take only buffers that
gpu.py keeps, and read everything that differs from call to call from one of them:

    table       int64: the time step, tensors' addresses and utterances' positions. See TABLE_*.
    weight      U, transposed in the forward pass
    mask        (directions, rows, PADDED), the dropout mask m
    exchange    (2, directions, rows, 2 * PADDED), what one step passes to the next. A step reads
                one half and writes the other, and the next step does the opposite.
    scratch     (directions, rows, 2 * PADDED), what a program keeps for its own next launch
    tile_sums   (directions, rows, 2, SUM_SLOTS), each tile's two sums for the layer norm

The buffers are padded with zeros from HIDDEN to PADDED units, and to a whole number of tiles of
rows. The number of rows comes from the grid, so one compiled kernel works for any batch size.

The arguments in capitals are fixed when a kernel is compiled:

    HIDDEN, PADDED            the hidden size, without and with padding
    SUM_SLOTS                 the number of tiles across the units, rounded up to a power of two
    DIRECTIONS, WEIGHT_SETS   as in operands.py
    DOT_BLOCK                 how many terms of a matrix product's sums one tl.dot adds
    DOT_PRECISION             tl.dot's `input_precision`
    TANH                      whether the candidate uses tanh in place of relu
    PHASE                     WHOLE_STEP, or with layer norm BEFORE_NORM and then AFTER_NORM
    SAVE_ACTIVATIONS          whether to store what the backward pass needs

In both kernels, `is_valid` is false at padded units and at utterances that have no frame at this
step. `saved_row` is the frame's row in a tensor of (directions * total_frames, ...).
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from speech.networks.kernels import operands

# These are the smallest sizes that tl.dot accepts.
TILE_ROWS = constexpr(16)
TILE_UNITS = constexpr(16)

# The values of PHASE.
WHOLE_STEP = constexpr(0)
BEFORE_NORM = constexpr(1)
AFTER_NORM = constexpr(2)

# Positions in `table`.
TABLE_FIRST_STEP = constexpr(0)  # The time step at which this replay of the graph begins.
TABLE_TOTAL_FRAMES = constexpr(1)
TABLE_ADDRESSES = constexpr(2)  # The addresses of up to seven float32 tensors.
TABLE_STARTS = constexpr(9)  # Every row's first packed frame, and after those every row's length.

# The order of the addresses in `table`. The first two differ between the two kernels.
INPUTS = constexpr(0)
STATES = constexpr(1)
GRAD_STATES = constexpr(0)
GRAD_INPUTS = constexpr(1)
SAVED_PREVIOUS_STATES = constexpr(2)
SAVED_GATES = constexpr(3)
SAVED_PRODUCTS = constexpr(4)
SAVED_INVERSE_STDS = constexpr(5)
GRAD_PRODUCTS = constexpr(6)

LAYER_NORM_EPSILON = constexpr(operands.LAYER_NORM_EPSILON)


@triton.jit(do_not_specialize=["step_in_graph"])
def forward_step(
    step_in_graph: tl.int32,
    table: tensor,
    weight: tensor,
    mask: tensor,
    exchange: tensor,
    scratch: tensor,
    tile_sums: tensor,
    HIDDEN: constexpr,
    PADDED: constexpr,
    SUM_SLOTS: constexpr,
    DIRECTIONS: constexpr,
    WEIGHT_SETS: constexpr,
    DOT_BLOCK: constexpr,
    DOT_PRECISION: constexpr,
    TANH: constexpr,
    PHASE: constexpr,
    SAVE_ACTIVATIONS: constexpr,
) -> None:
    """Compute this program's tile of the next state.

    `weight` is (weight_sets, PADDED, 2 * PADDED). `exchange` carries h from step to step, and
    `scratch` holds p between the two launches of a step with layer norm.
    """
    step = tl.load(table + TABLE_FIRST_STEP) + step_in_graph
    direction, row, unit, frame, is_active = _locate_tile(table, step)
    is_valid = is_active & (unit < HIDDEN)
    weight_set = direction % WEIGHT_SETS
    saved_row = direction * tl.load(table + TABLE_TOTAL_FRAMES) + frame
    previous_state_ptr = _point_to_exchange(exchange, step_in_graph, row, DIRECTIONS, PADDED)
    next_state_ptr = _point_to_exchange(exchange, step_in_graph + 1, row, DIRECTIONS, PADDED)
    scratch_ptr = scratch + row * 2 * PADDED + unit

    if PHASE == AFTER_NORM:
        mean, mean_square = _load_means(tile_sums, row, HIDDEN, SUM_SLOTS)
        variance = tl.maximum(mean_square - mean * mean, 0.0)
        inverse_std = 1 / tl.sqrt(variance + LAYER_NORM_EPSILON)
        p_z = (tl.load(scratch_ptr) - mean) * inverse_std
        p_c = (tl.load(scratch_ptr + PADDED) - mean) * inverse_std
        if SAVE_ACTIVATIONS:
            products_ptr = _load_address(table, SAVED_PRODUCTS) + saved_row * 2 * HIDDEN + unit
            tl.store(products_ptr, p_z, is_valid)
            tl.store(products_ptr + HIDDEN, p_c, is_valid)
            # All the tiles of a row have the same value, so only the first one stores it.
            inverse_std_ptr = _load_address(table, SAVED_INVERSE_STDS) + saved_row
            tl.store(inverse_std_ptr, inverse_std, is_active & (tl.program_id(0) == 0))
    else:
        u_z_ptr = weight + weight_set * PADDED * 2 * PADDED + unit
        u_c_ptr = u_z_ptr + PADDED
        p_z = _multiply_tile(
            previous_state_ptr, u_z_ptr, PADDED, 2 * PADDED, DOT_BLOCK, DOT_PRECISION
        )
        p_c = _multiply_tile(
            previous_state_ptr, u_c_ptr, PADDED, 2 * PADDED, DOT_BLOCK, DOT_PRECISION
        )

    if PHASE == BEFORE_NORM:
        tl.store(scratch_ptr, p_z)
        tl.store(scratch_ptr + PADDED, p_c)
        _store_tile_sums(tile_sums, row, p_z + p_c, p_z * p_z + p_c * p_c, SUM_SLOTS)
    else:
        input_row = frame * WEIGHT_SETS + weight_set
        x_ptr = _load_address(table, INPUTS) + input_row * 2 * HIDDEN + unit
        z = tl.sigmoid(p_z + tl.load(x_ptr, is_valid, 0.0))
        c = p_c + tl.load(x_ptr + HIDDEN, is_valid, 0.0)
        # tanh(c) is 2 * sigmoid(2 c) - 1.
        c = 2 * tl.sigmoid(2 * c) - 1 if TANH else tl.where(c < 0, 0.0, c)
        h = tl.load(previous_state_ptr + unit)
        m = tl.load(mask + row * PADDED + unit)
        new_state = z * h + (1 - z) * c * m

        tl.store(next_state_ptr + unit, tl.where(is_valid, new_state, 0.0))
        state_row = frame * DIRECTIONS + direction
        tl.store(_load_address(table, STATES) + state_row * HIDDEN + unit, new_state, is_valid)
        if SAVE_ACTIVATIONS:
            gates_ptr = _load_address(table, SAVED_GATES) + saved_row * 2 * HIDDEN + unit
            h_ptr = _load_address(table, SAVED_PREVIOUS_STATES) + saved_row * HIDDEN + unit
            tl.store(h_ptr, h, is_valid)
            tl.store(gates_ptr, z, is_valid)
            tl.store(gates_ptr + HIDDEN, c, is_valid)


@triton.jit(do_not_specialize=["step_in_graph"])
def backward_step(
    step_in_graph: tl.int32,
    table: tensor,
    weight: tensor,
    mask: tensor,
    exchange: tensor,
    scratch: tensor,
    tile_sums: tensor,
    HIDDEN: constexpr,
    PADDED: constexpr,
    SUM_SLOTS: constexpr,
    DIRECTIONS: constexpr,
    WEIGHT_SETS: constexpr,
    DOT_BLOCK: constexpr,
    DOT_PRECISION: constexpr,
    TANH: constexpr,
    PHASE: constexpr,
) -> None:
    """Compute this program's tile of the gradients of x and p. The steps run from last to first.

    `weight` is (weight_sets, 2 * PADDED, PADDED). `exchange` carries the gradient of p from step
    to step. `scratch` carries the part of the state's gradient that passes through the term z * h.
    The steps use its first and its second PADDED columns in turn.
    """
    step = tl.load(table + TABLE_FIRST_STEP) - step_in_graph
    direction, row, unit, frame, is_active = _locate_tile(table, step)
    is_valid = is_active & (unit < HIDDEN)
    saved_row = direction * tl.load(table + TABLE_TOTAL_FRAMES) + frame
    later_grad_p_ptr = _point_to_exchange(exchange, step_in_graph, row, DIRECTIONS, PADDED)
    grad_p_ptr = _point_to_exchange(exchange, step_in_graph + 1, row, DIRECTIONS, PADDED) + unit
    gate_offset = saved_row * 2 * HIDDEN + unit
    grad_x_ptr = _load_address(table, GRAD_INPUTS) + gate_offset
    if PHASE != WHOLE_STEP:
        products_ptr = _load_address(table, SAVED_PRODUCTS) + gate_offset
        p_z = tl.load(products_ptr, is_valid, 0.0)
        p_c = tl.load(products_ptr + HIDDEN, is_valid, 0.0)

    if PHASE == AFTER_NORM:
        # Take the gradient of x, which BEFORE_NORM stored, back through the layer norm.
        grad_mean, grad_times_p_mean = _load_means(tile_sums, row, HIDDEN, SUM_SLOTS)
        inverse_std = tl.load(_load_address(table, SAVED_INVERSE_STDS) + saved_row, is_active, 0.0)
        grad_z = tl.load(grad_x_ptr, is_valid, 0.0)
        grad_c = tl.load(grad_x_ptr + HIDDEN, is_valid, 0.0)
        grad_z = (grad_z - grad_mean - grad_times_p_mean * p_z) * inverse_std
        grad_c = (grad_c - grad_mean - grad_times_p_mean * p_c) * inverse_std
        grad_products_ptr = _load_address(table, GRAD_PRODUCTS) + gate_offset
        tl.store(grad_products_ptr, grad_z, is_valid)
        tl.store(grad_products_ptr + HIDDEN, grad_c, is_valid)
    else:
        # The state gets gradients from the layer's output, and from the later step's p and z * h.
        u_ptr = weight + (direction % WEIGHT_SETS) * 2 * PADDED * PADDED + unit
        scratch_ptr = scratch + row * 2 * PADDED + unit
        state_row = frame * DIRECTIONS + direction
        grad_output_ptr = _load_address(table, GRAD_STATES) + state_row * HIDDEN + unit
        grad_state = _multiply_tile(
            later_grad_p_ptr, u_ptr, 2 * PADDED, PADDED, DOT_BLOCK, DOT_PRECISION
        )
        grad_output = tl.load(grad_output_ptr, is_valid, 0.0)
        grad_through_update = tl.load(scratch_ptr + step_in_graph % 2 * PADDED)
        grad_state += grad_output + grad_through_update

        gates_ptr = _load_address(table, SAVED_GATES) + gate_offset
        h_ptr = _load_address(table, SAVED_PREVIOUS_STATES) + saved_row * HIDDEN + unit
        z = tl.load(gates_ptr, is_valid, 0.0)
        c = tl.load(gates_ptr + HIDDEN, is_valid, 0.0)
        h = tl.load(h_ptr, is_valid, 0.0)
        m = tl.load(mask + row * PADDED + unit)
        activation_slope = 1 - c * c if TANH else tl.where(c > 0, 1.0, 0.0)
        # These are the gradients of z and c before their activations.
        grad_z = grad_state * z * (1 - z) * (h - c * m)
        grad_c = grad_state * (1 - z) * m * activation_slope
        tl.store(scratch_ptr + (step_in_graph + 1) % 2 * PADDED, grad_state * z)
        tl.store(grad_x_ptr, grad_z, is_valid)
        tl.store(grad_x_ptr + HIDDEN, grad_c, is_valid)

    if PHASE == BEFORE_NORM:
        _store_tile_sums(tile_sums, row, grad_z + grad_c, grad_z * p_z + grad_c * p_c, SUM_SLOTS)
    else:
        tl.store(grad_p_ptr, tl.where(is_valid, grad_z, 0.0))
        tl.store(grad_p_ptr + PADDED, tl.where(is_valid, grad_c, 0.0))


@triton.jit
def _locate_tile(table: tensor, step: tensor) -> tuple[tensor, ...]:
    """Return where this program works at time step `step`.

    direction   a scalar
    row         (TILE_ROWS, 1), its rows in the buffers, counted over both directions
    unit        (1, TILE_UNITS), its hidden units
    frame       (TILE_ROWS, 1), the packed frame that each utterance is at
    is_active   (TILE_ROWS, 1), whether the utterance has a frame at this step
    """
    direction = tl.program_id(2)
    padded_batch_size = tl.num_programs(1) * TILE_ROWS
    utterance = (tl.program_id(1) * TILE_ROWS + tl.arange(0, TILE_ROWS))[:, None]
    unit = (tl.program_id(0) * TILE_UNITS + tl.arange(0, TILE_UNITS))[None, :]
    start = tl.load(table + TABLE_STARTS + utterance)
    length = tl.load(table + TABLE_STARTS + padded_batch_size + utterance)
    # This is start + step in direction 0, and start + length - 1 - step in direction 1.
    frame = start + step + direction * (length - 1 - 2 * step)
    row = direction * padded_batch_size + utterance
    is_active = (step >= 0) & (step < length)
    return direction, row, unit, frame, is_active


@triton.jit
def _load_address(table: tensor, index: constexpr) -> tensor:
    """Return a pointer to the start of the tensor that `table` lists at `index`."""
    return tl.load(table + TABLE_ADDRESSES + index).to(tl.pointer_type(tl.float32))


@triton.jit
def _point_to_exchange(
    exchange: tensor, step_in_graph: tensor, row: tensor, DIRECTIONS: constexpr, PADDED: constexpr
) -> tensor:
    """Return pointers to each `row` in the half of `exchange` that `step_in_graph` reads."""
    rows_per_half = DIRECTIONS * tl.num_programs(1) * TILE_ROWS
    return exchange + (step_in_graph % 2 * rows_per_half + row) * 2 * PADDED


@triton.jit
def _multiply_tile(
    row_ptr: tensor,
    column_ptr: tensor,
    INNER_SIZE: constexpr,
    MATRIX_COLUMNS: constexpr,
    DOT_BLOCK: constexpr,
    DOT_PRECISION: constexpr,
) -> tensor:
    """Return the product of some vectors with some columns of a matrix, (TILE_ROWS, TILE_UNITS).

    `row_ptr` points to vectors of INNER_SIZE values. `column_ptr` points to the first elements of
    columns in a matrix of (INNER_SIZE, MATRIX_COLUMNS).
    """
    total = tl.zeros((TILE_ROWS, TILE_UNITS), tl.float32)
    k = tl.arange(0, DOT_BLOCK)
    for block_start in range(0, INNER_SIZE, DOT_BLOCK):
        left = tl.load(row_ptr + block_start + k[None, :])
        right = tl.load(column_ptr + (block_start + k[:, None]) * MATRIX_COLUMNS)
        total = tl.dot(left.to(right.dtype), right, total, input_precision=DOT_PRECISION)
    return total


@triton.jit
def _store_tile_sums(
    tile_sums: tensor, row: tensor, first: tensor, second: tensor, SUM_SLOTS: constexpr
) -> None:
    """Sum `first` and `second` over this tile's units, and store the sums for `_load_means`."""
    slot_ptr = tile_sums + row * 2 * SUM_SLOTS + tl.program_id(0)
    tl.store(slot_ptr, tl.sum(first, 1)[:, None])
    tl.store(slot_ptr + SUM_SLOTS, tl.sum(second, 1)[:, None])


@triton.jit
def _load_means(
    tile_sums: tensor, row: tensor, HIDDEN: constexpr, SUM_SLOTS: constexpr
) -> tuple[tensor, ...]:
    """Return the means of the two values that `_store_tile_sums` summed, each (TILE_ROWS, 1).

    A mean is over all tiles, and so over the 2 * HIDDEN elements of p.
    """
    slots_ptr = tile_sums + row * 2 * SUM_SLOTS + tl.arange(0, SUM_SLOTS)[None, :]
    first_total = tl.sum(tl.load(slots_ptr), 1)
    second_total = tl.sum(tl.load(slots_ptr + SUM_SLOTS), 1)
    return first_total[:, None] / (2 * HIDDEN), second_total[:, None] / (2 * HIDDEN)
