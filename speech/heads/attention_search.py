"""Searching an attention decoder phone by phone, with CTC's score of each prefix beside it."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from speech.jit import compiled
from speech.search.decoder import Decoder

_PRUNE = 10.0  # A prefix this far under the best is dropped.
_CTC_SHARE = 0.5


class AttentionBeam(Decoder):
    kind, start, steps = "beam", (0.0, -0.5), (0.1, 0.5)

    def phones(self, log_probs: ndarray) -> ndarray:
        return search(self.head, log_probs, self.language, self.settings.beam_size)


class AttentionGreedy(Decoder):
    kind = "greedy"

    def phones(self, log_probs: ndarray) -> ndarray:
        return search(self.head, log_probs, np.zeros(len(self.head.inventory) + 1), 1)


def search(head: Any, log_probs: ndarray, language: ndarray, beam_size: int) -> ndarray:
    was_training = head.training
    try:
        with torch.no_grad():
            return _search(head.eval(), log_probs, language, beam_size)
    finally:
        head.train(was_training)


def _search(head: Any, log_probs: ndarray, language: ndarray, beam_size: int) -> ndarray:
    def tensor(values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=head.output.weight.device)

    edge, ctc = len(head.inventory), np.exp(log_probs[:, head.size :], dtype=np.float64) + 1e-30
    memory, length = head.memory(tensor(log_probs[None, :, : head.size])), tensor([len(ctc)])
    prefixes, scores = np.full((1, language.ndim), edge), np.zeros(1)
    paths, places, state = empty_prefix(ctc), np.array([-1]), None
    best, best_score = prefixes[0], -np.inf
    while True:
        read, state = head.read(tensor(prefixes[:, -1:]), state)
        logits = head.attend(read.transpose(0, 1), memory, tensor(places[None]), length)[0]
        steps = (1 - _CTC_SHARE) * logits.log_softmax(-1).cpu().numpy()
        steps = steps + _CTC_SHARE * next_phone_scores(ctc, paths, prefixes[:, -1].copy())
        steps += language[tuple(prefixes[:, prefixes.shape[1] + 1 - language.ndim :].T)]
        totals = scores[:, None] + steps
        kept = np.argsort(-totals, axis=None)[:beam_size]
        kept = kept[totals.flat[kept] > max(totals.max(), best_score) - _PRUNE]
        (rows, phones), scores = np.divmod(kept, edge + 1), totals.flat[kept]
        ended = phones == edge
        if ended.any() and scores[ended][0] > best_score:
            best, best_score = prefixes[rows[ended][0]], scores[ended][0]
        if ended.all():
            return best[language.ndim :]
        rows, phones, scores = rows[~ended], phones[~ended], scores[~ended]
        paths, places = extended(ctc, paths[rows], prefixes[rows, -1], phones)
        prefixes, state = np.column_stack([prefixes[rows], phones]), state[:, tensor(rows)]


def empty_prefix(ctc: ndarray) -> ndarray:
    """(1, frames + 1, 2): CTC's paths that have spelt a prefix by each frame, and end in its last
    phone or in a blank. They are divided by the prefix's own probability, so none underflows.
    """
    paths = np.zeros((1, len(ctc) + 1, 2))
    paths[0, :, 1] = np.cumprod([1, *ctc[:, -1]])
    return paths


@compiled(vectorise=True)
def next_phone_scores(ctc: ndarray, paths: ndarray, last: ndarray) -> ndarray:
    """(prefixes, classes): the log probability of each next phone, and last that of the end."""
    shares = np.zeros((len(paths), ctc.shape[1]))
    for row in range(len(paths)):
        repeated = 0.0
        for frame in range(len(ctc)):
            repeated += paths[row, frame, 1] * ctc[frame, last[row]]
            either = paths[row, frame, 0] + paths[row, frame, 1]
            if either > 1e-40:
                for phone in range(ctc.shape[1]):
                    shares[row, phone] += either * ctc[frame, phone]
        shares[row, last[row]] = repeated
        shares[row, -1] = paths[row, -1].sum()
    return np.log(shares)


@compiled()
def extended(
    ctc: ndarray, paths: ndarray, last: ndarray, phones: ndarray
) -> tuple[ndarray, ndarray]:
    """The paths of each prefix with one more phone, and the frame where that likeliest begins."""
    longer, places = np.zeros_like(paths), np.zeros(len(paths), np.int64)
    for row, phone in enumerate(phones):
        entering = (paths[row, :-1, 1] + paths[row, :-1, 0] * (phone != last[row])) * ctc[:, phone]
        entering /= entering.sum()
        for frame in range(len(ctc)):
            in_phone, in_blank = longer[row, frame]
            if in_phone + in_blank + entering[frame] > 1e-200:  # Denormal numbers are slow.
                longer[row, frame + 1, 0] = in_phone * ctc[frame, phone] + entering[frame]
                longer[row, frame + 1, 1] = (in_phone + in_blank) * ctc[frame, -1]
        places[row] = entering.argmax()
    return longer, places
