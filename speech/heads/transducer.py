"""The transducer (Graves, arXiv 1211.3711), with at most one phone a frame."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.devices import send_to_device
from speech.errors import require
from speech.heads.head import Batch, register_head
from speech.heads.hybrid import HybridHead
from speech.heads.transducer_search import TransducerBeam, TransducerGreedy
from speech.jit import compiled
from speech.text.inventory import Inventory


@register_head
class TransducerHead(HybridHead):
    """P(next | frame, last phones) = softmax(W tanh(encoded + predict(last phones)) + CTC's scores)

    Starting from CTC's scores lets it learn as fast as CTC does, which it otherwise does not.
    The loss sums the paths that stay within `band` phones around CTC's, so its memory grows with
    the frames alone, not with frames times phones.
    """

    decoders = (TransducerBeam, TransducerGreedy)

    def __init__(
        self,
        inventory: Inventory,
        size: int = 128,
        context: int = 3,
        band: int = 9,
        ctc_weight: float = 0.3,
        states: Literal[1] = 1,
    ) -> None:
        super().__init__(inventory, size, ctc_weight)
        require(1 <= context <= 16, f"context must be from 1 to 16, not {context}")
        require(band >= 1, f"band must be 1 or more, not {band}")
        self.context, self.band, classes = context, band, self.ctc.width
        self.embed = nn.Embedding(classes, size)
        self.mix = nn.Linear(context * size, size)
        self.output = nn.Linear(size, classes)

    def predict(self, histories: Tensor) -> Tensor:
        """(..., context) -> (..., size)"""
        return self.mix(self.embed(histories).flatten(-2))

    def join(self, encoded: Tensor, predicted: Tensor) -> Tensor:
        own, ctc = encoded.tensor_split([self.size], dim=-1)
        return (self.output((own + predicted).tanh()) + ctc).log_softmax(-1)

    def own_loss(self, encoded: Tensor, feed: Batch, onsets: np.ndarray) -> Tensor:
        phones, blank, counts = feed["phones"], self.ctc.blank, feed["phone_lengths"].numpy()
        band, frames = min(self.band, phones.shape[1] + 1), np.arange(encoded.shape[1])
        # For each frame and each place in its band: how many phones are out before that frame.
        centres = np.stack([row.searchsorted(frames) for row in onsets])
        firsts = np.minimum(centres - band // 2, counts[:, None] + 1 - band).clip(min=0)
        done = send_to_device(
            torch.from_numpy(firsts[..., None] + np.arange(band)), encoded.device
        ).flatten(1)

        histories = functional.pad(phones, (self.context, 0), value=blank).unfold(
            1, self.context, 1
        )
        predicted = self.predict(histories).take_along_dim(done[..., None], dim=1)
        log_probs = self.join(encoded[:, :, None], predicted.unflatten(1, (-1, band)))
        following = functional.pad(phones, (0, 1)).gather(1, done).view(*firsts.shape, band, 1)
        moves = torch.cat([log_probs[..., blank:], log_probs.gather(-1, following)], dim=-1)
        return _SumOfPaths.apply(moves, firsts, feed["lengths"].numpy(), counts)


class _SumOfPaths(torch.autograd.Function):
    """The lattice is a few numbers a frame, so it is summed on the host."""

    @staticmethod
    def forward(ctx: Any, moves: Tensor, *shape: np.ndarray) -> Tensor:
        total, occupancy = _forward_backward(moves.detach().cpu().double().numpy(), *shape)
        ctx.save_for_backward(
            send_to_device(torch.from_numpy(occupancy).to(moves.dtype), moves.device)
        )
        return moves.new_full((), -total)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return -grad * ctx.saved_tensors[0], None, None, None


@compiled()
def _forward_backward(
    moves: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log probability of all utterances, and the share of the paths that takes each move.

    moves: (batch, frames, band, 2), for the blank and for the next phone.
    """
    total, occupancy, band = 0.0, np.zeros_like(moves), moves.shape[2]
    for row in range(len(moves)):
        frames, first = lengths[row], np.append(firsts[row, : lengths[row]], counts[row])
        ahead, behind = np.full((2, frames + 1, band), -np.inf)
        ahead[0, 0] = behind[frames, 0] = 0.0
        for frame in range(frames):
            for place, move in np.ndindex(band, 2):
                to = first[frame] + place + move - first[frame + 1]
                if 0 <= to < band:
                    score = ahead[frame, place] + moves[row, frame, place, move]
                    ahead[frame + 1, to] = np.logaddexp(ahead[frame + 1, to], score)
        for frame in range(frames - 1, -1, -1):
            for place, move in np.ndindex(band, 2):
                to = first[frame] + place + move - first[frame + 1]
                if 0 <= to < band:
                    score = moves[row, frame, place, move] + behind[frame + 1, to]
                    behind[frame, place] = np.logaddexp(behind[frame, place], score)
                    share = np.exp(ahead[frame, place] + score - ahead[frames, 0])
                    occupancy[row, frame, place, move] = share
        total += ahead[frames, 0]
    return total, occupancy
