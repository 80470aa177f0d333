"""An exponential moving average of the weights."""

import copy
from typing import Any

import torch
from torch import nn

from speech.training.callbacks.base import Callback


class WeightAveraging(Callback):
    """Keeps `averaged`, a copy of `network` whose weights and statistics trail the trained ones."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.network, self.decay = network, decay
        self.averaged = copy.deepcopy(network).requires_grad_(False)

    @torch.no_grad()
    def after_step(self, output_dict: dict[str, Any]) -> None:
        if output_dict["skipped"]:
            return
        # A short memory at first, so that the random start is soon forgotten.
        decay = min(self.decay, self.global_step / (self.global_step + 9))
        pairs = zip(_tensors(self.averaged), _tensors(self.network), strict=True)
        averages, latest = zip(*pairs, strict=True)
        torch._foreach_lerp_(averages, latest, 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self.averaged.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaged.load_state_dict(state["weights"])


def _tensors(network: nn.Module) -> list[torch.Tensor]:
    return [t for t in (*network.parameters(), *network.buffers()) if t.is_floating_point()]
