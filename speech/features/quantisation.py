"""Run a frozen encoder with 8-bit integers on the CPU, for `features.precision=int8`.

Nearly all of an encoder's time goes into matrix products, and an x86 processor multiplies 8-bit
integers about three times as fast as float32. This is dynamic quantisation: the weights are rounded
once, and each row of a layer's input is rounded with its own range when it arrives. torch's own
`quantize_dynamic` is deprecated. It also uses one range for a whole tensor, which would erase the
quiet frames of an utterance.

`quantise_encoder` replaces these parts of an encoder of the transformers library:

    the transformer's linear layers   by `Int8Linear`
    its feed-forward networks         by `InBlocks`, which runs them on a few frames at a time
    its attention                     by `attend_in_bfloat16`, if the processor has bfloat16
    the positional convolution        by `ChannelsLastConvolution`, which stays in float32
    a base-size model's convolutions  by `Int8Convolutions`, which computes them as linear layers

WavLM's attention reads the weights of its projections directly, so those stay in float32 too.
"""

import math
import platform
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.devices import cpu_has_bfloat16
from speech.features.encoders import compute_receptive_field, replace_attention
from speech.jit import compiled

# A weight and an input have this many bits between them, so one of the two gets only 7. With more,
# the sums would overflow on a processor without the VNNI instructions, which adds in 16 bits.
_TOTAL_BITS = 15
# A convolution's output is a small difference of large terms, which needs precise weights.
_CONVOLUTION_WEIGHT_BITS = 8
# The transformer's inputs have outliers, so its weights leave 8 bits for them.
_TRANSFORMER_WEIGHT_BITS = 7
# How many frames are computed at a time. Small buffers stay in the processor's cache, and the
# allocator reuses them. It would get large ones from the system each time, with slow page faults.
_CONVOLUTION_BLOCK_FRAMES = 16
_FEED_FORWARD_BLOCK_FRAMES = 128
_MIN_STEP = 1e-20  # Prevents a division by zero for a row whose values are all equal.


