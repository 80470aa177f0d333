"""Run a recurrent cell over a batch, as one autograd operation with a hand-written gradient.

Only the part that depends on the previous state h runs frame by frame, in a backend (see
backends.py). The caller multiplies all frames by the input weights beforehand, which gives x. The
gradient of the recurrent weights U is one matrix product after the loop.

operands.py has the equations, in which p = U h, and explains the sizes in the shapes.
"""

from typing import Any

import torch
from torch import Tensor

from speech.networks.kernels.backends import BackendName, choose_backend
from speech.networks.kernels.operands import Cell, Operands, SavedActivations
from speech.networks.packing import Packing
from speech.networks.products import matmul


def run_recurrence(
    cell: Cell,
    inputs: Tensor,
    weight: Tensor,
    mask: Tensor,
    packing: Packing,
    bias: Tensor | None = None,
    backend: BackendName = "auto",
) -> Tensor:
    """Run `cell` over every utterance from a zero state, and return the state at every frame.

    Args:
        cell: Which equations compute one time step.
        inputs: x, the frames times the input weights, (total_frames, weight_sets, gate_size).
        weight: The recurrent weights U, (weight_sets, gate_size, hidden_size).
        mask: The dropout mask m of the candidate state, (directions, batch, hidden_size).
        packing: Where each utterance lies among the packed frames.
        bias: The recurrent bias of a cell with a reset gate, (weight_sets, gate_size).
        backend: Which implementation runs the loop.

    Returns:
        The packed states, (total_frames, directions * hidden_size).
    """
    device_type = inputs.device.type
    # Rounding errors would build up over time, so the state is computed in float32 or wider.
    state_dtype = torch.promote_types(weight.dtype, torch.float32)
    product_dtype = weight.dtype  # The type in which U h may be computed.
    if torch.is_autocast_enabled(device_type):
        product_dtype = torch.get_autocast_dtype(device_type)
    # `storage_dtype` is the type of the input and output tensors. The CPU backend can convert each
    # frame from and to bfloat16, which halves the bytes that it reads and writes.
    storage_dtype = state_dtype
    uses_cpu_loops = device_type == "cpu" and backend != "portable"
    if uses_cpu_loops and product_dtype == torch.bfloat16 and state_dtype == torch.float32:
        storage_dtype = torch.bfloat16

    if bias is None:
        bias = weight.new_zeros(weight.shape[:2])
    inputs = inputs.to(storage_dtype).contiguous()
    weight = weight.to(state_dtype).contiguous()
    bias = bias.to(state_dtype).contiguous()
    mask = mask.to(state_dtype).contiguous()
    requires_grad = any(tensor.requires_grad for tensor in (inputs, weight, bias, mask))
    needs_backward = requires_grad and torch.is_grad_enabled()
    with torch.autocast(device_type, enabled=False):
        states = _Recurrence.apply(
            inputs, weight, bias, mask, cell, packing, product_dtype, backend, needs_backward
        )
    return states.flatten(1)


class _Recurrence(torch.autograd.Function):
    """Connects a backend's forward and backward passes to autograd."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        mask: Tensor,
        cell: Cell,
        packing: Packing,
        product_dtype: torch.dtype,
        backend_name: BackendName,
        needs_backward: bool,
    ) -> Tensor:
        # NumPy, which the CPU backend uses, refuses tensors that require a gradient.
        operands = Operands(
            cell,
            packing,
            weight.detach(),
            bias.detach(),
            mask.detach(),
            product_dtype,
            storage_dtype=inputs.dtype,
        )
        backend = choose_backend(backend_name, operands, needs_backward)
        saved = SavedActivations.allocate(operands, needs_backward)
        states = backend.forward(operands, inputs.detach(), saved)
        ctx.backend = backend
        ctx.cell = cell
        ctx.packing = packing
        ctx.product_dtype = product_dtype
        ctx.save_for_backward(weight, bias, mask, *saved)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        weight, bias, mask, *activations = (tensor.detach() for tensor in ctx.saved_tensors)
        saved = SavedActivations(*activations)
        operands = Operands(
            ctx.cell,
            ctx.packing,
            weight,
            bias,
            mask,
            ctx.product_dtype,
            storage_dtype=grad_states.dtype,
        )
        weight_sets, gate_size, hidden_size = weight.shape
        with torch.autocast(weight.device.type, enabled=False):
            gradients = ctx.backend.backward(operands, grad_states.contiguous(), saved)
            # If the directions share their weights, these views concatenate the frames of both, so
            # that the gradient of the weights is summed over both.
            grad_products = gradients.products.view(weight_sets, -1, gate_size)
            previous_states = saved.previous_states.view(weight_sets, -1, hidden_size)
            grad_weight = _compute_weight_gradient(
                grad_products.to(ctx.product_dtype), previous_states.to(ctx.product_dtype)
            )
        grad_bias = grad_products.sum(1, dtype=bias.dtype) if ctx.cell.reset_gate else None
        grad_inputs = gradients.inputs
        if weight_sets < operands.directions:  # Both directions read the same inputs.
            grad_inputs = (grad_inputs[0] + grad_inputs[1])[None]  # (1, total_frames, gate_size)
        no_gradients = (None,) * 6  # For the mask, and the arguments that are not tensors.
        return grad_inputs.transpose(0, 1), grad_weight.to(weight.dtype), grad_bias, *no_gradients


def _compute_weight_gradient(grad_products: Tensor, previous_states: Tensor) -> Tensor:
    """Return the gradient of U in p = U h, summed over the frames, for each set of weights.

    (weight_sets, frames, gate_size), (weight_sets, frames, hidden_size) -> the shape of U
    """
    pairs = zip(grad_products, previous_states, strict=True)
    return torch.stack([matmul(grad.T, states) for grad, states in pairs])
