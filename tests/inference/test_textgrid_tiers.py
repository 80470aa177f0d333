"""Aligning a TextGrid: which tiers are taken for the transcript, and that the others are kept."""

import shutil
import subprocess
from pathlib import Path

import layouts
import pytest
from praatio import textgrid

from speech.text.label_files import Interval
from speech.text.transcript_tiers import find_named_tiers, guess_transcript_tiers


def make_tiers(names):
    """Return a labelled tier for each name. A name in brackets gets an empty one."""
    return {name.strip("()"): [Interval(0, 1, "" if "(" in name else "a")] for name in names}


@pytest.mark.parametrize(
    ("names", "for_words", "for_phones"),
    [
        (["utterance", "notes"], ["utterance"], ["utterance"]),
        (["Anmerkung", "Text"], ["Text"], ["Anmerkung", "Text"]),
        (["Ann", "Ann_Notes", "Antone", "ToBI tones"], ["Ann", "Antone"], ["Ann", "Antone"]),
        (["sentence", "words", "phones"], ["words"], ["phones"]),
        (["sentence", "phones"], ["sentence"], ["phones"]),
        (["Ann", "(words)", "(phones)", "(text)"], ["Ann"], ["Ann"]),
        (["A - words", "B - words", "doubtful"], ["A - words", "B - words"], None),
        (["Ann", "phones"], ["Ann"], ["phones"]),
        (["text", "text 2", "2"], ["text", "text 2"], ["text", "text 2", "2"]),
        (["notes"], [], []),
    ],
)
def test_the_transcript_tiers_are_guessed_by_their_names(names, for_words, for_phones):
    for wants_words, expected in [(True, for_words), (False, for_phones or for_words)]:
        tiers = guess_transcript_tiers(make_tiers(names), wants_words)
        assert [tier.name for tier in tiers] == expected


@pytest.mark.parametrize(
    ("wanted", "wants_words", "expected"),
    [
        (["NOTES", "absent"], True, [("notes", "notes", "utterance")]),
        (["text"], True, [("text", "", "utterance")]),
        (["ipa"], False, [("A - ipa", "A", "phone"), ("B - ipa", "B", "phone")]),
        (["A - words"], True, [("A - words", "A", "word")]),
        (["text", "ortho"], True, [("text", "text", "utterance"), ("ortho", "ortho", "utterance")]),
    ],
)
def test_named_tiers_are_found_with_their_speakers(wanted, wants_words, expected):
    tiers = make_tiers(["notes", "text", "ortho", "A - ipa", "B - ipa", "A - words"])
    assert find_named_tiers(tiers, wanted, wants_words) == expected


@pytest.fixture
def align(speech, trained_run, test_split):
    """Write a.wav, and a.TextGrid with several tiers. Return a function that aligns them."""
    utterance = test_split[0]
    shutil.copy(utterance.audio, "a.wav")
    seconds = utterance.sample_count / 16000
    notes = [(0, 0.2, 'a "creak"\nin \\ef'), (0.2, 0.3, ""), (0.3, 0.5, "")]
    grid = textgrid.Textgrid(0, seconds + 1)
    for tier in [
        textgrid.PointTier("tones", [(0.25, "H*"), (seconds + 0.5, "L%")], 0, seconds + 1),
        textgrid.IntervalTier("Ann", [(0, seconds, layouts.text_of(utterance))], 0, seconds + 1),
        textgrid.IntervalTier("notes", notes, 0, seconds + 1),
        textgrid.IntervalTier("phones", [], 0, seconds + 1),
    ]:
        grid.addTier(tier)
    grid.save("a.TextGrid", "short_textgrid", includeBlankSpaces=True)
    options = ["--dictionary", layouts.write_dictionary("words.dict", test_split), "--out", "out"]

    def run(*arguments, fails=False):
        return speech("align", trained_run, "a.wav", *options, *arguments, fails=fails).err

    return run


def open_grid(path):
    return textgrid.openTextgrid(path, includeEmptyIntervals=True)


def test_the_tiers_that_were_not_aligned_are_copied_unchanged(align):
    assert "from the tier 'Ann', and not from 'tones', 'notes', 'phones'." in align()
    original, result = open_grid("a.TextGrid"), open_grid("out/a.TextGrid")
    assert result.tierNames == (
        "Ann - words",
        "Ann - phones",
        "tones",
        "notes",
        "phones (original)",
    )
    for name in ("tones", "notes"):
        assert result.getTier(name).entries == original.getTier(name).entries


@pytest.mark.skipif(not shutil.which("praat"), reason="Praat is not installed")
def test_praat_reads_the_copied_tiers(align):
    align()
    script = ['Read from file: "out/a.TextGrid"', "tone$ = Get label of point: 3, 2"]
    script += ["count = Get number of intervals: 4", 'writeInfoLine: tone$, " ", count']
    Path("read.praat").write_text("\n".join(script))
    output = subprocess.run(["praat", "--run", "read.praat"], capture_output=True, text=True)
    assert output.stdout == "L% 4\n", output.stderr


def test_the_tier_option_chooses_the_tiers_and_the_textgrid(align):
    Path("a.txt").write_text("another transcript")
    log = align("--tier", "ann", "--tier", "Bo")
    assert "a.TextGrid is its transcript, and not a.txt." in log
    assert "Ann - words" in open_grid("out/a.TextGrid").tierNames
    assert "no interval tier Bo, only Ann, notes, phones." in align("--tier", "Bo", fails=True)
    assert "the intervals of 'phones' are empty" in align("--tier", "phones", fails=True)
    Path("a.TextGrid").unlink()
    assert "--tier does not apply" in align("--tier", "Ann")


def test_a_result_that_is_aligned_again_keeps_every_copy(align):
    align()
    shutil.copy("out/a.TextGrid", "a.TextGrid")
    align()
    copies = {"tones", "notes", "phones (original)", "Ann - phones (original)"}
    assert copies < set(open_grid("out/a.TextGrid").tierNames)
    shutil.copy("out/a.TextGrid", "a.TextGrid")
    align()
    assert "Ann - phones (original 2)" in open_grid("out/a.TextGrid").tierNames
