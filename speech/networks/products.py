"""Multiply matrices with the library that is fastest on this processor.

torch computes float32 matrix products with the library MKL, which does not use the AVX-512 vector
instructions on AMD's processors. oneDNN, another library that torch contains, is twice as fast
there (`python -m benchmarks --only products`). On any other processor or device, and in any other
precision, these functions call torch's usual operations.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# oneDNN compiles code for each new shape, which takes longer than it saves on a small product.
_MIN_ONEDNN_MULTIPLY_ADDS = 30_000_000


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `torch.nn.functional.linear(inputs, weight, bias)`. It is differentiable."""
    if not _should_use_onednn(inputs, output_columns=len(weight)):
        return functional.linear(inputs, weight, bias)
    rows = inputs.reshape(-1, inputs.shape[-1])
    outputs = _OneDNNLinear.apply(rows, weight).view(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs + bias


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` for two matrices. It is not differentiable."""
    if not _should_use_onednn(left, output_columns=right.shape[1]):
        return left @ right
    if not right.T.is_contiguous():
        # oneDNN is very slow if `right` is a slice of a wider matrix.
        right = right.contiguous()
    return onednn_matmul(left, right)


def add_matmul(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Add `left @ right` to `total` in place. It is differentiable."""
    if _should_use_onednn(left, output_columns=right.shape[1]):
        total.add_(linear(left, right.T))
    else:
        total.addmm_(left, right)


def onednn_matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, always computed by oneDNN."""
    # This is a linear layer. The last four arguments ask for no bias and no activation.
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def _should_use_onednn(left: Tensor, output_columns: int) -> bool:
    """Return whether oneDNN is the faster way to multiply `left` by a matrix of that width."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False  # A traced or exported graph must hold only standard operations.
    if not left.is_cpu or left.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    multiply_adds = left.numel() * output_columns
    return multiply_adds >= _MIN_ONEDNN_MULTIPLY_ADDS and _is_onednn_faster()


@functools.cache
def _is_onednn_faster() -> bool:
    """Return whether this is an AMD processor with AVX-512, and torch was built with oneDNN."""
    # Earlier versions of torch have no `get_capabilities`. `dict()` then gives no capabilities.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_amd = "AMD" in capabilities.get("cpu_name", "")
    has_avx512 = capabilities.get("avx512_f", False)
    return is_amd and has_avx512 and torch.backends.mkldnn.is_available()


class _OneDNNLinear(torch.autograd.Function):
    """`inputs @ weight.T` with its gradients, which torch does not define for oneDNN's product."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return matmul(inputs, weight.T)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        inputs_need_grad, weight_needs_grad = ctx.needs_input_grad
        grad_inputs = matmul(grad_outputs, weight) if inputs_need_grad else None
        grad_weight = matmul(grad_outputs.T, inputs) if weight_needs_grad else None
        return grad_inputs, grad_weight
