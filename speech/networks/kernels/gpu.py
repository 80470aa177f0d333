"""Run a recurrent layer's loop over time on a GPU, with the Triton kernels of gpu_kernels.py.

Each step of the loop computes one frame of every utterance. Launching a kernel from Python takes
longer than running it. So the launches of a few steps are recorded (*captured*) once in a CUDA
graph, which is then replayed until the longest utterance has ended.

A launch runs many *programs*, parallel instances of the kernel. Each computes one *tile* of the
result: TILE_ROWS utterances and TILE_UNITS hidden units. operands.py has the equations.
"""

import functools
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from speech.networks.kernels import gpu_kernels
from speech.networks.kernels.gpu_kernels import (
    TABLE_ADDRESSES,
    TABLE_FIRST_STEP,
    TABLE_STARTS,
    TABLE_TOTAL_FRAMES,
    TILE_ROWS,
    TILE_UNITS,
)
from speech.networks.kernels.operands import Cell, Gradients, Operands, SavedActivations

# It must be even. The steps use the two halves of the buffer `exchange` in turn, and each replay of
# the graph must begin with the same half.
STEPS_PER_GRAPH = 16
# The hidden size is padded to a multiple of this. That suits tensor cores, and lets the matrix
# products work without checking bounds.
HIDDEN_SIZE_MULTIPLE = 64
# Triton's options: each program has 4 warps of 32 threads, and pipelines its loads in 3 stages.
LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 3}

_MIN_TF32_CAPABILITY = 80  # sm_80, the Ampere GPUs
_MAX_CACHED_GRAPHS = 64
_capture_lock = threading.Lock()  # DataParallel's threads must not capture at the same time.


def forward(operands: Operands, inputs: Tensor, saved: SavedActivations) -> Tensor:
    """Return the states, (total_frames, directions, hidden_size), and fill `saved`."""
    states = operands.allocate_states()
    spec = GraphSpec.from_operands(operands, is_backward=False, saves_activations=saved.are_needed)
    _get_graph(operands.weight.device, spec).run(operands, [inputs, states, *saved])
    return states


def backward(operands: Operands, grad_states: Tensor, saved: SavedActivations) -> Gradients:
    """Return the gradients of x and p, by backpropagation through time."""
    gradients = Gradients.allocate(operands.cell, saved)
    spec = GraphSpec.from_operands(operands, is_backward=True, saves_activations=True)
    tensors = [grad_states, gradients.inputs, *saved, gradients.products]
    _get_graph(operands.weight.device, spec).run(operands, tensors)
    return gradients


def describe_platform(device: torch.device) -> list[str]:
    """Describe the GPU and the software that runs the kernels, for the self-test's record.

    It raises if Triton cannot load its driver.
    """
    with torch.cuda.device(device):
        target = triton.runtime.driver.active.get_current_target()
    driver_version_file = Path("/proc/driver/nvidia/version")
    return [
        f"{torch.cuda.get_device_name(device)}, {target}",
        f"torch {torch.__version__}, CUDA {torch.version.cuda}, Triton {triton.__version__}",
        driver_version_file.read_text() if driver_version_file.exists() else "",
        os.environ.get("TRITON_INTERPRET", ""),
    ]


def _round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


