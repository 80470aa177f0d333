"""The verdicts of pronunciation scoring: each phone's `error`, and each word's `correct`."""

import csv
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import SA1_TEXT
from praatio import textgrid

from speech.inference.mispronunciations import diagnose_phones, identify_heard_phones
from speech.inference.scorer import PhoneObservations
from speech.text.label_files import parse_timed_labels

SA1_WORDS = SA1_TEXT.split()

with_every_model = pytest.mark.parametrize(
    "model", ["english", "english2", "english_large"], indirect=True
)
with_scorers = pytest.mark.parametrize("model", ["english2", "english_large"], indirect=True)


@pytest.fixture
def model(request):
    return request.getfixturevalue(request.param)


def diagnose(observed, is_suspect, silence_column):
    heard_columns = identify_heard_phones(observed, silence_column)
    return diagnose_phones(observed, heard_columns, is_suspect, silence_column)


def list_errors(assessment, word_index):
    return [
        (phone.error, phone.expected, phone.heard)
        for phone in assessment.phones
        if phone.error and phone.word_index == word_index
    ]


@pytest.mark.parametrize(
    ("heard_column", "is_suspect", "error"),
    [
        (1, True, None),  # The expected phone, with an accent.
        (3, False, None),
        (3, True, "substitution"),
        (0, True, "deletion"),  # The previous phone.
        (2, True, "deletion"),  # The next phone.
        (4, False, "deletion"),  # Silence.
    ],
)
def test_the_error_follows_from_the_score_and_from_what_is_heard(heard_column, is_suspect, error):
    log_posteriors = np.eye(5)[[0, heard_column, 2]] - 1
    observed = PhoneObservations(np.arange(3), *np.zeros((3, 3)), log_posteriors, log_posteriors)
    errors = diagnose(observed, np.array([False, is_suspect, False]), silence_column=4)
    assert errors == [None, error, None]


@pytest.mark.parametrize(
    ("peak", "expected_peak", "error"),
    [(0.6, 0, "substitution"), (0.4, 0, "deletion"), (0.6, 0.7, "deletion")],
)
def test_a_short_clear_sound_is_not_outweighed_by_a_neighbour(peak, expected_peak, error):
    log_posteriors = np.eye(5)[[0, 2, 2]] - 1
    peaks = np.eye(5)[[0, 2, 2]]
    peaks[1, 3] = peak
    peaks[1, 1] = expected_peak
    observed = PhoneObservations(np.arange(3), *np.zeros((3, 3)), log_posteriors, peaks)
    assert diagnose(observed, np.ones(3, bool), silence_column=4) == [None, error, None]


def test_a_phone_after_a_pause_is_not_deleted_by_the_phone_before_the_pause():
    log_posteriors = np.eye(3)[[0, 0]] - 1
    pauses = np.array([0, 0.5])
    observed = PhoneObservations(
        np.arange(2), *np.zeros((2, 2)), pauses, log_posteriors, log_posteriors
    )
    assert diagnose(observed, np.ones(2, bool), silence_column=2) == [None, "substitution"]


def test_a_word_without_a_pronunciation_leaves_its_neighbours_correct(english2, sa1):
    assessment = english2.score(sa1, SA1_TEXT.replace("greasy", "Москва"))
    assert [word.correct for word in assessment.words[4:8]] == [True, True, False, True]


@with_every_model
def test_a_reader_may_stop_one_word_early(model, sa1):
    assessment = model.score(sa1, f"{SA1_TEXT} long")
    assert assessment.skipped == ["long"]
    assert not assessment.fits_badly


@with_scorers
def test_a_single_word_with_one_wrong_phone_is_not_correct(model, real_data):
    audio = real_data / "score-cases/one-word.flac"
    assert model.score(audio, "done").words[0].correct

    assessment = model.score(audio, "gun")
    (error,) = list_errors(assessment, 0)
    assert error in [("substitution", "G", "D"), ("substitution", "G", "DH")]
    assert not assessment.words[0].correct


@with_every_model
def test_a_pause_is_no_word(model, real_data):
    assessment = model.score(real_data / "score-cases/pause.flac", "who")
    assert (assessment.skipped, assessment.score, assessment.added) == (["who"], 0, [])
    assert list_errors(assessment, 0) == [("deletion", "HH", None), ("deletion", "UW", None)]
    assert not assessment.words[0].correct


@with_every_model
@pytest.mark.parametrize(
    ("spoken", "prompted", "error"),
    [("wash", "watt", ("substitution", "T", "SH")), ("suit", "fruit", None)],
)
def test_only_the_changed_word_gets_a_new_error(model, sa1, spoken, prompted, error):
    index = SA1_WORDS.index(spoken)
    assert model.score(sa1, SA1_TEXT).words[index].correct

    assessment = model.score(sa1, SA1_TEXT.replace(spoken, prompted))
    assert not assessment.words[index].correct
    assert error is None or list_errors(assessment, index) == [error]
    assert sum(not word.correct for word in assessment.words) <= 3


