"""CTC prefix beam search with a phone n-gram."""

import numpy as np
from numpy import ndarray

from speech.decoding.decoder import Decoder
from speech.jit import compiled


class BeamDecoder(Decoder):
    """It reads the last columns of the head: one for each phone, and the blank."""

    kind, start, steps = "beam", (0.4, -1.0), (0.2, 0.5)

    def phones(self, log_probs: ndarray) -> ndarray:
        classes = len(self.head.inventory) + 1
        return beam_search(log_probs[:, -classes:], self.language, self.settings.beam_size)


def beam_search(
    log_probs: ndarray, language: ndarray, beam_size: int, prune: float = 10.0
) -> ndarray:
    """The labelling with the highest CTC probability, summed over its paths, times `language`.

    log_probs: (frames, phones + 1), blank last. language: an n-gram table of log scores. A phone
    more than `prune` under its frame's best class begins no new prefix there.
    """
    return _search(
        np.ascontiguousarray(log_probs, np.float32),
        np.ascontiguousarray(language.reshape(-1, language.shape[-1]), np.float32),
        beam_size,
        prune,
    )


@compiled()
def _search(log_probs: ndarray, language: ndarray, beam_size: int, prune: float) -> ndarray:
    frames, classes = log_probs.shape
    blank = classes - 1
    # Prefixes form a tree. Node 0 is the empty one, whose history is all start symbols.
    parent = np.zeros(frames * beam_size + 1, np.int64)
    last = np.full(len(parent), blank)
    history = np.full(len(parent), len(language) - 1)
    children = {-1: 0}
    # A candidate is a node, or a node and the phone that would extend it. Its two scores are those
    # of the paths that end in a blank and in a phone.
    room = beam_size * classes
    nodes, added, scores = np.zeros(room, np.int64), np.zeros(room, np.int64), np.empty((room, 2))
    beam, beam_scores = np.zeros(1, np.int64), np.array([[0.0, -np.inf]])
    slot, joined = np.full(len(parent), -1), np.full((beam_size, classes), -1)
    totals = np.empty(room)

    for frame in range(frames):
        now, count = log_probs[frame], len(beam)
        floor = now.max() - prune
        for i, node in enumerate(beam):
            slot[node], nodes[i], added[i] = i, node, blank
            scores[i, 0] = np.logaddexp(beam_scores[i, 0], beam_scores[i, 1]) + now[blank]
            scores[i, 1] = beam_scores[i, 1] + now[last[node]]
        # A phone that leads from one prefix of the beam to another adds to that one's paths.
        for i, node in enumerate(beam):
            origin = slot[parent[node]]
            if node and origin >= 0 and now[last[node]] >= floor:
                score = beam_scores[origin, 0]
                if last[node] != last[parent[node]]:
                    score = np.logaddexp(score, beam_scores[origin, 1])
                score += now[last[node]] + language[history[parent[node]], last[node]]
                scores[i, 1] = np.logaddexp(scores[i, 1], score)
                joined[origin, last[node]] = frame
        for i in range(count):
            totals[i] = np.logaddexp(scores[i, 0], scores[i, 1])
        # A new prefix must beat the worst of a full beam.
        entry = totals[:count].min() if count == beam_size else -np.inf
        likely = np.nonzero(now[:blank] >= floor)[0]
        for i, node in enumerate(beam):
            either = np.logaddexp(beam_scores[i, 0], beam_scores[i, 1])
            for phone in likely:
                before = beam_scores[i, 0] if phone == last[node] else either
                score = before + now[phone] + language[history[node], phone]
                if score > entry and joined[i, phone] != frame:
                    nodes[count], added[count], totals[count] = node, phone, score
                    scores[count, 0], scores[count, 1] = -np.inf, score
                    count += 1
        slot[beam] = -1
        kept = np.argsort(-totals[:count])[:beam_size]
        beam, beam_scores = nodes[kept], scores[kept]
        for i, phone in enumerate(added[kept]):
            if phone != blank:
                key, child = beam[i] * classes + phone, len(children)
                if key not in children:
                    children[key], parent[child], last[child] = child, beam[i], phone
                    history[child] = (history[beam[i]] * classes + phone) % len(language)
                beam[i] = children[key]

    ended = np.logaddexp(beam_scores[:, 0], beam_scores[:, 1]) + language[history[beam], blank]
    node, phones = beam[ended.argmax()], []
    while node:
        phones.append(last[node])
        node = parent[node]
    return np.array(phones[::-1], np.int64)
