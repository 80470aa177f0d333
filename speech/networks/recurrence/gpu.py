"""The recurrence on a GPU: one Triton launch for each pass, however many frames there are."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from speech.networks.recurrence import gpu_kernels
from speech.networks.recurrence.tape import Operands, Tape

TILE = 128
LAUNCH_OPTIONS = {"num_warps": 8, "num_stages": 3}


def forward(operands: Operands, inputs: Tensor, tape: Tape) -> Tensor:
    directions, batch, hidden = operands.mask.shape
    weight = operands.weight.mT.to(operands.product_dtype).contiguous()
    states, scratch = operands.new_states(), inputs.new_empty(directions, batch, 2 * hidden)
    tensors = weight, operands.mask, inputs, states, scratch, *tape
    _launch(gpu_kernels.forward, operands, tensors, KEEP=tape.keeps)
    return states


def backward(operands: Operands, grad_states: Tensor, tape: Tape) -> tuple[Tensor, Tensor]:
    weight, gradients = (
        operands.weight.to(operands.product_dtype),
        tape.new_gradients(operands.cell),
    )
    carried = grad_states.new_zeros(2, *operands.mask.shape)
    tensors = weight, operands.mask, grad_states, carried, *gradients, *tape
    _launch(gpu_kernels.backward, operands, tensors)
    return gradients


def _launch(kernel: Any, operands: Operands, tensors: tuple[Tensor, ...], **flags: bool) -> None:
    packing, (directions, batch, hidden) = operands.packing, operands.mask.shape
    grid = -(-batch // gpu_kernels.ROWS.value), directions
    with torch.cuda.device(packing.device) if packing.device.type == "cuda" else nullcontext():
        kernel[grid](
            *packing.bounds,
            batch,
            packing.total,
            # An empty part of the tape is never touched, but its pointer must be a valid one.
            *(tensor if tensor.numel() else operands.mask for tensor in tensors),
            HIDDEN=hidden,
            DIRECTIONS=directions,
            SETS=len(operands.weight),
            TILE=TILE,
            TANH=operands.cell.tanh,
            LAYER_NORM=operands.cell.layer_norm,
            **flags,
            **LAUNCH_OPTIONS,
        )
