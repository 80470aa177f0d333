"""A plugin for the torchrun tests: each rank's gradient, and faults on the second rank."""

import os
import signal

import torch
from torch import nn

from speech import (
    Callback,
    TIMITTrainer,
    get_forward_context,
    get_networks,
    model_constructor,
    register_callback,
    register_trainer,
)


class FixedStatistics(nn.Module):
    """Keeps batch norm and dropout off, so that the gradient does not depend on the batching."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, features, lengths):
        return self.inner.eval()(features, lengths)


@model_constructor
def fixed_statistics(input_dim, output_dim, **options):
    inner = get_networks(
        "mgru", is_cuda=False, input_dim=input_dim, output_dim=output_dim, **options
    )
    return FixedStatistics(inner)


@model_constructor
def custom_trained(input_dim, output_dim, **options):
    return fixed_statistics(input_dim, output_dim, **options)


@register_trainer("custom_trained")
class LogitEnergyTrainer(TIMITTrainer):
    """Calls the network itself, and uses neither the head nor the base class's loss."""

    def compute_loss(self, batch):
        logits = self.network(batch["features"], batch["lengths"])
        return logits.square().sum() / batch["lengths"].sum()


@register_callback
class WeightPenalty(Callback):
    def before_step(self, feed_dict):
        weight = next(self.trainer.network.parameters())
        get_forward_context().add_loss(weight.square().sum(), "penalty")


@register_callback
class KeepGradients(Callback):
    """Saves this rank's gradients of the first step."""

    def after_step(self, output_dict):
        group = self.trainer.group
        gradients = [parameter.grad for parameter in self.trainer.network.parameters()]
        if self.global_step == 1:
            torch.save(gradients, f"gradients-{group.rank}-of-{group.size}.pt")


@register_callback
class Fault(Callback):
    """Harms the second rank at the steps in the variable FAULTS, such as `2:nan 4:SIGKILL`."""

    def before_step(self, feed_dict):
        faults = dict(fault.split(":") for fault in os.environ.get("FAULTS", "").split())
        fault = faults.get(str(self.global_step)) if self.trainer.group.rank == 1 else None
        if fault == "nan":
            feed_dict["features"][0, 0] = torch.nan
        elif fault == "stop":
            self.trainer.stop()
        elif fault:
            os.kill(os.getpid(), getattr(signal, fault))
