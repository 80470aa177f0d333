"""Optional 2-D convolutions over time and frequency, ahead of a network's other layers.

The setting `model.conv_channels` adds them to CBHG and to the minimal GRU.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from speech.errors import require
from speech.networks.interface import require_weights_within_limit
from speech.networks.layers import PackedBatchNorm
from speech.networks.packing import get_packing

USUAL_MEL_BINS = 40


def guess_bins(input_dim: int) -> int:
    """Return the number of frequency bins in a feature vector, if `model.conv_bins` is not set.

    A multiple of 40 is assumed to be 40 mel bins, followed by their deltas or by further frames.
    """
    return USUAL_MEL_BINS if input_dim % USUAL_MEL_BINS == 0 else input_dim


class ConvFrontEnd(nn.Module):
    """Blocks of a 3 × 3 convolution, max-pooling that halves the bins, batch norm and ReLU.

    There is one block for each entry of `channels`. An utterance is read as an image of
    frames × `bins`, the number of frequency bins. Each run of `bins` values in a feature vector is
    one channel of the image, such as the log mel energies or their deltas.
    """

    def __init__(self, input_dim: int, bins: int, channels: Sequence[int]) -> None:
        super().__init__()
        require(all(size > 0 for size in channels), "conv_channels must all be above 0")
        require(
            bins >= 2 ** len(channels) and input_dim % bins == 0,
            f"conv_bins ({bins}) must divide the {input_dim} inputs and survive "
            f"{len(channels)} halvings",
        )
        estimated_weights = len(channels) * 3 * 3 * max(channels) ** 2
        require_weights_within_limit(estimated_weights, conv_channels=channels)

        self.bins = bins
        self.convolutions = nn.ModuleList()
        self.norms = nn.ModuleList()
        input_channels = input_dim // bins
        pooled_bins = bins
        for output_channels in channels:
            pooled_bins //= 2
            self.convolutions.append(
                nn.Conv2d(input_channels, output_channels, 3, padding=1, bias=False)
            )
            self.norms.append(PackedBatchNorm(output_channels * pooled_bins))
            input_channels = output_channels
        self.output_dim = channels[-1] * pooled_bins

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Apply the blocks: (batch, frames, input_dim) -> (batch, frames, output_dim)."""
        packing = get_packing(x, lengths)
        frames = packing.pack(x)  # (total_frames, input_dim), the batch without its padding
        frames = frames.unflatten(1, (-1, self.bins)).mT  # (total_frames, bins, channels)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            # The whole batch is convolved as one image, which has a row for each frame and a row of
            # zeros between utterances. `frame_rows` lists the rows that are frames.
            rows, frame_rows = packing.insert_gaps(frames, gap=1)
            image = rows[None].permute(0, 3, 1, 2)  # (1, channels, rows, bins)
            image = functional.max_pool2d(convolution(image), (1, 2))
            rows = image.permute(0, 2, 3, 1).squeeze(0)  # (rows, bins, channels)
            frames = rows.index_select(0, frame_rows)
            normalised = norm(frames.flatten(1))
            frames = normalised.relu_().view(frames.shape)
        return packing.unpack(frames.flatten(1))
