"""The base class of the RNN-T and attention heads: a neural decoder trained together with CTC.

"Hybrid" is meant as in "hybrid CTC/attention". The auxiliary CTC output speeds up training, tells
the decoder where in the audio each phone lies, and provides phone times and frame-level posteriors,
which the decoder cannot.
"""

import numpy as np
import torch
from torch import Tensor

from speech.context import get_forward_context
from speech.errors import require
from speech.heads.ctc import CTCHead
from speech.heads.head import Batch, Head, Targets
from speech.jit import compiled
from speech.text.inventory import Inventory

MAX_SIZE = 4096  # The largest dimension of the encoding, which is the setting `loss.size`.

# `_approximate_logaddexp` returns the larger term if the two differ by more than this, in nats.
_NEGLIGIBLE_DIFFERENCE = 3.2
_LOG_2 = 0.693


class HybridHead(Head):
    """A decoder with trainable layers, and an auxiliary CTC output. Subclasses add the layers.

    The network is the encoder. The first `size` outputs of a frame are its *encoding*, which the
    decoder's layers read, and the others are CTC's logits. So for these heads, `log_probs` holds
    the unchanged encoding followed by CTC's log probabilities.

    The decoder has as many classes as CTC: the phones, and one more class. That class is the blank
    in RNN-T, and the start and end of the sequence in the attention decoder.

    Args:
        size: The dimension of the encoding.
        ctc_weight: The weight of the CTC loss. The decoder's loss has 1 - `ctc_weight`.
    """

    uses_times = False
    uses_sequence = True

    def __init__(self, inventory: Inventory, size: int, ctc_weight: float) -> None:
        super().__init__(inventory)
        require(1 <= size <= MAX_SIZE, f"loss.size must be from 1 to {MAX_SIZE:,}, not {size:,}")
        require(
            0 < ctc_weight < 1, f"loss.ctc_weight must be above 0 and below 1, not {ctc_weight}"
        )
        self.size = size
        self.ctc_weight = ctc_weight
        self.ctc = CTCHead(inventory)

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, int]:
        """Return the weighted sum of the decoder's loss and CTC's, and the number of frames.

        `outputs` is (batch, frames, width). `feed` is the batch: see `Head.loss`.
        """
        log_probs = self.log_probs(outputs)
        ctc_loss, frame_count = self.ctc.loss(outputs[..., self.size :], feed)
        onsets = estimate_onsets(log_probs[..., self.size :], feed)
        decoder_loss = self.compute_decoder_loss(log_probs, feed, onsets)
        # This only records the loss for the logs. The trainer optimises the returned value.
        get_forward_context().add_loss(decoder_loss / frame_count, "decoder", accumulate=False)
        return (1 - self.ctc_weight) * decoder_loss + self.ctc_weight * ctc_loss, frame_count

    def compute_decoder_loss(self, log_probs: Tensor, batch: Batch, onsets: np.ndarray) -> Tensor:
        """Return the decoder's loss, summed over the batch.

        Args:
            log_probs: (batch, frames, width) encodings and CTC log probabilities.
            batch: The batch, as `Head.loss` describes it.
            onsets: (batch, phones) frames at which the reference phones begin, according to CTC.
        """
        raise NotImplementedError

    def log_probs(self, outputs: Tensor) -> Tensor:
        """Return each frame's encoding, followed by CTC's log probabilities."""
        encodings, ctc_logits = outputs.tensor_split([self.size], dim=-1)
        return torch.cat([encodings, ctc_logits.log_softmax(-1)], dim=-1)

    @property
    def width(self) -> int:
        """The number of outputs: the encoding's, and then CTC's."""
        return self.size + self.ctc.width

    def output_names(self) -> list[tuple[str, object]]:
        """Return a (phone, tag) name for each output. The encoding's outputs have no phone."""
        encoding_names = [("", index) for index in range(self.size)]
        return [*encoding_names, *self.ctc.output_names()]

    # The decoder has no frame-level scores, so the remaining methods use the CTC output.

    def fewest_frames(self, phones: np.ndarray) -> int:
        """Return how many frames CTC needs for a phone sequence."""
        return self.ctc.fewest_frames(phones)

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """Return CTC's (frames, phones) posteriors."""
        return self.ctc.posteriors(log_probs[:, self.size :])

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        """Return CTC's (batch, frames, phones) posteriors, with a gradient."""
        return self.ctc.tensor_posteriors(log_probs[..., self.size :])

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        """Return CTC's (frames, phones) scores for alignment."""
        return self.ctc.state_log_probs(log_probs[:, self.size :])

    def silence(self) -> np.ndarray:
        """Return the (width,) row of `log_probs` for a silent frame. Its encoding is zero."""
        return np.concatenate([np.zeros(self.size, np.float32), self.ctc.silence()])

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        """Return one utterance's CTC loss, which leaves out the decoder's."""
        return self.ctc.reported_loss(log_probs[:, self.size :].copy(), labelled, centres)


