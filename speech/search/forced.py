"""Forced alignment: the best way through a graph of phones."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.errors import AlignmentError
from speech.hardware.compiled import compiled

START = -1
NO_SOUND = -1  # The phone of a unit that takes no time.
MAX_CELLS = 1 << 30  # Frames times nodes. Each takes a byte.
_MAX_PREDECESSORS = 255
_OVERTIME_COST = 2.0


@dataclass(frozen=True)
class Unit:
    """A phone that may follow the earlier units in `after`, which may include START."""

    phone: int
    after: tuple[int, ...]
    cost: float = 0.0


@functools.cache
def chain(phone: int, frames: int, states: int) -> list[int]:
    """The output classes of `frames` nodes that spell `phone`, in the way its labels are made."""
    return [phone * states + int(states * (node + 0.5) / frames) for node in range(frames)]


def in_a_row(phones: Sequence[int] | ndarray) -> tuple[list[Unit], list[int]]:
    return [Unit(phone, (index - 1,)) for index, phone in enumerate(phones)], [len(phones) - 1]


class Path(NamedTuple):
    units: ndarray
    starts: ndarray  # the first frame of each
    columns: ndarray  # of the scores, for each frame


def force_align(
    scores: ndarray,
    units: Sequence[Unit],
    finals: Sequence[int],
    min_frames: ndarray,
    states: int,
    usual_most: ndarray | None = None,
    beam: float = np.inf,
) -> Path | None:
    """The best path, or None when the frames are too few.

    A phone pays for each frame that it lasts beyond its `usual_most`. Paths that
    fall more than `beam` under the best may be given up.
    """
    chains = [chain(phone, frames, states) for phone, frames in enumerate(min_frames.tolist())]
    chains.append([NO_SOUND])
    own_chains = [chains[unit.phone] for unit in units]
    columns = np.array([column for own in own_chains for column in own])
    lengths = np.array([len(own) for own in own_chains])
    entries = np.array([len(unit.after) for unit in units])
    if entries.max() > _MAX_PREDECESSORS:
        raise AlignmentError("A word has too many pronunciations. Keep at most 50 for each.")
    if len(scores) * len(columns) > MAX_CELLS:
        raise AlignmentError("The transcript is too long to align at once. Cut it and the audio.")
    # A unit's first node follows the last nodes of other units, and the rest the node before.
    heads, tails = lengths.cumsum() - lengths, np.append(lengths.cumsum() - 1, START)
    counts, costs = np.ones(len(columns), np.int64), np.zeros(len(columns))
    counts[heads], costs[heads] = entries, [unit.cost for unit in units]
    owners = np.arange(len(columns)).repeat(counts)
    sources = owners - 1
    sources[np.isin(owners, heads)] = tails[[before for unit in units for before in unit.after]]
    patience = np.full(len(columns), np.inf)
    if usual_most is not None:
        patience = (usual_most[[unit.phone for unit in units]] / lengths).repeat(lengths)
    nodes = _search(
        np.ascontiguousarray(scores, np.float32),
        costs,
        patience,
        columns,
        sources,
        np.append(0, counts.cumsum()),
        tails[list(finals)],
        beam,
        int((owners - sources).max()),
    )
    visited = np.arange(len(units)).repeat(lengths)[nodes]
    return Path(*runs(visited), columns[nodes]) if len(nodes) else None


def runs(classes: ndarray) -> tuple[ndarray, ndarray]:
    """The class of each run of equal frames, and its first frame."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return classes[starts], starts


@compiled()
def _search(
    scores: ndarray,
    costs: ndarray,
    patience: ndarray,
    columns: ndarray,
    sources: ndarray,
    first_source: ndarray,
    finals: ndarray,
    beam: float,
    reach: int,
) -> ndarray:
    frames, count = len(scores), len(columns)
    best, timeless = np.full(count + 1, -np.inf), np.nonzero(columns == NO_SOUND)[0]
    best[START], held = 0.0, np.zeros(count)  # for how long the best path has been in each node
    # After each number of frames: 0 stays, and k comes from source k - 1.
    choices = np.zeros((frames + 1, count), np.uint8)
    low, high = 0, 0  # the nodes that are still in play
    for done in range(frames + 1):
        # Backwards, as sources must still hold the old frame.
        for node in range(high - 1, low - 1, -1):
            if columns[node] != NO_SOUND:
                score = best[node] - _OVERTIME_COST * (held[node] > patience[node])
                for k in range(first_source[node], first_source[node + 1]):
                    if best[sources[k]] - costs[node] > score:
                        score = best[sources[k]] - costs[node]
                        choices[done, node] = k - first_source[node] + 1
                best[node] = score + scores[done - 1, columns[node]]
                held[node] = 1 if choices[done, node] else held[node] + 1
        best[START] = -np.inf if done else 0.0
        floor = best[low:high].max() - beam if done else -beam
        while done and best[low] < floor:
            best[low], low = -np.inf, low + 1
        last = high - 1
        while last >= 0 and not best[last] > floor:
            last -= 1
        for index in range(np.searchsorted(timeless, low), len(timeless)):
            node = timeless[index]
            if node > max(last + reach, high):
                break
            best[node] = -np.inf
            for k in range(first_source[node], first_source[node + 1]):
                if best[sources[k]] - costs[node] > best[node]:
                    best[node] = best[sources[k]] - costs[node]
                    choices[done, node] = k - first_source[node] + 1
            last = max(last, node) if best[node] > floor else last
        high = min(max(high, last + reach + 1), count)
    node = finals[0]
    for final in finals:
        if best[final] > best[node]:
            node = final
    path = np.empty(frames if best[node] > -np.inf else 0, np.int64)
    done = len(path)
    while done:
        choice = choices[done, node]
        if columns[node] != NO_SOUND:
            done -= 1
            path[done] = node
        if choice:
            node = sources[first_source[node] + choice - 1]
    return path


def refine_starts(posteriors: np.ndarray, phones: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Move each boundary by up to half a frame, by how the two frames beside it are shared."""
    before, after, frame = phones[:-1], phones[1:], starts[1:]

    def share_of_before(at: np.ndarray) -> np.ndarray:
        one, other = posteriors[at, before] + 1e-12, posteriors[at, after] + 1e-12
        return one / (one + other)

    shift = share_of_before(frame - 1) + share_of_before(frame) - 1
    return np.concatenate([starts[:1], frame + shift.clip(-0.45, 0.45)])
