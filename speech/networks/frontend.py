"""Optional convolutions over time and frequency, ahead of the recurrent layers."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from speech.errors import require
from speech.networks.interface import require_buildable
from speech.networks.packing import FrameNorm, Packing, scatter_rows


class ConvFrontEnd(nn.Module):
    """Each layer is a 3 × 3 convolution, pooling that halves the bins, batch norm and ReLU.

    A frame is read as planes of `bins` values: deltas and stacked frames become channels.
    """

    def __init__(self, input_dim: int, bins: int, channels: Sequence[int]) -> None:
        super().__init__()
        require(all(size > 0 for size in channels), "conv_channels must all be above 0")
        require(
            bins >= 2 ** len(channels) and input_dim % bins == 0,
            f"conv_bins ({bins}) must divide the {input_dim} inputs and survive "
            f"{len(channels)} halvings",
        )
        require_buildable(9 * len(channels) * max(channels) ** 2, conv_channels=channels)
        self.bins = bins
        sizes = [input_dim // bins, *channels]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, 3, padding=1, bias=False)
            for before, after in zip(sizes, channels, strict=False)
        )
        self.norms = nn.ModuleList(
            FrameNorm(size * (bins >> depth)) for depth, size in enumerate(channels, 1)
        )
        self.output_dim = channels[-1] * (bins >> len(channels))

    def forward(self, frames: Tensor, packing: Packing) -> Tensor:
        """(frames, input_dim) -> (frames, output_dim)"""
        rows, count = packing.spaced_rows(gap=1)
        frames = frames.unflatten(1, (-1, self.bins)).mT  # (frames, bins, channels)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            image = scatter_rows(frames, rows, count)[None].permute(0, 3, 1, 2)
            image = functional.max_pool2d(convolution(image), (1, 2))
            frames = image.permute(0, 2, 3, 1).squeeze(0).index_select(0, rows)
            frames = norm(frames.flatten(1)).relu_().view(frames.shape)
        return frames.flatten(1)


def guess_bins(input_dim: int) -> int:
    """Planes of the usual 40 mel bins where those fit, and else one plane."""
    return input_dim if input_dim % 40 else 40
