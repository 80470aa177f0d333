"""Searching a transducer frame by frame."""

import functools
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from speech.search.decoder import Decoder

_PRUNE = 8.0  # A prefix this far under the best is dropped.


class TransducerBeam(Decoder):
    kind, start, steps = "beam", (0.0, 0.0), (0.1, 0.5)

    def phones(self, log_probs: ndarray) -> ndarray:
        return search(self.head, log_probs, self.language, self.settings.beam_size)


class TransducerGreedy(Decoder):
    kind = "greedy"

    def phones(self, log_probs: ndarray) -> ndarray:
        return search(self.head, log_probs, np.zeros(len(self.head.inventory) + 1), 1)


@torch.no_grad()
def search(head: Any, log_probs: ndarray, language: ndarray, beam_size: int) -> ndarray:
    """The phones whose paths sum highest, times the n-gram `language`."""
    blank, order = len(head.inventory), language.ndim
    remembered = max(head.context, order - 1)
    # The joint is repeated in NumPy, as torch would take several times as long over each frame.
    weight, bias = (p.detach().cpu().numpy() for p in (head.output.weight, head.output.bias))

    @functools.cache
    def expect(history: tuple[int, ...]) -> tuple[ndarray, ndarray]:
        recent = torch.tensor(history[-head.context :], device=head.output.weight.device)
        return head.predict(recent).cpu().numpy(), language[history[remembered + 1 - order :]]

    beam = {(blank,) * remembered: 0.0}
    for encoded, ctc in zip(log_probs[:, : head.size], log_probs[:, head.size :], strict=True):
        prefixes = list(beam)
        predicted, prior = map(
            np.array, zip(*(expect(p[-remembered:]) for p in prefixes), strict=True)
        )
        scores = np.einsum("ks,cs->kc", np.tanh(encoded + predicted), weight) + (bias + ctc)
        scores = scores + (np.array([*beam.values()]) - np.logaddexp.reduce(scores, 1))[:, None]
        scores[:, :blank] += prior[:, :blank]
        merged: dict[tuple[int, ...], float] = {}
        likely = np.flatnonzero(scores >= scores.max() - _PRUNE)
        for index in likely[np.argsort(-scores.flat[likely])[: 2 * beam_size]].tolist():
            row, phone = divmod(index, blank + 1)
            prefix, score = prefixes[row] + (phone,) * (phone != blank), scores[row, phone]
            merged[prefix] = np.logaddexp(merged[prefix], score) if prefix in merged else score
        beam = dict(sorted(merged.items(), key=lambda item: -item[1])[:beam_size])
    best = max(beam, key=lambda prefix: beam[prefix] + expect(prefix[-remembered:])[1][blank])
    return np.array(best[remembered:], np.int64)
