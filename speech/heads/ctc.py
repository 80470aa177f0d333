"""Connectionist temporal classification: the phone sequence alone, with no times."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.context import get_forward_context
from speech.heads.head import Batch, Head, register_head
from speech.heads.targets import Targets
from speech.search.beam import BeamDecoder
from speech.search.greedy import GreedyCTCDecoder
from speech.search.scores import SPIKE_DECAY, SPIKE_REACH, CTCScores
from speech.text.inventory import Inventory


@register_head
class CTCHead(Head, CTCScores):
    decoders = (BeamDecoder, GreedyCTCDecoder)
    uses_times, uses_sequence = False, True

    def __init__(self, inventory: Inventory, states: Literal[1] = 1) -> None:
        super().__init__(inventory, states)
        self.blank = len(inventory)

    @property
    def width(self) -> int:
        return self.blank + 1

    def output_names(self) -> list[tuple[str, object]]:
        return [(phone, "ctc") for phone in (*self.inventory.phones, "")]

    def fewest_frames(self, phones: np.ndarray) -> int:
        """One a phone, and a blank between equal neighbours."""
        return len(phones) + int((phones[1:] == phones[:-1]).sum())

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        log_probs, frames = outputs.log_softmax(-1).transpose(0, 1), int(feed["lengths"].sum())
        lengths = feed["lengths"], feed["phone_lengths"]
        total = functional.ctc_loss(log_probs, feed["phones"], *lengths, self.blank, "sum")
        get_forward_context().add_loss(total / frames, "ctc", accumulate=False)
        return total, frames

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        spikes = functional.pad(log_probs[..., : self.blank].exp() + 1e-30, (0, 0, SPIKE_REACH, 0))
        decay = SPIKE_DECAY ** torch.arange(SPIKE_REACH, -1, -1, device=spikes.device)
        weights = spikes.unfold(1, SPIKE_REACH + 1, 1) @ decay
        return weights / weights.sum(-1, keepdim=True)

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        if self.fewest_frames(labelled.phones) > len(log_probs):
            return None
        tensors = torch.from_numpy(log_probs), torch.from_numpy(labelled.phones)
        lengths = torch.tensor(len(log_probs)), torch.tensor(len(labelled.phones))
        return functional.ctc_loss(*tensors, *lengths, self.blank, "sum").item()
