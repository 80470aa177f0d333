"""DataParallel that keeps what modules add to the ForwardContext."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speech.context import ForwardContext, get_forward_context


class DataParallel(nn.DataParallel):
    """Replica threads do not inherit the context, so each gets its own and they are merged."""

    def parallel_apply(
        self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any
    ) -> list[Any]:
        outer = get_forward_context()
        wrapped = [InOwnContext(replica, outer) for replica in replicas]
        results = super().parallel_apply(wrapped, inputs, kwargs)
        merge_contexts(outer, [replica.context for replica in wrapped], inputs, inputs[0][0].device)
        return results


class InOwnContext(nn.Module):
    def __init__(self, replica: nn.Module, outer: ForwardContext) -> None:
        super().__init__()
        self.replica = replica
        self.context = ForwardContext(outer.training)
        self.context.hyperparameters = outer.hyperparameters
        # torch tells its threads to autocast, but not to which type, so they would take float16.
        self.autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with self.context, torch.autocast("cuda", *self.autocast):
            return self.replica(*args, **kwargs)


def merge_contexts(
    outer: ForwardContext, contexts: Sequence[ForwardContext], inputs: Sequence[Any], device: Any
) -> None:
    """Average losses and monitors over replicas by their frames. Outputs become lists."""
    frames = [_count_frames(*arguments).to(device) for arguments in inputs]
    total = sum(frames)
    monitors: dict[str, Tensor] = {}
    outputs: dict[str, list[Any]] = {}
    for context, count in zip(contexts, frames, strict=True):
        share = count / total
        if context.loss is not None:
            outer.add_loss(share * context.loss.to(device))
        for key, value in context.monitors.items():
            monitors[key] = monitors.get(key, 0) + share * value.to(device)
        for key, output in context.outputs.items():
            outputs.setdefault(key, []).append(output)
    for key in [key for key in monitors if key.startswith("loss/")]:
        outer.add_loss(monitors.pop(key), key.removeprefix("loss/"), accumulate=False)
    outer.update_mo(monitors, outputs)


def _count_frames(features: Tensor, lengths: Tensor | None = None) -> Tensor:
    return features.new_tensor(len(features)) if lengths is None else lengths.sum()
