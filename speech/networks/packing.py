"""Convert between a padded batch and one matrix of its real (non-padding) frames.

Here a, b and c are utterances, and a dot is a padding frame:

    padded: (batch, frames, channels)        packed: (total_frames, channels)
        a0 a1 a2                                 a0 a1 a2 b0 c0 c1
        b0 .  .
        c0 c1 .

Tensors are padded between the layers of a network. A layer that combines several frames packs its
input and unpacks its result. The layer then computes nothing for the padding, which cannot affect
a batch norm, a convolution or a recurrence. If the batch has no padding, neither step copies.

The packed order is utterance by utterance. torch's `PackedSequence` has another: a0 b0 c0 a1 c1 a2.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speech.devices import send_to_device
from speech.errors import ConfigError


def check_lengths(features: Tensor, lengths: Tensor | None) -> Tensor:
    """Check `lengths` against `features`, and return them on the CPU, (batch,).

    `None` means that the batch has no padding. A network calls this once, at the start of
    `forward`. Its layers can then read the lengths without waiting for the GPU.
    """
    return torch.from_numpy(get_packing(features, lengths).lengths)


def zero_padding(padded: Tensor, lengths: Tensor) -> Tensor:
    """Return `padded`, (batch, frames, channels), with zeros in its padding frames."""
    packing = get_packing(padded, lengths)
    return packing.unpack(packing.pack(padded))


def get_packing(padded: Tensor, lengths: Tensor | None) -> "Packing":
    """Return the `Packing` that packs `padded`, (batch, frames, channels), and unpacks it again.

    Raise a ConfigError if `lengths` do not fit `padded`. None means that there is no padding.
    """
    if padded.ndim != 3:
        raise ConfigError(f"features must be (batch, frames, dim), not {padded.shape}")
    batch_size, padded_length, _ = padded.shape
    if lengths is None:
        return Packing([padded_length] * batch_size, padded_length, padded.device)
    lengths = torch.as_tensor(lengths).long()
    frame_counts = lengths.tolist()
    has_one_per_utterance = lengths.shape == (batch_size,)
    if not has_one_per_utterance or not all(0 < count <= padded_length for count in frame_counts):
        raise ConfigError(
            f"lengths must be {batch_size} numbers from 1 to {padded_length}, not {frame_counts}"
        )
    return Packing(frame_counts, padded_length, padded.device)


class Packing:
    """The position of every real frame of one batch, in the padded and in the packed tensor.

    All indices are computed on the CPU and then sent to `device`, so nothing waits for the GPU.

    Attributes:
        lengths: Each utterance's number of real frames, a NumPy array of (batch,).
        starts: Each utterance's first row in the packed tensor, a NumPy array of (batch,).
        padded_length: The number of frames that every utterance is padded to.
        total_frames: The number of real frames in the whole batch.
    """

    def __init__(self, lengths: Sequence[int], padded_length: int, device: torch.device) -> None:
        self.lengths = np.array(lengths, dtype=np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.batch_size = len(lengths)
        self.padded_length = padded_length
        self.total_frames = sum(lengths)
        self.has_padding = self.total_frames < self.batch_size * padded_length
        self.device = device

    def pack(self, padded: Tensor) -> Tensor:
        """Drop the padding: (batch, frames, channels) -> (total_frames, channels)."""
        rows = padded.flatten(0, 1)
        return _Pack.apply(rows, self) if self.has_padding else rows

    def unpack(self, packed: Tensor) -> Tensor:
        """Pad with zeros: (total_frames, channels) -> (batch, frames, channels)."""
        rows = _Unpack.apply(packed, self) if self.has_padding else packed
        return rows.unflatten(0, (self.batch_size, self.padded_length))

    def insert_gaps(self, packed: Tensor, gap: int) -> tuple[Tensor, Tensor]:
        """Put `gap` rows of zeros before, between and after the utterances of `packed`.

        Return the result, (total_frames + gap * (batch + 1), ...), and the index of each frame's
        row in it, (total_frames,). A convolution over the result reads zeros beyond the ends of
        each utterance.
        """
        utterance_of_frame = np.repeat(np.arange(self.batch_size), self.lengths)
        frame_rows = self.to_device(np.arange(self.total_frames) + gap * (utterance_of_frame + 1))
        row_count = self.total_frames + gap * (self.batch_size + 1)
        zeros = packed.new_zeros(row_count, *packed.shape[1:])
        return zeros.index_copy_(0, frame_rows, packed), frame_rows

    def gather_windows(self, packed: Tensor, width: int) -> Tensor:
        """Join each frame with its neighbours, `width` frames in all.

        (total_frames, channels) -> (total_frames, width * channels). A window begins `width // 2`
        frames before its frame, and holds zeros where it reaches outside the utterance.
        """
        rows_with_gaps, frame_rows = self.insert_gaps(packed, gap=width // 2)
        offsets = torch.arange(width, device=self.device) - width // 2
        window_rows = frame_rows[:, None] + offsets
        return rows_with_gaps.index_select(0, window_rows.flatten()).view(self.total_frames, -1)

    def to_device(self, values: np.ndarray) -> Tensor:
        """Copy an array to the batch's device, without waiting for the copy to finish."""
        return send_to_device(torch.from_numpy(values), self.device)


# The backward pass of packing is unpacking, and the reverse. Each is a single copy. Autograd's
# backward pass for slices would fill a tensor with zeros and then add to it, which is slower.


class _Pack(torch.autograd.Function):
    """Drops the padding rows: (batch * frames, channels) -> (total_frames, channels)."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        utterances = rows.split(packing.padded_length)
        utterances_and_lengths = zip(utterances, packing.lengths.tolist(), strict=True)
        return torch.cat([utterance[:length] for utterance, length in utterances_and_lengths])

    @staticmethod
    def backward(ctx: Any, grad_packed: Tensor) -> tuple[Tensor, None]:
        return _Unpack.apply(grad_packed, ctx.packing), None


class _Unpack(torch.autograd.Function):
    """Inserts padding rows of zeros: (total_frames, channels) -> (batch * frames, channels)."""

    @staticmethod
    def forward(ctx: Any, packed: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        lengths = packing.lengths.tolist()
        zeros = packed.new_zeros(packing.padded_length - min(lengths), packed.shape[1])
        pieces = []
        for utterance in packed.split(lengths):
            pieces.append(utterance)
            pieces.append(zeros[: packing.padded_length - len(utterance)])
        return torch.cat(pieces)

    @staticmethod
    def backward(ctx: Any, grad_rows: Tensor) -> tuple[Tensor, None]:
        return _Pack.apply(grad_rows, ctx.packing), None
