"""Forced alignment: the best path through a graph of phones, by Viterbi search in bounded memory.

The nodes of a graph are called units. A unit is one phone at one position in a transcript, or an
epsilon, which takes no time and only joins arcs. Each unit lists the arcs into it, as pairs of an
earlier unit's index and a cost. This graph allows phone 7, and then phone 3 or phone 4:

    units = [
        Unit(phone=7, incoming_arcs=[(START, 0.0)]),
        Unit(phone=3, incoming_arcs=[(0, 0.0)]),
        Unit(phone=4, incoming_arcs=[(0, 2.0)]),  # This choice costs 2 nats.
    ]
    final_arcs = [(1, 0.0), (2, 0.0)]  # A path may end after unit 1 or unit 2.

graph.py builds such graphs from transcripts. For the search, each phone becomes a left-to-right
chain of HMM states with self-loops, with one state for each frame of its minimum duration. A path's
score is the sum of its emission scores, minus the costs of its arcs.

The memory of a long search
---------------------------

The trellis has a cell for each frame and each HMM state, and Viterbi search needs a back-pointer in
each cell. For an hour's 360,000 frames and 200,000 states, that is 72 GB. Three things avoid it:

1. Bands. pruning.py finds anchors, at which greedily decoded phones match the transcript. Between
   two anchors, only a band of units is searched. The work then grows with the duration, and not
   with its square.
2. Blocks. The forward pass goes through the frames in blocks whose back-pointers take about 32 MB
   at most. It discards those, and keeps only the band's path scores at the start of each block.
   The backward pass restarts each block from these scores, the last block first, to compute its
   back-pointers again and to follow them. This takes at most twice the time, and loses no path.
3. Emissions on disk. The search reads the scores of one block at a time. `Emissions`, in
   speech/inference/alignment/emissions.py, keeps those of a long recording in a temporary file.

What still grows with the recording is small: the graph, the scores that are kept for each block,
and a few numbers for each frame.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from speech.errors import AlignmentError
from speech.jit import compiled

START = -1  # The source of an arc with which a path may begin.
EPSILON = -1  # The phone of a unit that takes no time.

# A back-pointer is one byte. It is _NO_ARC for a self-loop, and k for the k-th arc into the state.
_NO_ARC = 0
_MAX_ARCS_INTO_UNIT = 255

_MAX_BLOCK_CELLS = 32 * 2**20  # Frames times HMM states, which is the bytes of back-pointers.
_MAX_BLOCK_FRAMES = 16_384  # With a narrow band, this limits the memory for the block's emissions.

# The index of the unit that the arc comes from, or START, and the arc's cost in nats.
Arc = tuple[int, float]


class Unit(NamedTuple):
    """A node of the graph: the index of a phone or EPSILON, and the arcs that lead into it."""

    phone: int
    incoming_arcs: Sequence[Arc]


class Band(NamedTuple):
    """The part of the graph that is searched during a stretch of the recording.

    Attributes:
        end_frame: The frame after the stretch, which begins where the band before ends.
        first_unit: The first unit that is searched. No later band may have a lower one.
        end_unit: The unit after the last one that is searched. The same rule holds.
    """

    end_frame: int
    first_unit: int
    end_unit: int


class BestPath(NamedTuple):
    """The result of forced alignment.

    Attributes:
        units: The indices of the units on the path, without epsilons.
        starts: The first frame of each of those units.
        column_by_frame: For each frame, the column of the scores that the path uses.
    """

    units: ndarray
    starts: ndarray
    column_by_frame: ndarray


class Scores(Protocol):
    """Log emission scores, (frames, columns): an array, or an object that reads slices of one."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> ndarray: ...


