"""What every recurrence backend takes and fills in."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from speech.networks.packing import Packing

LAYER_NORM_EPSILON = 1e-5


class Cell(NamedTuple):
    """With p = U h, x the projected input and m the dropout mask, the minimal cell is

        z = sigmoid(x_z + p_z)    c = relu(x_c + p_c)    h' = z * h + (1 - z) * c * m

    `tanh` replaces relu, and `layer_norm` normalises p. `reset_gate` selects `torch.nn.GRU`'s
    cell instead, which only the CPU backend has and which alone uses the bias.
    """

    tanh: bool = False
    layer_norm: bool = False
    reset_gate: bool = False

    @property
    def keeps_products(self) -> bool:
        """Whether p gets another gradient than x, and is needed to compute it."""
        return self.layer_norm or self.reset_gate


class Operands(NamedTuple):
    cell: Cell
    packing: Packing
    product_dtype: torch.dtype
    weight: Tensor  # (sets, gates, hidden)
    bias: Tensor  # (sets, gates)
    mask: Tensor  # (directions, batch, hidden)
    stored_dtype: torch.dtype = torch.float32  # of x, the states, and their gradients in memory

    def new_states(self) -> Tensor:
        directions, _, hidden = self.mask.shape
        return self.weight.new_empty(
            self.packing.total, directions, hidden, dtype=self.stored_dtype
        )


class Tape(NamedTuple):
    """What the backward pass needs, each (directions, frames, ...). It has no frames otherwise."""

    previous: Tensor  # h
    gates: Tensor  # z and c
    products: Tensor  # p, after any layer norm
    scales: Tensor  # the layer norm's reciprocal deviations

    @classmethod
    def empty(cls, operands: Operands, keep: bool) -> "Tape":
        _, gates, hidden = operands.weight.shape
        directions, new = len(operands.mask), operands.weight.new_empty
        frames = operands.packing.total if keep else 0
        product_frames = frames if operands.cell.keeps_products else 0
        return cls(
            new(directions, frames, hidden, dtype=operands.stored_dtype),
            new(directions, frames, gates),
            new(directions, product_frames, gates),
            new(directions, product_frames),
        )

    @property
    def keeps(self) -> bool:
        return self.gates.shape[1] > 0

    def new_gradients(self, cell: Cell) -> tuple[Tensor, Tensor]:
        """Room for the gradients of x and p, which are one tensor where they are equal."""
        grad_inputs = torch.empty_like(self.gates, dtype=self.previous.dtype)
        return grad_inputs, torch.empty_like(grad_inputs) if cell.keeps_products else grad_inputs


class Backend(Protocol):
    def forward(self, operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
        """The states, (frames, directions, hidden)."""

    def backward(
        self, operands: Operands, grad_states: Tensor, tape: Tape
    ) -> tuple[Tensor, Tensor]:
        """The gradients of x and of p, each (directions, frames, gates)."""
