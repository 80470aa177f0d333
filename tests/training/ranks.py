"""A plugin for the torchrun tests: each rank's gradient, and faults on the second rank."""

import os
import signal

import torch
from torch import nn

from speech import Callback, get_networks, model_constructor, register_callback


class FixedStatistics(nn.Module):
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


@register_callback
class KeepGradients(Callback):
    def after_step(self, output_dict):
        group, gradients = self.trainer.group, [p.grad for p in self.trainer.network.parameters()]
        if self.global_step == 1:
            torch.save(gradients, f"gradients-{group.rank}-of-{group.size}.pt")


@register_callback
class Fault(Callback):
    """FAULTS is like `2:nan 4:SIGKILL`."""

    def before_step(self, feed_dict):
        faults = dict(fault.split(":") for fault in os.environ.get("FAULTS", "").split())
        fault = faults.get(str(self.global_step)) if self.trainer.group.rank == 1 else None
        if fault == "nan":
            feed_dict["features"][0, 0] = torch.nan
        elif fault == "stop":
            self.trainer.stop()
        elif fault:
            os.kill(os.getpid(), getattr(signal, fault))
