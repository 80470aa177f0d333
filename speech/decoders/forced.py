"""Forced alignment: the best way through a graph of phones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from speech.errors import AlignmentError
from speech.runtime.compiled import compiled

START = -1
MAX_CELLS = 1 << 30  # Frames times nodes. Each takes a byte.
_MAX_PREDECESSORS = 255


@dataclass(frozen=True)
class Unit:
    """A phone that may follow the earlier units in `after`, which may include START."""

    phone: int
    after: tuple[int, ...]
    cost: float = 0.0


def chain(phone: int, frames: int, states: int) -> list[int]:
    """The output classes of `frames` nodes that spell `phone`, in the way its labels are made."""
    return [phone * states + int(states * (node + 0.5) / frames) for node in range(frames)]


def in_a_row(phones: Sequence[int] | ndarray) -> tuple[list[Unit], list[int]]:
    return [Unit(phone, (index - 1,)) for index, phone in enumerate(phones)], [len(phones) - 1]


def force_align(
    scores: ndarray, units: Sequence[Unit], finals: Sequence[int], min_frames: ndarray, states: int
) -> tuple[ndarray, ndarray] | None:
    """The units on the best path and their first frames, or None when the frames are too few."""
    frames = force_states(scores, units, finals, min_frames, states)
    return None if frames is None else runs(frames[0])


def force_states(
    scores: ndarray, units: Sequence[Unit], finals: Sequence[int], min_frames: ndarray, states: int
) -> tuple[ndarray, ndarray] | None:
    """The same path, as each frame's unit and column of `scores`."""
    chains = [chain(phone, frames, states) for phone, frames in enumerate(min_frames.tolist())]
    columns: list[int] = []
    unit_of, costs, sources, first_source = [], [], [], [0]
    last_node = {START: START}
    for index, unit in enumerate(units):
        if len(unit.after) > _MAX_PREDECESSORS:
            raise AlignmentError("A word has too many pronunciations. Keep at most 50 for each.")
        for position, column in enumerate(chains[unit.phone]):
            sources += [len(columns) - 1] if position else [last_node[u] for u in unit.after]
            first_source.append(len(sources))
            unit_of.append(index)
            columns.append(column)
            costs.append(0.0 if position else unit.cost)
        last_node[index] = len(columns) - 1
    if len(scores) * len(columns) > MAX_CELLS:
        raise AlignmentError("The transcript is too long to align at once. Cut it and the audio.")
    nodes = _search(
        np.ascontiguousarray(scores, np.float32),
        np.array(costs),
        np.array(columns, np.int64),
        np.array(sources, np.int64),
        np.array(first_source, np.int64),
        np.array([last_node[unit] for unit in finals], np.int64),
    )
    return (np.array(unit_of)[nodes], np.array(columns)[nodes]) if len(nodes) else None


def runs(classes: ndarray) -> tuple[ndarray, ndarray]:
    """The class of each run of equal frames, and its first frame."""
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return classes[starts], starts


@compiled()
def _search(
    scores: ndarray,
    costs: ndarray,
    columns: ndarray,
    sources: ndarray,
    first_source: ndarray,
    finals: ndarray,
) -> ndarray:
    frames, count = len(scores), len(columns)
    best = np.full(count + 1, -np.inf)
    best[START] = 0.0
    choices = np.zeros((frames, count), np.uint8)  # 0 stays, and k comes from source k - 1.
    for frame in range(frames):
        # Backwards, as sources must still hold the old frame.
        for node in range(count - 1, -1, -1):
            score = best[node]
            for k in range(first_source[node], first_source[node + 1]):
                if best[sources[k]] - costs[node] > score:
                    score = best[sources[k]] - costs[node]
                    choices[frame, node] = k - first_source[node] + 1
            best[node] = score + scores[frame, columns[node]]
        best[START] = -np.inf

    node = finals[0]
    for final in finals:
        if best[final] > best[node]:
            node = final
    path = np.empty(frames if best[node] > -np.inf else 0, np.int64)
    for frame in range(len(path) - 1, -1, -1):
        path[frame] = node
        if choices[frame, node]:
            node = sources[first_source[node] + choices[frame, node] - 1]
    return path


def refine_starts(posteriors: np.ndarray, phones: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Move each boundary by up to half a frame, by how the two frames beside it are shared."""
    before, after, frame = phones[:-1], phones[1:], starts[1:]

    def share_of_before(at: np.ndarray) -> np.ndarray:
        one, other = posteriors[at, before] + 1e-12, posteriors[at, after] + 1e-12
        return one / (one + other)

    shift = share_of_before(frame - 1) + share_of_before(frame) - 1
    return np.concatenate([starts[:1], frame + shift.clip(-0.45, 0.45)])
