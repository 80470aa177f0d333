"""Which phone sequences the alignment graph allows for a transcript, and what each one costs."""

import math

import numpy as np
import pytest

from speech.decoding.costs import STRICT_COSTS, Costs
from speech.decoding.forced import EPSILON, START, force_align
from speech.decoding.graph import build_phone_graph, build_word_graph
from speech.text.front_end import Token
from speech.text.phone_sets import NOISE, build_inventory
from speech.text.timit import timit_inventory

COSTS = Costs()
LETTERS = build_inventory("abcx")


def make_token(*pronunciations, non_speech=None):
    """Return a token of one word. Each pronunciation is its phones, with spaces between them."""
    word = [tuple(pronunciation.split()) for pronunciation in pronunciations]
    return Token("word", [[word]], non_speech=non_speech)


def build_letter_graph(letters, costs=COSTS):
    """Return the graph of a transcript in which each letter is a word of one phone."""
    return build_word_graph([make_token(letter) for letter in letters], LETTERS, costs)


def find_cost(graph, spoken):
    """Return the cost of the cheapest path that speaks these labels, or infinity if none does."""
    class_names = [*graph.inventory.phones, "PAUSE", "GAP", "UNREADABLE"]
    labels = spoken.split()
    # The lowest cost of a path that ends in a unit, and has spoken a number of the labels.
    lowest_costs = {(START, 0): 0.0}

    def find_cost_through(arcs, label_count):
        return min(lowest_costs.get((unit, label_count), math.inf) + cost for unit, cost in arcs)

    for index, unit in enumerate(graph.units):
        for count in range(len(labels) + 1):
            if unit.phone == EPSILON:
                lowest_costs[index, count] = find_cost_through(unit.incoming_arcs, count)
            elif count > 0 and class_names[unit.phone] == labels[count - 1]:
                lowest_costs[index, count] = find_cost_through(unit.incoming_arcs, count - 1)
    return find_cost_through(graph.final_arcs, len(labels))


@pytest.mark.parametrize(
    ("spoken", "cost"),
    [
        ("a b c", 0),
        ("sil a b c sil", 0),
        ("a PAUSE b c", COSTS.pause),
        ("a GAP b c", COSTS.gap),
        ("GAP a b c GAP", 2 * COSTS.edge_gap),
        ("a c", COSTS.skip_start + COSTS.skip_per_token),
        ("a GAP c", COSTS.gap + COSTS.skip_start + COSTS.skip_per_token),
        ("b a c", math.inf),
    ],
)
def test_each_deviation_from_the_transcript_has_its_cost(spoken, cost):
    assert find_cost(build_letter_graph("abc"), spoken) == cost


@pytest.mark.parametrize(("word_count", "cost"), [(1, 30), (2, 35), (15, 100), (40, 100)])
def test_a_run_of_skipped_words_costs_25_and_5_for_each_up_to_100(word_count, cost):
    unspoken_words = "x" * word_count
    assert find_cost(build_letter_graph(f"a{unspoken_words}b"), "a b") == cost
    assert find_cost(build_letter_graph(f"{unspoken_words}ab"), "a b") == 25
    assert find_cost(build_letter_graph(f"ab{unspoken_words}"), "a b") == 25


def test_strict_costs_allow_silence_but_no_gap_and_no_skip():
    graph = build_letter_graph("abc", STRICT_COSTS)
    assert find_cost(graph, "a sil b c") == STRICT_COSTS.pause
    for spoken in ("a c", "b c", "a b", "a GAP b c", "GAP a b c"):
        assert find_cost(graph, spoken) == math.inf


def test_a_strict_graph_has_no_path_through_a_token_without_a_reading():
    tokens = [make_token("a"), Token("&", []), make_token("b")]
    graph = build_word_graph(tokens, LETTERS, STRICT_COSTS)
    scores = np.zeros((10, len(LETTERS)))
    min_frames_to_try = [np.ones(len(LETTERS), int)]
    assert (
        force_align(scores, graph.units, graph.final_arcs, min_frames_to_try, columns_per_phone=1)
        is None
    )


