"""The frame loss and CTC side by side, on the same network."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from speech.errors import require_fraction
from speech.heads.ctc import CTCHead
from speech.heads.frame import FrameHead
from speech.heads.head import Batch, Head, register_head
from speech.search.beam import BeamDecoder
from speech.text.inventory import Inventory


@register_head
class JointHead(Head):
    """The frame classes come first, then CTC's."""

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
        require_fraction(ctc_weight=ctc_weight)
        self.frame, self.ctc = FrameHead(inventory, states, label_smoothing), CTCHead(inventory)
        self.ctc_weight = ctc_weight

    @property
    def width(self) -> int:
        return self.frame.width + self.ctc.width

    def output_names(self) -> list[tuple[str, object]]:
        return [*self.frame.output_names(), *self.ctc.output_names()]

    def fewest_frames(self, phones: np.ndarray) -> int:
        return self.ctc.fewest_frames(phones)

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        for_frames, for_ctc = outputs.tensor_split([self.frame.width], dim=-1)
        (frame, count), (ctc, _) = self.frame.loss(for_frames, feed), self.ctc.loss(for_ctc, feed)
        return (1 - self.ctc_weight) * frame + self.ctc_weight * ctc, count

    def log_probs(self, outputs: Tensor) -> Tensor:
        parts = outputs.tensor_split([self.frame.width], dim=-1)
        return torch.cat([part.log_softmax(-1) for part in parts], dim=-1)

    def silence(self) -> np.ndarray:
        return np.concatenate([self.frame.silence(), self.ctc.silence()])
