"""The layers of the built-in networks: faster versions of torch's, which also ignore padding.

A layer is called as `layer(x, lengths)`. `x` and the result are (batch, frames, channels), and
`lengths` is (batch,), on the CPU. The padding frames of `x` may hold anything: they never change a
real (non-padding) frame of the result. `Linear` treats each frame separately, and takes no lengths.

Inside a layer, the real frames of the whole batch are often packed into one matrix, which is
(total_frames, channels). packing.py explains how.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from speech.networks.kernels import Cell, run_recurrence
from speech.networks.packing import get_packing
from speech.networks.products import add_matmul, linear, matmul

_INT16_VALUES = 2**16
_INT16_PER_INT64 = 4

# `run_torch_gru` changes the GRU's mode and moves its weights in memory, so threads must take
# turns. Each device has a lock, so that DataParallel's replicas do not wait for each other.
_GRU_LOCKS: dict[torch.device, threading.Lock] = {}


class Linear(nn.Linear):
    """`nn.Linear`, computed by the library that is fastest on this processor."""

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., in_features) to (..., out_features)."""
        return linear(x, self.weight, self.bias)


class Dropout(nn.Dropout):
    """`nn.Dropout` that draws random numbers only for real frames, and is faster on the CPU.

    On the CPU, one 64-bit random number decides four elements, whereas torch uses at least one
    for each element. `python -m benchmarks.plumbing` shows the time that this saves in training.
    """

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:  # type: ignore[override]
        """Return `x` with elements dropped in training, and unchanged in evaluation."""
        if not self.training or self.p == 0:
            return x
        packing = get_packing(x, lengths)
        if x.device.type != "cpu":
            return packing.unpack(super().forward(packing.pack(x)))
        mask = self._draw_mask(packing.total_frames * x.shape[2], x.dtype)
        return x * packing.unpack(mask.view(packing.total_frames, -1))

    def _draw_mask(self, size: int, dtype: torch.dtype) -> Tensor:
        """Return `size` factors, each 0 with probability p and otherwise 1 / (1 - p)."""
        random_bits = torch.empty(math.ceil(size / _INT16_PER_INT64), dtype=torch.int64)
        random_bits.random_(torch.iinfo(torch.int64).min, None)
        draws = random_bits.view(torch.int16)[:size]
        # An element is dropped if its draw is among the lowest fraction p of the int16 values.
        dropped_value_count = min(round(self.p * _INT16_VALUES), _INT16_VALUES - 1)
        lowest_kept_value = torch.iinfo(torch.int16).min + dropped_value_count
        mask = draws.to(dtype).ge_(lowest_kept_value)  # 1.0 where kept, and 0.0 where dropped
        return mask.mul_(_INT16_VALUES / (_INT16_VALUES - dropped_value_count))