def force_align(
    scores: Scores,
    units: Sequence[Unit],
    final_arcs: Sequence[Arc],
    min_frames_to_try: Iterable[ndarray],
    columns_per_phone: int,
    bands: Sequence[Band] = (),
) -> BestPath | None:
    """Return the best path through `units` that takes all frames, or None if there is no such path.

    `scores` is (frames, phones * columns_per_phone). A path must end with one of `final_arcs`. Each
    array in `min_frames_to_try` gives every phone a minimum duration, and the first array that
    allows a path is used. Without `bands`, the whole trellis is searched.
    """
    if max(len(unit.incoming_arcs) for unit in units) > _MAX_ARCS_INTO_UNIT:
        # One pronunciation can end in several units, each with its own arc into the next word.
        raise AlignmentError("A word has too many pronunciations. Keep at most 50 for each.")
    if not final_arcs:
        return None
    bands = bands or [Band(end_frame=len(scores), first_unit=0, end_unit=len(units))]
    for min_frames in min_frames_to_try:
        hmm = _build_hmm(units, min_frames, columns_per_phone)
        state_path = _find_state_path(hmm, scores, final_arcs, bands)
        if state_path is not None:
            path_units, start_frames = collapse_runs(hmm.unit_by_state[state_path])
            return BestPath(path_units, start_frames, hmm.columns[state_path])
    return None


def build_linear_graph(phones: Sequence[int] | ndarray) -> tuple[list[Unit], list[Arc]]:
    """Return the units and the final arcs of a graph that allows only this phone sequence."""
    units = []
    previous_unit = START
    for index, phone in enumerate(phones):
        units.append(Unit(phone, [(previous_unit, 0.0)]))
        previous_unit = index
    return units, [(previous_unit, 0.0)]


# From units to HMM states.


class _HMM(NamedTuple):
    """A graph whose units are expanded to HMM states. State 0 is an epsilon that stands for START.

    The arcs into state s are those from `first_arcs[s]` up to `first_arcs[s + 1]`. Self-loops are
    not listed: every state but an epsilon has one, which costs nothing.
    """

    first_states: ndarray  # (units + 1,) each unit's first state, and then the number of states
    unit_by_state: ndarray  # (states,)
    columns: ndarray  # (states,) the column of the scores that a state reads, or EPSILON
    first_arcs: ndarray  # (states + 1,)
    arc_sources: ndarray  # (arcs,) states
    arc_costs: ndarray  # (arcs,)


@functools.cache
def list_state_columns(phone: int, chain_length: int, columns_per_phone: int) -> tuple[int, ...]:
    """Return the score column of each HMM state in a phone's chain.

    The chain is divided evenly among the phone's columns, as the frames of a phone are in the
    training labels. With 3 columns, a chain of 5 reads the phone's columns 0, 0, 1, 2 and 2.
    """
    first_column = phone * columns_per_phone
    return tuple(
        first_column + int(columns_per_phone * (position + 0.5) / chain_length)
        for position in range(chain_length)
    )


def _build_hmm(units: Sequence[Unit], min_frames: ndarray, columns_per_phone: int) -> _HMM:
    """Expand each phone to a chain of `min_frames[phone]` states, and each epsilon to one state."""
    chain_by_phone: dict[int, tuple[int, ...]] = {EPSILON: (EPSILON,)}
    for phone, chain_length in enumerate(min_frames.tolist()):
        chain_by_phone[phone] = list_state_columns(phone, chain_length, columns_per_phone)
    start_chain = chain_by_phone[EPSILON]
    chains = [start_chain] + [chain_by_phone[unit.phone] for unit in units]
    chain_lengths = np.array([len(chain) for chain in chains])
    columns = np.array([column for chain in chains for column in chain], np.int32)
    unit_by_state = np.arange(START, len(units), dtype=np.int32).repeat(chain_lengths)
    first_states = chain_lengths.cumsum()  # Unit 0 begins where `start_chain` ends.

    # A unit's first state has the unit's arcs. Any later one has a free arc from the state before.
    arc_counts = np.ones(len(columns), np.int64)
    arc_counts[0] = 0
    arc_counts[first_states[:-1]] = [len(unit.incoming_arcs) for unit in units]
    first_arcs = np.append(0, arc_counts.cumsum())
    arc_targets = np.arange(len(columns)).repeat(arc_counts)
    arc_sources = arc_targets - 1
    arc_costs = np.zeros(len(arc_targets))

    enters_a_unit = np.isin(arc_targets, first_states)
    unit_arcs = [arc for unit in units for arc in unit.incoming_arcs]
    arc_sources[enters_a_unit], arc_costs[enters_a_unit] = _convert_arcs(unit_arcs, first_states)
    return _HMM(first_states, unit_by_state, columns, first_arcs, arc_sources, arc_costs)


