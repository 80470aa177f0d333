"""The minimal GRU: a GRU without a reset gate, and with batch norm on its input terms W x.

Ravanelli et al. (2017, arXiv 1710.00641) call it M-GRU with tanh, and M-reluGRU with ReLU. The
ReLU form was later named Li-GRU. SLi-GRU (Moumen and Parcollet, 2023, arXiv 2302.10144) adds a
layer norm over the recurrent product U h, which keeps the state from diverging.
`MinimalGRULayer` has the equations.

The recurrent layers may run at a lower frame rate, by frame stacking. With `model.group_frames=3`,
`join_frames` concatenates every three frames into one *group*, so those layers do a third of the
work. They give one state for each group. `Ungrouping` then returns to the features' frame rate.
"""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.errors import require, require_at_most, require_fraction, require_positive
from speech.networks.frontend import ConvFrontEnd, guess_bins
from speech.networks.interface import (
    MAX_LAYERS,
    count_output_frames,
    register_class,
    require_weights_within_limit,
)
from speech.networks.kernels import BackendName, Cell, run_recurrence
from speech.networks.layers import Dropout, Linear, PackedBatchNorm
from speech.networks.packing import check_lengths, get_packing, zero_padding

CONTEXT_FRAMES = 5  # The width of `Ungrouping`'s convolution over the features.
Activation = Literal["relu", "tanh"]
MAX_GROUP_FRAMES = 8


class MinimalGRUNet(nn.Module):
    """A stack of minimal-GRU layers, with a linear layer on top that gives each frame's logits.

    Args:
        input_dim: The size of a feature vector.
        output_dim: The number of outputs for each frame.
        hidden_size: The size of each layer's state, in each direction.
        num_layers: The number of recurrent layers.
        activation: The nonlinearity of the candidate state.
        layer_norm: Whether the recurrent product U h is normalised, as in SLi-GRU.
        bidirectional: Whether each layer also runs backwards in time.
        share_directions: Whether both directions use the same weights.
        dropout: The dropout probability of the candidate state. All frames use the same mask.
        layer_dropout: The dropout probability after each layer.
        conv_channels: The channels of each 3 × 3 convolution ahead of the first layer, if any.
        conv_bins: The number of frequency bins for those convolutions. If None, it is guessed
            from `input_dim`.
        backend: Which implementation runs the loop over time. See kernels/backends.py.
        group_frames: How many frames are stacked into one time step of the layers.
    """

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
        require(
            1 <= group_frames <= MAX_GROUP_FRAMES,
            f"group_frames must be from 1 to {MAX_GROUP_FRAMES}, not {group_frames}",
        )
        self.backend = backend

        channels = input_dim * group_frames  # The output size of the layers built so far.
        self.front_end = None
        if conv_channels:
            bins = guess_bins(input_dim) if conv_bins is None else conv_bins
            self.front_end = ConvFrontEnd(channels, bins, conv_channels)
            channels = self.front_end.output_dim

        directions = 2 if bidirectional else 1
        # A layer's W and U each have 2 * hidden_size rows. U has hidden_size columns. W has
        # `channels` columns in the first layer, and directions * hidden_size in the others.
        estimated_weights = (
            2 * hidden_size * (channels + (1 + directions) * hidden_size * num_layers)
        )
        require_weights_within_limit(
            estimated_weights, hidden_size=hidden_size, num_layers=num_layers
        )

        cell = Cell(tanh=activation == "tanh", layer_norm=layer_norm)
        self.layers = nn.ModuleList()
        for _ in range(num_layers):
            self.layers.append(
                MinimalGRULayer(channels, hidden_size, cell, directions, share_directions, dropout)
            )
            channels = directions * hidden_size
        self.drop = Dropout(layer_dropout)

        self.ungrouping = None
        if group_frames > 1:
            ungrouped_channels = math.ceil(hidden_size / 2)
            self.ungrouping = Ungrouping(input_dim, channels, group_frames, ungrouped_channels)
            channels = ungrouped_channels
        self.output = Linear(channels, output_dim)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map features, (batch, frames, input_dim), to logits, (batch, frames, output_dim).

        `lengths`, (batch,), counts each utterance's real frames. The logits are zero at padding.

        Between any two layers, a tensor is (batch, frames, channels), so you can insert a torch
        layer. If it looks at later frames, as a bidirectional LSTM does, it will read padding
        unless it uses `lengths`.

        `speech export` does not trace this method. Repeat any change in exporting/networks.py.
        """
        lengths = check_lengths(features, lengths)
        if self.ungrouping is None:
            x = self._run_layers(features, lengths)
        else:
            groups, group_counts = join_frames(features, lengths, self.ungrouping.group_size)
            group_states = self._run_layers(groups, group_counts)
            x = self.ungrouping(group_states, features, lengths)
        return zero_padding(self.output(x), lengths)

    def _run_layers(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the top layer's states, (batch, frames, directions * hidden_size)."""
        if self.front_end is not None:
            x = self.front_end(x, lengths)
            x = self.drop(x, lengths)
        for layer in self.layers:
            x = layer(x, lengths, self.backend)
            x = self.drop(x, lengths)
        return x