@with_scorers
def test_a_phone_that_was_left_out_is_a_deletion(model, sa1):
    assessment = model.score(sa1, SA1_TEXT.replace("water", "waters"))
    (error,) = list_errors(assessment, SA1_WORDS.index("water"))
    assert error[:2] == ("deletion", "Z")


@with_scorers
def test_a_phone_that_was_added_to_a_word_is_an_insertion(model, sa1):
    index = SA1_WORDS.index("greasy")
    assessment = model.score(
        sa1, SA1_TEXT.replace("greasy", "gree"), dictionary={"gree": "G R IY IY"}
    )
    assert list_errors(assessment, index) == [("insertion", None, "S")]
    assert not assessment.words[index].correct
    assert assessment.added == []


@with_every_model
@pytest.mark.parametrize(
    ("spoken", "prompted"), [("year", "month"), ("greasy", "hot"), ("dark suit", "blue hat")]
)
def test_a_wrong_word_covers_the_speech_in_its_place(model, sa1, spoken, prompted):
    first = SA1_WORDS.index(spoken.split()[0])
    last = SA1_WORDS.index(spoken.split()[-1])
    assessment = model.score(sa1, SA1_TEXT.replace(spoken, prompted))

    word_file = sa1.with_suffix(".wrd")
    true_words = parse_timed_labels(word_file.read_text(), word_file)
    assert assessment.words[first].start == pytest.approx(true_words[first].start, abs=0.1)
    assert assessment.words[last].end == pytest.approx(true_words[last].end, abs=0.1)
    assert not any(word.correct for word in assessment.words[first : last + 1])
    assert (assessment.skipped, assessment.added) == ([], [])


@with_scorers
def test_a_spoken_word_stays_when_an_unspoken_one_follows_it(model, sample_dev):
    for audio in {utterance.audio.with_stem("sa1") for utterance in sample_dev}:
        assessment = model.score(audio, SA1_TEXT.replace("your", "your lovely"))
        assert "your" not in assessment.skipped
        assert not assessment.words[3].correct


@pytest.mark.parametrize("model", ["english", "english2", "recognizer"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_any_prompt_gives_a_consistent_result(model, sa1, seed):
    rng = np.random.default_rng(seed)
    words = [word for word in SA1_WORDS if rng.random() < 0.8]
    for other_word in rng.choice(
        ["a", "the", "1905", "unquestionably", "gee", "[noise]"], 2 * seed
    ):
        words.insert(rng.integers(len(words) + 1), other_word)
    assessment = model.score(sa1, " ".join(words))

    for previous, phone in itertools.pairwise(assessment.phones):
        assert previous.end <= phone.start + 1e-9 or phone.start == phone.end
    for phone in assessment.phones:
        assert not phone.error or phone.score < 0.8
        assert not (phone.expected and phone.heard == "sil") or phone.error == "deletion"
        assert (phone.error == "insertion") == (phone.expected is None and phone.score is not None)
    for index, word in enumerate(assessment.words):
        assert word.correct == (not list_errors(assessment, index))
    for previous, word in itertools.pairwise(assessment.words):
        assert previous.end <= word.start
    assessment.save("a.TextGrid")
    assert textgrid.openTextgrid("a.TextGrid", False).getTier("words").entries


def test_the_verdicts_are_in_the_json_and_in_the_last_column_of_the_tables(english2, real_data):
    assessment = english2.score(real_data / "score-cases/one-word.flac", "gun")
    assessment.save("a.json")
    assessment.save("phones.csv")
    assessment.save("words.csv", level="words")

    result = json.loads(Path("a.json").read_text())
    errors = [phone["error"] for phone in result["phones"] if phone["expected"]]
    assert errors == ["substitution", None, None]
    assert result["words"][0]["correct"] is False
    heading, *rows = csv.reader(Path("phones.csv").read_text().splitlines())
    assert heading[-4:] == ["duration", "word_index", "syllable", "error"]
    assert [row[-1] or None for row in rows] == [phone["error"] for phone in result["phones"]]
    heading, row = csv.reader(Path("words.csv").read_text().splitlines())
    assert (heading[-1], row[-1]) == ("correct", "false")
    assert (
        "correct"
        not in english2.align(real_data / "score-cases/one-word.flac", "gun").to_dict()["words"][0]
    )


def test_the_words_of_an_utterance_that_fails_are_not_correct(speech, sa1):
    shutil.copy(sa1, "a.wav")
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("Ann", [(0, 0.05, 40 * "no "), (0.05, 2.8, SA1_TEXT)]))
    grid.save("a.TextGrid", "long_textgrid", includeBlankSpaces=True)
    speech("score", "english2", "a.wav", "--out", "out")

    verdicts = [word["correct"] for word in json.loads(Path("out/a.json").read_text())["words"]]
    assert not any(verdicts[:40])
    assert sum(verdicts[40:]) >= 9
