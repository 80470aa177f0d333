import itertools
from collections import defaultdict

import numpy as np
import pytest
from scipy.special import log_softmax

from speech.audio import FrameGrid
from speech.decoding.beam import beam_search
from speech.decoding.boundaries import refine_starts
from speech.decoding.forced import (
    EPSILON,
    START,
    Band,
    Unit,
    build_linear_graph,
    chain,
    force_align,
)
from speech.decoding.phone_counts import estimate_ngram
from speech.decoding.settings import DecoderSettings
from speech.decoding.viterbi import viterbi
from speech.heads.head import Targets
from speech.training.run_setup import create_head


def best_timing(scores, phones, min_frames, states):
    """The best score and first frames of `phones`, by trying every duration of every node."""
    columns = [column for phone in phones for column in chain(phone, min_frames[phone], states)]
    first_nodes = np.cumsum([0, *min_frames[list(phones)]])[:-1]
    best = (-np.inf, None)
    for cuts in itertools.combinations(range(1, len(scores)), len(columns) - 1):
        edges = np.array([0, *cuts, len(scores)])
        total = scores[np.arange(len(scores)), np.repeat(columns, np.diff(edges))].sum()
        best = max(best, (total, edges[first_nodes].tolist()), key=lambda item: item[0])
    return best


@pytest.mark.parametrize("seed", range(24))
def test_viterbi_equals_exhaustive_search(seed):
    rng, states = np.random.default_rng(seed), 1 + seed % 3
    scores = 2 * rng.standard_normal((6, 3 * states), np.float32)
    transitions, min_frames = rng.standard_normal((4, 4)), rng.integers(1, 4, 3)

    def total(phones):
        language = transitions[[3, *phones], [*phones, 3]].sum()
        return language + best_timing(scores, phones, min_frames, states)[0]

    every = (p for n in range(1, 7) for p in itertools.product(range(3), repeat=n))
    phones, starts = viterbi(scores, transitions, min_frames, states)
    assert total(phones) == pytest.approx(max(map(total, every)), abs=1e-4)
    assert starts[0] == 0 and (np.diff([*starts, 6]) >= min_frames[phones]).all()


def test_viterbi_takes_fewer_frames_than_any_minimum():
    phones, starts = viterbi(np.array([[0.0, 1.0]]), np.zeros((3, 3)), np.array([3, 3]), 1)
    assert (phones.tolist(), starts.tolist()) == ([1], [0])


@pytest.mark.parametrize("seed", range(24))
def test_beam_search_equals_exhaustive_search(seed):
    rng, order = np.random.default_rng(seed), 1 + seed % 3
    log_probs = log_softmax(1.5 * rng.standard_normal((5, 4)), axis=1)
    language = 0.5 * rng.standard_normal((4,) * order)
    mass = defaultdict(float)
    for path in itertools.product(range(4), repeat=5):
        labelling = tuple(label for label, _ in itertools.groupby(path) if label != 3)
        mass[labelling] += np.exp(log_probs[range(5), path].sum())

    def total(labelling):
        padded = (*[3] * (order - 1), *labelling, 3)
        grams = (padded[i : i + order] for i in range(len(labelling) + 1))
        return np.log(mass[labelling]) + sum(language[gram] for gram in grams)

    assert tuple(beam_search(log_probs, language, 400, prune=np.inf)) == max(mass, key=total)


@pytest.mark.parametrize("seed", range(12))
def test_forced_alignment_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    scores, min_frames = rng.standard_normal((9, 8), np.float32), rng.integers(1, 3, 4)
    # 0, then 1 or 2, then perhaps 3 at a cost.
    units = [Unit(0, [(START, 0)]), Unit(1, [(0, 0)]), Unit(2, [(0, 0)])]
    units += [Unit(EPSILON, [(1, 0.3), (2, 0.3)]), Unit(3, [(3, 0.4)])]
    timings = {
        p: best_timing(scores, p, min_frames, 2) for p in ((0, 1), (0, 2), (0, 1, 3), (0, 2, 3))
    }
    best = max(timings, key=lambda p: timings[p][0] - 0.7 * (3 in p))
    # Bands that leave out nothing make it search in blocks, as for a long recording.
    for bands in ([], [Band(end, 0, 5) for end in (1, 4, 9)]):
        path, starts, _ = force_align(
            scores, units, [(1, 0), (2, 0), (4, 0)], [min_frames], 2, bands
        )
        assert (tuple(units[unit].phone for unit in path), starts.tolist()) == (
            best,
            timings[best][1],
        )
    assert force_align(scores, *build_linear_graph([0] * 10), [min_frames], 2) is None


def test_ngrams_are_witten_bell():
    bigram = np.exp(estimate_ngram([np.array([0, 1]), np.array([0, 0])], phones=2, order=2))
    unigram = (np.array([3, 1, 2]) + 1) / (6 + 3)
    np.testing.assert_allclose(bigram[2], np.add([2, 0, 0], unigram) / 3, rtol=1e-6)
    np.testing.assert_allclose(
        np.exp(estimate_ngram([np.array([0, 1])], 5, 3)).sum(-1), 1, rtol=1e-6
    )


def decoder(loss, **changes):
    targets = [Targets(np.array([0, 1]), np.array([0, 800, 960]))]
    head, settings = create_head(loss), DecoderSettings(**changes)
    counts = head.count(targets, FrameGrid(160, 0), settings)
    return head.decoder_class(settings.kind).untuned(head, counts, settings)


def test_durations_come_from_the_labels_only_with_a_frame_loss():
    assert decoder({}).counts.min_frames[:3].tolist() == [5, 1, 1]
    assert decoder({"kind": "ctc"}).counts.min_frames.max() == 1


def test_greedy_decoding():
    ctc = decoder({"kind": "ctc", "phones": 39}, kind="greedy")
    log_probs = log_softmax(9 * np.eye(40)[[39, 4, 4, 39, 4, 7, 39]], axis=1)
    assert ctc.phones(log_probs).tolist() == ctc.decode(log_probs)[0].tolist() == [4, 4, 7]
    frame = decoder({"phones": 39, "states": 2}, kind="greedy")
    phones, starts = frame.decode(log_softmax(9 * np.eye(78)[[8, 9, 2, 3, 3]], axis=1))
    assert (phones.tolist(), starts.tolist()) == ([4, 1], [0, 2])


def test_ctc_blank_frames_continue_the_phone_before():
    ctc = decoder({"kind": "ctc", "phones": 39})
    log_probs = log_softmax(15 * np.eye(40)[[39, 4, 39, 39, 39, 39, 7, 39]], axis=1)
    assert ctc.head.posteriors(log_probs).argmax(1).tolist()[1:] == [4] * 5 + [7] * 2


def test_tuning_finds_the_minimum_and_keeps_a_fixed_weight():
    def errors(candidate):
        return (candidate.lm_weight - 4) ** 2 + (candidate.insertion_penalty + 3) ** 2

    free, fixed = (
        decoder({}).tuned(errors),
        decoder({}, lm_weight=1.0).tuned(errors),
    )
    assert (free.lm_weight, free.insertion_penalty, fixed.lm_weight) == (4, -3, 1)


def test_a_boundary_moves_into_the_frame_that_is_shared():
    posteriors = np.array([[1, 0], [1, 0], [0.3, 0.7], [0, 1]])
    np.testing.assert_allclose(
        refine_starts(posteriors, np.array([0, 1]), np.array([0, 2])), [0, 2.3]
    )
