"""CTC prefix scores, which the attention decoder's beam search adds to the decoder's scores.

The prefix score of a phone sequence is the probability, under CTC, that the utterance begins with
those phones. See Watanabe et al., "Hybrid CTC/Attention Architecture for End-to-End Speech
Recognition" (2017). All functions here share these arguments:

    ctc_probs: (frames, phones + 1) probabilities, not logarithms, with the blank last.
    alphas: (prefixes, frames + 1, 2) forward variables. alphas[i, t] holds the probability that
        the first t frames emit exactly prefix i, and end in its last phone (`_IN_PHONE`) or in a
        blank (`_IN_BLANK`). They are divided by the prefix's score, so that they do not underflow.
    last_phones: (prefixes,) the last phone of each prefix, or the blank for the empty prefix.

`@compiled` compiles a function with Numba, so that its loops are fast.
"""

import numpy as np
from numpy import ndarray

from speech.jit import compiled

_IN_PHONE = 0
_IN_BLANK = 1

_NEGLIGIBLE_ALPHA = 1e-40  # For speed, scoring skips a frame whose alpha is below this.
_SMALLEST_ALPHA = 1e-200  # An alpha below this becomes 0, because denormal numbers are slow.


def compute_empty_prefix_alphas(ctc_probs: ndarray) -> ndarray:
    """Return the (1, frames + 1, 2) alphas of the empty prefix, whose frames are all blanks."""
    alphas = np.zeros((1, len(ctc_probs) + 1, 2))
    alphas[0, 0, _IN_BLANK] = 1.0
    alphas[0, 1:, _IN_BLANK] = np.cumprod(ctc_probs[:, -1])
    return alphas


@compiled(vectorise=True)
def score_next_phones(ctc_probs: ndarray, alphas: ndarray, last_phones: ndarray) -> ndarray:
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
    ctc_probs: ndarray, alphas: ndarray, last_phones: ndarray, next_phones: ndarray
) -> tuple[ndarray, ndarray]:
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
