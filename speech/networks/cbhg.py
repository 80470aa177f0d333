"""CBHG (Wang et al., arXiv 1703.10135): convolution bank, highway layers, bidirectional GRU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from speech.errors import require, require_at_most, require_fraction, require_positive
from speech.networks.dropout import Dropout
from speech.networks.frontend import ConvFrontEnd, guess_bins
from speech.networks.interface import MAX_LAYERS, require_buildable
from speech.networks.kernels import Cell, recur
from speech.networks.layers import ConvBank, Projection, max_with_next
from speech.networks.packing import Packing
from speech.networks.products import Linear, linear
from speech.networks.registry import register_class


class Highway(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.transform = Linear(size, size)
        self.gate = Linear(size, size)
        nn.init.constant_(self.gate.bias, -1.0)  # Start close to carrying the input through.

    def forward(self, frames: Tensor) -> Tensor:
        return frames + self.gate(frames).sigmoid() * (self.transform(frames).relu() - frames)


class BidirectionalGRU(nn.Module):
    """`torch.nn.GRU` on packed frames: cuDNN on a GPU, the fused recurrence on the CPU."""

    def __init__(self, input_dim: int, hidden: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_dim, hidden, batch_first=True, bidirectional=True)

    def forward(self, frames: Tensor, packing: Packing) -> Tensor:
        if frames.device.type != "cpu":
            return self.stock_forward(frames, packing)
        input_weight, weight, input_bias, bias = (
            torch.stack([getattr(self.gru, name), getattr(self.gru, f"{name}_reverse")])
            for name in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        )
        inputs = linear(frames, input_weight.flatten(0, 1), input_bias.flatten())
        mask = weight.new_ones(2, packing.batch, self.gru.hidden_size)
        return recur(
            Cell(reset_gate=True), inputs.unflatten(1, (2, -1)), weight, mask, packing, bias
        )

    def stock_forward(self, frames: Tensor, packing: Packing) -> Tensor:
        # Sorted here, because torch's own sorting copies its indices with a wait for the GPU.
        order = (-packing.lengths).argsort(kind="stable")
        padded = packing.unpack(frames).index_select(0, packing.on_device(order))
        lengths = torch.from_numpy(packing.lengths[order])
        self.gru.flatten_parameters()
        self.gru.train(torch.is_grad_enabled())  # cuDNN has a backward pass only in this mode.
        # Autocast would run cuDNN's GRU in float16 whatever was asked, with no loss scaling.
        kind = frames.device.type
        scaled = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.half
        with torch.autocast(kind, torch.half, enabled=scaled):
            padded = padded.to(self.gru.all_weights[0][0].dtype)
            states, _ = self.gru(pack_padded_sequence(padded, lengths, batch_first=True))
        padded, _ = pad_packed_sequence(states, batch_first=True, total_length=packing.width)
        return packing.pack(padded.index_select(0, packing.on_device(order.argsort())))


class CBHGNet(nn.Module):
    """`dropout` acts in the pre-net, as published; `layer_dropout` before and after each GRU.

    The defaults are the published network. The last four options fit it to recognition.
    """

    def __init__(
        self,
        input_dim: int = 40,
        output_dim: int = 61,
        prenet_sizes: Sequence[int] = (256, 128),
        bank_size: int = 16,
        bank_channels: int = 128,
        projection_channels: int = 128,
        highway_layers: int = 4,
        hidden_size: int = 128,
        dropout: float = 0.5,
        layer_dropout: float = 0.0,
        conv_channels: Sequence[int] = (),
        conv_bins: int | None = None,
        pooling: bool = True,
        gru_layers: int = 1,
    ) -> None:
        super().__init__()
        require_positive(input_dim=input_dim, output_dim=output_dim, hidden_size=hidden_size)
        require_positive(bank_size=bank_size, bank_channels=bank_channels)
        require_positive(projection_channels=projection_channels, gru_layers=gru_layers)
        require_fraction(dropout=dropout, layer_dropout=layer_dropout)
        require(highway_layers >= 0, f"highway_layers must be 0 or more, not {highway_layers}")
        require(all(size > 0 for size in prenet_sizes), "prenet_sizes must all be above 0")
        require_at_most(MAX_LAYERS, highway_layers=highway_layers, bank_size=bank_size)
        require_at_most(MAX_LAYERS, gru_layers=gru_layers)
        self.front_end = None
        if conv_channels:
            bins = conv_bins if conv_bins is not None else guess_bins(input_dim)
            self.front_end = ConvFrontEnd(input_dim, bins, conv_channels)
            input_dim = self.front_end.output_dim
        widest = max([input_dim, *prenet_sizes])
        require_buildable(
            bank_size * bank_channels * (bank_size * widest // 2 + 3 * projection_channels)
            + widest**2 * (len(prenet_sizes) + 2 * highway_layers)
            + 6 * hidden_size * (widest + hidden_size * (3 * gru_layers - 2)),
            prenet_sizes=prenet_sizes,
            bank_size=bank_size,
            bank_channels=bank_channels,
            projection_channels=projection_channels,
            hidden_size=hidden_size,
            gru_layers=gru_layers,
        )
        self.pooling = pooling
        self.prenet = nn.Sequential()
        size = input_dim
        for next_size in prenet_sizes:
            self.prenet.extend([Linear(size, next_size), nn.ReLU(), Dropout(dropout)])
            size = next_size
        self.bank = ConvBank(size, bank_channels, bank_size)
        self.first_projection = Projection(bank_size * bank_channels, projection_channels)
        self.second_projection = Projection(projection_channels, size)
        self.highways = nn.Sequential(*(Highway(size) for _ in range(highway_layers)))
        self.recurrence = BidirectionalGRU(size, hidden_size)
        self.upper_recurrences = nn.ModuleList(
            BidirectionalGRU(2 * hidden_size, hidden_size) for _ in range(gru_layers - 1)
        )
        self.drop = Dropout(layer_dropout)
        self.output = Linear(2 * hidden_size, output_dim)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, frames, input_dim), (batch,) -> (batch, frames, output_dim)"""
        packing = Packing(features, lengths)
        frames = packing.pack(features)
        residual = self.prenet(self.front_end(frames, packing) if self.front_end else frames)
        parts = self.bank(residual, packing)
        if self.pooling:
            parts = [max_with_next(part, packing) for part in parts]
        frames = self.first_projection([part.relu_() for part in parts], packing).relu()
        frames = self.second_projection([frames], packing) + residual
        frames = self.recurrence(self.drop(self.highways(frames)), packing)
        for recurrence in self.upper_recurrences:
            frames = frames + recurrence(self.drop(frames), packing)
        return packing.unpack(self.output(self.drop(frames)))


register_class("cbhg", CBHGNet)
