"""The logic on which the figures of benchmarks/ rest, against values worked out by hand."""

import importlib
import math
from collections import Counter
from dataclasses import fields, replace

import numpy as np
import pytest
from conftest import PROJECT
from torch import nn

from benchmarks import conditions, fit_costs, measuring
from benchmarks.__main__ import count_operations_per_frame
from benchmarks.adaptation import build_word_tier
from benchmarks.alignment import (
    ScoredCase,
    generate_edited_cases,
    judge_alignment,
    print_counts,
    read_cases,
)
from benchmarks.cases import Case, Span
from benchmarks.edits import EDITS
from benchmarks.fit_scorer import choose_threshold, swap_one_phone
from benchmarks.inference import measure_close_share, measure_doubted_shares
from benchmarks.mispronunciations import assess, list_expected_phones
from benchmarks.misreadings import cut_single_words, draw_misreading, list_pronunciations
from benchmarks.word_boundaries import measure_boundary_errors
from speech import get_networks
from speech.audio import SAMPLE_RATE
from speech.data.corpora.formats.speechocean import RatedWord
from speech.decoding.costs import Costs
from speech.errors import SpeechError
from speech.inference.acoustic_model import ModelSource
from speech.inference.results import Alignment, Doubt, Word
from speech.text.arpabet import VOWELS
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon

THREE_WORDS = Case(
    np.zeros(4 * SAMPLE_RATE),
    [Interval(0.5, 1.0, "one"), Interval(1.0, 2.0, "two"), Interval(3.0, 3.5, "three")],
)
TRUE_TIMES = [(0.5, 1.0), (1.0, 2.0), (3.0, 3.5)]


def list_times(case):
    return [(word.start, word.end) for word in case.words]


def judge_times(case, word_times, doubts=()):
    """Judge an alignment with these times of words and doubts."""
    alignment = Alignment(
        words=[Word("word", start, end, confidence=1) for start, end in word_times],
        doubtful=[Doubt(start, end, "a reason") for start, end in doubts],
        phones=[],
        duration=case.duration,
    )
    return judge_alignment(case, alignment)


# How an alignment is judged


def test_a_boundary_counts_up_to_exactly_its_tolerance():
    # The errors are 20 and 0 ms, 21 and 50 ms, and 51 and 200 ms.
    counts = judge_times(THREE_WORDS, [(0.52, 1.0), (1.021, 2.05), (3.051, 3.7)])
    assert counts == Counter(cases=1, boundaries=6, within_20_ms=2, within_50_ms=4)


@pytest.mark.parametrize(("doubt", "lost_words_in_doubt"), [((1.5, 1.7), 1), ((1.0, 1.5), 0)])
def test_a_word_that_is_far_off_is_lost_and_its_middle_may_be_in_a_doubt(
    doubt, lost_words_in_doubt
):
    counts = judge_times(THREE_WORDS, [(0.5, 1.0), (1.0, 2.21), (3.0, 3.5)], [doubt])
    assert counts["lost_words"] == 1
    assert counts["cases_with_lost_word"] == 1
    assert counts["lost_words_in_doubt"] == lost_words_in_doubt


def test_a_spoken_word_that_is_skipped_is_lost_and_has_no_right_boundary():
    counts = judge_times(THREE_WORDS, [(0.5, 0.5), (1.0, 1.0), (3.0, 3.5)])
    assert counts == Counter(
        cases=1, cases_with_lost_word=1, lost_words=2, boundaries=6, within_20_ms=2, within_50_ms=2
    )


@pytest.mark.parametrize(("extra_times", "lost_words"), [((2.9, 2.9), 0), ((2.0, 2.1), 1)])
def test_a_word_that_was_not_spoken_is_lost_only_if_it_gets_a_duration(extra_times, lost_words):
    case = THREE_WORDS.replace_words(2, 2, ["extra"])
    counts = judge_times(case, [(0.5, 1.0), (1.0, 2.0), extra_times, (3.0, 3.5)])
    assert counts["lost_words"] == lost_words
    assert counts["boundaries"] == 6


@pytest.mark.parametrize(
    ("doubts", "reported", "false_alarms"),
    [
        ([], 0, 0),
        ([(2.04, 2.5)], 1, 0),
        ([(2.1, 2.5)], 0, 0),
        ([(2.3, 2.5)], 0, 1),
        ([(0.0, 0.1), (1.2, 1.3), (1.5, 1.6), (2.3, 2.5)], 1, 1),
        ([(3.8, 4.0)], 0, 0),
    ],
)
def test_a_doubt_is_judged_by_its_distance_from_the_edit(doubts, reported, false_alarms):
    case = replace(THREE_WORDS, mistakes=[Span(1.0, 2.0)], unusual_spans=[Span(3.9, 4.0)])
    counts = judge_times(case, TRUE_TIMES, doubts)
    assert counts["mistakes"] == 1
    assert counts["reported"] == reported
    assert counts["false_alarms"] == false_alarms


def test_an_alignment_with_another_number_of_words_has_one_lost_word():
    assert judge_times(THREE_WORDS, TRUE_TIMES[:2]) == Counter(
        cases=1, boundaries=6, lost_words=1, cases_with_lost_word=1
    )


def test_the_tables_last_row_pools_the_noisy_and_disfluent_edits(capsys):
    counts_by_edit = {name: Counter() for name in EDITS}
    counts_by_edit["Hum"].update(cases=9, boundaries=90)
    counts_by_edit["A stutter"].update(
        cases=1, boundaries=2, within_50_ms=2, mistakes=2, reported=1
    )
    counts_by_edit["Room"].update(
        cases=3, boundaries=6, within_20_ms=3, within_50_ms=4, false_alarms=2
    )
    counts_by_edit["Room"].update(cases_with_lost_word=1, lost_words=2, lost_words_in_doubt=1)
    print_counts(counts_by_edit)
    last_row = capsys.readouterr().out.strip().splitlines()[-1]
    assert last_row == "| All noisy or disfluent cases | 37.5 | 75.0 | 25 | 1 of 2 | 50 | 50 |"


def test_boundary_errors_ignore_extra_words_and_count_a_missing_word_as_missed():
    aligned_words = [Word("<sil>", 0, 0.52, 1), Word("one", 0.52, 0.9, 1), Word("three", 3, 3.6, 1)]
    errors = measure_boundary_errors(THREE_WORDS.words, aligned_words)
    assert errors.tolist() == [[0.02, 0.1], [math.inf, math.inf], [0, 0.1]]


def test_a_word_in_another_round_of_a_list_is_not_close():
    true_words = [Interval(0.0, 1.0, "heed"), Interval(5.0, 6.0, "heed")]
    assert measure_close_share(true_words, [(0.04, 1.06), (0.0, 1.0)]) == 0.25


def test_a_doubt_is_divided_among_the_sentences_that_it_covers():
    doubts = [{"start": 1, "end": 3}, {"start": 4, "end": 6}]
    shares = measure_doubted_shares(doubts, boundaries=np.array([0.0, 2.0, 6.0, 7.0]))
    assert shares.tolist() == [0.5, 0.75, 0]


# The true times of edited cases


@pytest.mark.parametrize(
    ("start", "end", "new_seconds", "expected_times"),
    [
        pytest.param(1, 1, 0.5, [(0.5, 1), (1.5, 2.5), (3.5, 4)], id="between two words"),
        pytest.param(1.25, 1.5, 1, [(0.5, 1), (1, 2.75), (3.75, 4.25)], id="inside a word"),
        pytest.param(1, 2, 0, [(0.5, 1), (1, 1), (2, 2.5)], id="a whole word"),
    ],
)
def test_replacing_audio_moves_the_words(start, end, new_seconds, expected_times):
    case = THREE_WORDS.replace_audio(start, end, np.ones(round(new_seconds * SAMPLE_RATE)))
    assert list_times(case) == expected_times
    assert case.duration == 4 - (end - start) + new_seconds


def test_an_appended_case_is_delayed_and_mixed_in_the_overlap():
    case = replace(THREE_WORDS, samples=np.ones(4 * SAMPLE_RATE))
    joined = case.append(case, overlap=1)
    assert list_times(joined) == [*TRUE_TIMES, (3.5, 4), (4, 5), (6, 6.5)]
    assert joined.samples[::SAMPLE_RATE].tolist() == [1, 1, 1, 2, 1, 1, 1]


def test_replaced_words_become_a_mistake():
    case = THREE_WORDS.replace_words(1, 3, ["other"])
    assert case.words == [Interval(0.5, 1.0, "one"), Interval(1.0, 1.0, "other")]
    assert case.mistakes == [Span(1.0, 3.5)]


