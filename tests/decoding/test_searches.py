"""Viterbi search, CTC beam search and forced alignment, against a search of every possibility."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from scipy.special import log_softmax

from speech.decoding import forced
from speech.decoding.beam import beam_search
from speech.decoding.forced import (
    EPSILON,
    START,
    Band,
    Unit,
    build_linear_graph,
    force_align,
    list_state_columns,
)
from speech.decoding.viterbi import viterbi
from speech.errors import AlignmentError

PHONE_COUNT = 3
EDGE = PHONE_COUNT  # An n-gram's symbol for the start and the end of an utterance.
BLANK = PHONE_COUNT


def find_best_timing(scores, phones, min_frames, columns_per_phone):
    """Return the best score of `phones` and their first frames, by trying all state durations."""
    columns = []
    first_states = []
    for phone in phones:
        first_states.append(len(columns))
        columns += list_state_columns(phone, min_frames[phone], columns_per_phone)

    frame_count = len(scores)
    best_score = -np.inf
    best_starts = None
    for inner_edges in itertools.combinations(range(1, frame_count), len(columns) - 1):
        state_edges = np.array([0, *inner_edges, frame_count])
        frame_columns = np.repeat(columns, np.diff(state_edges))
        score = scores[np.arange(frame_count), frame_columns].sum()
        if score > best_score:
            best_score = score
            best_starts = state_edges[first_states].tolist()
    return best_score, best_starts


def score_with_ngram(ngram, phones):
    """Return the sum of the n-gram's scores over an utterance, from its start to its end."""
    order = ngram.ndim
    padded = (EDGE,) * (order - 1) + tuple(phones) + (EDGE,)
    return sum(ngram[padded[first : first + order]] for first in range(len(phones) + 1))


@pytest.mark.parametrize("seed", range(24))
def test_viterbi_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    columns_per_phone = 1 + seed % 3
    frame_count = 6
    scores = 2 * rng.standard_normal((frame_count, PHONE_COUNT * columns_per_phone), np.float32)
    bigram = rng.standard_normal((PHONE_COUNT + 1, PHONE_COUNT + 1))
    min_frames = rng.integers(1, 4, PHONE_COUNT)

    def score_sequence(phones):
        acoustic_score, _ = find_best_timing(scores, phones, min_frames, columns_per_phone)
        return acoustic_score + score_with_ngram(bigram, phones)

    best_score = max(
        score_sequence(phones)
        for length in range(1, frame_count + 1)
        for phones in itertools.product(range(PHONE_COUNT), repeat=length)
    )
    phones, start_frames = viterbi(scores, bigram, min_frames, columns_per_phone)
    assert score_sequence(phones) == pytest.approx(best_score, abs=1e-4)
    assert start_frames[0] == 0
    durations = np.diff(start_frames, append=frame_count)
    assert (durations >= min_frames[phones]).all()


def test_viterbi_decodes_an_utterance_that_is_shorter_than_every_minimum_duration():
    one_frame = np.array([[0.0, 1.0]])
    phones, start_frames = viterbi(
        one_frame, np.zeros((3, 3)), np.array([3, 3]), columns_per_phone=1
    )
    assert phones.tolist() == [1]
    assert start_frames.tolist() == [0]


@pytest.mark.parametrize("seed", range(24))
def test_an_unpruned_beam_search_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    order = 1 + seed % 3
    frame_count = 5
    log_probs = log_softmax(1.5 * rng.standard_normal((frame_count, PHONE_COUNT + 1)), axis=1)
    ngram = 0.5 * rng.standard_normal((PHONE_COUNT + 1,) * order)

    ctc_probabilities = defaultdict(float)
    for path in itertools.product(range(PHONE_COUNT + 1), repeat=frame_count):
        phones = tuple(label for label, _ in itertools.groupby(path) if label != BLANK)
        ctc_probabilities[phones] += np.exp(log_probs[range(frame_count), path].sum())

    def score_sequence(phones):
        return np.log(ctc_probabilities[phones]) + score_with_ngram(ngram, phones)

    phones = beam_search(log_probs, ngram, beam_size=400, phone_margin=np.inf)
    assert tuple(phones) == max(ctc_probabilities, key=score_sequence)


