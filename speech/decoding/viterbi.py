"""Viterbi search through a phone loop: the best phone sequence under a bigram.

Each phone is a left-to-right chain of HMM states with self-loops. The chain has as many states as
the phone's minimum duration has frames, so no path passes through it faster. From the last state of
a phone, a path may enter any phone, and the bigram scores that transition.

forced.py has the other Viterbi search, in which a transcript limits the phones.
"""

import numpy as np
from numpy import ndarray

from speech.decoding.decoder import Decoder
from speech.decoding.forced import list_state_columns
from speech.jit import compiled


class ViterbiDecoder(Decoder):
    """Viterbi search with the phone bigram, the class priors and the minimum durations."""

    kind = "viterbi"
    # Tuning's initial values and step sizes, each as (LM weight, insertion penalty).
    start = (1.5, 0.0)
    steps = (0.5, 1.0)

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, in order."""
        phones, _ = self.decode(log_probs)
        return phones

    def decode(self, log_probs: ndarray) -> tuple[ndarray, ndarray]:
        """Return the recognised phones, and the first frame of each."""
        scores = self.frame_scores(log_probs)
        transitions = self.weighted(self.counts.bigram)
        return viterbi(scores, transitions, self.counts.min_frames, self.head.states)


def viterbi(
    scores: ndarray, transitions: ndarray, min_frames: ndarray, columns_per_phone: int
) -> tuple[ndarray, ndarray]:
    """Return the phone sequence with the highest total score, and the first frame of each phone.

    `scores` is (frames, phones * columns_per_phone), and holds log emission scores. A phone's
    columns are for its successive parts, such as its beginning, middle and end.

    `transitions[a, b]` is the log score of phone b after phone a. An extra last row is for the
    start of the utterance, and an extra last column for its end. `min_frames` is (phones,). A
    minimum that is longer than the utterance is shortened, so that there is always a path.
    """
    chain_lengths = np.minimum(min_frames, len(scores)).tolist()
    columns: list[int] = []
    for phone, chain_length in enumerate(chain_lengths):
        columns += list_state_columns(phone, chain_length, columns_per_phone)
    first_states = np.cumsum([0, *chain_lengths])

    # numba compiles a function again for each new combination of array types and layouts.
    scores = np.ascontiguousarray(scores, np.float32)
    transitions = np.ascontiguousarray(transitions, np.float64)
    has_advanced, exit_scores = _fill_trellis(scores, transitions, np.array(columns), first_states)
    return _trace_back(has_advanced, exit_scores, transitions, first_states)


@compiled()
def _fill_trellis(
    scores: ndarray, transitions: ndarray, columns: ndarray, first_states: ndarray
) -> tuple[ndarray, ndarray]:
    """Run the forward pass, and return the two tables that `_trace_back` needs.

    Phone p has the HMM states from `first_states[p]` up to `first_states[p + 1]`, and state s reads
    the column `columns[s]` of `scores`. The tables are:

    - `has_advanced`, (frames, HMM states): the back-pointers. True if the best path has just come
      into this state, and False if it took the self-loop.
    - `exit_scores`, (frames, phones): the score of the best path on which this phone ends here.
    """
    frame_count = len(scores)
    phone_count = len(transitions) - 1
    has_advanced = np.zeros((frame_count, len(columns)), np.bool_)
    exit_scores = np.empty((frame_count, phone_count))
    path_scores = np.full(len(columns), -np.inf)  # Of the best path into each state so far.
    entry_scores = transitions[-1, :phone_count].copy()  # Of starting each phone in this frame.

    for frame in range(frame_count):
        for phone in range(phone_count):
            advancing_score = entry_scores[phone]
            for state in range(first_states[phone], first_states[phone + 1]):
                staying_score = path_scores[state]
                has_advanced[frame, state] = advancing_score > staying_score
                emission = scores[frame, columns[state]]
                path_scores[state] = max(advancing_score, staying_score) + emission
                advancing_score = staying_score  # The next state is entered from this one.
            exit_scores[frame, phone] = path_scores[first_states[phone + 1] - 1]
            entry_scores[phone] = -np.inf

        # No back-pointers are stored between phones, so that this loop can use vector instructions.
        # `_trace_back` finds the best predecessor again, for the few phones on the best path.
        for phone in range(phone_count):
            exit_score = exit_scores[frame, phone]
            transitions_from_phone = transitions[phone]
            for next_phone in range(phone_count):
                score = exit_score + transitions_from_phone[next_phone]
                best_score = entry_scores[next_phone]
                entry_scores[next_phone] = score if score > best_score else best_score
    return has_advanced, exit_scores


@compiled()
def _trace_back(
    has_advanced: ndarray, exit_scores: ndarray, transitions: ndarray, first_states: ndarray
) -> tuple[ndarray, ndarray]:
    """Follow the best path from the last frame, and return its phones and their first frames."""
    frame_count, phone_count = exit_scores.shape
    # There is room for a phone in every frame. Both arrays are filled from their end.
    phones = np.empty(frame_count, np.int64)
    start_frames = np.empty(frame_count, np.int64)
    first_filled = frame_count

    frame = frame_count - 1
    next_phone = phone_count  # The end of the utterance.
    while frame >= 0:
        phone = _find_best_predecessor(exit_scores[frame], transitions, next_phone)
        state = first_states[phone + 1] - 1
        while frame >= 0 and state >= first_states[phone]:
            if has_advanced[frame, state]:
                state -= 1
            frame -= 1
        first_filled -= 1
        phones[first_filled] = phone
        start_frames[first_filled] = frame + 1
        next_phone = phone
    return phones[first_filled:], start_frames[first_filled:]


@compiled()
def _find_best_predecessor(exit_scores: ndarray, transitions: ndarray, next_phone: int) -> int:
    """Return the phone from which `next_phone` is best entered, given one frame's exit scores."""
    best_phone = 0
    for phone in range(len(exit_scores)):
        score = exit_scores[phone] + transitions[phone, next_phone]
        if score > exit_scores[best_phone] + transitions[best_phone, next_phone]:
            best_phone = phone
    return best_phone