def supports_int8(device: torch.device) -> bool:
    """Return whether `device` is an x86 processor, and torch has oneDNN's integer products."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and hasattr(torch.ops.onednn, "qlinear_pointwise")


def quantise_encoder(encoder: Any) -> None:
    """Replace the modules of a frozen `encoder` with faster ones that give nearly its outputs."""
    transformer = encoder.encoder
    for parent in list(transformer.layers.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                layer = Int8Linear(child.weight, child.bias, _TRANSFORMER_WEIGHT_BITS)
                setattr(parent, name, layer)
    for transformer_layer in transformer.layers:
        transformer_layer.feed_forward = InBlocks(transformer_layer.feed_forward)
    if cpu_has_bfloat16() and encoder.config.model_type != "wavlm":
        replace_attention(encoder, attend_in_bfloat16)
    transformer.pos_conv_embed.conv = ChannelsLastConvolution(transformer.pos_conv_embed.conv)
    # Base-size encoders have a group norm after the first convolution. Large ones have layer norms,
    # and keep their convolutions, as they spend most of their time in the transformer.
    if encoder.config.feat_extract_norm == "group":
        encoder.feature_extractor = Int8Convolutions(encoder.feature_extractor)


class Int8Linear(nn.Module):
    """A frozen linear layer that multiplies in 8-bit integers. `weight` is (outputs, inputs).

    Rounding has no useful gradient, so an input that needs a gradient is multiplied in float32.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, weight_bits: int) -> None:
        super().__init__()
        self.weight = weight
        self.bias = torch.zeros(len(weight)) if bias is None else bias
        self._max_input_level = 2 ** (_TOTAL_BITS - weight_bits) - 1
        max_weight_level = 2 ** (weight_bits - 1) - 1  # Weights have a sign.

        # Each output's weights are whole multiples of that output's step. They are rounded without
        # temporary float tensors, because the allocator may keep the memory of those.
        largest_weights = torch.linalg.vector_norm(weight, math.inf, dim=1)
        self._weight_steps = (largest_weights / max_weight_level).clamp(min=_MIN_STEP)
        steps = self._weight_steps.numpy()
        unsigned_levels = _round_to_levels(weight.numpy(), -max_weight_level * steps, steps)
        levels = np.subtract(unsigned_levels, max_weight_level, dtype=np.int16).astype(np.int8)
        self._packed_weight = torch.ops.onednn.qlinear_prepack(torch.from_numpy(levels), None)
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self._weight_sums = levels.sum(axis=1, dtype=np.float32) * steps

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., inputs) to (..., outputs)."""
        if x.requires_grad:
            return functional.linear(x, self.weight, self.bias)
        # Each row of x is written as `lowest + step * levels`, where the levels are whole numbers.
        rows = x.flatten(0, -2)
        lowest = rows.amin(dim=1)
        steps = ((rows.amax(dim=1) - lowest) / self._max_input_level).clamp_(min=_MIN_STEP)
        levels = _round_to_levels(rows.numpy(), lowest.numpy(), steps.numpy())

        y = self._multiply_levels(torch.from_numpy(levels))
        _rescale_and_add_bias(
            y.numpy(), lowest.numpy(), steps.numpy(), self._weight_sums, self.bias.numpy()
        )
        return y.unflatten(0, x.shape[:-1])

    def _multiply_levels(self, levels: Tensor) -> Tensor:
        """Return the product of uint8 `levels` and the rounded weights, as float32."""
        return torch.ops.onednn.qlinear_pointwise(
            qx=levels,
            x_scale=1.0,
            x_zero_point=0,
            qw=self._packed_weight,
            w_scale=self._weight_steps,
            w_zero_point=self._weight_zero_points,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )


# In torch, each operation of these two loops would be a separate pass over the memory.
@compiled(vectorise=True)
def _round_to_levels(rows: np.ndarray, lowest: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return how many of its row's steps each value is above its row's lowest, as uint8."""
    levels = np.empty(rows.shape, np.uint8)
    for index in range(len(rows)):
        row = np.ascontiguousarray(rows[index])  # No copy, but it allows vector instructions.
        offset = lowest[index] - steps[index] / np.float32(2)  # Truncation then rounds.
        scale = np.float32(1) / steps[index]
        for column in range(len(row)):
            levels[index, column] = np.int32((row[column] - offset) * scale)
    return levels


@compiled(vectorise=True)
def _rescale_and_add_bias(
    y: np.ndarray, lowest: np.ndarray, steps: np.ndarray, weight_sums: np.ndarray, bias: np.ndarray
) -> None:
    """Change `y`, the product of the levels and the weights, into the layer's output, in place."""
    for index in range(len(y)):
        row_lowest = lowest[index]
        step = steps[index]
        for column in range(len(bias)):
            product = step * y[index, column] + row_lowest * weight_sums[column]
            y[index, column] = product + bias[column]


class InBlocks(nn.Module):
    """Applies a module that treats each frame separately to one block of frames at a time."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, frames, channels) to (batch, frames, channels)."""
        blocks = x.split(_FEED_FORWARD_BLOCK_FRAMES, dim=1)
        return torch.cat([self.module(block) for block in blocks], dim=1)


def attend_in_bfloat16(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *unused: Any, **unused_named: Any
) -> tuple[Tensor, None]:
    """Compute scaled dot-product attention for one utterance, one head at a time.

    The inputs are (1, heads, frames, head_size). As the transformers library expects, the result is
    (1, frames, heads, head_size), followed by None for the attention weights. These products are
    twice as fast as torch's own attention, which gains nothing from bfloat16 on a CPU.

    The library's other arguments are not needed, as one utterance has no mask and a frozen encoder
    has no dropout. With a gradient, this computes in float32 as `Int8Linear` does.
    """
    dtype = torch.float32 if query.requires_grad else torch.bfloat16
    query = query * query.shape[-1] ** -0.5
    queries, keys, values = (x[0].to(dtype).contiguous() for x in (query, key, value))
    heads = []
    for head_query, head_key, head_value in zip(queries, keys, values, strict=True):
        weights = (head_query @ head_key.T).softmax(dim=-1)
        heads.append(weights @ head_value)
    return torch.stack(heads, dim=1).float().unsqueeze(0), None