class MinimalGRULayer(nn.Module):
    """One layer of the minimal GRU, in one or both directions.

        z_t = sigmoid(BN(W_z x_t) + U_z h_{t-1})      the update gate
        c_t = relu(BN(W_h x_t) + U_h h_{t-1})         the candidate state
        h_t = z_t * h_{t-1} + (1 - z_t) * c_t * m     the new state

    `project` holds W_z and W_h, `norm` is BN, and `recurrent` holds U_z and U_h. The dropout mask
    m is the same at every t. `cell` can replace relu by tanh, and add a layer norm over U h.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_size: int,
        cell: Cell,
        directions: int,
        share_directions: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.cell = cell
        self.directions = directions
        self.dropout = dropout
        weight_sets = 1 if share_directions else directions  # The number of separate W and U.
        gate_size = 2 * hidden_size  # The size of z and c together.
        self.project = Linear(input_dim, weight_sets * gate_size, bias=False)
        self.norm = PackedBatchNorm(weight_sets * gate_size)
        self.recurrent = nn.Parameter(torch.empty(weight_sets, gate_size, hidden_size))
        for weight in self.recurrent.data:
            nn.init.orthogonal_(weight)

    def forward(self, x: Tensor, lengths: Tensor, backend: BackendName = "auto") -> Tensor:
        """Return every h_t: (batch, frames, input_dim) -> (..., directions * hidden_size)."""
        weight_sets, gate_size, hidden_size = self.recurrent.shape
        mask = self.recurrent.new_ones(self.directions, len(x), hidden_size)
        mask = functional.dropout(mask, self.dropout, self.training)

        # From `pack` to `unpack`, a tensor has one row for each real frame of the whole batch.
        packing = get_packing(x, lengths)
        frames = packing.pack(x)
        # BN(W x) does not depend on the state, so it is computed for all frames at once.
        projected = self.norm(self.project(frames))
        projected = projected.view(-1, weight_sets, gate_size)
        # This is the loop over t. kernels/portable.py has it in plain torch operations.
        states = run_recurrence(
            self.cell, projected, self.recurrent, mask, packing, backend=backend
        )
        return packing.unpack(states)


def join_frames(x: Tensor, lengths: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """Stack every `group_size` frames into one. Return these groups and each utterance's count.

    (batch, frames, channels) -> (batch, groups, group_size * channels) and (batch,). Zeros fill
    the last group of each utterance.
    """
    missing_frames = -x.shape[1] % group_size  # To reach a multiple of `group_size`.
    x = zero_padding(x, lengths)
    x = functional.pad(x, (0, 0, 0, missing_frames))
    groups = x.unflatten(1, (-1, group_size)).flatten(2)
    return groups, count_output_frames(lengths, group_size)


class Ungrouping(nn.Module):
    """Compute a vector for each frame from its group's state and from the features around it.

    The layer `shares` upsamples: it maps a group's state to one vector for each frame of the
    group. The layer `nearby` is a convolution over the features, which lets a phone boundary fall
    inside a group. The sum of their outputs goes through batch norm and ReLU.
    """

    def __init__(self, input_dim: int, state_dim: int, group_size: int, output_dim: int) -> None:
        super().__init__()
        self.group_size = group_size
        self.shares = Linear(state_dim, group_size * output_dim, bias=False)
        self.nearby = Linear(CONTEXT_FRAMES * input_dim, output_dim, bias=False)
        self.norm = PackedBatchNorm(output_dim)

    def forward(self, group_states: Tensor, features: Tensor, lengths: Tensor) -> Tensor:
        """Return one vector for each frame of `features`, (batch, frames, output_dim).

        `group_states` is (batch, groups, state_dim), `features` is (batch, frames, input_dim), and
        `lengths` counts frames.
        """
        packing = get_packing(features, lengths)
        upsampled = self.shares(group_states).unflatten(2, (self.group_size, -1))
        upsampled = upsampled.flatten(1, 2)  # (batch, groups * group_size, output_dim)
        from_group = packing.pack(upsampled[:, : packing.padded_length])
        feature_windows = packing.gather_windows(packing.pack(features), CONTEXT_FRAMES)
        from_features = self.nearby(feature_windows)
        normalised = self.norm(from_group + from_features)
        return packing.unpack(normalised.relu_())


# Configs and checkpoints refer to the network by these names.
register_class("mgru", MinimalGRUNet)
register_class("sligru", MinimalGRUNet, layer_norm=True)
