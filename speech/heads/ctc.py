"""Connectionist temporal classification (`loss=ctc`; Graves et al., ICML 2006).

CTC trains on the phone sequence alone, and needs no phone times. Its searches are in
speech/decoding, because models that are exported to ONNX use them without torch.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.context import get_forward_context
from speech.decoding.beam import BeamDecoder
from speech.decoding.greedy import GreedyCTCDecoder
from speech.decoding.posteriors import SPIKE_DECAY, SPIKE_REACH, CTCScores
from speech.heads.head import PROBABILITY_FLOOR, Batch, Head, register_head
from speech.heads.targets import Targets
from speech.text.inventory import Inventory


@register_head
class CTCHead(Head, CTCScores):
    """CTC, with one output for each phone and a last output for the blank.

    `width` is that number of outputs. CTC has no HMM states, so `states` must be 1. `CTCScores`
    provides the NumPy methods that turn the outputs into phone posteriors.
    """

    decoders = (BeamDecoder, GreedyCTCDecoder)
    uses_times = False
    uses_sequence = True

    def __init__(self, inventory: Inventory, states: Literal[1] = 1) -> None:
        super().__init__(inventory, states)
        self.blank = len(inventory)

    @property
    def width(self) -> int:
        return len(self.inventory) + 1

    def output_names(self) -> list[tuple[str, object]]:
        """Return the name (phone, "ctc") for each output. The blank's phone is the empty string."""
        return [(phone, "ctc") for phone in (*self.inventory.phones, "")]

    def fewest_frames(self, phones: np.ndarray) -> int:
        """Return how many frames CTC needs for a phone sequence.

        Each phone needs one frame, and so does the blank between two equal phones.
        """
        repeat_count = np.count_nonzero(phones[1:] == phones[:-1])
        return len(phones) + int(repeat_count)

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        """Return the summed CTC loss and the number of frames.

        `outputs` holds (batch, frames, width) logits. `feed` is the batch: see `Head.loss`.
        """
        total_loss = functional.ctc_loss(
            outputs.log_softmax(-1).transpose(0, 1),  # (frames, batch, width)
            feed["phones"],
            input_lengths=feed["lengths"],
            target_lengths=feed["phone_lengths"],
            blank=self.blank,
            reduction="sum",
        )
        frame_count = int(feed["lengths"].sum())
        # This only records the loss for the logs. The trainer optimises the returned value.
        get_forward_context().add_loss(total_loss / frame_count, "ctc", accumulate=False)
        return total_loss, frame_count

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        """Return (batch, frames, phones) posteriors, as `CTCScores.posteriors` does in NumPy.

        CTC marks a phone with a short spike, and gives the other frames to the blank. Each spike is
        therefore spread over the next `SPIKE_REACH` frames, with an exponential decay.
        """
        spikes = log_probs[..., : self.blank].exp() + PROBABILITY_FLOOR
        padded_spikes = functional.pad(spikes, (0, 0, SPIKE_REACH, 0))
        # (batch, frames, phones, SPIKE_REACH + 1), with the current frame last
        recent_spikes = padded_spikes.unfold(1, SPIKE_REACH + 1, 1)
        frames_ago = torch.arange(SPIKE_REACH, -1, -1, device=spikes.device)
        decays = SPIKE_DECAY**frames_ago
        spread_spikes = recent_spikes @ decays
        return spread_spikes / spread_spikes.sum(-1, keepdim=True)

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        """Return one utterance's CTC loss, or None if it has too few frames for its phones.

        `log_probs` is (frames, width), and `labelled` holds the reference phones. CTC does not need
        `centres`, the times of the frames.
        """
        if len(log_probs) < self.fewest_frames(labelled.phones):
            return None
        return functional.ctc_loss(
            torch.from_numpy(log_probs),
            torch.from_numpy(labelled.phones),
            input_lengths=torch.tensor(len(log_probs)),
            target_lengths=torch.tensor(len(labelled.phones)),
            blank=self.blank,
            reduction="sum",
        ).item()