class GraphSpec(NamedTuple):
    """Everything that is fixed when a CUDA graph is captured."""

    is_backward: bool
    saves_activations: bool
    cell: Cell
    product_dtype: torch.dtype
    directions: int
    weight_sets: int
    hidden_size: int
    padded_batch_size: int  # A multiple of TILE_ROWS.

    @classmethod
    def from_operands(
        cls, operands: Operands, is_backward: bool, saves_activations: bool
    ) -> "GraphSpec":
        """Return the specification of the graph that runs one pass over `operands`."""
        return cls(
            is_backward,
            saves_activations,
            operands.cell,
            operands.product_dtype,
            operands.directions,
            operands.weight_sets,
            operands.hidden_size,
            _round_up(operands.packing.batch_size, TILE_ROWS.value),
        )

    @property
    def padded_hidden_size(self) -> int:
        """The hidden size, rounded up to a multiple of HIDDEN_SIZE_MULTIPLE."""
        return _round_up(self.hidden_size, HIDDEN_SIZE_MULTIPLE)

    @property
    def unit_tile_count(self) -> int:
        """The number of tiles among which the hidden units are divided."""
        return self.padded_hidden_size // TILE_UNITS.value

    @property
    def sum_slots(self) -> int:
        """The number of places for the tiles' partial sums in the layer norm.

        It is `unit_tile_count` rounded up to a power of two, as `tl.arange` requires.
        """
        return triton.next_power_of_2(self.unit_tile_count)

    @property
    def grid(self) -> tuple[int, int, int]:
        """The number of programs along the hidden units, the batch and the directions."""
        return self.unit_tile_count, self.padded_batch_size // TILE_ROWS.value, self.directions

    @property
    def kernel(self) -> Any:
        """The Triton function that computes one step."""
        return gpu_kernels.backward_step if self.is_backward else gpu_kernels.forward_step

    def list_launch_constants(self, capability: int) -> list[dict[str, Any]]:
        """Return the kernel's compile-time arguments, for each launch that one step needs.

        `capability` is the GPU's compute capability, such as 80 for sm_80. gpu_kernels.py explains
        the arguments.
        """
        has_tf32 = capability >= _MIN_TF32_CAPABILITY
        # "tf32x3" combines three products in the tensor cores' TF32 format, which together are as
        # accurate as one float32 product. "ieee" is the ordinary product.
        uses_tf32 = has_tf32 and self.product_dtype == torch.float32
        constants = {
            "HIDDEN": self.hidden_size,
            "PADDED": self.padded_hidden_size,
            "SUM_SLOTS": self.sum_slots,
            "DIRECTIONS": self.directions,
            "WEIGHT_SETS": self.weight_sets,
            "DOT_BLOCK": 64 if has_tf32 else 16,
            "DOT_PRECISION": "tf32x3" if uses_tf32 else "ieee",
            "TANH": self.cell.tanh,
        }
        if not self.is_backward:
            constants["SAVE_ACTIVATIONS"] = self.saves_activations
        phases = [gpu_kernels.WHOLE_STEP]
        if self.cell.layer_norm:
            phases = [gpu_kernels.BEFORE_NORM, gpu_kernels.AFTER_NORM]
        return [{**constants, "PHASE": phase.value} for phase in phases]


