"""`nn.DataParallel` for networks that add losses and monitors to the forward context.

A `ForwardContext` collects the losses, monitors (scalars to log) and other outputs of one forward
pass. DataParallel runs a replica (a copy) of the network for each GPU in a thread, and a thread
does not inherit the caller's context. So each replica gets a context of its own, and these are
merged into the caller's afterwards.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from speech.context import ForwardContext, get_forward_context


class DataParallel(nn.DataParallel):
    """`nn.DataParallel` that keeps what the replicas add to the forward context."""

    def parallel_apply(
        self, replicas: Sequence[Any], inputs: Sequence[Any], kwargs: Any
    ) -> list[Any]:
        """Run each replica on its `(features, lengths)` in `inputs`, and merge their contexts."""
        outer_context = get_forward_context()
        wrapped_replicas = [ReplicaWithContext(replica, outer_context) for replica in replicas]
        results = super().parallel_apply(wrapped_replicas, inputs, kwargs)
        replica_contexts = [replica.context for replica in wrapped_replicas]
        first_replica_features = inputs[0][0]
        merge_contexts(outer_context, replica_contexts, inputs, first_replica_features.device)
        return results


class ReplicaWithContext(nn.Module):
    """A wrapper that runs a replica in a new forward context, with the caller's autocast type."""

    def __init__(self, replica: nn.Module, outer_context: ForwardContext) -> None:
        super().__init__()
        self.replica = replica
        self.context = ForwardContext(outer_context.training)
        self.context.hyperparameters = outer_context.hyperparameters
        # torch turns autocast on in its threads but does not pass its type, so they would use
        # float16 in a bfloat16 run.
        self.autocast_dtype = torch.get_autocast_dtype("cuda")
        self.is_autocast_enabled = torch.is_autocast_enabled("cuda")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the replica. Whatever it adds to the forward context is kept in `self.context`."""
        with self.context, torch.autocast("cuda", self.autocast_dtype, self.is_autocast_enabled):
            return self.replica(*args, **kwargs)


def merge_contexts(
    outer_context: ForwardContext,
    replica_contexts: Sequence[ForwardContext],
    replica_inputs: Sequence[Any],
    device: torch.device | str,
) -> None:
    """Add the replicas' losses, monitors and outputs to `outer_context`, on `device`.

    Losses and monitors are averaged, with each replica weighted by its number of frames. Each
    output becomes a list with one item for each replica. `replica_inputs` holds each replica's
    `(features, lengths)` or `(features,)`.
    """
    frame_counts = [_measure_replica_input(*inputs).to(device) for inputs in replica_inputs]
    total_frames = sum(frame_counts)
    monitors: dict[str, Tensor] = {}
    outputs: dict[str, list[Any]] = {}
    for context, frame_count in zip(replica_contexts, frame_counts, strict=True):
        weight = frame_count / total_frames
        if context.loss is not None:
            outer_context.add_loss(weight * context.loss.to(device))
        for key, value in context.monitors.items():
            monitors[key] = monitors.get(key, 0) + weight * value.to(device)
        for key, output in context.outputs.items():
            outputs.setdefault(key, []).append(output)

    # A monitor `loss/...` is added to the outer context's monitor of that key. The losses are in
    # the total already, so `accumulate=False` keeps them from being counted twice.
    loss_keys = [key for key in monitors if key.startswith("loss/")]
    for key in loss_keys:
        outer_context.add_loss(monitors.pop(key), key.removeprefix("loss/"), accumulate=False)
    # The other monitors and the outputs replace any that the outer context has under their keys.
    outer_context.update_mo(monitors, outputs)


def _measure_replica_input(features: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Return a replica's number of real frames or, without `lengths`, its number of utterances.

    In the second case all utterances are equally long, so both numbers give the same average.
    """
    return features.new_tensor(len(features)) if lengths is None else lengths.sum()
