"""A plugin that adds a loss: the focal loss (Lin et al., arXiv 1708.02002).

It is cross-entropy with less weight on the frames that the network already classifies well. Its
options are in conf/loss/focal.yaml.

    speech train data=sample model=mgru plugins=[focal.py] loss=focal
"""

from typing import Any

from torch import Tensor

import speech

MIN_ERROR_PROBABILITY = 1e-6  # At 0, a power below 1 has an infinite gradient.


@speech.register_head
class Focal(speech.Head):
    """The loss of a frame is -(1 - p) ** gamma * log(p), where p is its label's probability.

    Each frame has one class, so the targets and the Viterbi decoder of `Head` need no change.
    """

    def __init__(self, inventory: speech.Inventory, states: int, gamma: float) -> None:
        super().__init__(inventory, states)
        self.gamma = gamma

    def loss(self, outputs: Tensor, feed: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Return the summed loss of (batch, frames, classes) logits, and the number of frames."""
        labels = feed["labels"]  # (batch, frames), with -100 at padding
        is_labelled = labels >= 0
        log_probs = outputs.log_softmax(-1)
        label_log_probs = log_probs.gather(-1, labels.clamp(min=0).unsqueeze(-1)).squeeze(-1)
        error_probabilities = (1 - label_log_probs.exp()).clamp(min=MIN_ERROR_PROBABILITY)
        frame_losses = -(error_probabilities**self.gamma) * label_log_probs
        return frame_losses.where(is_labelled, 0).sum(), is_labelled.sum()
