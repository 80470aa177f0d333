"""A focal loss (Lin et al., arXiv 1708.02002), which turns down the frames that are easy already.

speech train data=sample model=mgru plugins=[focal.py] loss=focal
"""

from typing import Any

from torch import Tensor

import speech


@speech.register_head
class Focal(speech.Head):
    """One class a frame, so the targets and the Viterbi decoder of `Head` serve as they are."""

    def __init__(self, inventory: speech.Inventory, states: int, gamma: float) -> None:
        super().__init__(inventory, states)
        self.gamma = gamma

    def loss(self, outputs: Tensor, feed: dict[str, Any]) -> tuple[Tensor, Tensor]:
        real = feed["labels"] >= 0  # Padding is -100.
        true = outputs.log_softmax(-1).gather(-1, feed["labels"].clamp(min=0)[..., None])[..., 0]
        losses = -((1 - true.exp()).clamp(min=1e-6) ** self.gamma) * true
        return losses.where(real, 0).sum(), real.sum()
