"""What the transducer and the attention decoder share: a CTC output beside their own input.

CTC speeds up their training, shows them where in the audio each phone lies, and gives the times
and posteriorgrams that they cannot.
"""

import numpy as np
import torch
from torch import Tensor

from speech.context import get_forward_context
from speech.errors import require, require_positive
from speech.losses.ctc import CTCHead
from speech.losses.head import Feed, Head
from speech.losses.targets import Targets
from speech.runtime.compiled import compiled
from speech.text.inventory import Inventory


class AssistedHead(Head):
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

    def own_loss(self, encoded: Tensor, feed: Feed, onsets: np.ndarray) -> Tensor:
        """The sum over a batch. `onsets` is the frame at which CTC puts each phone."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, feed: Feed) -> tuple[Tensor, int]:
        encoded, for_ctc = outputs.tensor_split([self.size], dim=-1)
        ctc, frames = self.ctc.loss(for_ctc, feed)
        lengths = feed["lengths"].numpy(), feed["phone_lengths"].numpy()
        log_probs = for_ctc.detach().float().log_softmax(-1).cpu().numpy()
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
    """The first frame of each phone on CTC's best path. Padding gets the utterance's length."""
    found = np.empty(phones.shape, np.int64)
    for row in range(len(phones)):
        said, frames = phones[row, : phone_lengths[row]], lengths[row]
        best = np.full(len(said) + 1, -np.inf)
        best[0], advanced = 0.0, np.zeros((frames, len(said) + 1), np.bool_)
        for frame in range(frames):
            now = log_probs[row, frame]
            for done in range(min(len(said), frame + 1), 0, -1):
                staying = best[done] + max(now[-1], now[said[done - 1]])
                arriving = best[done - 1] + now[said[done - 1]]
                advanced[frame, done] = not arriving <= staying  # also when they are NaN
                best[done] = max(arriving, staying)
            best[0] += now[-1]
        found[row], done = frames, len(said)
        for frame in range(frames - 1, -1, -1):
            if advanced[frame, done]:
                done -= 1
                found[row, done] = frame
    return found
