"""Callbacks that act on the weights: their moving average, and freezing a pretrained encoder."""

from typing import Any

import torch
from torch import Tensor

from speech.model.finetuning import FineTunedNetwork
from speech.model.model import Model
from speech.training.callbacks.base import Callback

# After n steps the decay is at most n / (n + EMA_WARMUP_STEPS). This quickly reduces the share of
# the random initial weights in the average.
EMA_WARMUP_STEPS = 9


class WeightAveraging(Callback):
    """Keeps an exponential moving average (EMA) of a model's weights and batch-norm statistics.

    The average is in `averaged_model`, which is the model that a run evaluates and saves.
    `pretraining_steps` are the steps that the model had taken before this run. They count towards
    the warm-up of the decay.
    """

    def __init__(self, model: Model, decay: float, pretraining_steps: int = 0) -> None:
        self.model = model
        self.averaged_model = model.clone()
        self.decay = decay
        self.pretraining_steps = pretraining_steps

    @torch.no_grad()
    def after_step(self, output_dict: dict[str, Any]) -> None:
        """Move the average towards the new weights, unless the step was skipped."""
        if output_dict["skipped"]:
            return
        total_steps = self.pretraining_steps + self.global_step
        decay = min(self.decay, total_steps / (total_steps + EMA_WARMUP_STEPS))
        # average = decay * average + (1 - decay) * weights, for all tensors in one call
        torch._foreach_lerp_(
            _list_float_tensors(self.averaged_model), _list_float_tensors(self.model), 1 - decay
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the averaged weights, and the steps that were taken before this run."""
        return {
            "weights": self.averaged_model.network.state_dict(),
            "head": self.averaged_model.head.state_dict(),
            "age": self.pretraining_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.averaged_model.network.load_state_dict(state["weights"])
        self.averaged_model.head.load_state_dict(state["head"])
        self.pretraining_steps = state["age"]


def _list_float_tensors(model: Model) -> list[Tensor]:
    """Return the parameters and buffers of a model's network and head that can be averaged."""
    tensors: list[Tensor] = []
    for module in (model.network, model.head):
        tensors.extend(module.parameters())
        tensors.extend(module.buffers())
    return [tensor for tensor in tensors if tensor.is_floating_point()]


class FreezeEncoder(Callback):
    """Keeps a pretrained encoder frozen for the first epochs of fine-tuning.

    The layers above the encoder start with random weights, and their first gradients would
    damage what it has learnt.
    """

    def __init__(self, network: FineTunedNetwork, frozen_epochs: float) -> None:
        self.network = network
        self.frozen_epochs = frozen_epochs

    def before_step(self, feed_dict: dict[str, Any]) -> None:
        """Freeze or unfreeze the encoder for this step."""
        frozen_steps = self.frozen_epochs * len(self.trainer.batches)
        self.network.frozen = self.global_step <= frozen_steps
