"""Frame-level cross-entropy against the phone state at each frame's centre (`loss=frame`)."""

from typing import Literal

import torch
from torch import Tensor

from speech.context import get_forward_context
from speech.heads.head import IGNORE_INDEX, Batch, Head, register_head, require_fraction_option
from speech.text.inventory import Inventory


@register_head
class FrameHead(Head):
    """A frame classifier, as in a hybrid DNN-HMM system.

    Each phone has `states` HMM states. Output `phone * states + state` stands for one of them.
    """

    def __init__(
        self, inventory: Inventory, states: Literal[1, 2, 3], label_smoothing: float
    ) -> None:
        super().__init__(inventory, states)
        require_fraction_option("label_smoothing", label_smoothing)
        self.label_smoothing = label_smoothing

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        """Return the summed cross-entropy and the number of frames, and record the accuracy.

        `outputs` holds (batch, frames, width) logits. `feed` is the batch: see `Head.loss`.
        """
        labels = feed["labels"]
        is_labelled = labels != IGNORE_INDEX
        frame_count = int(feed["lengths"].sum())

        log_probs = outputs.log_softmax(-1)
        target_log_probs = _gather_labels(log_probs, labels)
        if "mixed_labels" in feed:
            # CutMix has pasted in a part of another utterance. In each frame, that utterance's
            # label is weighted by the fraction of the frame's features that were replaced.
            pasted_log_probs = _gather_labels(log_probs, feed["mixed_labels"])
            target_log_probs = _interpolate(
                target_log_probs, pasted_log_probs, feed["mixed_shares"]
            )
        smoothed_log_probs = _interpolate(
            target_log_probs, log_probs.mean(-1), self.label_smoothing
        )
        total_loss = -torch.where(is_labelled, smoothed_log_probs, 0).sum()

        context = get_forward_context()
        # This only records the loss for the logs. The trainer optimises the returned value.
        context.add_loss(total_loss / frame_count, "frame", accumulate=False)
        predicted_phones = outputs.detach().argmax(-1) // self.states
        reference_phones = labels // self.states
        context.classification_accuracy(predicted_phones, reference_phones, "frame", is_labelled)
        return total_loss, frame_count


def _gather_labels(log_probs: Tensor, labels: Tensor) -> Tensor:
    """Return the (batch, frames) log probabilities of the labels.

    A frame labelled `IGNORE_INDEX` gets the value of class 0, which the caller must mask out.
    """
    return log_probs.gather(-1, labels.clamp(min=0)[..., None])[..., 0]


def _interpolate(start: Tensor, end: Tensor, weight: Tensor | float) -> Tensor:
    """Return `(1 - weight) * start + weight * end`."""
    return start + weight * (end - start)
