"""Run a network's costly layers at a lower frame rate, and still give an output for every frame.

With `model.group_frames=3`, `join_frames` stacks every three frames into one, so the recurrent
layers do a third of the work. `Ungrouping` then returns to the frame rate of the features.
"""

from torch import Tensor, nn
from torch.nn import functional

from speech.networks.interface import count_output_frames
from speech.networks.layers import Linear, PackedBatchNorm
from speech.networks.packing import get_packing, zero_padding

CONTEXT_FRAMES = 5  # The width of the window of features that `Ungrouping` reads for each frame.


def join_frames(x: Tensor, lengths: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """Stack every `group_size` frames into one, and return the groups and their number.

    (batch, frames, channels) -> (batch, groups, group_size * channels) and (batch,). Zeros fill
    the last group of each utterance.
    """
    missing_frames = -x.shape[1] % group_size
    x = functional.pad(zero_padding(x, lengths), (0, 0, 0, missing_frames))
    groups = x.unflatten(1, (-1, group_size)).flatten(2)
    return groups, count_output_frames(lengths, group_size)


class Ungrouping(nn.Module):
    """Compute a vector for each frame from its group's state and from the features around it.

    `shares` maps a group's state to one vector for each frame of the group. `nearby` is a
    convolution over the features, which lets a phone boundary fall inside a group. Their sum goes
    through batch norm and ReLU.
    """

    def __init__(self, input_dim: int, state_dim: int, group_size: int, output_dim: int) -> None:
        super().__init__()
        self.group_size = group_size
        self.shares = Linear(state_dim, group_size * output_dim, bias=False)
        self.nearby = Linear(CONTEXT_FRAMES * input_dim, output_dim, bias=False)
        self.norm = PackedBatchNorm(output_dim)

    def forward(self, group_states: Tensor, features: Tensor, lengths: Tensor) -> Tensor:
        """Return (batch, frames, output_dim).

        `group_states` is (batch, groups, state_dim), `features` is (batch, frames, input_dim), and
        `lengths` counts frames.
        """
        packing = get_packing(features, lengths)
        shares = self.shares(group_states).unflatten(2, (self.group_size, -1)).flatten(1, 2)
        from_group = packing.pack(shares[:, : packing.padded_length])
        from_features = self.nearby(packing.gather_windows(packing.pack(features), CONTEXT_FRAMES))
        return packing.unpack(self.norm(from_group + from_features).relu_())
