"""The optimiser and its learning-rate schedule."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn, optim

from speech.model.finetuning import FineTunedNetwork
from speech.training.settings import OptimizerSettings

ADAM_BETA2 = 0.99
# The key under which a parameter group keeps its learning rate as a multiple of the scheduled one.
# Checkpoints store it.
LR_FACTOR_KEY = "share"


def build_optimizer(
    settings: OptimizerSettings, network: nn.Module, head: nn.Module
) -> optim.Optimizer:
    """Return an optimiser for the parameters of a network and its head."""
    parameter_groups = _group_parameters(settings, network, head)
    if settings.name in ("adamw", "adam"):
        adam_class = optim.AdamW if settings.name == "adamw" else optim.Adam
        betas = (settings.momentum, ADAM_BETA2)
        return adam_class(parameter_groups, settings.lr, betas=betas, fused=True)
    optimizer_class = optim.RMSprop if settings.name == "rmsprop" else optim.SGD
    return optimizer_class(parameter_groups, settings.lr, momentum=settings.momentum)


def _group_parameters(
    settings: OptimizerSettings, network: nn.Module, head: nn.Module
) -> list[dict[str, Any]]:
    """Return the parameter groups. A pretrained encoder has a learning rate of its own."""
    all_parameters = nn.ModuleList([network, head]).parameters()
    trainable = [parameter for parameter in all_parameters if parameter.requires_grad]
    if not isinstance(network, FineTunedNetwork):
        return _group_by_weight_decay(trainable, settings.weight_decay, lr_factor=1.0)

    encoder_parameters = list(network.encoder.parameters())
    in_encoder = set(encoder_parameters)
    other_parameters = [parameter for parameter in trainable if parameter not in in_encoder]
    encoder_lr_factor = network.settings.encoder_lr / settings.lr
    return [
        *_group_by_weight_decay(other_parameters, settings.weight_decay, lr_factor=1.0),
        *_group_by_weight_decay(encoder_parameters, settings.weight_decay, encoder_lr_factor),
    ]


def _group_by_weight_decay(
    parameters: Sequence[nn.Parameter], weight_decay: float, lr_factor: float
) -> list[dict[str, Any]]:
    """Return a group with weight decay, and one without it for 1-D parameters such as biases."""
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    return [
        {"params": matrices, "weight_decay": weight_decay, LR_FACTOR_KEY: lr_factor},
        {"params": vectors, "weight_decay": 0.0, LR_FACTOR_KEY: lr_factor},
    ]


def compute_learning_rate(
    settings: OptimizerSettings, step: int, steps_per_epoch: int, planned_steps: int
) -> float:
    """Return the scheduled learning rate of a step, which counts from 1.

    The schedule is `planned_steps` long, and a linear warm-up takes at most half of it. Then the
    rate decays along a cosine or stays constant. For `schedule=plateau`, the callback
    HalveOnPlateau scales that constant rate.
    """
    warmup_steps = min(settings.warmup_epochs * steps_per_epoch, planned_steps / 2)
    if step < warmup_steps:
        return settings.lr * step / warmup_steps
    if settings.schedule != "cosine":
        return settings.lr
    angle = math.pi * (step - warmup_steps) / (planned_steps - warmup_steps)
    cosine_decay = (1 + math.cos(angle)) / 2  # It falls from 1 to 0.
    return settings.lr * (settings.final_lr_ratio + (1 - settings.final_lr_ratio) * cosine_decay)


def set_learning_rate(optimizer: optim.Optimizer, lr: float) -> None:
    """Set the learning rate of each parameter group to `lr` times that group's factor."""
    for parameter_group in optimizer.param_groups:
        parameter_group["lr"] = lr * parameter_group.get(LR_FACTOR_KEY, 1.0)
