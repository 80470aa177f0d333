"""The training losses. Each is a mean over real frames, and goes through the ForwardContext."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from speech.context import get_forward_context
from speech.data.batches import Feed
from speech.data.targets import PADDING, OutputLayout
from speech.errors import require, require_fraction
from speech.phones import PhoneCount


@dataclass(frozen=True)
class Objective:
    """conf/loss/ explains each setting."""

    kind: Literal["frame", "ctc", "joint"] = "frame"
    phones: PhoneCount = 61
    states: Literal[1, 2, 3] = 1
    label_smoothing: float = 0.1
    ctc_weight: float = 0.3

    def __post_init__(self) -> None:
        require_fraction(label_smoothing=self.label_smoothing, ctc_weight=self.ctc_weight)
        require(self.kind != "ctc" or self.states == 1, "states must be 1 with loss=ctc")

    @property
    def layout(self) -> OutputLayout:
        return OutputLayout(self.phones, self.states, self.kind != "ctc", self.kind != "frame")

    def __call__(self, logits: Tensor, feed: Feed) -> None:
        context, layout = get_forward_context(), self.layout
        expected = (*feed["features"].shape[:2], layout.dim)
        shape = tuple(getattr(logits, "shape", ()))
        require(shape == expected, f"The network must return logits of {expected}, not {shape}.")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        ctc_weight = {"frame": 0.0, "ctc": 1.0, "joint": self.ctc_weight}[self.kind]
        frames = int(feed["lengths"].sum())
        if layout.frame:
            head, labels = logits[..., : layout.frame_dim], feed["labels"]
            context.add_loss(self._frame_loss(head, feed) / frames, "frame", 1 - ctc_weight)
            phones = head.detach().argmax(-1) // self.states
            context.classification_accuracy(
                phones, labels // self.states, "frame", labels != PADDING
            )
        if layout.ctc:
            log_probs = logits[..., layout.frame_dim :].log_softmax(-1).transpose(0, 1)
            lengths = feed["lengths"], feed["phone_lengths"]
            loss = functional.ctc_loss(log_probs, feed["phones"], *lengths, layout.blank, "sum")
            context.add_loss(loss / frames, "ctc", ctc_weight)

    def _frame_loss(self, logits: Tensor, feed: Feed) -> Tensor:
        log_probs, shares = logits.log_softmax(-1), feed["mixed_shares"]
        labels = torch.stack([feed["labels"], feed["mixed_labels"]], dim=-1).clamp(min=0)
        own, mixed = log_probs.gather(-1, labels).unbind(-1)
        true = own + shares * (mixed - own)
        smoothed = true + self.label_smoothing * (log_probs.mean(-1) - true)
        return -torch.where(feed["labels"] != PADDING, smoothed, 0).sum()
