"""CBHG: a Convolution Bank, a Highway network and a bidirectional GRU.

It is the encoder of Tacotron (Wang et al., 2017, arXiv 1703.10135, section 3.1 and table 1), here
with a linear layer on top that gives each frame's logits.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from speech.errors import (
    require,
    require_at_most,
    require_fraction,
    require_non_negative,
    require_positive,
)
from speech.networks.frontend import ConvFrontEnd, guess_bins
from speech.networks.interface import MAX_LAYERS, register_class, require_weights_within_limit
from speech.networks.layers import (
    BidirectionalGRU,
    ConvBank,
    ConvProjection,
    Dropout,
    Linear,
    MaxPool,
)
from speech.networks.packing import check_lengths, zero_padding


class CBHGNet(nn.Module):
    """The CBHG network, which maps features to logits for each frame.

        pre-net -> convolution bank -> max-pooling -> projections + residual -> highways -> GRU

    The pre-net is a small feed-forward network. The projections are two convolutions that reduce
    the bank's channels to those of the pre-net. The defaults give the published network. The
    arguments from `layer_dropout` on are not in the paper, and adapt it to speech recognition.
    conf/model/cbhg.yaml, which `model=cbhg` uses, has other dropout rates.

    Args:
        input_dim: The size of a feature vector.
        output_dim: The number of outputs for each frame.
        prenet_sizes: The output size of each layer of the pre-net.
        bank_size: The bank has one convolution of each width from 1 to this. K in the paper.
        bank_channels: The output channels of each convolution in the bank.
        projection_channels: The output channels of the first projection.
        highway_layers: The number of highway layers.
        hidden_size: The size of the GRU's state, in each direction.
        dropout: The dropout probability in the pre-net.
        layer_dropout: The dropout probability before and after each GRU.
        conv_channels: The channels of each 3 × 3 convolution ahead of the pre-net, if any.
        conv_bins: The number of frequency bins for those convolutions. If None, it is guessed
            from `input_dim`.
        pooling: Whether max-pooling follows the bank.
        gru_layers: The number of GRUs. Each one after the first is added to its own input.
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
        require_non_negative(highway_layers=highway_layers)
        require(all(size > 0 for size in prenet_sizes), "prenet_sizes must all be above 0")
        require_at_most(MAX_LAYERS, highway_layers=highway_layers, bank_size=bank_size)
        require_at_most(MAX_LAYERS, gru_layers=gru_layers)

        channels = input_dim  # The output size of the layers built so far.
        self.front_end = None
        if conv_channels:
            bins = guess_bins(input_dim) if conv_bins is None else conv_bins
            self.front_end = ConvFrontEnd(input_dim, bins, conv_channels)
            channels = self.front_end.output_dim

        _require_cbhg_weights_within_limit(
            channels,
            prenet_sizes,
            bank_size,
            bank_channels,
            projection_channels,
            highway_layers,
            hidden_size,
            gru_layers,
        )

        self.prenet = PreNet()
        for size in prenet_sizes:
            self.prenet.extend([Linear(channels, size), nn.ReLU(), Dropout(dropout)])
            channels = size
        self.bank = ConvBank(channels, bank_channels, bank_size)
        self.pooling = pooling
        self.max_pool = MaxPool()
        self.first_projection = ConvProjection(self.bank.output_dim, projection_channels)
        self.second_projection = ConvProjection(projection_channels, channels)
        self.highways = nn.Sequential(*(Highway(channels) for _ in range(highway_layers)))
        # `recurrence` is the first GRU, and `upper_recurrences` are the GRUs after it.
        self.recurrence = BidirectionalGRU(channels, hidden_size)
        self.upper_recurrences = nn.ModuleList(
            BidirectionalGRU(2 * hidden_size, hidden_size) for _ in range(gru_layers - 1)
        )
        self.drop = Dropout(layer_dropout)
        self.output = Linear(2 * hidden_size, output_dim)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Map features, (batch, frames, input_dim), to logits, (batch, frames, output_dim).

        `lengths`, (batch,), counts each utterance's real frames. The logits are zero at padding.

        Between any two layers, `x` is (batch, frames, channels), so you can insert a torch layer.
        If it looks at later frames, as a bidirectional LSTM does, it will read padding unless it
        uses `lengths`. The numbers in the comments are the channels of the published network.

        `speech export` does not trace this method. Repeat any change in exporting/networks.py.
        """
        lengths = check_lengths(features, lengths)
        x = zero_padding(features, lengths)  # A NaN in the padding would reach the gradients.
        if self.front_end is not None:
            x = self.front_end(x, lengths)
        prenet_output = self.prenet(x, lengths)  # 128

        x = self.bank(prenet_output, lengths)  # 16 * 128
        if self.pooling:
            x = self.max_pool(x, lengths)  # 16 * 128
        x = self.first_projection(x, lengths).relu()  # 128
        x = self.second_projection(x, lengths)  # 128
        x = x + prenet_output  # CBHG's residual connection, around the bank and the projections.

        x = self.highways(x)  # 128
        x = self.drop(x, lengths)
        x = self.recurrence(x, lengths)  # 2 * 128
        for upper_recurrence in self.upper_recurrences:  # The published network has none.
            x = x + upper_recurrence(self.drop(x, lengths), lengths)
        x = self.drop(x, lengths)
        return zero_padding(self.output(x), lengths)


class PreNet(nn.Sequential):
    """Linear, ReLU and dropout layers in sequence, which transform each frame separately."""

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        """Apply the layers: (batch, frames, input_dim) -> (batch, frames, prenet_sizes[-1])."""
        for layer in self:
            x = layer(x, lengths) if isinstance(layer, Dropout) else layer(x)
        return x


class Highway(nn.Module):
    """A highway layer (Srivastava et al., 2015, arXiv 1505.00387), applied to each frame.

    y = T * H + (1 - T) * x,  where H = relu(transform(x)) and T = sigmoid(gate(x))
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.transform = Linear(channels, channels)
        self.gate = Linear(channels, channels)
        nn.init.constant_(self.gate.bias, -1.0)  # T starts small, so y starts close to x.

    def forward(self, x: Tensor) -> Tensor:
        """Return y, which has the shape of `x`, (batch, frames, channels)."""
        gate = self.gate(x).sigmoid()
        transformed = self.transform(x).relu()
        return x + gate * (transformed - x)


