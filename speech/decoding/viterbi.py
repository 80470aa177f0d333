"""The best phone sequence under a bigram, with a minimum duration for each phone."""

import numpy as np
from numpy import ndarray

from speech.decoding.decoder import Decoder
from speech.decoding.forced import chain
from speech.jit import compiled


class ViterbiDecoder(Decoder):
    kind, start, steps = "viterbi", (1.5, 0.0), (0.5, 1.0)

    def phones(self, log_probs: ndarray) -> ndarray:
        return self.decode(log_probs)[0]

    def decode(self, log_probs: ndarray) -> tuple[ndarray, ndarray]:
        scores, bigram = self.frame_scores(log_probs), self.weighted(self.counts.bigram)
        return viterbi(scores, bigram, self.counts.min_frames, self.head.states)


def viterbi(
    scores: ndarray, transitions: ndarray, min_frames: ndarray, states: int
) -> tuple[ndarray, ndarray]:
    """Phones and their first frames.

    scores: (frames, phones * states). transitions: (phones + 1, phones + 1), where the last row
    is the start and the last column the end. A phone is a chain of nodes that may each repeat.
    """
    lengths = np.minimum(min_frames, len(scores)).tolist()
    columns = np.array([c for phone, n in enumerate(lengths) for c in chain(phone, n, states)])
    return _search(
        np.ascontiguousarray(scores, np.float32),
        np.ascontiguousarray(transitions, np.float64),
        columns,
        np.concatenate([[0], np.cumsum(lengths)]),
    )


@compiled()
def _search(
    scores: ndarray, transitions: ndarray, columns: ndarray, first_node: ndarray
) -> tuple[ndarray, ndarray]:
    frames, phones = len(scores), len(transitions) - 1
    best = np.full(len(columns), -np.inf)
    advanced = np.zeros((frames, len(columns)), np.bool_)
    exits = np.empty((frames, phones))
    entries = transitions[phones, :phones].copy()
    for frame in range(frames):
        for phone in range(phones):
            arriving = entries[phone]
            for node in range(first_node[phone], first_node[phone + 1]):
                staying = best[node]
                advanced[frame, node] = arriving > staying
                best[node] = max(arriving, staying) + scores[frame, columns[node]]
                arriving = staying
            exits[frame, phone] = best[first_node[phone + 1] - 1]
            entries[phone] = -np.inf
        # Only the best score is kept, which vectorises. Its source is found again on the way back.
        for before in range(phones):
            leaving, row = exits[frame, before], transitions[before]
            for after in range(phones):
                score = leaving + row[after]
                entries[after] = score if score > entries[after] else entries[after]

    path, starts = np.empty(frames, np.int64), np.empty(frames, np.int64)
    count, frame, phone = 0, frames - 1, phones
    while frame >= 0:
        after, phone = phone, 0
        for before in range(phones):
            score = exits[frame, before] + transitions[before, after]
            if score > exits[frame, phone] + transitions[phone, after]:
                phone = before
        node = first_node[phone + 1] - 1
        while frame >= 0 and node >= first_node[phone]:
            node -= advanced[frame, node]
            frame -= 1
        count += 1
        path[frames - count], starts[frames - count] = phone, frame + 1
    return path[frames - count :], starts[frames - count :]