class _RecurrenceGraph:
    """A CUDA graph of STEPS_PER_GRAPH steps, and the buffers that its launches point to.

    gpu_kernels.py describes the buffers.
    """

    def __init__(self, device: torch.device, spec: GraphSpec) -> None:
        self._device = device
        self._spec = spec
        major, minor = torch.cuda.get_device_capability(device)
        self._launch_constants = spec.list_launch_constants(10 * major + minor)
        self._buffer_lock = threading.Lock()

        zeros = functools.partial(torch.zeros, device=device)
        units = spec.padded_hidden_size
        batch_shape = (spec.directions, spec.padded_batch_size)
        # The dimension of size 2 separates the weights of z from those of c.
        weight_shape = (2, units, units) if spec.is_backward else (units, 2, units)
        # The table holds all that differs from call to call, such as addresses and lengths.
        self._table = zeros(TABLE_STARTS.value + 2 * spec.padded_batch_size, dtype=torch.int64)
        self._weight = zeros(spec.weight_sets, *weight_shape, dtype=spec.product_dtype)
        self._mask = zeros(*batch_shape, units)
        # The two halves of `exchange`, and then `scratch`. As one tensor, they are cleared at once.
        self._exchange_and_scratch = zeros(3, *batch_shape, 2 * units)
        self._tile_sums = zeros(*batch_shape, 2, spec.sum_slots)

        with _capture_lock, torch.cuda.device(device):
            # The kernels must be compiled before the capture. The table's lengths are still 0, so
            # these launches touch only the buffers.
            self._launch_steps()
            self._graph = torch.cuda.CUDAGraph()
            # Other threads may allocate pinned memory during the capture. The default error mode,
            # "global", would forbid that.
            with torch.cuda.graph(
                self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
            ):
                self._launch_steps()

    def run(self, operands: Operands, tensors: Sequence[Tensor]) -> None:
        """Copy `operands` into the buffers, and replay the graph over the longest utterance.

        `tensors` are contiguous float32, in the order in which gpu_kernels.py numbers them.
        """
        packing = operands.packing
        hidden_size = self._spec.hidden_size
        replay_count = math.ceil(packing.lengths.max() / STEPS_PER_GRAPH)
        table = self._build_table(operands, tensors, step_count=replay_count * STEPS_PER_GRAPH)
        weight = operands.weight.unflatten(1, (2, hidden_size))  # (sets, gate, unit, input unit)
        with self._buffer_lock, torch.cuda.device(self._device):
            self._table.copy_(packing.to_device(table))
            if self._spec.is_backward:
                self._weight[:, :, :hidden_size, :hidden_size] = weight
            else:
                self._weight[:, :hidden_size, :, :hidden_size] = weight.permute(0, 3, 1, 2)
            self._mask[:, : packing.batch_size, :hidden_size] = operands.mask
            self._exchange_and_scratch.zero_()
            for _ in range(replay_count):
                self._graph.replay()

    def _build_table(
        self, operands: Operands, tensors: Sequence[Tensor], step_count: int
    ) -> np.ndarray:
        """Return the values that differ from call to call, laid out as the kernels read them."""
        packing = operands.packing
        table = np.zeros(len(self._table), np.int64)
        table[TABLE_FIRST_STEP.value] = step_count - 1 if self._spec.is_backward else 0
        table[TABLE_TOTAL_FRAMES.value] = packing.total_frames
        for index, tensor in enumerate(tensors):
            table[TABLE_ADDRESSES.value + index] = tensor.data_ptr()
        starts, lengths = table[TABLE_STARTS.value :].reshape(2, -1)
        starts[: packing.batch_size] = packing.starts
        lengths[: packing.batch_size] = packing.lengths
        return table

    def _launch_steps(self) -> None:
        """Launch STEPS_PER_GRAPH steps, and then set the table's first step for the next replay."""
        launch = self._spec.kernel[self._spec.grid]
        exchange = self._exchange_and_scratch[:2]
        scratch = self._exchange_and_scratch[2]
        buffers = (self._table, self._weight, self._mask, exchange, scratch, self._tile_sums)
        for step_in_graph in range(STEPS_PER_GRAPH):
            for constants in self._launch_constants:
                launch(step_in_graph, *buffers, **constants, **LAUNCH_OPTIONS)
        first_step = self._table.narrow(0, TABLE_FIRST_STEP.value, 1)
        first_step.add_(-STEPS_PER_GRAPH if self._spec.is_backward else STEPS_PER_GRAPH)


def _get_graph(device: torch.device, spec: GraphSpec) -> _RecurrenceGraph:
    """Return the graph for `spec` on the current stream, and capture it if it is new."""
    with torch.inference_mode(False):  # The buffers outlive this call, and training may use them.
        return _get_cached_graph(device, torch.cuda.current_stream(device), spec)


@functools.lru_cache(maxsize=_MAX_CACHED_GRAPHS)
def _get_cached_graph(
    device: torch.device, stream: torch.cuda.Stream, spec: GraphSpec
) -> _RecurrenceGraph:
    """Return the cached graph for these arguments. `stream` is only a part of the cache's key.

    Layers on one CUDA stream run one at a time, so they can share a graph and its buffers.
    """
    return _RecurrenceGraph(device, spec)
