"""The minimal GRU (Ravanelli et al., arXiv 1710.00641) and SLi-GRU (arXiv 2302.10144)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.errors import require, require_at_most, require_fraction, require_positive
from speech.networks.dropout import Dropout
from speech.networks.frontend import ConvFrontEnd, guess_bins
from speech.networks.grouping import Ungrouping, in_groups
from speech.networks.interface import MAX_LAYERS, require_buildable
from speech.networks.kernels import BackendName, Cell, recur
from speech.networks.packing import FrameNorm, Packing
from speech.networks.products import Linear
from speech.networks.registry import register_class

Activation = Literal["relu", "tanh"]


class MinimalGRULayer(nn.Module):
    """z = sigmoid(BN(Wz x) + Uz h)    c = relu(BN(Wh x) + Uh h) * m    h' = z * h + (1 - z) * c"""

    def __init__(
        self, input_dim: int, hidden: int, cell: Cell, directions: int, shared: bool, dropout: float
    ) -> None:
        super().__init__()
        self.cell, self.directions, self.dropout = cell, directions, dropout
        sets = 1 if shared else directions
        self.project = Linear(input_dim, sets * 2 * hidden, bias=False)
        self.norm = FrameNorm(sets * 2 * hidden)
        self.recurrent = nn.Parameter(torch.empty(sets, 2 * hidden, hidden))
        for weight in self.recurrent.data:
            nn.init.orthogonal_(weight)

    def forward(self, frames: Tensor, packing: Packing, backend: BackendName = "auto") -> Tensor:
        """(frames, input_dim) -> (frames, directions * hidden)"""
        sets, gates, hidden = self.recurrent.shape
        inputs = self.norm(self.project(frames)).view(-1, sets, gates)
        mask = self.recurrent.new_ones(self.directions, packing.batch, hidden)
        mask = functional.dropout(mask, self.dropout, self.training)
        return recur(self.cell, inputs, self.recurrent, mask, packing, backend=backend)


class MinimalGRUNet(nn.Module):
    """`dropout` is the mask that is fixed over time; `layer_dropout` acts between layers."""

    def __init__(
        self,
        input_dim: int = 40,
        output_dim: int = 61,
        hidden_size: int = 256,
        num_layers: int = 4,
        activation: Activation = "relu",
        layer_norm: bool = False,
        bidirectional: bool = True,
        share_directions: bool = True,
        dropout: float = 0.2,
        layer_dropout: float = 0.0,
        conv_channels: Sequence[int] = (),
        conv_bins: int | None = None,
        backend: BackendName = "auto",
        group_frames: int = 1,
    ) -> None:
        super().__init__()
        require_positive(input_dim=input_dim, output_dim=output_dim)
        require_positive(hidden_size=hidden_size, num_layers=num_layers)
        require_at_most(MAX_LAYERS, num_layers=num_layers)
        require_fraction(dropout=dropout, layer_dropout=layer_dropout)
        require(activation in ("relu", "tanh"), f"activation is relu or tanh, not {activation!r}")
        require(1 <= group_frames <= 8, f"group_frames must be from 1 to 8, not {group_frames}")
        self.backend = backend
        frame_dim, input_dim = input_dim, input_dim * group_frames
        self.front_end = None
        if conv_channels:
            bins = conv_bins if conv_bins is not None else guess_bins(frame_dim)
            self.front_end = ConvFrontEnd(input_dim, bins, conv_channels)
            input_dim = self.front_end.output_dim
        cell = Cell(tanh=activation == "tanh", layer_norm=layer_norm)
        directions = 2 if bidirectional else 1
        require_buildable(
            2 * hidden_size * (input_dim + (1 + directions) * hidden_size * num_layers),
            hidden_size=hidden_size,
            num_layers=num_layers,
        )
        self.layers = nn.ModuleList(
            MinimalGRULayer(size, hidden_size, cell, directions, share_directions, dropout)
            for size in [input_dim] + [directions * hidden_size] * (num_layers - 1)
        )
        self.drop = Dropout(layer_dropout)
        width, self.ungrouping = directions * hidden_size, None
        if group_frames > 1:
            narrow = -(-hidden_size // 2)
            width, self.ungrouping = narrow, Ungrouping(frame_dim, width, group_frames, narrow)
        self.output = Linear(width, output_dim)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, frames, input_dim), (batch,) -> (batch, frames, output_dim)"""
        packing = Packing(features, lengths)
        frames = packing.pack(features)
        if self.ungrouping is None:
            return packing.unpack(self.output(self._states(frames, packing)))
        groups, grouped = in_groups(frames, packing, self.ungrouping.size)
        frames = self.ungrouping(self._states(groups, grouped), grouped, frames, packing)
        return packing.unpack(self.output(frames))

    def _states(self, frames: Tensor, packing: Packing) -> Tensor:
        if self.front_end is not None:
            frames = self.drop(self.front_end(frames, packing))
        for layer in self.layers:
            frames = self.drop(layer(frames, packing, self.backend))
        return frames


register_class("mgru", MinimalGRUNet)
register_class("sligru", MinimalGRUNet, layer_norm=True)
