"""The recurrence as one autograd node, with a hand-derived backward pass.

Input projections arrive computed for all frames. A backend runs only what is sequential, and the
weight gradient is one product after its loop.
"""

from typing import Any

import torch
from torch import Tensor

from speech.networks.kernels.backends import BackendName, choose_backend
from speech.networks.kernels.operands import Cell, Operands, Tape
from speech.networks.packing import Packing
from speech.networks.products import product

__all__ = ["BackendName", "Cell", "recur"]


def recur(
    cell: Cell,
    inputs: Tensor,
    weight: Tensor,
    mask: Tensor,
    packing: Packing,
    bias: Tensor | None = None,
    backend: BackendName = "auto",
) -> Tensor:
    """Run `cell` over every utterance and return the states, (frames, directions * hidden).

    inputs: (frames, sets, gates), weight: (sets, gates, hidden), bias: (sets, gates), where
    `sets` is 1 when the directions share weights. mask: (directions, batch, hidden).
    """
    device = inputs.device.type
    low_precision = torch.is_autocast_enabled(device)
    product_dtype = torch.get_autocast_dtype(device) if low_precision else weight.dtype
    # Rounding would build up over time, so the state is never below float32.
    dtype = torch.promote_types(weight.dtype, torch.float32)
    if bias is None:
        bias = weight.new_zeros(weight.shape[:2])
    # The compiled loops convert as they go, which halves what passes through memory.
    narrow = device == "cpu" and backend != "portable" and product_dtype == torch.bfloat16
    stored = inputs.to(torch.bfloat16 if narrow and dtype == torch.float32 else dtype)
    tensors = [
        stored.contiguous(),
        *(tensor.to(dtype).contiguous() for tensor in (weight, bias, mask)),
    ]
    keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    with torch.autocast(device, enabled=False):
        states = _Recurrence.apply(backend, cell, packing, product_dtype, keep, *tensors)
    return states.flatten(1)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        backend_name: BackendName,
        cell: Cell,
        packing: Packing,
        product_dtype: torch.dtype,
        keep: bool,
        inputs: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        weight, bias, mask = (tensor.detach() for tensor in parameters)
        operands = Operands(cell, packing, product_dtype, weight, bias, mask, inputs.dtype)
        backend, tape = choose_backend(backend_name, operands, keep), Tape.empty(operands, keep)
        states = backend.forward(operands, inputs.detach(), tape)
        ctx.backend, ctx.constants = backend, (cell, packing, product_dtype)
        ctx.save_for_backward(*parameters, *tape)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        weight, bias, mask, *saved = (tensor.detach() for tensor in ctx.saved_tensors)
        cell, packing, product_dtype = ctx.constants
        operands = Operands(cell, packing, product_dtype, weight, bias, mask, grad_states.dtype)
        tape = Tape(*saved)
        sets, gates, hidden = weight.shape
        with torch.autocast(weight.device.type, enabled=False):
            grad_inputs, grad_products = ctx.backend.backward(
                operands, grad_states.contiguous(), tape
            )
            grad_products = grad_products.view(sets, -1, gates)
            previous = tape.previous.view(sets, -1, hidden)
            pairs = zip(grad_products.to(product_dtype), previous.to(product_dtype), strict=True)
            grad_weight = torch.stack([product(grad.T, states) for grad, states in pairs])
        if sets < len(grad_inputs):
            grad_inputs = (grad_inputs[0] + grad_inputs[1])[None]
        grad_bias = grad_products.sum(1, dtype=bias.dtype) if cell.reset_gate else None
        gradients = grad_inputs.transpose(0, 1), grad_weight.to(weight.dtype), grad_bias
        return None, None, None, None, None, *gradients, None