class PackedBatchNorm(nn.BatchNorm1d):
    """Batch norm over a batch's real frames, (total_frames, channels), for use inside layers."""

    def forward(self, packed: Tensor) -> Tensor:
        """Normalise each channel over all the frames, and keep the shape."""
        if len(packed) > 1:
            return super().forward(packed)
        # A single frame has no variance, so it uses the running statistics even in training.
        return functional.batch_norm(
            packed, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def _create_conv_weights(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    """Return convolution weights that are initialised as `nn.Conv1d`'s are."""
    bound = 1 / math.sqrt(fan_in)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class ConvBank(nn.Module):
    """1-D convolutions of widths 1 to `bank_size` over one input, each with batch norm and ReLU.

    Their outputs are concatenated: (batch, frames, input_dim) -> (batch, frames, output_dim),
    where output_dim is bank_size * channels.
    """

    def __init__(self, input_dim: int, channels: int, bank_size: int) -> None:
        super().__init__()
        self.output_dim = bank_size * channels
        self.kernels = nn.ParameterList(
            _create_conv_weights((channels, width, input_dim), fan_in=width * input_dim)
            for width in range(1, bank_size + 1)
        )
        self.norms = nn.ModuleList(PackedBatchNorm(channels) for _ in range(bank_size))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the outputs of all the convolutions, with the narrowest kernel's first."""
        packing = get_packing(x, lengths)
        # A window is a frame with its neighbours, as many frames as the widest kernel covers.
        windows = packing.gather_windows(packing.pack(x), width=len(self.kernels))
        kernels = [kernel.to(windows.dtype) for kernel in self.kernels]
        convolved = _BankConvolutions.apply(windows, *kernels)
        # The outputs are concatenated last, because each alone fits in the processor's cache.
        outputs = [norm(part).relu_() for norm, part in zip(self.norms, convolved, strict=True)]
        return packing.unpack(torch.cat(outputs, dim=1))


class _BankConvolutions(torch.autograd.Function):
    """The bank's convolutions, each computed as one matrix product.

    `windows`, (total_frames, bank_size * input_dim), holds the `bank_size` frames around each
    frame. A kernel, (channels, width, input_dim), is multiplied by the middle `width` of them,
    which gives (total_frames, channels).

    Autograd would give every slice of `windows` a gradient as large as the whole of it. This
    backward pass adds them all into one tensor.
    """

    @staticmethod
    def forward(ctx: Any, windows: Tensor, *kernels: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(windows, *kernels)
        with torch.autocast(windows.device.type, enabled=False):
            return tuple(
                matmul(_slice_for_kernel(windows, kernel), kernel.flatten(1).T)
                for kernel in kernels
            )

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, ...]:
        windows, *kernels = ctx.saved_tensors
        grad_windows = torch.zeros_like(windows)
        grad_kernels = []
        for grad_output, kernel in zip(grad_outputs, kernels, strict=True):
            add_matmul(_slice_for_kernel(grad_windows, kernel), grad_output, kernel.flatten(1))
            grad_kernel = matmul(grad_output.T, _slice_for_kernel(windows, kernel))
            grad_kernels.append(grad_kernel.view_as(kernel))
        return grad_windows, *grad_kernels


def _slice_for_kernel(windows: Tensor, kernel: Tensor) -> Tensor:
    """Return a view of the middle columns of `windows`, which hold the frames `kernel` covers."""
    _, kernel_width, input_dim = kernel.shape
    window_width = windows.shape[1] // input_dim
    first_frame = window_width // 2 - kernel_width // 2
    return windows.narrow(1, first_frame * input_dim, kernel_width * input_dim)


class MaxPool(nn.Module):
    """Max-pooling over time with width 2 and stride 1, which keeps the shape of its input.

    Each frame becomes the maximum of itself and the next. An utterance's last frame is unchanged.
    """

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return the pooled frames, (batch, frames, channels)."""
        packing = get_packing(x, lengths)
        # These are rows of `x.flatten(0, 1)`.
        first_frame_rows = np.arange(packing.batch_size) * packing.padded_length
        last_real_rows = packing.to_device(first_frame_rows + packing.lengths - 1)
        return _MaxWithNextFrame.apply(x, last_real_rows)


class _MaxWithNextFrame(torch.autograd.Function):
    """`MaxPool` with its gradient.

    `last_real_rows`, (batch,), locates each utterance's last real frame in `x.flatten(0, 1)`.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, last_real_rows: Tensor) -> Tensor:
        pooled = x.new_empty(x.shape)
        torch.maximum(x[:, :-1], x[:, 1:], out=pooled[:, :-1])
        pooled[:, -1] = x[:, -1]
        last_real_frames = x.flatten(0, 1).index_select(0, last_real_rows)
        pooled.flatten(0, 1).index_copy_(0, last_real_rows, last_real_frames)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(pooled - x)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad_pooled: Tensor) -> tuple[Tensor, None]:
        # `increase` is pooled - x, which is positive where the next frame was the maximum.
        (increase,) = ctx.saved_tensors
        # This is `grad_pooled * (increase > 0)` in a single operation.
        grad_to_next = torch.ops.aten.threshold_backward(grad_pooled, increase, 0)
        grad_x = grad_pooled - grad_to_next
        grad_x[:, 1:] += grad_to_next[:, :-1]
        return grad_x, None


class ConvProjection(nn.Module):
    """A 1-D convolution of width 3 with batch norm, and no activation.

    (batch, frames, input_dim) -> (batch, frames, channels)
    """

    def __init__(self, input_dim: int, channels: int) -> None:
        super().__init__()
        self.kernel = _create_conv_weights((3, channels, input_dim), fan_in=3 * input_dim)
        self.norm = PackedBatchNorm(channels)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Convolve each utterance, with zeros beyond its ends, and apply batch norm."""
        packing = get_packing(x, lengths)
        # The input can be much wider than the output. So every frame is multiplied by the
        # kernel's three matrices first, and only the narrow results are shifted in time and added.
        terms = linear(packing.pack(x), self.kernel.flatten(0, 1))  # (total_frames, 3 * channels)
        terms, frame_rows = packing.insert_gaps(terms, gap=1)
        from_previous, from_current, from_next = terms.chunk(3, dim=1)
        convolved = from_previous[:-2] + from_current[1:-1] + from_next[2:]
        # Row i of the sum belongs to row i + 1 of `terms`.
        convolved = convolved.index_select(0, frame_rows - 1)
        return packing.unpack(self.norm(convolved))


class BidirectionalGRU(nn.Module):
    """One bidirectional `nn.GRU` layer, whose backward direction starts at the last real frame.

    (batch, frames, input_dim) -> (batch, frames, 2 * hidden_size). On a GPU it runs on cuDNN. On
    the CPU it runs the same weights through the compiled loops in kernels/, which are faster.
    """

    def __init__(self, input_dim: int, hidden_size: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_dim, hidden_size, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Return each frame's forward state, followed by its backward state."""
        if x.device.type == "cpu":
            return self.run_compiled_gru(x, lengths)
        return self.run_torch_gru(x, lengths)

    def run_compiled_gru(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Compute the layer with the loops of kernels/cpu_kernels.py. `x` must be on the CPU."""
        packing = get_packing(x, lengths)
        input_weight = self._stack_directions("weight_ih_l0")
        input_bias = self._stack_directions("bias_ih_l0")
        recurrent_weight = self._stack_directions("weight_hh_l0")
        recurrent_bias = self._stack_directions("bias_hh_l0")
        directions = 2
        # (total_frames, directions * 3 * hidden_size)
        projected = linear(packing.pack(x), input_weight.flatten(0, 1), input_bias.flatten())
        keep_all_mask = recurrent_weight.new_ones(
            directions, packing.batch_size, self.gru.hidden_size
        )
        states = run_recurrence(
            Cell(reset_gate=True),
            projected.unflatten(1, (directions, -1)),
            recurrent_weight,
            keep_all_mask,
            packing,
            bias=recurrent_bias,
        )
        return packing.unpack(states)

    def run_torch_gru(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Compute the layer with `nn.GRU` itself."""
        packing = get_packing(x, lengths)
        # `pack_padded_sequence` could sort the utterances itself, but would then wait for the GPU.
        longest_first = (-packing.lengths).argsort(kind="stable")
        x = x.index_select(0, packing.to_device(longest_first))
        weight_dtype = self.gru.all_weights[0][0].dtype
        x = x.to(weight_dtype)
        sorted_lengths = torch.from_numpy(packing.lengths[longest_first])

        with (
            _GRU_LOCKS.setdefault(x.device, threading.Lock()),
            # cuDNN has a backward pass only in training mode. The mode changes nothing else here.
            _set_mode_temporarily(self.gru, torch.is_grad_enabled()),
            _limit_autocast_to_float16(x.device),
        ):
            self.gru.flatten_parameters()
            states, _ = self.gru(pack_padded_sequence(x, sorted_lengths, batch_first=True))

        states, _ = pad_packed_sequence(states, batch_first=True, total_length=x.shape[1])
        original_order = longest_first.argsort()
        return states.index_select(0, packing.to_device(original_order))

    def _stack_directions(self, name: str) -> Tensor:
        """Return the GRU's parameter `name` for both directions, (2, ...)."""
        return torch.stack([getattr(self.gru, name), getattr(self.gru, f"{name}_reverse")])


@contextmanager
def _set_mode_temporarily(module: nn.Module, training: bool) -> Iterator[None]:
    """Put `module` in training or evaluation mode inside the block, and restore it afterwards."""
    was_training = module.training
    module.train(training)
    try:
        yield
    finally:
        module.train(was_training)


def _limit_autocast_to_float16(device: torch.device) -> torch.autocast:
    """Return a context that turns autocast off, unless its type is float16.

    Autocast runs cuDNN's GRU in float16 even when bfloat16 was asked for. A bfloat16 run has no
    loss scaling, so its gradients would underflow.
    """
    is_enabled = torch.is_autocast_enabled(device.type)
    is_float16 = torch.get_autocast_dtype(device.type) == torch.float16
    return torch.autocast(device.type, torch.float16, enabled=is_enabled and is_float16)
