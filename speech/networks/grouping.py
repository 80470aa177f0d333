"""Run a network's costly layers at a lower frame rate, and still give an output for every frame.

This is frame stacking. With the setting `model.group_frames=3`, `join_frames` concatenates every
three frames into one *group*, so the recurrent layers do a third of the work. They give one state
for each group. `Ungrouping` then returns to the frame rate of the features.
"""

from torch import Tensor, nn
from torch.nn import functional

from speech.networks.interface import count_output_frames
from speech.networks.layers import Linear, PackedBatchNorm
from speech.networks.packing import get_packing, zero_padding

CONTEXT_FRAMES = 5  # The width of `Ungrouping`'s convolution over the features.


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
