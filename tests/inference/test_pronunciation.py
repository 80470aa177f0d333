import csv
import json
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
from praatio import textgrid

from benchmarks.fit_scorer import fit
from speech.inference.scorer import Observed, scores
from speech.text.arpabet import remove_stress
from speech.text.lexicon import Lexicon

SA1 = "She had your dark suit in greasy wash water all year"


@pytest.fixture
def sa1(real_data):
    return Path(shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "a.wav"))


def test_plain_goodness_is_the_ratio_of_mean_log_posteriors(english, sa1):
    found, (posteriors, labels, times) = english.score(sa1, SA1), english.posteriorgram(sa1)
    expected = [phone for phone in found.phones if phone.expected]
    for phone in expected:
        means = np.log(posteriors[(phone.start < times) & (times < phone.end)] + 1e-4).mean(0)
        assert phone.heard == labels[means.argmax()]
        right = np.exp(means[labels.index(phone.expected)] - means.max())
        assert phone.score == pytest.approx(right, abs=1e-4)
    assert found.score == pytest.approx(np.mean([phone.score for phone in expected]))
    assert found.words[3].score == pytest.approx(
        np.mean([p.score for p in expected if p.word_index == 3])
    )


@pytest.mark.parametrize("model", ["english", "english2"])
def test_a_wrong_phone_scores_lowest_and_names_what_was_heard(request, sa1, model):
    found = request.getfixturevalue(model).score(sa1, SA1.replace("wash", "wall"))
    worst = min((phone for phone in found.phones if phone.expected), key=lambda phone: phone.score)
    assert found.words[worst.word_index].text == "wall" and worst.score < 0.6 < found.score
    assert "SH" in [phone.heard for phone in found.phones if phone.start > found.words[7].start]


@pytest.mark.slow
def test_skipped_and_added_words_are_named_and_every_phone_is_there(speech, sa1):
    prompt = SA1.replace("greasy ", "").replace("year", "year yesterday morning")
    Path("a.txt").write_text(prompt)
    for form in ("json", "csv", "textgrid"):
        speech("score", "english", sa1, "--out", "out", "--format", form)
    found = json.loads(Path("out/a.json").read_text())
    assert found["skipped"] == ["yesterday", "morning"] and found["words"][-1]["score"] == 0
    (added,) = found["added"]
    assert added["word"].startswith("gre") and added["heard"].startswith("G R IY")
    for index, (_, ways) in enumerate(Lexicon().pronounce(prompt)):
        own = [p["expected"] for p in found["phones"] if p["word_index"] == index]
        assert own in [[*map(remove_stress, way)] for way in ways]
    expected = [phone for phone in found["phones"] if phone["expected"]]
    assert [p["word_index"] for p in expected] == sorted(p["word_index"] for p in expected)
    assert (expected[-1]["heard"], expected[-1]["score"]) == (None, 0)
    assert (found["phones"][0]["expected"], found["phones"][0]["score"]) == (None, None)
    rows = list(csv.DictReader(Path("out/a.csv").read_text().splitlines()))
    assert [row["expected"] or None for row in rows] == [p["expected"] for p in found["phones"]]
    tiers = textgrid.openTextgrid("out/a.TextGrid", False).tierNames
    assert tiers == ("words", "phones", "heard", "scores", "doubtful")


def test_any_model_scores_speakers_in_a_textgrid_and_silence(
    speech, recognizer, trained_run, test_split
):
    layouts.as_long_textgrids(Path("class"), test_split)
    dictionary = layouts.write_dictionary("words.dict", test_split)
    speech("score", trained_run, "class/session0.flac", "--out", "out", "--dictionary", dictionary)
    found = json.loads(Path("out/session0.json").read_text())
    assert found["score"] > 0.6 and len(found["speakers"]) == 2
    text = layouts.text_of(test_split[0])
    silent = recognizer.score(np.zeros(32_000), text, 16000, dictionary=dictionary)
    assert (silent.score, silent.skipped) == (0, text.split())


@pytest.mark.slow
def test_a_fitted_scorer_learns_what_the_listeners_mind():
    rng = np.random.default_rng(0)

    def example():
        """These listeners mind only the first of three phones."""
        expected, table = rng.integers(3, size=12), rng.uniform(-5, 0, (12, 3))
        own = Observed(
            expected, np.arange(12) // 3, np.full(12, 0.1), np.zeros(12), table, np.exp(table)
        )
        return own, np.where(expected == 0, np.exp(own.goodness), 1.0)

    scorer, unseen = fit([example() for _ in range(500)]), [example() for _ in range(30)]
    right = np.concatenate([own for _, own in unseen])
    learnt, plain = (np.concatenate([scores(o, own) for o, _ in unseen]) for own in (scorer, {}))
    assert np.corrcoef(learnt, right)[0, 1] > 0.85 > np.corrcoef(plain, right)[0, 1]
