"""Real frames laid end to end.

Inside the networks a batch is one (frames, channels) matrix with no padding in it. Padding
therefore costs no arithmetic and cannot reach batch norm, a convolution or a recurrence.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.devices import send_to_device
from speech.errors import require


class Packing:
    """Where each utterance's frames lie. Lengths stay on the host, so no GPU is waited for."""

    def __init__(self, padded: Tensor, lengths: Tensor | None = None) -> None:
        require(padded.ndim == 3, f"features must be (batch, frames, dim), not {padded.shape}")
        self.batch, self.width = padded.shape[:2]
        self.device = padded.device
        given = [self.width] * self.batch if lengths is None else torch.as_tensor(lengths).tolist()
        self.lengths = np.array(given, dtype=np.int64)
        require(
            self.lengths.shape == (self.batch,) and all(0 < n <= self.width for n in given),
            f"lengths must be {self.batch} numbers from 1 to {self.width}, not {given}",
        )
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.total = int(self.lengths.sum())
        self._utterance = np.repeat(np.arange(self.batch), self.lengths)
        self._time = np.arange(self.total) - self.starts[self._utterance]

    def on_device(self, values: np.ndarray) -> Tensor:
        return send_to_device(torch.from_numpy(values), self.device)

    @cached_property
    def _padded_rows(self) -> Tensor:
        return self.on_device(self._utterance * self.width + self._time)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """`starts` and `lengths`, on the device."""
        return self.on_device(self.starts), self.on_device(self.lengths)

    @cached_property
    def last_frames(self) -> Tensor:
        return self.on_device(self.starts + self.lengths - 1)

    def pack(self, padded: Tensor) -> Tensor:
        """(batch, width, ...) -> (frames, ...)"""
        rows = padded.flatten(0, 1)
        return rows if len(rows) == self.total else rows.index_select(0, self._padded_rows)

    def unpack(self, frames: Tensor) -> Tensor:
        """(frames, ...) -> (batch, width, ...), with zeros as padding."""
        if self.total != self.batch * self.width:
            frames = scatter_rows(frames, self._padded_rows, self.batch * self.width)
        return frames.unflatten(0, (self.batch, self.width))

    def spaced_rows(self, gap: int) -> tuple[Tensor, int]:
        """Each frame's row, and the row count, with `gap` empty rows around every utterance."""
        rows = np.arange(self.total) + gap * (self._utterance + 1)
        return self.on_device(rows), self.total + gap * (self.batch + 1)

    def windows(self, frames: Tensor, width: int) -> Tensor:
        """(frames, C) -> (frames, width * C): each frame's neighbours, zero outside its utterance.

        A window begins `width // 2` frames before its own.
        """
        rows, count = self.spaced_rows(width // 2)
        neighbours = rows[:, None] + torch.arange(width, device=self.device) - width // 2
        spaced = scatter_rows(frames, rows, count)
        return spaced.index_select(0, neighbours.flatten()).view(self.total, -1)


def scatter_rows(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_copy_(0, rows, values)


class FrameNorm(nn.BatchNorm1d):
    """Batch norm over packed frames. A lone frame has no variance, so it uses the running one."""

    def forward(self, frames: Tensor) -> Tensor:
        if len(frames) > 1:
            return super().forward(frames)
        return functional.batch_norm(
            frames, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )
