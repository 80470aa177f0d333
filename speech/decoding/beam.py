"""CTC prefix beam search with a phone n-gram as the language model (LM).

A prefix is a phone sequence so far. Many CTC paths, which have a phone or a blank in every frame,
give the same prefix, and the search adds up their probabilities. It keeps two sums for each prefix:
for the paths that end in a blank, and for those that end in the prefix's last phone. They differ in
what a repeat of that phone means. With "-" for a blank:

    path a a -   then a   gives the prefix "a a"
    path - a a   then a   gives the prefix "a"

In each frame, every prefix of the beam either stays as it is or is extended by one phone, and the
best `beam_size` of those candidates are the next beam. All scores are log probabilities.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.decoding.decoder import Decoder
from speech.jit import compiled

_ROOT = 0  # The tree node of the empty prefix.
_ROOT_KEY = -1  # Any other node's key encodes its parent and its last phone.
_NOT_IN_BEAM = -1
_NO_PHONE = -1


class BeamDecoder(Decoder):
    """CTC prefix beam search with the phone n-gram."""

    kind = "beam"
    # Tuning's initial values and step sizes, each as (LM weight, insertion penalty).
    start = (0.4, -1.0)
    steps = (0.2, 0.5)

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, in order."""
        # A model that was also trained to classify frames has those outputs before CTC's.
        ctc_class_count = len(self.head.inventory) + 1
        ctc_log_probs = log_probs[:, -ctc_class_count:]
        return beam_search(ctc_log_probs, self.language, self.settings.beam_size)


def beam_search(
    log_probs: ndarray, ngram_scores: ndarray, beam_size: int, phone_margin: float = 10.0
) -> ndarray:
    """Return the phone sequence with the highest sum of CTC log probability and LM score.

    `log_probs` is (frames, phones + 1), with the blank last. `ngram_scores` has an axis for each
    position of the n-gram, as in phone_counts.py. To save time, a phone extends no prefix in a
    frame in which it is more than `phone_margin` nats below the best class.
    """
    lm_scores = ngram_scores.reshape(-1, ngram_scores.shape[-1])  # A row for each history.
    # numba compiles a function again for each new combination of array types and layouts.
    return _search(
        np.ascontiguousarray(log_probs, np.float32),
        np.ascontiguousarray(lm_scores, np.float32),
        beam_size,
        phone_margin,
    )


class _PrefixTree(NamedTuple):
    """Every prefix that has been in the beam, as a node of a tree. Each array is (nodes,)."""

    parents: ndarray  # The node of the prefix without its last phone.
    last_phones: ndarray  # For the root, it is the blank.
    lm_histories: ndarray  # The row of the LM table that scores the next phone.
    beam_ranks: ndarray  # The node's index in the current beam, or _NOT_IN_BEAM.


class _Prefixes(NamedTuple):
    """The prefixes of a beam, or the candidates for the next beam. Each array is (prefixes,)."""

    nodes: ndarray
    # An extended candidate gets a node only if it enters the beam. Until then, `nodes` holds its
    # parent and `new_phones` the phone that extends it. Any other prefix has _NO_PHONE here.
    new_phones: ndarray
    blank_scores: ndarray  # Of the paths that end in a blank.
    phone_scores: ndarray  # Of the paths that end in the last phone.
    total_scores: ndarray  # Of both kinds.


@compiled()
def _search(log_probs: ndarray, lm_scores: ndarray, beam_size: int, phone_margin: float) -> ndarray:
    """Run `beam_search`. `lm_scores` is (histories, phones + 1), with the end symbol last."""
    frame_count, class_count = log_probs.shape
    blank = class_count - 1
    max_nodes = 1 + frame_count * beam_size
    tree = _PrefixTree(
        parents=np.full(max_nodes, _ROOT),
        last_phones=np.full(max_nodes, blank),
        lm_histories=np.full(max_nodes, len(lm_scores) - 1),  # This row has only start symbols.
        beam_ranks=np.full(max_nodes, _NOT_IN_BEAM),
    )
    node_by_key = {_ROOT_KEY: _ROOT}
    candidates = _allocate_prefixes(beam_size * class_count)

    beam = _allocate_prefixes(1)
    beam.blank_scores[0] = 0.0  # The empty prefix starts with a probability of 1.
    beam.total_scores[0] = 0.0
    for frame in range(frame_count):
        frame_log_probs = log_probs[frame]
        min_log_prob = frame_log_probs.max() - phone_margin
        likely_phones = np.nonzero(frame_log_probs[:blank] >= min_log_prob)[0]
        extension_scores = _score_extensions(beam, tree, frame_log_probs, likely_phones, lm_scores)
        _add_unchanged_prefixes(candidates, beam, tree, frame_log_probs, extension_scores)
        count = _add_new_prefixes(candidates, beam, likely_phones, extension_scores, beam_size)
        beam = _select_beam(candidates, count, beam_size)
        _add_to_tree(beam, tree, node_by_key, lm_scores)

    end_scores = lm_scores[tree.lm_histories[beam.nodes], -1]
    best_node = beam.nodes[(beam.total_scores + end_scores).argmax()]
    return _read_phones(tree, best_node)


@compiled(inline=True)
def _allocate_prefixes(count: int) -> _Prefixes:
    """Return `count` empty prefixes with a probability of zero."""
    return _Prefixes(
        nodes=np.full(count, _ROOT),
        new_phones=np.full(count, _NO_PHONE),
        blank_scores=np.full(count, -np.inf),
        phone_scores=np.full(count, -np.inf),
        total_scores=np.full(count, -np.inf),
    )


