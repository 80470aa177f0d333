"""The recurrence on a GPU: one launch for each frame, replayed in chunks by a CUDA graph."""

import functools
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from speech.networks.kernels import gpu_kernels
from speech.networks.kernels.gpu_kernels import HEADER, ROWS, TILE
from speech.networks.kernels.operands import Cell, Operands, Tape

# Frames in a graph. It is even, so each replay finds its buffers' halves as it left them.
CHUNK = 16
PADDING = 64  # Widths are padded to this, which suits tensor cores and leaves products no masks.
LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 3}

_CAPTURING = threading.Lock()  # DataParallel's threads must not capture at the same time.


class Shape(NamedTuple):
    """All that a graph is specific to."""

    is_backward: bool
    keep: bool
    cell: Cell
    dtype: torch.dtype
    directions: int
    sets: int
    hidden: int
    batch: int  # padded to whole programs

    @property
    def width(self) -> int:
        return -(-self.hidden // PADDING) * PADDING

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.width // TILE.value, self.batch // ROWS.value, self.directions

    @property
    def kernel(self) -> Any:
        return gpu_kernels.backward if self.is_backward else gpu_kernels.forward

    def launches(self, capability: int) -> list[dict[str, Any]]:
        """The constants of each launch of one frame."""
        # From sm_80 on, three TF32 products give float32's accuracy on tensor cores.
        tensor_cores, full = capability >= 80, self.dtype == torch.float32
        constants = {
            "HIDDEN": self.hidden,
            "WIDTH": self.width,
            "TILES": triton.next_power_of_2(self.grid[0]),
            "DIRECTIONS": self.directions,
            "SETS": self.sets,
            "BLOCK": 64 if tensor_cores else 16,
            "PRECISION": "tf32x3" if tensor_cores and full else "ieee",
            "TANH": self.cell.tanh,
            **({} if self.is_backward else {"KEEP": self.keep}),
        }
        split = (gpu_kernels.BEFORE_NORM, gpu_kernels.AFTER_NORM)
        phases = split if self.cell.layer_norm else (gpu_kernels.WHOLE,)
        return [{**constants, "PHASE": phase.value} for phase in phases]


def platform(device: torch.device) -> list[str]:
    """The card, and the software that runs the kernel. It raises if Triton's driver cannot load."""
    with torch.cuda.device(device):
        target = triton.runtime.driver.active.get_current_target()
    driver = Path("/proc/driver/nvidia/version")
    return [
        f"{torch.cuda.get_device_name(device)}, {target}",
        f"torch {torch.__version__}, CUDA {torch.version.cuda}, Triton {triton.__version__}",
        driver.read_text() if driver.exists() else "",
        os.environ.get("TRITON_INTERPRET", ""),
    ]


def forward(operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
    states = operands.new_states()
    _workspace_for(operands, False, tape.keeps).run(operands, inputs, states, *tape)
    return states


def backward(operands: Operands, grad_states: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    grad_inputs, grad_products = tape.new_gradients(operands.cell)
    arrays = grad_states, grad_inputs, *tape, grad_products
    _workspace_for(operands, True, True).run(operands, *arrays)
    return grad_inputs, grad_products


def shape_of(operands: Operands, is_backward: bool, keep: bool) -> Shape:
    directions, batch, hidden = operands.mask.shape
    sizes = directions, len(operands.weight), hidden, -(-batch // ROWS.value) * ROWS.value
    return Shape(is_backward, keep, operands.cell, operands.product_dtype, *sizes)


def _workspace_for(operands: Operands, is_backward: bool, keep: bool) -> "_Workspace":
    device, shape = operands.weight.device, shape_of(operands, is_backward, keep)
    with torch.inference_mode(False):  # Its buffers outlive this call.
        return _workspace(device, torch.cuda.current_stream(device), shape)


class _Workspace:
    """A graph and its buffers. Layers of one shape share it, as their stream runs them in turn."""

    def __init__(self, device: torch.device, stream: torch.cuda.Stream, shape: Shape) -> None:
        self.device, self.shape, width = device, shape, shape.width
        zeros, rows = functools.partial(torch.zeros, device=device), (shape.directions, shape.batch)
        major, minor = torch.cuda.get_device_capability(device)
        self._launches = shape.launches(10 * major + minor)
        self._table = zeros(HEADER.value + 2 * shape.batch, dtype=torch.int64)
        layout = (2, width, width) if shape.is_backward else (width, 2, width)
        self._weight, self._mask = (
            zeros(shape.sets, *layout, dtype=shape.dtype),
            zeros(*rows, width),
        )
        self._carried = zeros(3, *rows, 2 * width)  # The two halves of `passed`, and `own`.
        self._sums = zeros(*rows, 2, self._launches[0]["TILES"])
        self._in_use = threading.Lock()
        with _CAPTURING, torch.cuda.device(device):
            self._run_chunk()  # It compiles. Every length is 0, so only the buffers are touched.
            self._graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            # Other threads go on pinning memory, which a global capture would forbid.
            with torch.cuda.graph(self._graph, stream=aside, capture_error_mode="thread_local"):
                self._run_chunk()

    def run(self, operands: Operands, *arrays: Tensor) -> None:
        """`arrays` are contiguous float32, in the order in which the kernel numbers them."""
        packing, shape, hidden = operands.packing, self.shape, self.shape.hidden
        chunks = -(-int(packing.lengths.max()) // CHUNK)
        table = np.zeros(len(self._table), np.int64)
        table[:2] = chunks * CHUNK - 1 if shape.is_backward else 0, packing.total
        table[2 : 2 + len(arrays)] = [array.data_ptr() for array in arrays]
        table[HEADER.value :].reshape(2, -1)[:, : packing.batch] = packing.starts, packing.lengths
        weight = operands.weight.unflatten(1, (2, hidden))  # (sets, gate, unit, input)
        with self._in_use, torch.cuda.device(self.device):
            self._table.copy_(packing.on_device(table))
            if shape.is_backward:
                self._weight[:, :, :hidden, :hidden] = weight
            else:
                self._weight[:, :hidden, :, :hidden] = weight.permute(0, 3, 1, 2)
            self._mask[:, : packing.batch, :hidden] = operands.mask
            self._carried.zero_()
            for _ in range(chunks):
                self._graph.replay()

    def _run_chunk(self) -> None:
        launch = self.shape.kernel[self.shape.grid]
        buffers = self._table, self._weight, self._mask, self._carried, self._carried[2], self._sums
        for step in range(CHUNK):
            for constants in self._launches:
                launch(step, *buffers, **constants, **LAUNCH_OPTIONS)
        self._table[:1].add_(-CHUNK if self.shape.is_backward else CHUNK)


_workspace = functools.lru_cache(maxsize=64)(_Workspace)
