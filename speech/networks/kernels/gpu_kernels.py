"""One frame of the minimal cell in Triton. Shapes and equations are in `tape.py`.

A program takes one direction of ROWS utterances and TILE hidden units, so the recurrent weights
are spread over the card. Programs never wait for each other: the end of a launch is the barrier.
Layer norm spans all tiles, so it takes two launches, with each tile's sums handed between them.

A CUDA graph replays its launches with fixed arguments. So whatever differs between calls is read
from `table`: the time, the frame count, seven addresses, and each row's start and length. The other
arguments are buffers that are padded with zeros to WIDTH units and to whole programs of rows.
Their row count comes from the grid, so one compiled kernel serves every batch size.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from speech.networks.kernels import operands as tape

ROWS, TILE = constexpr(16), constexpr(16)  # The fewest that tl.dot takes.
HEADER = constexpr(9)  # The entries of `table` before the starts.
WHOLE, BEFORE_NORM, AFTER_NORM = constexpr(0), constexpr(1), constexpr(2)
EPSILON = constexpr(tape.LAYER_NORM_EPSILON)


@triton.jit
def _array(table: tensor, index: constexpr) -> tensor:
    return tl.load(table + 2 + index).to(tl.pointer_type(tl.float32))


@triton.jit
def _place(table: tensor, time: tensor) -> tuple[tensor, ...]:
    """This program's direction, buffer rows and units, its rows' frames, and which are real."""
    direction, batch = tl.program_id(2), tl.num_programs(1) * ROWS
    row = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    unit = (tl.program_id(0) * TILE + tl.arange(0, TILE))[None, :]
    start, length = tl.load(table + HEADER + row), tl.load(table + HEADER + batch + row)
    frame = start + time + direction * (length - 1 - 2 * time)
    return direction, direction * batch + row, unit, frame, (time >= 0) & (time < length)


@triton.jit
def _product(
    rows: tensor, columns: tensor,
    INNER: constexpr, OUTER: constexpr, BLOCK: constexpr, PRECISION: constexpr,
) -> tensor:  # fmt: skip
    """`rows` point to vectors of INNER values, and `columns` into an (INNER, OUTER) matrix."""
    total, k = tl.zeros((ROWS, TILE), tl.float32), tl.arange(0, BLOCK)
    for first in range(0, INNER, BLOCK):
        left, right = (
            tl.load(rows + first + k[None, :]),
            tl.load(columns + (first + k[:, None]) * OUTER),
        )
        total = tl.dot(left.to(right.dtype), right, total, input_precision=PRECISION)
    return total


@triton.jit
def _hand_over(sums: tensor, slot: tensor, one: tensor, other: tensor, TILES: constexpr) -> None:
    own = sums + slot * 2 * TILES + tl.program_id(0)
    tl.store(own, tl.sum(one, 1)[:, None])
    tl.store(own + TILES, tl.sum(other, 1)[:, None])


@triton.jit
def _means(sums: tensor, slot: tensor, HIDDEN: constexpr, TILES: constexpr) -> tuple[tensor, ...]:
    every = sums + slot * 2 * TILES + tl.arange(0, TILES)[None, :]
    one, other = tl.sum(tl.load(every), 1), tl.sum(tl.load(every + TILES), 1)
    return one[:, None] / (2 * HIDDEN), other[:, None] / (2 * HIDDEN)


@triton.jit(do_not_specialize=["step"])
def forward(
    step: tl.int32, table: tensor, weight: tensor, mask: tensor,
    passed: tensor, own: tensor, sums: tensor,
    HIDDEN: constexpr, WIDTH: constexpr, TILES: constexpr,
    DIRECTIONS: constexpr, SETS: constexpr, BLOCK: constexpr, PRECISION: constexpr,
    TANH: constexpr, PHASE: constexpr, KEEP: constexpr,
) -> None:  # fmt: skip
    """weight: (sets, WIDTH, 2 * WIDTH). h is read from one half of `passed`, written to the other.

    `own` holds p between the two launches of layer norm.
    """
    direction, slot, unit, frame, live = _place(table, tl.load(table) + step)
    half = DIRECTIONS * tl.num_programs(1) * ROWS
    inside, taped = live & (unit < HIDDEN), direction * tl.load(table + 1) + frame
    before = passed + (step % 2 * half + slot) * 2 * WIDTH
    after = passed + ((step + 1) % 2 * half + slot) * 2 * WIDTH
    held = own + slot * 2 * WIDTH + unit
    if PHASE == AFTER_NORM:
        mean, square = _means(sums, slot, HIDDEN, TILES)
        scale = 1 / tl.sqrt(tl.maximum(square - mean * mean, 0.0) + EPSILON)
        z, c = (tl.load(held) - mean) * scale, (tl.load(held + WIDTH) - mean) * scale
        if KEEP:
            products = _array(table, 4) + taped * 2 * HIDDEN + unit
            tl.store(products, z, inside)
            tl.store(products + HIDDEN, c, inside)
            tl.store(_array(table, 5) + taped, scale, live & (tl.program_id(0) == 0))
    else:
        columns = weight + direction % SETS * WIDTH * 2 * WIDTH + unit
        z = _product(before, columns, WIDTH, 2 * WIDTH, BLOCK, PRECISION)
        c = _product(before, columns + WIDTH, WIDTH, 2 * WIDTH, BLOCK, PRECISION)

    if PHASE == BEFORE_NORM:
        tl.store(held, z)
        tl.store(held + WIDTH, c)
        _hand_over(sums, slot, z + c, z * z + c * c, TILES)
    else:
        x = _array(table, 0) + (frame * SETS + direction % SETS) * 2 * HIDDEN + unit
        z = tl.sigmoid(z + tl.load(x, inside, 0.0))
        c += tl.load(x + HIDDEN, inside, 0.0)
        c = 2 * tl.sigmoid(2 * c) - 1 if TANH else tl.where(c < 0, 0.0, c)
        h = tl.load(before + unit)
        state = z * h + (1 - z) * c * tl.load(mask + slot * WIDTH + unit)
        tl.store(after + unit, tl.where(inside, state, 0.0))
        tl.store(_array(table, 1) + (frame * DIRECTIONS + direction) * HIDDEN + unit, state, inside)
        if KEEP:
            gates = _array(table, 3) + taped * 2 * HIDDEN + unit
            tl.store(_array(table, 2) + taped * HIDDEN + unit, h, inside)
            tl.store(gates, z, inside)
            tl.store(gates + HIDDEN, c, inside)


@triton.jit(do_not_specialize=["step"])
def backward(
    step: tl.int32, table: tensor, weight: tensor, mask: tensor,
    passed: tensor, own: tensor, sums: tensor,
    HIDDEN: constexpr, WIDTH: constexpr, TILES: constexpr,
    DIRECTIONS: constexpr, SETS: constexpr, BLOCK: constexpr, PRECISION: constexpr,
    TANH: constexpr, PHASE: constexpr,
) -> None:  # fmt: skip
    """weight: (sets, 2 * WIDTH, WIDTH). `passed` holds the gradient of p, in halves as above.

    `own` holds the part of the state's gradient that comes through the update gate.
    """
    direction, slot, unit, frame, live = _place(table, tl.load(table) - step)
    half = DIRECTIONS * tl.num_programs(1) * ROWS
    inside, taped = live & (unit < HIDDEN), direction * tl.load(table + 1) + frame
    later = passed + (step % 2 * half + slot) * 2 * WIDTH
    now = passed + ((step + 1) % 2 * half + slot) * 2 * WIDTH + unit
    at = taped * 2 * HIDDEN + unit
    if PHASE != WHOLE:
        normed_z = tl.load(_array(table, 4) + at, inside, 0.0)
        normed_c = tl.load(_array(table, 4) + at + HIDDEN, inside, 0.0)

    if PHASE == AFTER_NORM:
        mean, along = _means(sums, slot, HIDDEN, TILES)
        scale = tl.load(_array(table, 5) + taped, live, 0.0)
        grad_z = (tl.load(_array(table, 1) + at, inside, 0.0) - mean - along * normed_z) * scale
        grad_c = tl.load(_array(table, 1) + at + HIDDEN, inside, 0.0) - mean - along * normed_c
        grad_c *= scale
        tl.store(_array(table, 6) + at, grad_z, inside)
        tl.store(_array(table, 6) + at + HIDDEN, grad_c, inside)
    else:
        columns = weight + direction % SETS * 2 * WIDTH * WIDTH + unit
        held = own + slot * 2 * WIDTH + unit
        incoming = _array(table, 0) + (frame * DIRECTIONS + direction) * HIDDEN + unit
        grad = _product(later, columns, 2 * WIDTH, WIDTH, BLOCK, PRECISION)
        grad += tl.load(incoming, inside, 0.0) + tl.load(held + step % 2 * WIDTH)
        z = tl.load(_array(table, 3) + at, inside, 0.0)
        c = tl.load(_array(table, 3) + at + HIDDEN, inside, 0.0)
        h = tl.load(_array(table, 2) + taped * HIDDEN + unit, inside, 0.0)
        m = tl.load(mask + slot * WIDTH + unit)
        slope = 1 - c * c if TANH else tl.where(c > 0, 1.0, 0.0)
        grad_z, grad_c = grad * z * (1 - z) * (h - c * m), grad * (1 - z) * m * slope
        tl.store(held + (step + 1) % 2 * WIDTH, grad * z)
        tl.store(_array(table, 1) + at, grad_z, inside)
        tl.store(_array(table, 1) + at + HIDDEN, grad_c, inside)

    if PHASE == BEFORE_NORM:
        _hand_over(sums, slot, grad_z + grad_c, grad_z * normed_z + grad_c * normed_c, TILES)
    else:
        tl.store(now, tl.where(inside, grad_z, 0.0))
        tl.store(now + WIDTH, tl.where(inside, grad_c, 0.0))
