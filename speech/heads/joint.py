"""Multi-task training with frame-level cross-entropy and CTC on one network (`loss=joint`)."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from speech.decoding.beam import BeamDecoder
from speech.heads.ctc import CTCHead
from speech.heads.frame import FrameHead
from speech.heads.head import Batch, Head, register_head, require_fraction_option
from speech.text.inventory import Inventory


@register_head
class JointHead(Head):
    """A frame classifier and CTC, each with a separate softmax.

    The frame classifier's outputs come first, and CTC's follow. Viterbi decoding, greedy decoding
    and the posteriors use the frame classifier. Beam search uses CTC.

    Args:
        states: The frame classifier's number of HMM states for each phone.
        label_smoothing: The label smoothing of the frame classifier's cross-entropy.
        ctc_weight: The weight of the CTC loss. The cross-entropy has 1 - `ctc_weight`.
    """

    decoders = (*Head.decoders, BeamDecoder)
    uses_sequence = True

    def __init__(
        self,
        inventory: Inventory,
        states: Literal[1, 2, 3],
        label_smoothing: float,
        ctc_weight: float,
    ) -> None:
        super().__init__(inventory, states)
        require_fraction_option("ctc_weight", ctc_weight)
        self.frame = FrameHead(inventory, states, label_smoothing)
        self.ctc = CTCHead(inventory)
        self.ctc_weight = ctc_weight

    @property
    def width(self) -> int:
        """The number of outputs: the frame classifier's, and then CTC's."""
        return self.frame.width + self.ctc.width

    def output_names(self) -> list[tuple[str, object]]:
        """Return a (phone, tag) name for each output of both parts."""
        return self.frame.output_names() + self.ctc.output_names()

    def fewest_frames(self, phones: np.ndarray) -> int:
        """Return how many frames CTC needs, as the frame classifier needs no more."""
        return self.ctc.fewest_frames(phones)

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        """Return the weighted sum of the two losses, and the number of frames.

        `outputs` holds (batch, frames, width) logits. `feed` is the batch: see `Head.loss`.
        """
        frame_logits, ctc_logits = outputs.tensor_split([self.frame.width], dim=-1)
        frame_loss, frame_count = self.frame.loss(frame_logits, feed)
        ctc_loss, _ = self.ctc.loss(ctc_logits, feed)
        return (1 - self.ctc_weight) * frame_loss + self.ctc_weight * ctc_loss, frame_count

    def log_probs(self, outputs: Tensor) -> Tensor:
        """Return the frame classifier's log probabilities, followed by CTC's."""
        frame_logits, ctc_logits = outputs.tensor_split([self.frame.width], dim=-1)
        return torch.cat([frame_logits.log_softmax(-1), ctc_logits.log_softmax(-1)], dim=-1)

    def silence(self) -> np.ndarray:
        """Return the (width,) row of `log_probs` that stands for a silent frame."""
        return np.concatenate([self.frame.silence(), self.ctc.silence()])
