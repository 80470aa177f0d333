"""Connectionist temporal classification (`loss=ctc`; Graves et al., ICML 2006).

CTC trains on the phone sequence alone, and needs no phone times. `CTCHead` is the loss. Its
posteriors and its searches are in speech/decoding, because exported models use them without torch.

The functions after `CTCHead` compute prefix scores, with which CTC guides the beam search of an
attention decoder. The prefix score of a phone sequence is the probability, under CTC, that the
utterance begins with those phones. See Watanabe et al., "Hybrid CTC/Attention Architecture for
End-to-End Speech Recognition" (2017). These functions share three arguments:

    ctc_probs: (frames, phones + 1) probabilities, not logarithms, with the blank last.
    alphas: (prefixes, frames + 1, 2) forward variables. alphas[i, t] holds the probability that
        the first t frames emit exactly prefix i, and end in its last phone (`_IN_PHONE`) or in a
        blank (`_IN_BLANK`). They are divided by the prefix's score, so that they do not underflow.
    last_phones: (prefixes,) the last phone of each prefix, or the blank for the empty prefix.

`@compiled` compiles a function with Numba, so that its loops are fast.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.context import get_forward_context
from speech.decoding.beam import BeamDecoder
from speech.decoding.decoder import GreedyCTCDecoder
from speech.decoding.posteriors import CTCScores
from speech.heads.head import Batch, Head, Targets, register_head
from speech.jit import compiled
from speech.text.inventory import Inventory

# The indices of the last axis of `alphas`.
_IN_PHONE = 0
_IN_BLANK = 1

_NEGLIGIBLE_ALPHA = 1e-40  # For speed, scoring skips a frame whose alpha is below this.
_SMALLEST_ALPHA = 1e-200  # An alpha below this becomes 0, because denormal numbers are slow.


@register_head
class CTCHead(Head, CTCScores):
    """CTC, with one output for each phone and a last output for the blank.

    CTC has no HMM states, so `states` must be 1. `CTCScores` provides the methods that turn the
    outputs into phone posteriors.
    """

    decoders = (BeamDecoder, GreedyCTCDecoder)
    uses_times = False
    uses_sequence = True

    def __init__(self, inventory: Inventory, states: Literal[1] = 1) -> None:
        super().__init__(inventory, states)
        self.blank = len(inventory)

    @property
    def width(self) -> int:
        """The number of outputs: one for each phone, and one for the blank."""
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


def compute_empty_prefix_alphas(ctc_probs: np.ndarray) -> np.ndarray:
    """Return the (1, frames + 1, 2) alphas of the empty prefix, whose frames are all blanks."""
    alphas = np.zeros((1, len(ctc_probs) + 1, 2))
    alphas[0, 0, _IN_BLANK] = 1.0
    alphas[0, 1:, _IN_BLANK] = np.cumprod(ctc_probs[:, -1])
    return alphas


@compiled(vectorise=True)
def score_next_phones(
    ctc_probs: np.ndarray, alphas: np.ndarray, last_phones: np.ndarray
) -> np.ndarray:
    """Return log P(next phone | prefix) under CTC, of shape (prefixes, phones + 1).

    The last column is the log probability that the utterance ends after the prefix.
    """
    frame_count, class_count = ctc_probs.shape
    next_probs = np.zeros((len(alphas), class_count))
    for prefix in range(len(alphas)):
        last_phone = last_phones[prefix]
        repeat_prob = 0.0  # The last phone can follow itself only after a blank.
        for t in range(frame_count):
            repeat_prob += alphas[prefix, t, _IN_BLANK] * ctc_probs[t, last_phone]
            alpha = alphas[prefix, t, _IN_PHONE] + alphas[prefix, t, _IN_BLANK]
            if alpha > _NEGLIGIBLE_ALPHA:
                for phone in range(class_count):
                    next_probs[prefix, phone] += alpha * ctc_probs[t, phone]
        next_probs[prefix, last_phone] = repeat_prob
        next_probs[prefix, -1] = alphas[prefix, -1].sum()
    return np.log(next_probs)


@compiled()
def extend_prefixes(
    ctc_probs: np.ndarray, alphas: np.ndarray, last_phones: np.ndarray, next_phones: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append `next_phones[i]` to prefix i, and return the new alphas and the onsets.

    The onsets, of shape (prefixes,), are the frames at which the new phones most probably begin.
    """
    new_alphas = np.zeros_like(alphas)
    onsets = np.zeros(len(alphas), np.int64)
    for prefix, phone in enumerate(next_phones):
        if phone == last_phones[prefix]:  # A phone can follow itself only after a blank.
            preceding_probs = alphas[prefix, :-1, _IN_BLANK].copy()
        else:
            preceding_probs = alphas[prefix, :-1, _IN_BLANK] + alphas[prefix, :-1, _IN_PHONE]
        onset_probs = preceding_probs * ctc_probs[:, phone]
        onset_probs /= onset_probs.sum()  # This divides the alphas by the new prefix's score.
        onsets[prefix] = onset_probs.argmax()

        alpha = new_alphas[prefix]
        for t in range(len(ctc_probs)):
            in_phone = alpha[t, _IN_PHONE]
            in_blank = alpha[t, _IN_BLANK]
            if in_phone + in_blank + onset_probs[t] > _SMALLEST_ALPHA:
                alpha[t + 1, _IN_PHONE] = in_phone * ctc_probs[t, phone] + onset_probs[t]
                alpha[t + 1, _IN_BLANK] = (in_phone + in_blank) * ctc_probs[t, -1]
    return new_alphas, onsets
