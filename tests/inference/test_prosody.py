"""Stress and syllables in alignments, and measuring the vowels of a TextGrid with new-fave.

new-fave is a tool that measures formants. It needs other versions of some libraries than this
project does. Install it in a separate virtual environment, and set SPEECH_TEST_FAVE to its
`fave-extract` program, or put that on PATH.
"""

import csv
import json
import os
import shutil
import subprocess
from pathlib import Path

import layouts
import pytest
from conftest import PROJECT, SA1_TEXT
from praatio import textgrid

GREASY_INDEX = SA1_TEXT.split().index("greasy")
WATER_INDEX = SA1_TEXT.split().index("water")


@pytest.fixture
def sa1(real_data):
    """A real recording of SA1_TEXT, copied to sa1.wav, with its transcript beside it."""
    shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "sa1.wav")
    Path("sa1.txt").write_text(SA1_TEXT)
    return Path("sa1.wav")


@pytest.fixture
def fave_extract():
    """new-fave's program. If SPEECH_TEST_FAVE names a missing file, the test fails."""
    if os.environ.get("SPEECH_TEST_FAVE"):
        return PROJECT / os.environ["SPEECH_TEST_FAVE"]
    return shutil.which("fave-extract") or pytest.skip("needs new-fave: set SPEECH_TEST_FAVE")


def sum_durations(intervals):
    return sum(interval["end"] - interval["start"] for interval in intervals)


def test_json_has_each_phones_word_each_vowels_stress_and_the_syllables(speech, sa1):
    speech("align", "english", sa1, "--out", "out", "--format", "json", "--syllables")
    result = json.loads(Path("out/sa1.json").read_text())

    greasy_phones = [phone for phone in result["phones"] if phone["word_index"] == GREASY_INDEX]
    assert [phone["phone"] for phone in greasy_phones] == ["G", "R", "IY", "S", "IY"]
    assert [phone.get("stress") for phone in greasy_phones] == [None, None, 1, None, 0]
    for phone in result["phones"]:
        assert (phone["word_index"] is None) == (phone["phone"] == "sil")

    water = result["words"][WATER_INDEX]
    first, second = (item for item in result["syllables"] if item["word_index"] == WATER_INDEX)
    assert (first["phones"], first["stress"]) == ("W AO", 1)
    assert (second["phones"], second["stress"]) == ("T ER", 0)
    assert (first["start"], second["end"]) == (water["start"], water["end"])


@pytest.mark.parametrize(
    ("dictionary_entry", "phone_set", "expected_labels"),
    [
        ("other AH1", None, "W AO1 T ER0"),
        ("other AH1", "ipa", "w ˈɔ t ɚ"),
        ("water W AA2 T ER1", None, "W AA2 T ER1"),
        ("water ˌw ɑ t ˈɝ", None, "W AA2 T ER1"),
        ("water w ˌɑ ˈ t ɝ", "ipa", "w ˌɑ t ˈɝ"),
        ("water w ɑ t ɝ", None, "W AA T ER"),
    ],
)
def test_stress_is_written_as_the_dictionary_has_it(
    english, sa1, dictionary_entry, phone_set, expected_labels
):
    Path("user.dict").write_text(dictionary_entry, encoding="utf-8")
    alignment = english.align(sa1, SA1_TEXT, dictionary="user.dict", phones=phone_set, stress=True)
    labels = [phone.phone for phone in alignment.phones if phone.word_index == WATER_INDEX]
    assert " ".join(labels) == expected_labels


@pytest.mark.slow
def test_each_speakers_phones_and_syllables_lie_in_their_words(speech, trained_run, test_split):
    layouts.as_long_textgrids(Path("talk"), test_split)
    dictionary = layouts.write_dictionary("words.dict", test_split)
    options = ["--out", "out", "--dictionary", dictionary, "--syllables"]
    for output_format in ("json", "textgrid"):
        speech("align", trained_run, "talk/session0.flac", "--format", output_format, *options)

    result = json.loads(Path("out/session0.json").read_text())
    for tiers in (result, *result["speakers"].values()):
        for interval in tiers["phones"] + tiers["syllables"]:
            if interval["word_index"] is not None:
                word = tiers["words"][interval["word_index"]]
                assert word["start"] <= interval["start"] < interval["end"] <= word["end"]
        # The syllables cover the words completely, so they include the closures.
        word_seconds = sum_durations(tiers["words"])
        assert word_seconds == pytest.approx(sum_durations(tiers["syllables"]))
        assert word_seconds > 1

    tier_names = textgrid.openTextgrid("out/session0.TextGrid", False).tierNames[:6]
    tier_kinds = [name.rpartition(" - ")[2] for name in tier_names]
    assert tier_kinds == ["words", "phones", "words", "phones", "syllables", "syllables"]


def test_with_stress_a_textgrid_leaves_pauses_empty(speech, sa1):
    speech("align", "english", sa1, "--out", "grids", "--stress")
    grid = textgrid.openTextgrid("grids/sa1.TextGrid", includeEmptyIntervals=False)
    assert [interval.label for interval in grid.getTier("phones").entries[:2]] == ["SH", "IY1"]


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["english", "english2"])
def test_new_fave_measures_the_vowels(speech, sa1, fave_extract, model_name):
    speech("align", model_name, sa1, "--out", "grids", "--stress")

    arguments = ["audio-textgrid", sa1, "grids/sa1.TextGrid", "--destination", "vowels"]
    subprocess.run([fave_extract, *arguments], check=True)

    vowels = list(csv.DictReader(Path("vowels/sa1_points.csv").read_text().splitlines()))
    assert len(vowels) >= 10
    assert {vowel["stress"] for vowel in vowels} == {"0", "1"}
    # The first formant is much lower in the close vowel of "suit" than in that of "wash".
    # Both are well over 50 ms long. new-fave omits shorter vowels.
    f1_hz = {vowel["word"]: float(vowel["F1"]) for vowel in vowels if vowel["stress"] == "1"}
    assert f1_hz["suit"] + 150 < f1_hz["wash"]
