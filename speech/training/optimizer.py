"""The optimiser and its learning-rate schedule."""

import inspect
import math
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch import nn, optim

from speech.errors import require, require_fraction, require_non_negative, require_positive

Kind = TypeVar("Kind", bound=type[optim.Optimizer])


def _eager(kind: Kind) -> Kind:
    """Give a subclass torch's methods without the decorators that hide them from `torch.compile`.

    Their first call imports the compiler, which is a quarter of a run's start-up.
    """
    for name in ("add_param_group", "zero_grad", "state_dict", "load_state_dict", "step"):
        method = inspect.unwrap(getattr(kind, name))
        setattr(kind, name, torch.no_grad()(method) if name == "step" else method)
    return kind


@_eager
class AdamW(optim.AdamW): ...


@_eager
class Adam(optim.Adam): ...


@_eager
class RMSprop(optim.RMSprop): ...


@_eager
class SGD(optim.SGD): ...


@dataclass(frozen=True)
class OptimizerSettings:
    """conf/optimizer/adamw.yaml explains each setting."""

    name: Literal["adamw", "adam", "rmsprop", "sgd"] = "adamw"
    lr: float = 2e-3
    weight_decay: float = 0.05
    momentum: float = 0.9
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    warmup_epochs: float = 1.0
    final_lr_ratio: float = 0.02
    plateau_patience: int = 1

    def __post_init__(self) -> None:
        require_positive(lr=self.lr, plateau_patience=self.plateau_patience)
        require_non_negative(weight_decay=self.weight_decay, warmup_epochs=self.warmup_epochs)
        require_fraction(momentum=self.momentum)
        require(0 <= self.final_lr_ratio <= 1, "final_lr_ratio must be from 0 to 1")

    def build(self, network: nn.Module) -> optim.Optimizer:
        """Biases and normalisation gains are not decayed."""
        parameters = [p for p in network.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in parameters if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if self.name in ("adamw", "adam"):
            adam = AdamW if self.name == "adamw" else Adam
            return adam(groups, self.lr, betas=(self.momentum, 0.99), fused=True)
        plain = RMSprop if self.name == "rmsprop" else SGD
        return plain(groups, self.lr, momentum=self.momentum)

    def rate(self, step: int, steps_per_epoch: int, planned_steps: int) -> float:
        """The rate of `step`, counted from 1, before any halving on a plateau."""
        warmup = min(self.warmup_epochs * steps_per_epoch, planned_steps / 2)
        if step < warmup:
            return self.lr * step / warmup
        if self.schedule != "cosine":
            return self.lr
        remaining = (1 + math.cos(math.pi * (step - warmup) / (planned_steps - warmup))) / 2
        return self.lr * (self.final_lr_ratio + (1 - self.final_lr_ratio) * remaining)
