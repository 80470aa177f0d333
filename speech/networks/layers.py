"""CBHG's convolutions and pooling over packed frames, as matrix products.

The bank's outputs stay a list of narrow matrices. Each fits the processor's cache, and the wide
matrix that would join them is never built.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speech.networks.packing import FrameNorm, Packing, scatter_rows
from speech.networks.products import add_product, linear, product


def _kernel(*shape: int, fan_in: int) -> nn.Parameter:
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class ConvBank(nn.Module):
    """Batch-normalised convolutions of widths 1 to `size`, all reading the same input."""

    def __init__(self, input_dim: int, channels: int, size: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(
            _kernel(channels, width, input_dim, fan_in=width * input_dim)
            for width in range(1, size + 1)
        )
        self.norms = nn.ModuleList(FrameNorm(channels) for _ in range(size))

    def forward(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        """(frames, input_dim) -> one (frames, channels) for each width"""
        windows = packing.windows(frames, len(self.kernels))
        dtype = windows.dtype
        parts = _BankProducts.apply(windows, *(kernel.to(dtype) for kernel in self.kernels))
        return [norm(part) for norm, part in zip(self.norms, parts, strict=True)]


class _BankProducts(torch.autograd.Function):
    """Each kernel times the middle columns of the widest window.

    Autograd would give every slice a gradient as large as the whole window; this adds into one.
    """

    @staticmethod
    def _columns(windows: Tensor, kernel: Tensor) -> Tensor:
        _, width, dim = kernel.shape
        return windows.narrow(1, (windows.shape[1] // dim // 2 - width // 2) * dim, width * dim)

    @staticmethod
    def forward(ctx: Any, windows: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(windows, *kernels)
        with torch.autocast(windows.device.type, enabled=False):
            return tuple(
                product(_BankProducts._columns(windows, k), k.flatten(1).T) for k in kernels
            )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        windows, *kernels = ctx.saved_tensors
        grad_windows, grad_kernels = torch.zeros_like(windows), []
        for grad, kernel in zip(grads, kernels, strict=True):
            add_product(_BankProducts._columns(grad_windows, kernel), grad, kernel.flatten(1))
            grad_kernels.append(
                product(grad.T, _BankProducts._columns(windows, kernel)).view_as(kernel)
            )
        return grad_windows, *grad_kernels


class Projection(nn.Module):
    """A batch-normalised convolution of width 3. It multiplies first and shifts the result."""

    def __init__(self, input_dim: int, channels: int) -> None:
        super().__init__()
        self.kernel = _kernel(3, channels, input_dim, fan_in=3 * input_dim)
        self.norm = FrameNorm(channels)

    def forward(self, parts: Sequence[Tensor], packing: Packing) -> Tensor:
        """Equally wide parts of (frames, input_dim) -> (frames, channels)"""
        kernels = self.kernel.flatten(0, 1).chunk(len(parts), dim=1)
        taps = linear(parts[0], kernels[0])
        for part, kernel in zip(parts[1:], kernels[1:], strict=True):
            add_product(taps, part.to(taps.dtype), kernel.T.to(taps.dtype))
        rows, count = packing.spaced_rows(gap=1)
        before, own, after = scatter_rows(taps, rows, count).chunk(3, dim=1)
        return self.norm((before[:-2] + own[1:-1] + after[2:]).index_select(0, rows - 1))


def max_with_next(frames: Tensor, packing: Packing) -> Tensor:
    """Max-pooling of width 2 and stride 1. An utterance's last frame stays as it is."""
    return _MaxWithNext.apply(frames, packing.last_frames)


class _MaxWithNext(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, last_frames: Tensor) -> Tensor:
        following = frames.roll(-1, 0)
        following.index_copy_(0, last_frames, frames.index_select(0, last_frames))
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(following - frames)
        return torch.maximum(frames, following, out=following)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (rise,) = ctx.saved_tensors
        to_next = torch.ops.aten.threshold_backward(grad, rise, 0)  # grad where rise > 0
        result = grad - to_next
        result[1:] += to_next[:-1]
        return result, None