def _convert_arcs(arcs: Sequence[Arc], first_states: ndarray) -> tuple[ndarray, ndarray]:
    """Return each arc's source state, which is the last one of its source unit, and its cost."""
    source_units, costs = np.array(arcs).T
    return first_states[source_units.astype(int) + 1] - 1, costs


# The search.


class _Block(NamedTuple):
    """A rectangle of the trellis, whose back-pointers are in memory at the same time."""

    frames: slice
    first_state: int
    end_state: int


def _find_state_path(
    hmm: _HMM, scores: Scores, final_arcs: Sequence[Arc], bands: Sequence[Band]
) -> ndarray | None:
    """Return the best path's HMM state in each frame, or None if no path reaches a final arc."""
    path_scores = np.full(len(hmm.columns), -np.inf)  # Of the best path into each state so far.
    path_scores[0] = 0.0

    def advance_through(block: _Block) -> ndarray:
        emissions = np.ascontiguousarray(scores[block.frames], np.float32)
        return _fill_trellis(hmm, emissions, path_scores, block.first_state, block.end_state)

    # The forward pass. Only the last block's back-pointers are left after it.
    blocks = list(_split_into_blocks(bands, hmm.first_states))
    scores_before_block = []
    for block in blocks:
        path_scores[: block.first_state] = -np.inf  # These paths have fallen behind the band.
        scores_before_block.append(path_scores[block.first_state : block.end_state].copy())
        back_pointers = advance_through(block)

    final_states, final_costs = _convert_arcs(final_arcs, hmm.first_states)
    state = final_states[(path_scores[final_states] - final_costs).argmax()]
    if not path_scores[state] > -np.inf:  # This form also refuses NaN.
        return None

    # The backward pass. `state` is where the best path is at the end of the block.
    state_path = np.empty(len(scores), np.int32)
    for block in reversed(blocks):
        initial_scores = scores_before_block.pop()
        if block is not blocks[-1]:
            # The states before the band still have -inf, as the later bands excluded them too.
            path_scores[block.first_state : block.end_state] = initial_scores
            # Arcs only lead forward, so the states after `state` cannot be on the path.
            back_pointers = advance_through(block._replace(end_state=state + 1))
        block_path = state_path[block.frames]  # A view, which `_trace_back` fills.
        state = _trace_back(hmm, back_pointers, block.first_state, state, block_path)
    return state_path


