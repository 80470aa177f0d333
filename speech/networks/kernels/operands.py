"""The recurrent cell's equations, and the tensors that every backend reads and writes.

The *cell* is the computation of one time step. It reads the previous state h, the recurrent weights
U, and x, which is the frame times the input weights. x has two halves, x_z and x_c, and so has p.
The *minimal cell*, which is that of the minimal GRU, computes

    p  = U h                            the recurrent product
    z  = sigmoid(x_z + p_z)             the update gate
    c  = relu(x_c + p_c)                the candidate state
    h' = z * h + (1 - z) * c * m        the new state; m is the dropout mask

In the cell with a reset gate, x and p begin with a further part, x_r and p_r. A bias is added to p,
and the candidate is c = tanh(x_c + r * p_c), where r = sigmoid(x_r + p_r) is the reset gate.

The shapes in this folder use these sizes:

    total_frames   the number of frames in the whole batch, without padding (see ../packing.py)
    directions     1 or 2. Direction 1 runs backwards in time.
    weight_sets    1 if the directions share their weights, and otherwise `directions`
    hidden_size    the size of h
    gate_size      the size of x and of p: 2 * hidden_size, or 3 * hidden_size with a reset gate
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from speech.networks.packing import Packing

LAYER_NORM_EPSILON = 1e-5


class Cell(NamedTuple):
    """The options that choose a cell's equations. The defaults give the minimal cell.

    Checkpoints store its repr (see `backends.kernel_choices`), so its names must not change.
    """

    tanh: bool = False  # The candidate uses tanh in place of relu.
    layer_norm: bool = False  # p is normalised, with no learnt gain or bias.
    reset_gate: bool = False  # The equations are `nn.GRU`'s. Only the CPU backend has them.

    @property
    def transforms_product(self) -> bool:
        """Whether p is normalised or gated before it is added to x.

        If so, the gradients of p and x differ, and the backward pass needs p.
        """
        return self.layer_norm or self.reset_gate


class Operands(NamedTuple):
    """Everything that the forward and the backward pass of one layer both read."""

    cell: Cell
    packing: Packing  # Where each utterance lies among the total_frames.
    weight: Tensor  # U, (weight_sets, gate_size, hidden_size)
    bias: Tensor  # (weight_sets, gate_size). Only the cell with a reset gate adds it to p.
    mask: Tensor  # m, (directions, batch, hidden_size)
    product_dtype: torch.dtype  # The precision in which U h may be computed.
    # The type of the tensors that hold x, the states, and the gradients of x, p and the states.
    storage_dtype: torch.dtype = torch.float32

    @property
    def directions(self) -> int:
        """2 if the layer also runs backwards in time, and otherwise 1."""
        return len(self.mask)

    @property
    def weight_sets(self) -> int:
        """The number of separate U matrices, which is 1 if the directions share one."""
        return len(self.weight)

    @property
    def hidden_size(self) -> int:
        """The size of the state h, in each direction."""
        return self.weight.shape[2]

    def allocate_states(self) -> Tensor:
        """Return an uninitialised tensor of (total_frames, directions, hidden_size)."""
        shape = (self.packing.total_frames, self.directions, self.hidden_size)
        return self.weight.new_empty(shape, dtype=self.storage_dtype)


class SavedActivations(NamedTuple):
    """What the forward pass saves for the backward pass.

    A tensor that is not needed has 0 frames in place of total_frames.
    """

    previous_states: Tensor  # h, (directions, total_frames, hidden_size)
    gates: Tensor  # r (if any), z and c, (directions, total_frames, gate_size)
    products: Tensor  # p after any layer norm, (directions, total_frames, gate_size)
    inverse_stds: Tensor  # The layer norm's 1 / standard deviation, (directions, total_frames)

    @classmethod
    def allocate(cls, operands: Operands, needs_backward: bool) -> "SavedActivations":
        """Return uninitialised tensors for a forward pass to fill."""
        weight = operands.weight
        _, gate_size, hidden_size = weight.shape
        directions = operands.directions
        frames = operands.packing.total_frames if needs_backward else 0
        product_frames = frames if operands.cell.transforms_product else 0
        return cls(
            weight.new_empty(directions, frames, hidden_size, dtype=operands.storage_dtype),
            weight.new_empty(directions, frames, gate_size),
            weight.new_empty(directions, product_frames, gate_size),
            weight.new_empty(directions, product_frames),
        )

    @property
    def are_needed(self) -> bool:
        """Whether the forward pass must fill these tensors."""
        return self.gates.shape[1] > 0


class Gradients(NamedTuple):
    """The result of a backward pass. Both are (directions, total_frames, gate_size)."""

    inputs: Tensor  # The gradient of x.
    products: Tensor  # The gradient of p.

    @classmethod
    def allocate(cls, cell: Cell, saved: SavedActivations) -> "Gradients":
        """Return uninitialised tensors. If the two gradients are equal, they are one tensor."""
        grad_inputs = torch.empty_like(saved.gates, dtype=saved.previous_states.dtype)
        if cell.transforms_product:
            return cls(grad_inputs, torch.empty_like(grad_inputs))
        return cls(grad_inputs, grad_inputs)


class Backend(Protocol):
    """An implementation of the loop over time: one of the modules portable, cpu and gpu."""

    def forward(self, operands: Operands, inputs: Tensor, saved: SavedActivations) -> Tensor:
        """Return the states, (total_frames, directions, hidden_size), and fill `saved`.

        `inputs` is x, (total_frames, weight_sets, gate_size).
        """

    def backward(
        self, operands: Operands, grad_states: Tensor, saved: SavedActivations
    ) -> Gradients:
        """Return the gradients of x and p, given the gradient of the states."""