class Int8Convolutions(nn.Module):
    """The encoder's convolutions over the waveform, with a group norm after the first one.

    A convolution is a linear layer over windows of consecutive frames. The first one reads only a
    few samples, so it stays in float32.
    """

    def __init__(self, original: Any) -> None:
        super().__init__()
        first_layer = original.conv_layers[0]
        self.first_filters = first_layer.conv.weight.squeeze(1)  # (channels, kernel_size)
        self.norm = first_layer.layer_norm
        self.activation = first_layer.activation

        convolutions = [layer.conv for layer in original.conv_layers]
        self.kernel_sizes = [convolution.kernel_size[0] for convolution in convolutions]
        self.strides = [convolution.stride[0] for convolution in convolutions]
        self.later_layers = nn.ModuleList()
        for convolution in convolutions[1:]:
            weight = convolution.weight.mT.flatten(1)  # (outputs, kernel_size * channels)
            self.later_layers.append(Int8Linear(weight, convolution.bias, _CONVOLUTION_WEIGHT_BITS))

        # How many of the first layer's frames one output frame reads, and how far the next one is.
        self.frame_width = compute_receptive_field(self.kernel_sizes[1:], self.strides[1:])
        self.frame_hop = math.prod(self.strides[1:])

    def forward(self, waveform: Tensor) -> Tensor:
        """Map one utterance, (1, samples), to (1, channels, frames)."""
        windows = waveform[0].unfold(0, self.kernel_sizes[0], self.strides[0])
        weight, bias = self._merge_first_layer_with_norm(windows)
        block_hop = _CONVOLUTION_BLOCK_FRAMES * self.frame_hop
        block_width = block_hop - self.frame_hop + self.frame_width
        blocks = []
        for start in range(0, len(windows) - self.frame_width + 1, block_hop):
            block_windows = windows[start : start + block_width].contiguous()
            frames = self.activation(functional.linear(block_windows, weight, bias))
            blocks.append(self._run_later_layers(frames))
        return torch.cat(blocks).T.unsqueeze(0)

    def _merge_first_layer_with_norm(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of a linear layer that equals the first layer and its norm.

        The norm standardises each channel over the whole utterance. A channel is linear in the
        (frames, kernel_size) `windows`, so its mean and variance follow from theirs. Thus the
        largest tensor of the encoder, which is this layer's output, never exists as a whole.
        Any bias of the convolution is left out, as the norm would subtract it again.
        """
        filters = self.first_filters.double()
        samples = windows.double()
        mean = filters @ samples.mean(dim=0)
        variance = (filters @ torch.cov(samples.T, correction=0) * filters).sum(dim=1)
        gain = self.norm.weight / (variance + self.norm.eps).sqrt()
        weight = gain[:, None] * filters
        bias = self.norm.bias - gain * mean
        return weight.float(), bias.float()

    def _run_later_layers(self, frames: Tensor) -> Tensor:
        """Map the first layer's (frames, channels) to the last layer's."""
        sizes = zip(self.kernel_sizes[1:], self.strides[1:], strict=True)
        for layer, (kernel_size, stride) in zip(self.later_layers, sizes, strict=True):
            channels = frames.shape[1]
            windows = frames.flatten().unfold(0, kernel_size * channels, stride * channels)
            frames = self.activation(layer(windows))
        return frames


class ChannelsLastConvolution(nn.Module):
    """A frozen `nn.Conv1d` in the memory layout in which oneDNN computes it twice as fast."""

    def __init__(self, original: nn.Conv1d) -> None:
        super().__init__()
        # Only 2-D convolutions have that layout, so the frames form an image of height 1.
        self.weight = original.weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        self.bias = original.bias
        self.padding = (0, int(original.padding[0]))
        self.groups = original.groups

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, channels, frames) to (batch, channels, frames)."""
        image = functional.conv2d(
            x.unsqueeze(2), self.weight, self.bias, padding=self.padding, groups=self.groups
        )
        return image.squeeze(2)
