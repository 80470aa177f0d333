"""Pronunciation scores: plain goodness of pronunciation, the trained scorer, and the outputs."""

import csv
import json
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
from conftest import SA1_TEXT
from praatio import textgrid

from benchmarks.fit_scorer import Example, fit_scorer
from speech.audio import SAMPLE_RATE
from speech.inference.scorer import PhoneObservations, predict
from speech.text.arpabet import remove_stress
from speech.text.front_end import Tokenizer
from speech.text.lexicon import Lexicon

DARK_INDEX = SA1_TEXT.split().index("dark")


@pytest.fixture
def sa1(real_data):
    """A real recording of SA1_TEXT, copied to a.wav."""
    return Path(shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "a.wav"))


def test_without_a_scorer_a_phone_gets_its_goodness_of_pronunciation(english, sa1):
    assessment = english.score(sa1, SA1_TEXT)
    posteriors, labels, times = english.posteriorgram(sa1)

    expected_phones = [phone for phone in assessment.phones if phone.expected]
    for phone in expected_phones:
        is_in_phone = (phone.start < times) & (times < phone.end)
        mean_log_posteriors = np.log(posteriors[is_in_phone] + 1e-4).mean(axis=0)
        goodness = mean_log_posteriors[labels.index(phone.expected)] - mean_log_posteriors.max()
        assert phone.heard == labels[mean_log_posteriors.argmax()]
        assert phone.score == pytest.approx(np.exp(goodness), abs=1e-4)


def test_a_word_and_a_recording_get_the_mean_score_of_their_phones(english, sa1):
    assessment = english.score(sa1, SA1_TEXT)

    expected_phones = [phone for phone in assessment.phones if phone.expected]
    assert assessment.score == pytest.approx(np.mean([phone.score for phone in expected_phones]))
    scores_in_word = [phone.score for phone in expected_phones if phone.word_index == DARK_INDEX]
    assert assessment.words[DARK_INDEX].score == pytest.approx(np.mean(scores_in_word))


@pytest.mark.parametrize("model_name", ["english", "english2"])
def test_a_wrong_phone_scores_lowest_and_the_spoken_phone_is_named(request, sa1, model_name):
    recognizer = request.getfixturevalue(model_name)
    assessment = recognizer.score(sa1, SA1_TEXT.replace("wash", "wall"))

    expected_phones = [phone for phone in assessment.phones if phone.expected]
    worst_phone = min(expected_phones, key=lambda phone: phone.score)
    wrong_word = assessment.words[worst_phone.word_index]
    assert wrong_word.text == "wall"
    assert worst_phone.score < 0.6 < assessment.score
    assert "SH" in [phone.heard for phone in assessment.phones if phone.start > wrong_word.start]


@pytest.mark.slow
def test_skipped_and_added_words_are_named_and_every_phone_is_listed(speech, sa1):
    prompt = SA1_TEXT.replace("greasy ", "").replace("year", "year yesterday morning")
    Path("a.txt").write_text(prompt)
    for output_format in ("json", "csv", "textgrid"):
        speech("score", "english", sa1, "--out", "out", "--format", output_format)
    result = json.loads(Path("out/a.json").read_text())
    phones = result["phones"]

    assert result["skipped"] == ["yesterday", "morning"]
    assert result["words"][-1]["score"] == 0
    (added,) = result["added"]
    assert added["word"].startswith("gre")
    assert added["heard"].startswith("G R IY")

    # Each word has the phones of one of its pronunciations, and the words are in order.
    for word_index, token in enumerate(Tokenizer(Lexicon()).tokenize(prompt)):
        pronunciations = token.readings[0][0]
        word_phones = [phone["expected"] for phone in phones if phone["word_index"] == word_index]
        assert word_phones in [list(map(remove_stress, option)) for option in pronunciations]
    expected_phones = [phone for phone in phones if phone["expected"]]
    word_indices = [phone["word_index"] for phone in expected_phones]
    assert word_indices == sorted(word_indices)

    skipped_phone = expected_phones[-1]
    assert (skipped_phone["heard"], skipped_phone["score"]) == (None, 0)
    silence = phones[0]
    assert (silence["expected"], silence["score"]) == (None, None)

    rows = csv.DictReader(Path("out/a.csv").read_text().splitlines())
    assert [row["expected"] or None for row in rows] == [phone["expected"] for phone in phones]
    tier_names = textgrid.openTextgrid("out/a.TextGrid", False).tierNames
    assert tier_names == ("words", "phones", "heard", "scores", "doubtful")


def test_a_users_model_scores_the_speakers_of_a_textgrid(speech, trained_run, test_split):
    layouts.as_long_textgrids(Path("class"), test_split)
    dictionary = layouts.write_dictionary("words.dict", test_split)

    speech("score", trained_run, "class/session0.flac", "--out", "out", "--dictionary", dictionary)

    result = json.loads(Path("out/session0.json").read_text())
    assert result["score"] > 0.6
    assert len(result["speakers"]) == 2


def test_in_silence_every_word_is_skipped(recognizer, test_split):
    dictionary = layouts.write_dictionary("words.dict", test_split)
    prompt = layouts.text_of(test_split[0])

    silence = np.zeros(2 * SAMPLE_RATE)
    assessment = recognizer.score(silence, prompt, SAMPLE_RATE, dictionary=dictionary)

    assert assessment.score == 0
    assert assessment.skipped == prompt.split()


def generate_scored_prompt(rng):
    """Return four words of three phones, and the scores of listeners who judge only label 0."""
    phone_count = 12
    label_count = 3
    expected_columns = rng.integers(label_count, size=phone_count)
    log_posteriors = rng.uniform(-5, 0, (phone_count, label_count))
    observed = PhoneObservations(
        expected_columns=expected_columns,
        word_indices=np.arange(phone_count) // 3,
        durations=np.full(phone_count, 0.1),
        pauses=np.zeros(phone_count),
        mean_log_posteriors=log_posteriors,
        peak_posteriors=np.exp(log_posteriors),
    )
    return Example(observed, np.where(expected_columns == 0, np.exp(observed.goodness), 1.0))


@pytest.mark.slow
def test_a_fitted_scorer_agrees_with_listeners_better_than_plain_goodness():
    rng = np.random.default_rng(0)
    fitted_scorer = fit_scorer([generate_scored_prompt(rng) for _ in range(500)])
    test_prompts = [generate_scored_prompt(rng) for _ in range(30)]
    listener_scores = np.concatenate([prompt.targets for prompt in test_prompts])

    def correlate_with_listeners(scorer):
        predictions = np.concatenate(
            [predict(prompt.observations, scorer).scores for prompt in test_prompts]
        )
        return np.corrcoef(predictions, listener_scores)[0, 1]

    assert correlate_with_listeners(fitted_scorer) > 0.85
    assert correlate_with_listeners({}) < 0.85


def test_a_scorer_from_format_version_3_reads_the_columns_that_it_was_trained_on():
    observed, *_ = generate_scored_prompt(np.random.default_rng(0))
    feature_count = 59 + 2 * 3  # That version's last columns were the 3 mean log posteriors.
    scorer = {
        "mean": np.zeros(feature_count),
        "deviation": np.ones(feature_count),
        "first": -np.eye(feature_count)[None, :, -1:],
        "first_bias": np.zeros((1, 1, 1)),
        "last": np.ones((1, 1, 1)),
        "last_bias": np.zeros((1, 1, 1)),
    }
    sigmoid_of_last_column = 1 / (1 + np.exp(observed.mean_log_posteriors[:, -1]))
    assert predict(observed, scorer).scores == pytest.approx(sigmoid_of_last_column)
