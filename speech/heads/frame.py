"""Cross-entropy against the phone at each frame's centre."""

from typing import Literal

import torch
from torch import Tensor

from speech.context import get_forward_context
from speech.errors import require_fraction
from speech.heads.head import Batch, Head, register_head
from speech.heads.targets import IGNORE_INDEX
from speech.text.inventory import Inventory


@register_head
class FrameHead(Head):
    def __init__(
        self, inventory: Inventory, states: Literal[1, 2, 3], label_smoothing: float
    ) -> None:
        super().__init__(inventory, states)
        require_fraction(label_smoothing=label_smoothing)
        self.label_smoothing = label_smoothing

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        log_probs, labels = outputs.log_softmax(-1), feed["labels"]
        frames = int(feed["lengths"].sum())
        true = log_probs.gather(-1, labels.clamp(min=0)[..., None])[..., 0]
        if "mixed_labels" in feed:
            mixed = log_probs.gather(-1, feed["mixed_labels"].clamp(min=0)[..., None])[..., 0]
            true = true + feed["mixed_shares"] * (mixed - true)
        smoothed = true + self.label_smoothing * (log_probs.mean(-1) - true)
        total = -torch.where(labels != IGNORE_INDEX, smoothed, 0).sum()

        context = get_forward_context().add_loss(total / frames, "frame", accumulate=False)
        phones = outputs.detach().argmax(-1) // self.states
        context.classification_accuracy(
            phones, labels // self.states, "frame", labels != IGNORE_INDEX
        )
        return total, frames
