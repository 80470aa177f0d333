"""The optimiser and its learning-rate schedule."""

import math
from collections.abc import Iterable

from torch import nn, optim

from speech.model.finetuning import FineTunedNetwork
from speech.training.settings import OptimizerSettings


def build_optimizer(
    settings: OptimizerSettings,
    parameters: Iterable[nn.Parameter],
    tuned: FineTunedNetwork | None = None,
) -> optim.Optimizer:
    """Biases and normalisation gains are not decayed. An encoder has its `share` of the rate."""
    pretrained = dict.fromkeys(tuned.encoder.parameters() if tuned else ())
    parts = [([p for p in parameters if p.requires_grad and p not in pretrained], 1.0)]
    parts += [(list(pretrained), tuned.settings.encoder_lr / settings.lr)] if tuned else []
    groups = [
        {
            "params": [p for p in own if (p.ndim > 1) == decays],
            "weight_decay": decays * settings.weight_decay,
            "share": share,
        }
        for own, share in parts
        for decays in (True, False)
    ]
    if settings.name in ("adamw", "adam"):
        adam = optim.AdamW if settings.name == "adamw" else optim.Adam
        return adam(groups, settings.lr, betas=(settings.momentum, 0.99), fused=True)
    plain = optim.RMSprop if settings.name == "rmsprop" else optim.SGD
    return plain(groups, settings.lr, momentum=settings.momentum)


def learning_rate(
    settings: OptimizerSettings, step: int, steps_per_epoch: int, planned_steps: int
) -> float:
    """The rate of `step`, counted from 1, before any halving on a plateau."""
    warmup = min(settings.warmup_epochs * steps_per_epoch, planned_steps / 2)
    if step < warmup:
        return settings.lr * step / warmup
    if settings.schedule != "cosine":
        return settings.lr
    remaining = (1 + math.cos(math.pi * (step - warmup) / (planned_steps - warmup))) / 2
    return settings.lr * (settings.final_lr_ratio + (1 - settings.final_lr_ratio) * remaining)