# Phone 0, then phone 1 or 2, and then optionally phone 3, which costs 0.3 + 0.4 nats.
UNITS = [
    Unit(0, [(START, 0)]),
    Unit(1, [(0, 0)]),
    Unit(2, [(0, 0)]),
    Unit(EPSILON, [(1, 0.3), (2, 0.3)]),
    Unit(3, [(3, 0.4)]),
]
FINAL_ARCS = [(1, 0), (2, 0), (4, 0)]
COST_BY_SEQUENCE = {(0, 1): 0, (0, 2): 0, (0, 1, 3): 0.7, (0, 2, 3): 0.7}
# These leave out no unit, but they divide the search into blocks, as for a long recording.
FULL_BANDS = [Band(end, 0, len(UNITS)) for end in (1, 4, 9)]


@pytest.mark.parametrize("bands", [[], FULL_BANDS], ids=["whole", "in blocks"])
@pytest.mark.parametrize("seed", range(12))
def test_forced_alignment_equals_exhaustive_search(seed, bands):
    rng = np.random.default_rng(seed)
    columns_per_phone = 2
    scores = rng.standard_normal((9, 4 * columns_per_phone), np.float32)
    min_frames = rng.integers(1, 3, 4)

    def score_sequence(phones):
        acoustic_score, _ = find_best_timing(scores, phones, min_frames, columns_per_phone)
        return acoustic_score - COST_BY_SEQUENCE[phones]

    best_phones = max(COST_BY_SEQUENCE, key=score_sequence)
    _, best_starts = find_best_timing(scores, best_phones, min_frames, columns_per_phone)
    path = force_align(scores, UNITS, FINAL_ARCS, [min_frames], columns_per_phone, bands)
    assert tuple(UNITS[unit].phone for unit in path.units) == best_phones
    assert path.starts.tolist() == best_starts


def test_forced_alignment_uses_the_first_minimum_durations_that_fit():
    scores = np.tile([0.0, -1.0], (9, 1))  # Phone 1 should be as short as it may be.
    min_frames_to_try = [np.full(2, frames) for frames in (5, 3, 1)]
    path = force_align(scores, *build_linear_graph([0, 1]), min_frames_to_try, columns_per_phone=1)
    assert path.starts.tolist() == [0, 6]


def test_forced_alignment_has_no_path_for_more_phones_than_frames():
    units, final_arcs = build_linear_graph([0] * 10)
    scores = np.zeros((9, 2))
    assert force_align(scores, units, final_arcs, [np.ones(1, int)], columns_per_phone=2) is None


def test_a_band_keeps_the_path_out_of_the_units_beyond_it():
    scores = np.tile([-1.0, 0.0], (9, 1))  # Phone 1 should start as early as it may.
    bands = [
        Band(end_frame=4, first_unit=0, end_unit=1),
        Band(end_frame=9, first_unit=0, end_unit=2),
    ]
    path = force_align(scores, *build_linear_graph([0, 1]), [np.ones(2, int)], 1, bands)
    assert path.starts.tolist() == [0, 4]


class WatchedScores:
    """Scores that remember the length of the longest slice that was read."""

    def __init__(self, scores):
        self.scores = scores
        self.longest_read = 0

    def __len__(self):
        return len(self.scores)

    def __getitem__(self, frames):
        block = self.scores[frames]
        self.longest_read = max(self.longest_read, len(block))
        return block


def test_a_trellis_that_exceeds_the_memory_limit_gives_the_same_path_in_blocks(monkeypatch):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((500, PHONE_COUNT))
    units, final_arcs = build_linear_graph(rng.integers(0, PHONE_COUNT, 50))
    min_frames_to_try = [np.full(PHONE_COUNT, 2)]  # That makes 101 HMM states, with START's.
    whole_path = force_align(scores, units, final_arcs, min_frames_to_try, columns_per_phone=1)

    monkeypatch.setattr(forced, "_MAX_BLOCK_CELLS", 101 * 19)  # A block has one frame more.
    watched_scores = WatchedScores(scores)
    block_path = force_align(
        watched_scores, units, final_arcs, min_frames_to_try, columns_per_phone=1
    )
    assert watched_scores.longest_read == 20
    assert block_path.starts.tolist() == whole_path.starts.tolist()


def test_more_arcs_than_a_back_pointer_can_count_are_refused():
    units = [Unit(0, [(START, 0.0)] * 256)]
    with pytest.raises(AlignmentError, match="too many pronunciations"):
        force_align(np.zeros((1, 1)), units, [(0, 0.0)], [np.ones(1, int)], columns_per_phone=1)
