"""An exponential moving average of the weights."""

from typing import Any

import torch

from speech.model.model import Model
from speech.training.callbacks.base import Callback


class WeightAveraging(Callback):
    """Keeps `averaged`, a copy of `model` whose weights and statistics trail the trained ones.

    `age` counts the steps that the model had taken before this run.
    """

    def __init__(self, model: Model, decay: float, age: int = 0) -> None:
        self.model, self.decay, self.age = model, decay, age
        self.averaged = model.clone()

    @torch.no_grad()
    def after_step(self, output_dict: dict[str, Any]) -> None:
        if output_dict["skipped"]:
            return
        # A short memory at first, so that the random start is soon forgotten.
        steps = self.age + self.global_step
        decay = min(self.decay, steps / (steps + 9))
        torch._foreach_lerp_(_tensors(self.averaged), _tensors(self.model), 1 - decay)

    def state_dict(self) -> dict[str, Any]:
        network, head = self.averaged.network, self.averaged.head
        return {"weights": network.state_dict(), "head": head.state_dict(), "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averaged.network.load_state_dict(state["weights"])
        self.averaged.head.load_state_dict(state["head"])
        self.age = state["age"]


def _tensors(model: Model) -> list[torch.Tensor]:
    parts = model.network, model.head
    tensors = (tensor for part in parts for tensor in (*part.parameters(), *part.buffers()))
    return [tensor for tensor in tensors if tensor.is_floating_point()]