def _require_cbhg_weights_within_limit(
    input_dim: int,
    prenet_sizes: Sequence[int],
    bank_size: int,
    bank_channels: int,
    projection_channels: int,
    highway_layers: int,
    hidden_size: int,
    gru_layers: int,
) -> None:
    """Estimate the number of weights from these sizes, and raise if there would be too many."""
    max_channels = max([input_dim, *prenet_sizes])
    bank_outputs = bank_size * bank_channels
    # The bank's mean kernel width is about bank_size / 2, and the projection's width is 3.
    bank_weights = bank_outputs * (bank_size * max_channels // 2)
    projection_weights = bank_outputs * 3 * projection_channels
    linear_weights = max_channels**2 * (len(prenet_sizes) + 2 * highway_layers)
    # A GRU has 2 directions of 3 matrices, each of hidden_size * (its input size + hidden_size).
    first_gru_weights = 6 * hidden_size * (max_channels + hidden_size)
    upper_gru_weights = 6 * hidden_size * (2 * hidden_size + hidden_size)
    gru_weights = first_gru_weights + (gru_layers - 1) * upper_gru_weights
    require_weights_within_limit(
        bank_weights + projection_weights + linear_weights + gru_weights,
        prenet_sizes=prenet_sizes,
        bank_size=bank_size,
        bank_channels=bank_channels,
        projection_channels=projection_channels,
        hidden_size=hidden_size,
        gru_layers=gru_layers,
    )


register_class("cbhg", CBHGNet)  # Configs and checkpoints refer to the network by this name.
