"""A plugin that adds a network: a small Conformer (Gulati et al., arXiv 2005.08100).

It also shows how a network lowers the frame rate. Its options are in conf/model/conformer.yaml.

    speech train data=sample plugins=[conformer.py] model=conformer
"""

import torch
from torch import Tensor, nn

import speech

FEED_FORWARD_EXPANSION = 4


def build_feed_forward(size: int, dropout: float) -> nn.Module:
    """Return the paper's feed-forward module, which widens each frame and narrows it again."""
    return nn.Sequential(
        nn.LayerNorm(size),
        nn.Linear(size, FEED_FORWARD_EXPANSION * size),
        nn.SiLU(),
        nn.Dropout(dropout),
        nn.Linear(FEED_FORWARD_EXPANSION * size, size),
    )


class ConformerBlock(nn.Module):
    """Self-attention and a convolution between two feed-forward modules, each with a residual.

    Unlike the paper's block, it has no positional encoding. The convolution supplies the order of
    the frames.
    """

    def __init__(self, size: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        # The two feed-forward modules.
        self.first = build_feed_forward(size, dropout)
        self.last = build_feed_forward(size, dropout)
        # The layer norms before the self-attention and at the end of the block.
        self.attention_norm = nn.LayerNorm(size)
        self.norm = nn.LayerNorm(size)
        self.attention = nn.MultiheadAttention(size, heads, batch_first=True)
        # The convolution module: a gated linear unit, a depthwise and a pointwise convolution.
        self.gate = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GLU())
        self.depthwise = nn.Conv1d(size, size, kernel, padding="same", groups=size)
        self.mix = nn.Sequential(nn.LayerNorm(size), nn.SiLU(), nn.Linear(size, size))
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, is_padding: Tensor) -> Tensor:
        """Map (batch, frames, size) to the same shape. `is_padding` is (batch, frames)."""
        hidden = hidden + self.first(hidden) / 2
        hidden = hidden + self.dropout(self.attend(hidden, is_padding))
        hidden = hidden + self.dropout(self.convolve(hidden, is_padding))
        hidden = hidden + self.last(hidden) / 2
        return self.norm(hidden)

    def attend(self, hidden: Tensor, is_padding: Tensor) -> Tensor:
        """Apply the self-attention module. No frame attends to padding."""
        hidden = self.attention_norm(hidden)
        attended, _ = self.attention(
            hidden, hidden, hidden, key_padding_mask=is_padding, need_weights=False
        )
        return attended

    def convolve(self, hidden: Tensor, is_padding: Tensor) -> Tensor:
        """Apply the convolution module. Padding is zeroed, so it does not affect real frames."""
        hidden = self.gate(hidden).masked_fill(is_padding[..., None], 0)
        hidden = self.depthwise(hidden.transpose(1, 2)).transpose(1, 2)
        return self.mix(hidden)


class Conformer(nn.Module):
    """A strided convolution that lowers the frame rate, Conformer blocks, and an output layer."""

    def __init__(
        self, input_dim: int, output_dim: int, size: int, stride: int, blocks: list[ConformerBlock]
    ) -> None:
        super().__init__()
        # The package reads this attribute, and fits the labels, the decoder and all times to it.
        self.stride = stride
        self.subsample = nn.Conv1d(input_dim, size, 2 * stride + 1, stride, padding=stride)
        self.blocks = nn.ModuleList(blocks)
        self.output = nn.Linear(size, output_dim)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and their lengths.

        `features` is (batch, frames, input_dim). The logits are (batch, frames / stride,
        output_dim), where the division rounds up.
        """
        hidden = self.subsample(features.transpose(1, 2)).transpose(1, 2).relu()
        output_lengths = (lengths + self.stride - 1) // self.stride
        frame_indices = torch.arange(hidden.shape[1])
        is_padding = (frame_indices >= output_lengths.cpu()[:, None]).to(hidden.device)
        for block in self.blocks:
            hidden = block(hidden, is_padding)
        return self.output(hidden), output_lengths


@speech.model_constructor
def conformer(
    input_dim: int,
    output_dim: int,
    size: int,
    layers: int,
    heads: int,
    kernel: int,
    stride: int,
    dropout: float,
) -> Conformer:
    """Build the network for `model=conformer`. All but the first two arguments come from YAML."""
    blocks = [ConformerBlock(size, heads, kernel, dropout) for _ in range(layers)]
    return Conformer(input_dim, output_dim, size, stride, blocks)