def estimate_onsets(ctc_log_probs: Tensor, batch: Batch) -> np.ndarray:
    """Return the frame at which each reference phone begins, according to CTC.

    `ctc_log_probs` is (batch, frames, phones + 1), with the blank last. The result has the shape of
    `batch["phones"]`. Its padding holds the utterance's number of frames, so each row is sorted.
    """
    log_probs = ctc_log_probs.detach().float().cpu().numpy()
    phones = batch["phones"].cpu().numpy()
    frame_counts = batch["lengths"].tolist()
    phone_counts = batch["phone_lengths"].tolist()

    onsets = np.empty(phones.shape, np.int64)
    for row, (frame_count, phone_count) in enumerate(zip(frame_counts, phone_counts, strict=True)):
        onsets[row, :phone_count] = _estimate_utterance_onsets(
            np.ascontiguousarray(log_probs[row, :frame_count]),
            np.ascontiguousarray(phones[row, :phone_count]),
        )
        onsets[row, phone_count:] = frame_count
    return onsets


@compiled()
def _estimate_utterance_onsets(log_probs: np.ndarray, phones: np.ndarray) -> np.ndarray:
    """Return the first frame of each phone of one utterance, by the forward-backward algorithm.

    The lattice is a simplified CTC lattice whose state, u, is the number of phones begun so far.
    Each frame either stays in its state (a blank, or the current phone again) or begins the next
    phone. Phone u begins at frame t if the most probable state changes there from u to u + 1.
    The Viterbi path is not used, because an untrained CTC output puts all phones close together.

    `log_probs` is (frames, classes), with the blank last. `phones` and the result are (phones,).
    """
    frame_count = len(log_probs)
    phone_count = len(phones)
    advance = log_probs[:, phones]  # advance[t, u]: frame t moves from state u to state u + 1.
    # stay[t, u]: frame t stays in state u. Both arrays hold log probabilities.
    stay = np.empty((frame_count, phone_count + 1), log_probs.dtype)
    for t in range(frame_count):
        blank_log_prob = log_probs[t, -1]
        stay[t, 0] = blank_log_prob
        for u in range(1, phone_count + 1):
            stay[t, u] = max(blank_log_prob, advance[t, u - 1])

    # alpha[t, u] is the log probability of being in state u before frame t.
    alpha = np.full((frame_count + 1, phone_count + 1), -np.inf)
    alpha[0, 0] = 0.0
    for t in range(frame_count):
        alpha[t + 1, 0] = alpha[t, 0] + stay[t, 0]
        for u in range(1, phone_count + 1):
            alpha[t + 1, u] = _approximate_logaddexp(
                alpha[t, u] + stay[t, u], alpha[t, u - 1] + advance[t, u - 1]
            )

    # beta[u] is the log probability of finishing from state u before frame t. It is updated in
    # place, and the onsets are placed on the way, from the last phone to the first.
    beta = np.full(phone_count + 1, -np.inf)
    beta[phone_count] = 0.0
    onsets = np.full(phone_count, frame_count, np.int64)
    unplaced_count = phone_count
    for t in range(frame_count - 1, -1, -1):
        if unplaced_count == 0:
            break
        for u in range(phone_count):
            beta[u] = _approximate_logaddexp(beta[u] + stay[t, u], beta[u + 1] + advance[t, u])
        beta[phone_count] += stay[t, phone_count]

        likeliest_state = (alpha[t] + beta).argmax()
        needs_every_frame = t < unplaced_count  # Only one frame is left for each unplaced phone.
        if likeliest_state < unplaced_count or needs_every_frame:
            unplaced_count -= 1
            onsets[unplaced_count] = t
    return onsets


@compiled()
def _approximate_logaddexp(a: float, b: float) -> float:
    """Return about log(exp(a) + exp(b)), several times as fast as `np.logaddexp`.

    The exact value is max(a, b) + log(1 + exp(-|a - b|)). A parabola replaces the second term.
    """
    closeness = 1 - abs(a - b) / _NEGLIGIBLE_DIFFERENCE  # It is 1 when a equals b.
    if closeness > 0:
        return max(a, b) + _LOG_2 * closeness**2
    return max(a, b)
