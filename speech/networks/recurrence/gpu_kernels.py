"""The minimal cell in Triton, with the time loop inside the kernel.

One program takes one direction of ROWS utterances from start to end. Programs never wait for each
other. Within one, the float32 state passes from step to step through memory and a barrier, and
the hidden size is walked in tiles, so it may be anything. Shapes and equations are in `tape.py`.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from speech.networks.recurrence import tape

ROWS = constexpr(16)  # The fewest that tl.dot takes.
LAYER_NORM_EPSILON = constexpr(tape.LAYER_NORM_EPSILON)


@triton.jit
def _product(
    rows: tensor, live: tensor, weight: tensor, columns: tensor, in_range: tensor,
    INNER: constexpr, OUTER: constexpr, TILE: constexpr,
) -> tensor:  # fmt: skip
    """rows @ weight[:, columns], where `rows` point to vectors and weight is (INNER, OUTER)."""
    total = tl.zeros((ROWS, TILE), tl.float32)
    for first in range(0, INNER, 32):
        k = first + tl.arange(0, 32)
        left = tl.load(rows + k[None, :], live & (k < INNER)[None, :], 0.0)
        right = tl.load(weight + k[:, None] * OUTER + columns, (k < INNER)[:, None] & in_range, 0.0)
        total = tl.dot(left.to(right.dtype), right, total, input_precision="ieee")
    return total


@triton.jit(do_not_specialize=["batch", "frames"])
def forward(
    starts: tensor, lengths: tensor, batch: tl.int32, frames: tl.int32,
    weight: tensor, mask: tensor, inputs: tensor, states: tensor, scratch: tensor,
    previous: tensor, gates: tensor, products: tensor, scales: tensor,
    HIDDEN: constexpr, DIRECTIONS: constexpr, SETS: constexpr, TILE: constexpr,
    TANH: constexpr, LAYER_NORM: constexpr, KEEP: constexpr,
) -> None:  # fmt: skip
    """weight: (sets, hidden, gates). scratch: (directions, batch, gates)."""
    direction = tl.program_id(1).to(tl.int64)
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    start, length = tl.load(starts + row, row < batch, 0), tl.load(lengths + row, row < batch, 0)
    own = direction % SETS
    weight += own * HIDDEN * 2 * HIDDEN
    mask += (direction * batch + row) * HIDDEN
    scratch += (direction * batch + row) * 2 * HIDDEN

    time, longest = 0, tl.max(length)
    while time < longest:
        live, begun = time < length, (time < length) & (time > 0)
        frame = start + time + direction * (length - 1 - 2 * time)
        state = states + (frame * DIRECTIONS + direction) * HIDDEN
        before = state + (2 * direction - 1) * DIRECTIONS * HIDDEN
        x, taped = inputs + (frame * SETS + own) * 2 * HIDDEN, direction * frames + frame

        total = tl.zeros((ROWS, 1), tl.float32)
        for first in range(0, 2 * HIDDEN, TILE):
            j = (first + tl.arange(0, TILE))[None, :]
            p = _product(before, begun, weight, j, j < 2 * HIDDEN, HIDDEN, 2 * HIDDEN, TILE)
            tl.store(scratch + j, p, live & (j < 2 * HIDDEN))
            total += tl.sum(p, 1)[:, None]
        tl.debug_barrier()

        mean, scale = total / (2 * HIDDEN), tl.zeros((ROWS, 1), tl.float32)
        if LAYER_NORM:
            for first in range(0, 2 * HIDDEN, TILE):
                j = (first + tl.arange(0, TILE))[None, :]
                inside = live & (j < 2 * HIDDEN)
                p = tl.where(inside, tl.load(scratch + j, inside, 0.0) - mean, 0.0)
                scale += tl.sum(p * p, 1)[:, None]
            scale = 1 / tl.sqrt(scale / (2 * HIDDEN) + LAYER_NORM_EPSILON)
            if KEEP:
                tl.store(scales + taped, scale, live)

        for first in range(0, HIDDEN, TILE):
            j = (first + tl.arange(0, TILE))[None, :]
            inside = live & (j < HIDDEN)
            z, c = tl.load(scratch + j, inside, 0.0), tl.load(scratch + HIDDEN + j, inside, 0.0)
            if LAYER_NORM:
                z, c = (z - mean) * scale, (c - mean) * scale
                if KEEP:
                    tl.store(products + taped * 2 * HIDDEN + j, z, inside)
                    tl.store(products + taped * 2 * HIDDEN + HIDDEN + j, c, inside)
            z = tl.sigmoid(z + tl.load(x + j, inside, 0.0))
            c += tl.load(x + HIDDEN + j, inside, 0.0)
            c = 2 * tl.sigmoid(2 * c) - 1 if TANH else tl.where(c < 0, 0.0, c)
            h = tl.load(before + j, inside & begun, 0.0)
            tl.store(state + j, z * h + (1 - z) * c * tl.load(mask + j, inside, 0.0), inside)
            if KEEP:
                tl.store(previous + taped * HIDDEN + j, h, inside)
                tl.store(gates + taped * 2 * HIDDEN + j, z, inside)
                tl.store(gates + taped * 2 * HIDDEN + HIDDEN + j, c, inside)
        tl.debug_barrier()
        time += 1


@triton.jit(do_not_specialize=["batch", "frames"])
def backward(
    starts: tensor, lengths: tensor, batch: tl.int32, frames: tl.int32,
    weight: tensor, mask: tensor, grad_states: tensor, carried: tensor,
    grad_inputs: tensor, grad_products: tensor,
    previous: tensor, gates: tensor, products: tensor, scales: tensor,
    HIDDEN: constexpr, DIRECTIONS: constexpr, SETS: constexpr, TILE: constexpr,
    TANH: constexpr, LAYER_NORM: constexpr,
) -> None:  # fmt: skip
    """weight: (sets, gates, hidden). carried: (2, directions, batch, hidden) of zeros.

    Each step reads one half of `carried` and writes the other.
    """
    direction = tl.program_id(1).to(tl.int64)
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    start, length = tl.load(starts + row, row < batch, 0), tl.load(lengths + row, row < batch, 0)
    weight += direction % SETS * HIDDEN * 2 * HIDDEN
    mask += (direction * batch + row) * HIDDEN
    carried += (direction * batch + row) * HIDDEN
    half = DIRECTIONS * batch * HIDDEN

    time = tl.max(length) - 1
    while time >= 0:
        live, followed = time < length, time + 1 < length
        frame = start + time + direction * (length - 1 - 2 * time)
        taped = direction * frames + frame
        at = taped * 2 * HIDDEN
        following = grad_products + at + (1 - 2 * direction) * 2 * HIDDEN
        incoming = grad_states + (frame * DIRECTIONS + direction) * HIDDEN

        mean, along = tl.zeros((ROWS, 1), tl.float32), tl.zeros((ROWS, 1), tl.float32)
        for first in range(0, HIDDEN, TILE):
            j = (first + tl.arange(0, TILE))[None, :]
            inside = live & (j < HIDDEN)
            grad = _product(following, followed, weight, j, j < HIDDEN, 2 * HIDDEN, HIDDEN, TILE)
            grad += tl.load(incoming + j, inside, 0.0)
            grad += tl.load(carried + time % 2 * half + j, inside, 0.0)
            z, c = (
                tl.load(gates + at + j, inside, 0.0),
                tl.load(gates + at + HIDDEN + j, inside, 0.0),
            )
            h, m = (
                tl.load(previous + taped * HIDDEN + j, inside, 0.0),
                tl.load(mask + j, inside, 0.0),
            )
            slope = 1 - c * c if TANH else tl.where(c > 0, 1.0, 0.0)
            grad_z, grad_c = grad * z * (1 - z) * (h - c * m), grad * (1 - z) * m * slope
            tl.store(grad_inputs + at + j, grad_z, inside)
            tl.store(grad_inputs + at + HIDDEN + j, grad_c, inside)
            tl.store(carried + (time + 1) % 2 * half + j, grad * z, inside)
            if LAYER_NORM:
                weighted = grad_z * tl.load(products + at + j, inside, 0.0)
                weighted += grad_c * tl.load(products + at + HIDDEN + j, inside, 0.0)
                mean += tl.sum(grad_z + grad_c, 1)[:, None] / (2 * HIDDEN)
                along += tl.sum(weighted, 1)[:, None] / (2 * HIDDEN)
        tl.debug_barrier()

        if LAYER_NORM:
            scale = tl.load(scales + taped, live, 0.0)
            for first in range(0, 2 * HIDDEN, TILE):
                j = (first + tl.arange(0, TILE))[None, :]
                inside = live & (j < 2 * HIDDEN)
                grad = tl.load(grad_inputs + at + j, inside, 0.0) - mean
                grad -= along * tl.load(products + at + j, inside, 0.0)
                tl.store(grad_products + at + j, grad * scale, inside)
            tl.debug_barrier()
        time -= 1