def test_only_the_first_pronunciation_is_free():
    graph = build_word_graph([make_token("a", "b", "c")], LETTERS, COSTS)
    assert find_cost(graph, "a") == 0
    assert find_cost(graph, "b") == COSTS.alternative_reading
    assert find_cost(graph, "c") == COSTS.alternative_reading


def test_a_reading_may_pause_between_its_words_and_leave_out_an_optional_one():
    optional_b = [("b",), ()]
    long_reading = [[("a",)], optional_b, [("c",)]]
    short_reading = [[("x",)]]
    graph = build_word_graph([Token("101", [long_reading, short_reading])], LETTERS, STRICT_COSTS)
    assert find_cost(graph, "a b c") == 0
    assert find_cost(graph, "a c") == 0
    assert find_cost(graph, "a PAUSE c") == COSTS.pause
    assert find_cost(graph, "x") == COSTS.alternative_reading
    assert find_cost(graph, "b c") == math.inf


@pytest.mark.parametrize("costs", [COSTS, STRICT_COSTS])
def test_a_non_speech_annotation_is_skipped_for_nothing_or_paid_for_once(costs):
    # The graph only compares annotations with each other, so their text can stand for them.
    annotation_token = make_token("x", non_speech="[x x]")
    tokens = [make_token("a"), annotation_token, annotation_token, make_token("b")]
    graph = build_word_graph(tokens, LETTERS, costs)
    assert find_cost(graph, "a b") == 0
    assert find_cost(graph, "a x x b") == costs.spoken_annotation


def test_a_word_without_a_pronunciation_takes_any_speech():
    graph = build_word_graph([make_token("a"), make_token(NOISE)], LETTERS, COSTS)
    assert find_cost(graph, "a UNREADABLE") == 0


@pytest.mark.parametrize(
    ("pronunciation", "spoken", "cost"),
    [
        ("s iy t", "s iy tcl t", 0),
        ("s iy t", "s iy t", 0),
        ("s iy t", "s iy tcl", 0),
        ("s iy t", "s iy dx", COSTS.variant),
        ("s iy t", "s iy tcl dx", math.inf),
        ("s iy t", "s q iy t", math.inf),
        ("iy t", "q iy t", COSTS.variant),
        ("s ah0 n", "s ax n", 0),
        ("s ah0 n", "s en", COSTS.variant),
        ("ah0 n", "q en", 2 * COSTS.variant),
        ("s ah0 t", "s t", math.inf),
    ],
)
def test_a_word_may_be_spoken_as_timits_transcribers_write_it(pronunciation, spoken, cost):
    graph = build_word_graph([make_token(pronunciation)], timit_inventory(), STRICT_COSTS)
    assert find_cost(graph, spoken) == cost


def test_each_unit_of_a_word_knows_its_dictionary_phone():
    inventory = timit_inventory()
    graph = build_word_graph([make_token("p l")], inventory, STRICT_COSTS)
    origin_by_label = {
        inventory.phones[graph.units[unit].phone]: origin
        for unit, origin in graph.origin_by_unit.items()
    }
    dictionary_phones = {
        label: origin.dictionary_phone for label, origin in origin_by_label.items()
    }
    assert dictionary_phones == {"pcl": "p", "p": "p", "l": "l", "el": "l"}
    assert [label for label, origin in origin_by_label.items() if origin.is_closure] == ["pcl"]
    assert [label for label, origin in origin_by_label.items() if origin.is_nucleus] == ["el"]


@pytest.mark.parametrize(
    ("labels", "spoken", "cost"),
    [
        ("a b", "sil a b sil", 0),
        ("a b", "GAP a b", COSTS.edge_gap),
        ("a b", "a GAP b", math.inf),
        ("a b", "a", math.inf),
        ("a sil b", "a sil GAP b", COSTS.gap),
        ("sil a sil", "GAP sil a sil GAP", 2 * COSTS.gap),
        ("sil a sil", "sil sil a sil", math.inf),
    ],
)
def test_a_phone_transcript_allows_other_sound_only_at_edges_and_pauses(labels, spoken, cost):
    graph = build_phone_graph(labels.split(), LETTERS, COSTS)
    assert find_cost(graph, spoken) == cost
