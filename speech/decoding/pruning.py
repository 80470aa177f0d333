"""Pruning a long search: which part of the transcript each stretch of the recording may hold.

The freely recognised phones are looked up in the transcript's, a block at a time. The best chain
of those matches gives anchors, and only the tokens near them are searched.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy import ndarray

from speech.decoding.forced import Band
from speech.text.arpabet import remove_stress
from speech.text.front_end import Token
from speech.text.inventory import Inventory

_BLOCK, _DIAGONALS = 80, 8  # Recognised phones, and how far their matches may drift apart.
_MOST_CHAINS, _ANCHOR_COST = 256, 20.0
_MARGIN, _REACH = 80, 400  # Phones of the transcript beside an anchor, and towards the next one.


class Recognition(Protocol):
    recognised: ndarray  # phones
    ends: ndarray  # the frame after each

    def __len__(self) -> int: ...


def list_expected_phones(tokens: Sequence[Token], inventory: Inventory) -> tuple[ndarray, ndarray]:
    """The classes of the first readings, without silences and asides, and the token of each."""
    variants = inventory.transcription.variants

    @functools.cache
    def class_of(phone: str) -> int | None:
        usual = variants.get(phone, variants.get(remove_stress(phone), (phone,)))[0]
        found = inventory.index(usual)
        return None if found is None or inventory.is_silent[found] else found

    pairs = [
        (found, place)
        for place, token in enumerate(tokens)
        for word in ([] if token.non_speech or not token.readings else token.readings[0])
        for found in map(class_of, word[0])
        if found is not None
    ]
    return tuple(np.array(pairs, int).reshape(-1, 2).T)  # type: ignore[return-value]


def prune_search(
    found: Recognition, text: ndarray, tokens: ndarray, count: int
) -> tuple[ndarray, list[Band]]:
    """Which of `count` tokens stay, and bands of them. `tokens` has one for each of `text`."""
    if len(text) <= 2 * _REACH:
        return np.arange(count), []
    anchors = _anchors(found.recognised, text)
    ends = [*(int(found.ends[phone]) for phone, _ in anchors), len(found)]
    places = np.array([0, *(place for _, place in anchors), len(text)])

    def tokens_near(reach: int) -> ndarray:
        """The first token around each place, and the one after the last."""
        bounds = np.concatenate([[0], tokens[1:], [count]])
        return bounds[np.add.outer(places, [-reach, reach]).clip(0, len(text))]

    kept, near = np.zeros(count, bool), tokens_near(_MARGIN)
    for first, end in tokens_near(_REACH):
        kept[first:end] = True
    return np.flatnonzero(kept), list(map(Band, ends, near[:-1, 0], near[1:, 1]))


def _anchors(recognised: ndarray, text: ndarray) -> list[tuple[int, int]]:
    """Places in `recognised` and in `text` that match, both rising."""
    size = 1 + max(recognised.max(initial=0), text.max())
    said, written = ((own[:-2] * size + own[1:-1]) * size + own[2:] for own in (recognised, text))
    order = written.argsort(kind="stable")
    firsts, lasts = (written[order].searchsorted(said, side) for side in ("left", "right"))
    # Each row is a chain's score, its last anchor, and that anchor's entry in `links`.
    chains, links = np.zeros((1, 4)), [(0, 0, 0)]
    for start in range(0, len(said), _BLOCK):
        own = np.arange(start, min(start + _BLOCK, len(said)))
        counts, middle = lasts[own] - firsts[own], own[len(own) // 2]
        hits = order[np.concatenate([*map(np.arange, firsts[own], lasts[own])])]
        places = (hits - (own - middle).repeat(counts)).clip(0, len(text) - 1) // _DIAGONALS
        # A rare triple of phones is better evidence than a common one.
        surprise = np.log(len(text) / counts.repeat(counts))
        votes = np.bincount(places, surprise, 2 + len(text) // _DIAGONALS)
        votes = votes[:-1] + votes[1:]
        if not votes.any():
            continue
        found = np.flatnonzero(votes > 0.5 * votes.max())
        places = np.minimum((found + 1) * _DIAGONALS, len(text) - 1)
        advance = places[:, None] - chains[:, 2]
        drift = np.abs(advance - (middle - chains[:, 1])) / _BLOCK
        totals = np.where(advance > 0, chains[:, 0] - _ANCHOR_COST * np.log1p(drift), -np.inf)
        best, scores = totals.argmax(1), totals.max(1) + votes[found] - _ANCHOR_COST
        new = np.column_stack(
            [scores, 0 * found + middle, places, len(links) + np.arange(len(found))]
        )
        links += zip(itertools.repeat(middle), places, chains[best, 3].astype(int), strict=False)
        chains = np.concatenate([chains, new])
        chains = chains[np.argsort(-chains[:, 0], kind="stable")[:_MOST_CHAINS]]
    anchors, link = [], int(chains[0, 3])
    while link:
        phone, place, link = links[link]
        anchors.append((phone, place))
    return anchors[::-1]