SENTENCES = [
    "purple elephants rarely travel",
    "seven tigers wander slowly",
    "little children gather flowers",
    "yellow candles flicker softly",
]
TONE_HZ_BY_WORD = {word: 400 + 150 * i for i, word in enumerate(" ".join(SENTENCES).split())}


@pytest.fixture(scope="module")
def tone_cases():
    """Cases in which each word is a tone of its own pitch, so the audio shows where it is."""
    tone_times = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    cases = []
    for index, sentence in enumerate(SENTENCES):
        case = Case(np.zeros(SAMPLE_RATE // 2), [], speaker=f"speaker {index % 2}")
        for word in sentence.split():
            tone = np.sin(2 * np.pi * TONE_HZ_BY_WORD[word] * tone_times)
            case = case.append(Case(tone, [Interval(0, 0.5, word)]))
        case = case.append(Case(np.zeros(SAMPLE_RATE // 2), []))
        cases.append(replace(case, vowels=case.words))
    return cases


def measure_tone(samples, frequency):
    """Return the amplitude of one frequency in a waveform."""
    phases = 2 * np.pi * frequency * np.arange(len(samples)) / SAMPLE_RATE
    return 2 * abs(np.mean(samples * np.exp(1j * phases)))


# These edits change the level of a word's tone, or how it begins and ends.
BLURRING_EDITS = [
    "Speech 1.2 to 1.5 times as fast",
    "A level change of 15 to 35 dB",
    "Telephone",
    "Room",
]


@pytest.mark.parametrize("edit_name", [name for name in EDITS if name not in BLURRING_EDITS])
def test_after_an_edit_each_spoken_word_is_at_its_true_times(tone_cases, edit_name, monkeypatch):
    # This replaces the phase vocoder, which is slow to start. No word's boundary depends on it.
    monkeypatch.setattr(conditions, "change_tempo", lambda samples, rate: samples)
    for case in generate_edited_cases(tone_cases, edit_name, count=2, seed=0):
        for start, end, label in case.words:
            if end == start or label == "uh":
                continue
            frequency = TONE_HZ_BY_WORD[label.split()[-1].strip("()")]
            beginning = case.get_samples(start, start + 0.02)
            ending = case.get_samples(end - 0.02, end)
            for samples in (beginning, ending):
                assert measure_tone(samples, frequency) == pytest.approx(1, abs=0.3), label


def test_pink_noise_is_10_db_below_the_speech(tone_cases):
    samples = tone_cases[0].samples
    noise = conditions.add_pink_noise(samples) - samples
    assert samples.var() / noise.var() == pytest.approx(10)


@pytest.mark.parametrize("simulate", [conditions.simulate_telephone, conditions.simulate_room])
def test_a_simulated_channel_does_not_delay_the_speech(simulate):
    click = np.zeros(SAMPLE_RATE)
    click[1000] = 1
    assert simulate(click).argmax() == 1000


def test_a_phone_that_two_words_share_goes_to_the_second():
    words = build_word_tier([Interval(0, 0.4, "gas"), Interval(0.3, 0.9, "station")])
    assert [(word.start, word.end) for word in words] == [(0, 0.3), (0.3, 0.9)]


# Fitting


def test_the_loss_of_a_case_adds_its_kinds_of_error():
    counts = Counter(
        lost_words=2,
        lost_words_in_doubt=1,
        cases_with_lost_word=1,
        false_alarms=1,
        boundaries=10,
        within_20_ms=6,
    )
    assert fit_costs.compute_loss(counts) == pytest.approx(1 + 0.5 + 1 + 4 * 0.05)
    assert fit_costs.compute_loss(Counter(mistakes=5)) == 2


def test_the_descent_finds_a_minimum_and_keeps_the_unfitted_costs():
    assert set(fit_costs.UNFITTED_COSTS) <= {field.name for field in fields(Costs)}

    def measure_loss(costs):
        return abs(costs.gap - 45) + abs(costs.pause - 1) + abs(costs.variant - 8)

    initial_costs = Costs(gap=10, pause=4, variant=1)
    fitted_costs = fit_costs.fit_by_coordinate_descent(initial_costs, measure_loss, [2, 1.1])
    assert fitted_costs == Costs(gap=44, pause=1, variant=1)


@pytest.mark.parametrize("seed", range(4))
def test_only_the_swapped_phone_of_a_prompt_has_a_score(seed):
    word = RatedWord.model_validate({"text": "WE", "phones": "W IY", "phones-accuracy": [2, 2]})
    (new_word,) = swap_one_phone([word], np.random.default_rng(seed))
    (position,) = np.flatnonzero(np.array(new_word.phones) != word.phones)
    assert new_word.scores[position] == 0
    assert math.isnan(new_word.scores[1 - position])
    assert [phone in VOWELS for phone in new_word.phones] == [False, True]
    assert word.scores == [2, 2]


def test_the_threshold_marks_at_most_the_given_share_of_right_phones(real_data):
    model = ModelSource("english2").load()
    cases = read_cases(real_data / "timit-sample", ["dev"], model)[:6]
    threshold = choose_threshold(model, model.scorer, cases, marked_percent=2)

    def measure_marked_percent(threshold):
        model.scorer["threshold"] = np.array(threshold)
        assessments = [assess(ScoredCase(model, case), case.labels, Lexicon()) for case in cases]
        phones = [phone for result in assessments for phone in list_expected_phones(result)]
        return 100 * np.mean([phone.error is not None for phone in phones])

    assert measure_marked_percent(threshold) <= 2 < measure_marked_percent(threshold + 0.01)

    with pytest.raises(SpeechError, match="Raise --marked"):
        choose_threshold(model, model.scorer, cases, marked_percent=-1)


# Misreadings


@pytest.mark.parametrize("error", ["substitution", "deletion", "insertion"])
@pytest.mark.parametrize("seed", range(10))
def test_a_misreading_differs_from_the_speech_in_exactly_the_named_phone(error, seed):
    words = ["the", "black", "cats", "unquestionably", "qqq"]
    prompt, index, position, spoken_phone = draw_misreading(
        words, error, np.random.default_rng(seed)
    )
    assert [old != new for old, new in zip(words, prompt, strict=True)].count(True) == 1

    (expected,) = set(list_pronunciations(prompt[index]))
    assert expected not in list_pronunciations(words[index])
    corrected = list(expected)
    end = position if error == "insertion" else position + 1
    corrected[position:end] = [spoken_phone] if spoken_phone else []
    assert tuple(corrected) == list_pronunciations(words[index])[0]
    if error == "substitution":
        assert (expected[position] in VOWELS) == (spoken_phone in VOWELS)


def test_single_words_are_cut_at_their_times_between_two_pauses():
    case = replace(THREE_WORDS, samples=np.arange(4 * SAMPLE_RATE, dtype=float))
    single_words = cut_single_words([case], 5, np.random.default_rng(0))
    assert sorted(word.labels for word in single_words) == [["one"], ["three"]]  # "two" is short.
    for single_word in single_words:
        ((start, end, label),) = single_word.words
        original = case.words[case.labels.index(label)]
        assert (start, single_word.duration - end) == pytest.approx((0.25, 0.25))
        assert np.array_equal(single_word.get_samples(start, end), case.get_samples(*original[:2]))


# Speed


def test_tasks_take_turns_and_their_warm_up_is_not_counted(monkeypatch):
    durations = iter([100, 100, 1, 10, 2, 20, 9, 90])
    elapsed = []
    monkeypatch.setattr(measuring.time, "perf_counter", lambda: sum(elapsed))

    def advance_clock():
        elapsed.append(next(durations))

    tasks = {"first": advance_clock, "second": advance_clock}
    assert measuring.time_in_turn(tasks, measuring.CPU, repeats=3) == {"first": 2, "second": 20}


def test_a_weight_is_six_operations_for_each_use():
    assert count_operations_per_frame(nn.Linear(3, 5)) == 6 * 15

    network = get_networks("mgru", is_cuda=False, num_layers=1, hidden_size=4)
    input_weights = 40 * 2 * 4
    recurrent_weights = 4 * 2 * 4  # Each of the two directions uses them.
    output_weights = 2 * 4 * 61
    weight_uses = input_weights + 2 * recurrent_weights + output_weights
    assert count_operations_per_frame(network) == 6 * weight_uses


def test_every_module_imports_and_is_on_the_map():
    package_map = importlib.import_module("benchmarks").__doc__
    for path in (PROJECT / "benchmarks").glob("[a-z]*.py"):
        importlib.import_module(f"benchmarks.{path.stem}")
        assert f" {path.name} " in package_map