@compiled(inline=True)
def _score_extensions(
    beam: _Prefixes,
    tree: _PrefixTree,
    frame_log_probs: ndarray,
    likely_phones: ndarray,
    lm_scores: ndarray,
) -> ndarray:
    """Return (beam, phones): the score of extending each prefix by each phone in this frame."""
    extension_scores = np.full((len(beam.nodes), len(frame_log_probs) - 1), -np.inf)
    for rank, node in enumerate(beam.nodes):
        for phone in likely_phones:
            # A repeat of the last phone is a new phone only after a blank.
            is_repeat = phone == tree.last_phones[node]
            prefix_score = beam.blank_scores[rank] if is_repeat else beam.total_scores[rank]
            lm_score = lm_scores[tree.lm_histories[node], phone]
            extension_scores[rank, phone] = prefix_score + frame_log_probs[phone] + lm_score
    return extension_scores


@compiled(inline=True)
def _add_unchanged_prefixes(
    candidates: _Prefixes,
    beam: _Prefixes,
    tree: _PrefixTree,
    frame_log_probs: ndarray,
    extension_scores: ndarray,
) -> None:
    """Make the beam's prefixes the first candidates, with their scores after this frame.

    A prefix stays as it is through a blank, or through its last phone once more. If its parent is
    in the beam too, then extending the parent also leads to it. That extension is added to it, and
    is removed from `extension_scores`, so that no prefix becomes a candidate twice.
    """
    for rank, node in enumerate(beam.nodes):
        tree.beam_ranks[node] = rank
    for rank, node in enumerate(beam.nodes):
        last_phone = tree.last_phones[node]
        blank_score = beam.total_scores[rank] + frame_log_probs[-1]
        phone_score = beam.phone_scores[rank] + frame_log_probs[last_phone]
        parent_rank = tree.beam_ranks[tree.parents[node]]
        if node != _ROOT and parent_rank != _NOT_IN_BEAM:
            phone_score = np.logaddexp(phone_score, extension_scores[parent_rank, last_phone])
            extension_scores[parent_rank, last_phone] = -np.inf
        candidates.nodes[rank] = node
        candidates.new_phones[rank] = _NO_PHONE
        candidates.blank_scores[rank] = blank_score
        candidates.phone_scores[rank] = phone_score
        candidates.total_scores[rank] = np.logaddexp(blank_score, phone_score)
    for node in beam.nodes:
        tree.beam_ranks[node] = _NOT_IN_BEAM


@compiled(inline=True)
def _add_new_prefixes(
    candidates: _Prefixes,
    beam: _Prefixes,
    likely_phones: ndarray,
    extension_scores: ndarray,
    beam_size: int,
) -> int:
    """Append the extensions to the unchanged candidates, and return the number of candidates."""
    count = len(beam.nodes)
    # An extension can enter a full beam only if it is better than the worst unchanged prefix.
    score_to_beat = candidates.total_scores[:count].min() if count == beam_size else -np.inf
    for rank, node in enumerate(beam.nodes):
        for phone in likely_phones:
            score = extension_scores[rank, phone]
            if score > score_to_beat:
                candidates.nodes[count] = node
                candidates.new_phones[count] = phone
                candidates.blank_scores[count] = -np.inf
                candidates.phone_scores[count] = score
                candidates.total_scores[count] = score
                count += 1
    return count


@compiled(inline=True)
def _select_beam(candidates: _Prefixes, candidate_count: int, beam_size: int) -> _Prefixes:
    """Return a copy of the best candidates, the best first."""
    best_candidates = np.argsort(-candidates.total_scores[:candidate_count])[:beam_size]
    beam = _allocate_prefixes(len(best_candidates))
    for rank, candidate in enumerate(best_candidates):
        beam.nodes[rank] = candidates.nodes[candidate]
        beam.new_phones[rank] = candidates.new_phones[candidate]
        beam.blank_scores[rank] = candidates.blank_scores[candidate]
        beam.phone_scores[rank] = candidates.phone_scores[candidate]
        beam.total_scores[rank] = candidates.total_scores[candidate]
    return beam


@compiled(inline=True)
def _add_to_tree(
    beam: _Prefixes, tree: _PrefixTree, node_by_key: dict[int, int], lm_scores: ndarray
) -> None:
    """Give each extended prefix of the beam its node, and create the node if the tree lacks it."""
    history_count, symbol_count = lm_scores.shape
    for rank, phone in enumerate(beam.new_phones):
        if phone == _NO_PHONE:
            continue
        parent = beam.nodes[rank]
        key = parent * symbol_count + phone
        if key not in node_by_key:
            node = len(node_by_key)
            node_by_key[key] = node
            tree.parents[node] = parent
            tree.last_phones[node] = phone
            # A history is a number with one digit for each phone. The remainder drops the oldest.
            longer_history = tree.lm_histories[parent] * symbol_count + phone
            tree.lm_histories[node] = longer_history % history_count
        beam.nodes[rank] = node_by_key[key]
        beam.new_phones[rank] = _NO_PHONE


@compiled()
def _read_phones(tree: _PrefixTree, node: int) -> ndarray:
    """Return the phones on the way from the root to `node`."""
    reversed_phones = []
    while node != _ROOT:
        reversed_phones.append(tree.last_phones[node])
        node = tree.parents[node]
    return np.array(reversed_phones[::-1], np.int64)
