"""Reading TextGrids. Where possible, the result is compared with that of Praat or praatio."""

import itertools
import os
import shutil
import string
import subprocess
from pathlib import Path

import pytest
from praatio import textgrid

from speech.errors import CorpusError
from speech.text.textgrid import decode_trigraphs, read_textgrid

needs_praat = pytest.mark.skipif(
    not shutil.which("praat") and not os.environ.get("CI"), reason="needs praat"
)


def run_praat(script):
    """Run a Praat script, and return what it prints."""
    Path("script.praat").write_text(script, encoding="utf-8")
    command = ["praat", "--no-pref-files", "--run", "script.praat"]
    return subprocess.check_output(command, encoding="utf-8")


def write_short_textgrid(intervals_text, interval_count=1):
    """Write a TextGrid with the tier `words`, whose intervals start in line 5."""
    path = Path("a.TextGrid")
    path.write_text(
        'File type = "ooTextFile"\n'
        'Object class = "TextGrid"\n'
        "-1 1 <exists> 1\n"
        f'"IntervalTier" "words" -1 1 {interval_count}\n'
        f"{intervals_text}\n"
    )
    return path


@pytest.mark.slow
@needs_praat
@pytest.mark.parametrize("form", ["text", "short text", "chronological text"])
@pytest.mark.parametrize("vowel", [r"\ef", "ɛ"])  # Praat writes the second in UTF-16.
def test_every_text_form_that_praat_saves_is_read(form, vowel):
    run_praat(f'''
        Create TextGrid: -0.5, 2, "bell a b", "bell"
        Insert point: 1, 0.3, "ding ""3"""
        Set tier name: 2, "Ann" + newline$ + "Lee"
        Insert boundary: 2, 0.00005
        Insert boundary: 2, 1
        Set interval text: 2, 1, "say ""b{vowel}d"" ! 50\\% "
        Set interval text: 2, 2, "item [2]:" + newline$ + "intervals: size = 9" + newline$ + """"
        Set interval text: 3, 1, "r\\ <exists> ""IntervalTier"""
        Save as {form} file: "a.TextGrid"
    ''')
    assert read_textgrid(Path("a.TextGrid")) == {
        "Ann Lee": [
            (-0.5, 5e-05, 'say "bɛd" ! 50%'),
            (5e-05, 1, 'item [2]:\nintervals: size = 9\n"'),
            (1, 2, ""),
        ],
        "b": [(-0.5, 2, 'r\\ <exists> "IntervalTier"')],
    }


@pytest.mark.slow
@needs_praat
def test_comments_are_ignored_as_praat_ignores_them():
    intervals_text = '! 3 "no"\n-1 +2.5E-1 "a!" ! 4\nfrom 0.25 until 1 x1 "b"'
    path = write_short_textgrid(intervals_text, interval_count=2)
    intervals_in_praat = run_praat("""
        Read from file: "a.TextGrid"
        for i to 2
            start = Get start time of interval: 1, i
            label$ = Get label of interval: 1, i
            appendInfoLine: start, " ", label$
        endfor
    """)
    assert intervals_in_praat == "-1 a!\n0.25 b\n"
    assert read_textgrid(path) == {"words": [(-1, 0.25, "a!"), (0.25, 1, "b")]}


@pytest.mark.slow
@needs_praat
def test_every_trigraph_is_decoded_as_praat_decodes_it():
    characters = string.ascii_letters + string.digits + string.punctuation + " "
    pairs = itertools.product(characters, repeat=2)
    text = "\n".join(f"\\{first}{second}" for first, second in pairs)
    Path("all.txt").write_text(text)
    text_in_praat = run_praat('writeInfo: backslashTrigraphsToUnicode$ (readFile$ ("all.txt"))')
    assert decode_trigraphs(text).split("\n") == text_in_praat.removesuffix("\n").split("\n")


def test_real_textgrids_are_read_as_praatio_reads_them(real_data):
    for path in real_data.glob("recordings/praatio/*.TextGrid"):
        expected_tiers = {
            tier.name: [tuple(entry) for entry in tier.entries]
            for tier in textgrid.openTextgrid(path, includeEmptyIntervals=True).tiers
            if tier.tierType == "IntervalTier"
        }
        assert read_textgrid(path) == expected_tiers, path


@pytest.mark.parametrize(
    ("intervals_text", "message"),
    [
        ("0 1", "cut short where a text in quotes"),
        ('0 1 "she', "line 5 has '\"' where a text in quotes"),
        ('0 1 "say "hi""', "line 5 has '\"' where a text in quotes"),
        ('0 1/2 "she"', "line 5 has '1/2' where a time"),
        ('0 1 "she"\n1 2 "had"', "line 6 has '1' where the end"),
    ],
)
def test_the_error_for_a_broken_textgrid_names_the_line(intervals_text, message):
    with pytest.raises(CorpusError, match=f"a.TextGrid: not a whole TextGrid: {message}"):
        read_textgrid(write_short_textgrid(intervals_text))


@pytest.mark.parametrize(
    ("tier_text", "message"),
    [
        ('"TextTier" "a" 0 1', "no interval tier"),
        ('"IntervalTier" "a" 0 1 0 0 1 "b"', "up to 1"),  # The interval is in tier number 0.
    ],
)
def test_a_chronological_textgrid_needs_a_tier_for_its_intervals(tier_text, message):
    path = Path("a.TextGrid")
    path.write_text(f'"Praat chronological TextGrid text file" 0 1 1 {tier_text}')
    with pytest.raises(CorpusError, match=message):
        read_textgrid(path)
