"""What the transducer and the attention decoder share: a CTC output beside their own input.

CTC speeds up their training, shows them where in the audio each phone lies, and gives the times
and posteriorgrams that they cannot.
"""

import numpy as np
import torch
from torch import Tensor

from speech.context import get_forward_context
from speech.errors import require, require_positive
from speech.heads.ctc import CTCHead
from speech.heads.head import Batch, Head
from speech.heads.targets import Targets
from speech.jit import compiled
from speech.text.inventory import Inventory


class HybridHead(Head):
    """The first `size` outputs are the encoding that the head's own layers read. CTC's follow.

    In its own classes, the one after the phones is the blank, the start and the end.
    """

    uses_times, uses_sequence = False, True

    def __init__(self, inventory: Inventory, size: int, ctc_weight: float) -> None:
        super().__init__(inventory)
        require_positive(size=size)
        require(size <= 4096, f"size must be at most 4,096, not {size:,}")
        require(0 < ctc_weight < 1, f"ctc_weight must be above 0 and below 1, not {ctc_weight}")
        self.size, self.ctc_weight, self.ctc = size, ctc_weight, CTCHead(inventory)

    def own_loss(self, encoded: Tensor, feed: Batch, onsets: np.ndarray) -> Tensor:
        """The sum over a batch of `log_probs`. `onsets` holds the frame of each phone, by CTC."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        encoded = self.log_probs(outputs)
        ctc, frames = self.ctc.loss(outputs[..., self.size :], feed)
        lengths = feed["lengths"].numpy(), feed["phone_lengths"].numpy()
        log_probs = encoded[..., self.size :].detach().float().cpu().numpy()
        own = self.own_loss(
            encoded, feed, onsets(log_probs, feed["phones"].cpu().numpy(), *lengths)
        )
        get_forward_context().add_loss(own / frames, "decoder", accumulate=False)
        return (1 - self.ctc_weight) * own + self.ctc_weight * ctc, frames

    @property
    def width(self) -> int:
        return self.size + self.ctc.width

    def output_names(self) -> list[tuple[str, object]]:
        return [*(("", index) for index in range(self.size)), *self.ctc.output_names()]

    def fewest_frames(self, phones: np.ndarray) -> int:
        return self.ctc.fewest_frames(phones)

    def log_probs(self, outputs: Tensor) -> Tensor:
        encoded, for_ctc = outputs.tensor_split([self.size], dim=-1)
        return torch.cat([encoded, for_ctc.log_softmax(-1)], dim=-1)

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        return self.ctc.posteriors(log_probs[:, self.size :])

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        return self.ctc.tensor_posteriors(log_probs[..., self.size :])

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        return self.ctc.state_log_probs(log_probs[:, self.size :])

    def silence(self) -> np.ndarray:
        return np.concatenate([np.zeros(self.size, np.float32), self.ctc.silence()])

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        return self.ctc.reported_loss(log_probs[:, self.size :].copy(), labelled, centres)


@compiled()
def onsets(
    log_probs: np.ndarray, phones: np.ndarray, lengths: np.ndarray, phone_lengths: np.ndarray
) -> np.ndarray:
    """The frame by which CTC expects each phone to have begun. Padding gets the row's length.

    The best path would not do: while CTC still knows nothing, it crowds all phones together.
    """
    found = np.empty(phones.shape, np.int64)
    for row in range(len(phones)):
        said, frames = phones[row, : phone_lengths[row]], lengths[row]
        arrive = log_probs[row, :frames][:, said]
        stay = np.empty((frames, len(said) + 1), log_probs.dtype)
        ahead, behind = (
            np.full((frames + 1, len(said) + 1), -np.inf),
            np.full(len(said) + 1, -np.inf),
        )
        ahead[0, 0] = behind[-1] = 0.0
        for frame in range(frames):
            stay[frame, 0] = log_probs[row, frame, -1]
            ahead[frame + 1, 0] = ahead[frame, 0] + stay[frame, 0]
            for done in range(1, len(said) + 1):
                stay[frame, done] = max(stay[frame, 0], arrive[frame, done - 1])
                staying = ahead[frame, done] + stay[frame, done]
                ahead[frame + 1, done] = _add(
                    staying, ahead[frame, done - 1] + arrive[frame, done - 1]
                )
        found[row], left = frames, len(said)
        for frame in range(frames - 1, -1, -1):
            for done in range(len(said)):
                behind[done] = _add(
                    behind[done] + stay[frame, done], behind[done + 1] + arrive[frame, done]
                )
            behind[-1] += stay[frame, -1]
            if left and ((ahead[frame] + behind).argmax() < left or frame < left):
                left -= 1
                found[row, left] = frame
    return found


@compiled()
def _add(one: float, other: float) -> float:
    """logaddexp, closely enough and several times as fast."""
    nearness = 1 - abs(one - other) / 3.2
    return max(one, other) + (0.693 * nearness**2 if nearness > 0 else 0.0)