def _split_into_blocks(bands: Sequence[Band], first_states: ndarray) -> Iterator[_Block]:
    """Cut the frames of each band into blocks. The wider the band, the shorter are its blocks."""
    band_start = 0
    for band in bands:
        # A band that begins with unit 0 also needs state 0, which stands for START.
        first_state = first_states[band.first_unit] if band.first_unit > 0 else 0
        end_state = first_states[band.end_unit]
        band_width = max(end_state - first_state, 1)
        # With the 1, even a band that exceeds the limit gets one frame.
        block_length = 1 + min(_MAX_BLOCK_CELLS // band_width, _MAX_BLOCK_FRAMES)
        for block_start in range(band_start, band.end_frame, block_length):
            block_end = min(block_start + block_length, band.end_frame)
            yield _Block(slice(block_start, block_end), first_state, end_state)
        band_start = band.end_frame


@compiled()
def _fill_trellis(
    hmm: _HMM, emissions: ndarray, path_scores: ndarray, first_state: int, end_state: int
) -> ndarray:
    """Advance `path_scores` through one block's frames, in place, and return the back-pointers.

    The back-pointers are (frames + 1, states of the block). Row t is for the paths that have taken
    t of the block's frames, so row 0 has only the epsilons that are passed before the first frame.
    """
    back_pointers = np.zeros((len(emissions) + 1, end_state - first_state), np.uint8)
    is_epsilon = hmm.columns[first_state:end_state] == EPSILON
    epsilon_states: ndarray = first_state + np.nonzero(is_epsilon)[0]
    emitting_states = first_state + np.nonzero(~is_epsilon)[0]
    emitting_states_backwards = emitting_states[::-1].copy()

    for state in epsilon_states:
        score, pointer = _find_best_arc(hmm, path_scores, state, path_scores[state])
        path_scores[state] = score
        back_pointers[0, state - first_state] = pointer

    for frame in range(len(emissions)):
        # In backward order, a state's sources still hold their scores from the frame before.
        for state in emitting_states_backwards:
            score, pointer = _find_best_arc(hmm, path_scores, state, path_scores[state])
            path_scores[state] = score + emissions[frame, hmm.columns[state]]
            back_pointers[frame + 1, state - first_state] = pointer
        # An epsilon takes no time. So it reads this frame's scores, and it has no self-loop.
        for state in epsilon_states:
            score, pointer = _find_best_arc(hmm, path_scores, state, -np.inf)
            path_scores[state] = score
            back_pointers[frame + 1, state - first_state] = pointer
    return back_pointers


@compiled(inline=True)
def _find_best_arc(
    hmm: _HMM, path_scores: ndarray, state: int, staying_score: float
) -> tuple[float, int]:
    """Return the score and the back-pointer of the best way into a state: an arc, or staying."""
    best_score = staying_score
    pointer = _NO_ARC
    first_arc = hmm.first_arcs[state]
    for arc in range(first_arc, hmm.first_arcs[state + 1]):
        score = path_scores[hmm.arc_sources[arc]] - hmm.arc_costs[arc]
        pointer = arc - first_arc + 1 if score > best_score else pointer
        best_score = max(best_score, score)
    return best_score, pointer


@compiled()
def _trace_back(
    hmm: _HMM, back_pointers: ndarray, first_state: int, state: int, state_path: ndarray
) -> int:
    """Follow one block's back-pointers from `state`, and write each frame's state to `state_path`.

    Return the state in which the path was at the end of the block before.
    """
    row = len(state_path)
    while True:
        pointer = back_pointers[row, state - first_state]
        if row == 0 and pointer == _NO_ARC:
            return state
        if hmm.columns[state] != EPSILON:
            row -= 1
            state_path[row] = state
        if pointer != _NO_ARC:
            state = hmm.arc_sources[hmm.first_arcs[state] + pointer - 1]


# Between a value for each frame and a value for each run of frames, such as a phone.


def collapse_runs(frame_classes: ndarray) -> tuple[ndarray, ndarray]:
    """Return the class and the first frame of each run: [5, 5, 2] gives [5, 2] and [0, 2]."""
    start_frames = np.flatnonzero(np.diff(frame_classes, prepend=-1))
    return frame_classes[start_frames], start_frames


def expand_to_frames(
    run_values: Sequence[int] | ndarray, start_frames: ndarray, frame_count: int
) -> ndarray:
    """Repeat each run's value for all of its frames. This is the inverse of `collapse_runs`."""
    run_lengths = np.diff(start_frames, append=frame_count)
    return np.repeat(run_values, run_lengths, axis=0)


def mean_over_runs(frame_values: ndarray, start_frames: ndarray) -> ndarray:
    """Return the mean of `frame_values` in each run."""
    run_lengths = np.diff(start_frames, append=len(frame_values))
    return np.add.reduceat(frame_values, start_frames) / run_lengths
