"""Running the costly layers on groups of frames, and still giving an output for every frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.networks.packing import FrameNorm, Packing
from speech.networks.products import Linear

NEIGHBOURS = 5


def in_groups(frames: Tensor, packing: Packing, size: int) -> tuple[Tensor, Packing]:
    """Every `size` packed frames joined into one. Zeros fill an utterance's last group."""
    padded = functional.pad(packing.unpack(frames), (0, 0, 0, -packing.width % size))
    groups = padded.unflatten(1, (-1, size)).flatten(2)
    grouped = Packing(groups, torch.from_numpy(-(-packing.lengths // size)))
    return grouped.pack(groups), grouped


class Ungrouping(nn.Module):
    """A frame gets its share of its group's state, and the inputs around it, which time it."""

    def __init__(self, input_dim: int, state_dim: int, size: int, output_dim: int) -> None:
        super().__init__()
        self.size = size
        self.shares = Linear(state_dim, size * output_dim, bias=False)
        self.nearby = Linear(NEIGHBOURS * input_dim, output_dim, bias=False)
        self.norm = FrameNorm(output_dim)

    def forward(self, states: Tensor, grouped: Packing, inputs: Tensor, packing: Packing) -> Tensor:
        shares = grouped.unpack(self.shares(states)).unflatten(2, (self.size, -1)).flatten(1, 2)
        nearby = self.nearby(packing.windows(inputs, NEIGHBOURS))
        return self.norm(packing.pack(shares[:, : packing.width]) + nearby).relu_()
