"""Forced alignment: the Viterbi path through a graph of phones."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from speech.errors import AlignmentError
from speech.jit import compiled

START = -1
EPSILON = -1  # The phone of a unit that takes no time.
_MOST_ARCS = 255  # into one unit, as a byte holds the choice among them
_MOST_CELLS = 1 << 25  # The choices of this many frames times nodes are kept at once.

Arc = tuple[int, float]  # an earlier unit or START, and the cost of coming from it


class Unit(NamedTuple):
    phone: int
    after: Sequence[Arc]


class Band(NamedTuple):
    """Up to the frame `end`, only the units from `low` up to `high` are searched."""

    end: int
    low: int
    high: int


class BestPath(NamedTuple):
    units: ndarray
    starts: ndarray  # the first frame of each
    columns: ndarray  # of the scores, for each frame


class Scores(Protocol):
    """(frames, phones * states), as an array or as anything that gives slices of one."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> ndarray: ...


@functools.cache
def chain(phone: int, frames: int, states: int) -> list[int]:
    """The output classes of `frames` nodes that spell `phone`, in the way its labels are made."""
    return [phone * states + int(states * (node + 0.5) / frames) for node in range(frames)]


def build_linear_graph(phones: Sequence[int] | ndarray) -> tuple[list[Unit], list[Arc]]:
    units = [Unit(phone, [(index - 1, 0.0)]) for index, phone in enumerate(phones)]
    return units, [(len(phones) - 1, 0.0)]


def force_align(
    scores: Scores,
    units: Sequence[Unit],
    finals: Sequence[Arc],
    durations: Iterable[ndarray],
    states: int,
    bands: Sequence[Band] = (),
) -> BestPath | None:
    """The best path under the first of `durations` that fits, or None when none does.

    Each of those holds every phone's fewest frames. `bands` prune a long search.
    """
    if max(len(unit.after) for unit in units) > _MOST_ARCS:
        raise AlignmentError("A word has too many pronunciations. Keep at most 50 for each.")
    for min_frames in durations:
        trellis = _Trellis(units, min_frames, states)
        nodes = trellis.best_path(scores, finals, bands or [Band(len(scores), 0, len(units))])
        if nodes is not None:
            return BestPath(*runs(trellis.unit_of[nodes]), trellis.columns[nodes])
    return None


class _Trellis:
    """Each unit as a chain of nodes that may repeat. Node 0 is the start."""

    def __init__(self, units: Sequence[Unit], min_frames: ndarray, states: int) -> None:
        chains = [chain(phone, frames, states) for phone, frames in enumerate(min_frames.tolist())]
        chains.append([EPSILON])
        own_chains = [chains[unit.phone] for unit in units]
        lengths = np.array([1, *map(len, own_chains)])
        self.columns = np.array([EPSILON, *(c for own in own_chains for c in own)], np.int32)
        self.unit_of = np.arange(-1, len(units), dtype=np.int32).repeat(lengths)
        self.heads = lengths.cumsum()  # of each unit, and one past the last
        # A unit's first node follows the last nodes of other units, and the rest the node before.
        counts = np.ones(len(self.columns), np.int64)
        counts[0], counts[self.heads[:-1]] = 0, [len(unit.after) for unit in units]
        owners = np.arange(len(counts)).repeat(counts)
        entering = np.isin(owners, self.heads)
        self.first_arc, self.sources = np.append(0, counts.cumsum()), owners - 1
        self.costs = np.zeros(len(owners))
        arcs = [arc for unit in units for arc in unit.after]
        self.sources[entering], self.costs[entering] = self._tails(arcs)

    def _tails(self, arcs: Sequence[Arc]) -> tuple[ndarray, ndarray]:
        units, costs = np.array(arcs).T
        return self.heads[units.astype(int) + 1] - 1, costs

    def best_path(
        self, scores: Scores, finals: Sequence[Arc], bands: Sequence[Band]
    ) -> ndarray | None:
        """Each block's choices are made again on the way back, so memory stays small."""
        best, blocks, first = np.full(len(self.columns), -np.inf), [], 0
        best[0] = 0.0
        for end, low, high in bands:
            low, high = self.heads[low] if low else 0, self.heads[high]
            for start in range(first, end, step := 1 + _MOST_CELLS // max(high - low, 2048)):
                frames = slice(start, min(start + step, end))
                best[:low] = -np.inf
                blocks.append((frames, low, best[low:high].copy()))
                choices = self._advance(scores[frames], best, low, high)
            first = end
        ends, costs = self._tails(finals)
        node = ends[(best[ends] - costs).argmax()]
        if not best[node] > -np.inf:
            return None
        path = np.empty(len(scores), np.int32)
        for index, (frames, low, before) in enumerate(reversed(blocks)):
            if index:
                best[low : low + len(before)] = before  # What lies under it is still -inf.
                choices = self._advance(scores[frames], best, low, node + 1)
            graph = self.columns, self.first_arc, self.sources
            node = _trace(choices, *graph, low, node, path[frames])
        return path

    def _advance(self, scores: ndarray, best: ndarray, low: int, high: int) -> ndarray:
        scores = np.ascontiguousarray(scores, np.float32)
        graph = self.columns, self.first_arc, self.sources, self.costs
        return _advance(scores, best, *graph, low, high)


@compiled()
def _advance(
    scores: ndarray,
    best: ndarray,
    columns: ndarray,
    first_arc: ndarray,
    sources: ndarray,
    costs: ndarray,
    low: int,
    high: int,
) -> ndarray:
    """Update `best`. The choices are after each number of frames: 0 stays, and k takes arc k."""
    choices = np.zeros((len(scores) + 1, high - low), np.uint8)
    timeless = low + np.nonzero(columns[low:high] == EPSILON)[0]
    sounding = (low + np.nonzero(columns[low:high] != EPSILON)[0])[::-1].copy()
    for done in range(len(scores) + 1):
        # Backwards, as sources must still hold the old frame. Timeless nodes then read the new one.
        for nodes in (sounding[: len(sounding) * (done > 0)], timeless):
            for node in nodes:
                column, choice = columns[node], 0
                score = best[node] if column != EPSILON or not done else -np.inf
                for arc in range(first_arc[node], first_arc[node + 1]):
                    arriving = best[sources[arc]] - costs[arc]
                    choice = arc - first_arc[node] + 1 if arriving > score else choice
                    score = max(score, arriving)
                best[node] = score if column == EPSILON else score + scores[done - 1, column]
                choices[done, node - low] = choice
    return choices


@compiled()
def _trace(
    choices: ndarray,
    columns: ndarray,
    first_arc: ndarray,
    sources: ndarray,
    low: int,
    node: int,
    path: ndarray,
) -> int:
    """Fill `path` backwards from `node`, and give the node at which the block before ended."""
    done = len(path)
    while done or choices[0, node - low]:
        choice = choices[done, node - low]
        if columns[node] != EPSILON:
            done -= 1
            path[done] = node
        if choice:
            node = sources[first_arc[node] + choice - 1]
    return node


def runs(classes: ndarray) -> tuple[ndarray, ndarray]:
    """The class of each run of equal frames, and its first frame."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return classes[starts], starts


def expand_to_frames(values: Sequence[int] | ndarray, starts: ndarray, frames: int) -> ndarray:
    """The reverse of `runs`."""
    return np.repeat(values, np.diff(starts, append=frames), axis=0)


def mean_over_runs(values: ndarray, starts: ndarray) -> ndarray:
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values))
