import csv
import json
import shutil
import subprocess
from pathlib import Path

import layouts
import pytest
from praatio import textgrid

from speech.text.lexicon import Lexicon
from speech.text.syllables import find_syllable_starts, is_nucleus, learn_onsets

SA1 = "She had your dark suit in greasy wash water all year"


@pytest.fixture
def sa1(real_data):
    shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "sa1.wav")
    Path("sa1.txt").write_text(SA1)
    return Path("sa1.wav")


def divided(phones, onsets):
    nuclei = [at for at, phone in enumerate(phones) if is_nucleus(phone)]
    starts = find_syllable_starts(phones, nuclei, onsets)
    return " ".join(f". {p}" if at in starts[1:] else p for at, p in enumerate(phones))


def test_english_is_divided_by_the_onsets_that_its_words_have():
    lexicon = Lexicon()
    for word, right in {
        "extra": "EH1 K . S T R AH0",
        "singer": "S IH1 NG . ER0",
        "atlas": "AE1 T . L AH0 S",
        "pizza": "P IY1 T . S AH0",
        "computer": "K AH0 M . P Y UW1 . T ER0",
        "chaos": "K EY1 . AA0 S",
        "hmm": "HH M",
    }.items():
        assert divided(lexicon.pronounce(word)[0][1][0], lexicon.onsets) == right


def test_another_language_has_its_own_onsets():
    onsets = learn_onsets(map(str.split, ["t l a", "s a", "t y", "v r̩ x"]))
    assert divided("a t l y s t r̩ v r̩ i̯".split(), onsets) == "a . t l y s . t r̩ . v r̩ i̯"


def test_every_phone_names_its_word_and_every_vowel_its_stress(speech, sa1):
    speech("align", "english", sa1, "--out", "out", "--format", "json", "--syllables")
    found = json.loads(Path("out/sa1.json").read_text())
    greasy = [(p["phone"], p.get("stress")) for p in found["phones"] if p["word_index"] == 6]
    assert greasy == [("G", None), ("R", None), ("IY", 1), ("S", None), ("IY", 0)]
    assert all((p["word_index"] is None) == (p["phone"] == "sil") for p in found["phones"])
    water, own = found["words"][8], [s for s in found["syllables"] if s["word_index"] == 8]
    assert [(s["phones"], s["stress"]) for s in own] == [("W AO", 1), ("T ER", 0)]
    assert (own[0]["start"], own[1]["end"]) == (water["start"], water["end"])


@pytest.mark.parametrize(
    ("entry", "phones", "right"),
    [
        ("", None, "W AO1 T ER0"),
        ("", "ipa", "w ˈɔ t ɚ"),
        ("water W AA2 T ER1", None, "W AA2 T ER1"),
        ("water ˌw ɑ t ˈɝ", None, "W AA2 T ER1"),
        ("water w ˌɑ ˈ t ɝ", "ipa", "w ˌɑ t ˈɝ"),
        ("water w ɑ t ɝ", None, "W AA T ER"),
    ],
)
def test_stress_is_written_as_the_dictionary_has_it(english, sa1, entry, phones, right):
    Path("own.dict").write_text(entry or "other AH1", encoding="utf-8")
    found = english.align(sa1, SA1, dictionary="own.dict", phones=phones, stress=True)
    assert " ".join(phone.phone for phone in found.phones if phone.word_index == 8) == right


@pytest.mark.slow
def test_speakers_keep_their_words_and_closures_their_syllables(speech, trained_run, test_split):
    layouts.as_long_textgrids(Path("talk"), test_split)
    options = "--dictionary", layouts.write_dictionary("words.dict", test_split), "--syllables"
    for form in ("json", "textgrid"):
        speech(
            "align", trained_run, "talk/session0.flac", "--out", "out", "--format", form, *options
        )
    found = json.loads(Path("out/session0.json").read_text())
    for own in (found, *found["speakers"].values()):
        inside = [
            item for item in own["phones"] + own["syllables"] if item["word_index"] is not None
        ]
        for item in inside:
            word = own["words"][item["word_index"]]
            assert word["start"] <= item["start"] < item["end"] <= word["end"]
        covered = [sum(i["end"] - i["start"] for i in own[tier]) for tier in ("words", "syllables")]
        assert covered[0] == pytest.approx(covered[1]) and covered[0] > 1
    names = textgrid.openTextgrid("out/session0.TextGrid", False).tierNames[:6]
    kinds = [name.rpartition(" - ")[2] for name in names]
    assert kinds == ["words", "phones", "words", "phones", "syllables", "syllables"]


def test_stress_leaves_pauses_empty_and_new_fave_measures_the_vowels(speech, sa1):
    speech("align", "english", sa1, "--out", "grids", "--stress")
    tier = textgrid.openTextgrid("grids/sa1.TextGrid", False).getTier("phones")
    assert [entry.label for entry in tier.entries[:2]] == ["SH", "IY1"]
    if not shutil.which("fave-extract"):
        pytest.skip("needs new-fave")
    command = "fave-extract audio-textgrid sa1.wav grids/sa1.TextGrid --destination vowels"
    subprocess.run(command.split(), check=True, capture_output=True)
    rows = list(csv.DictReader(Path("vowels/sa1_points.csv").read_text().splitlines()))
    assert len(rows) >= 10 and {row["stress"] for row in rows} == {"0", "1"}
    first = {row["word"]: float(row["F1"]) for row in rows if row["stress"] == "1"}
    assert first["greasy"] + 150 < first["wash"]
