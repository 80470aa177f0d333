"""A small Conformer (Gulati et al., arXiv 2005.08100) that halves the frame rate.

speech train data=sample plugins=[conformer.py] model=conformer
"""

import torch
from torch import Tensor, nn

import speech


def feed_forward(size: int, dropout: float) -> nn.Module:
    widen, narrow = nn.Linear(size, 4 * size), nn.Linear(4 * size, size)
    return nn.Sequential(nn.LayerNorm(size), widen, nn.SiLU(), nn.Dropout(dropout), narrow)


class Block(nn.Module):
    """Its convolution is what tells the attention where a frame lies."""

    def __init__(self, size: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = feed_forward(size, dropout), feed_forward(size, dropout)
        self.attention_norm, self.norm = nn.LayerNorm(size), nn.LayerNorm(size)
        self.attention = nn.MultiheadAttention(size, heads, batch_first=True)
        self.gate = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GLU())
        self.depthwise = nn.Conv1d(size, size, kernel, padding="same", groups=size)
        self.mix = nn.Sequential(nn.LayerNorm(size), nn.SiLU(), nn.Linear(size, size))
        self.drop = nn.Dropout(dropout)

    def forward(self, frames: Tensor, padding: Tensor) -> Tensor:
        frames = frames + self.first(frames) / 2
        normed = self.attention_norm(frames)
        frames = frames + self.drop(self.attention(normed, normed, normed, padding, False)[0])
        gated = self.gate(frames).masked_fill(padding[..., None], 0)
        frames = frames + self.drop(self.mix(self.depthwise(gated.mT).mT))
        return self.norm(frames + self.last(frames) / 2)


class Conformer(nn.Module):
    def __init__(
        self, input_dim: int, output_dim: int, size: int, stride: int, blocks: list[Block]
    ) -> None:
        super().__init__()
        self.stride = stride  # With this, the labels, the decoder and all output times follow.
        self.subsample = nn.Conv1d(input_dim, size, 2 * stride + 1, stride, padding=stride)
        self.blocks = nn.ModuleList(blocks)
        self.output = nn.Linear(size, output_dim)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, frames, input_dim) -> (batch, frames / stride, output_dim), and its lengths"""
        frames = self.subsample(features.mT).mT.relu()
        lengths = (lengths + self.stride - 1) // self.stride
        padding = (torch.arange(frames.shape[1]) >= lengths.cpu()[:, None]).to(frames.device)
        for block in self.blocks:
            frames = block(frames, padding)
        return self.output(frames), lengths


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
    blocks = [Block(size, heads, kernel, dropout) for _ in range(layers)]
    return Conformer(input_dim, output_dim, size, stride, blocks)
