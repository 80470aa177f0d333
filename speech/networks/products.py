"""Matrix products by the fastest library for the processor.

torch sends float32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which
torch also holds, is twice as fast there (`python -m benchmarks --only products`).
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_WORTH_IT = 30_000_000  # multiply-adds. oneDNN first compiles for each new shape.


@functools.cache
def _prefers_onednn() -> bool:
    processor: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_wide_amd = "AMD" in processor.get("cpu_name", "") and processor.get("avx512_f", False)
    return is_wide_amd and torch.backends.mkldnn.is_available()


def _suits_onednn(left: Tensor, columns: int) -> bool:
    plain = left.is_cpu and left.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    eager = not (torch.compiler.is_compiling() or torch.jit.is_tracing())
    return eager and plain and left.numel() * columns >= _WORTH_IT and _prefers_onednn()


def onednn_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right for two matrices, with no gradient."""
    if not _suits_onednn(left, right.shape[1]):
        return left @ right
    # oneDNN has only a slow reference loop for a slice of a wider matrix.
    return onednn_product(left, right if right.T.is_contiguous() else right.contiguous())


def add_product(total: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """total += left @ right"""
    if _suits_onednn(left, right.shape[1]):
        return total.add_(linear(left, right.T))
    return total.addmm_(left, right)


def linear(frames: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if frames.ndim != 2 or not _suits_onednn(frames, len(weight)):
        return functional.linear(frames, weight, bias)
    outputs = _Linear.apply(frames, weight)
    return outputs if bias is None else outputs + bias


class Linear(nn.Linear):
    def forward(self, frames: Tensor) -> Tensor:
        return linear(frames, self.weight, self.bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, frames: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(frames, weight)
        return product(frames, weight.T)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (frames, weight), needed = ctx.saved_tensors, ctx.needs_input_grad
        return product(grad, weight) if needed[0] else None, product(grad.T, frames) if needed[
            1
        ] else None
