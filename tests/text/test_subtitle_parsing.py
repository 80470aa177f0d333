"""Extracting the spoken text from SRT and WebVTT subtitles, including roll-up captions."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech.text.subtitles import extract_spoken_text

FORMATS = ["srt", "vtt"]
# There are few different lines, so that a line is often said twice in a row.
SPOKEN_LINES = st.lists(
    st.sampled_from(["no", "no no", "she had it", "42"]), min_size=1, max_size=8
)


def format_subtitles(format_name, cue_texts, durations=(2,)):
    """Return subtitles whose cues follow without a pause, and take the `durations` in turn."""
    blocks = ["WEBVTT\nKind: captions\n"] if format_name == "vtt" else []
    start = 0
    for number, (text, duration) in enumerate(zip(cue_texts, itertools.cycle(durations)), start=1):
        end = start + duration
        blocks.append(f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n")
        start = end
    return "\n".join(blocks)


@given(SPOKEN_LINES, st.sampled_from(FORMATS))
def test_youtubes_roll_up_captions_give_each_line_as_often_as_it_is_said(lines, format_name):
    # Each line comes below the previous one with times for its words, and then alone for 10 ms.
    cue_texts = []
    for previous_line, line in itertools.pairwise([" ", *lines]):
        line_with_times = line.replace(" ", "<00:00:01.000><c> </c>")
        cue_texts += [f"{previous_line}\n{line_with_times}", f"{line}\n "]
    content = format_subtitles(format_name, cue_texts, durations=(2, 0.01))
    assert extract_spoken_text(content, format_name).splitlines() == lines


@given(SPOKEN_LINES, st.sampled_from(FORMATS))
def test_a_line_that_is_said_again_is_kept(lines, format_name):
    content = format_subtitles(format_name, lines)
    assert extract_spoken_text(content, format_name).splitlines() == lines


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("cue_texts", "expected_lines"),
    [
        (["a", "a\nb", "a\nb\nc", "b\nc\nd"], "a|b|c|d"),
        (["a\nlet it be", "let it be\nb"], "a|let it be|let it be|b"),
        (["a\nb", "b\nc", "d", "e\nf", "f\ng"], "a|b|b|c|d|e|f|f|g"),
        (["a\n\nb", "c\n\nd"], "a|b|c|d"),
        (["it is\n42", "7", "or\n9"], "it is|42|7|or|9"),
        (["from 00:01:00.000 to 00:02:00.000"], "from 00:01:00.000 to 00:02:00.000"),
        (["<I>a</I> <dark> <i mean it> {suit} a < b"], "a <dark> <i mean it> {suit} a < b"),
        (['{\\an8}<font color="#f00" size=2>a</font><br/><v.loud Ann Lee>b\\Nc'], "a|b|c"),
        (["&lt;b&gt; cut&copy &amp;&nbsp;paste"], "<b> cut&copy & paste"),
    ],
)
def test_no_word_of_a_cue_is_lost(format_name, cue_texts, expected_lines):
    content = format_subtitles(format_name, cue_texts).replace("\n", "\r\n")
    assert extract_spoken_text(content, format_name).split("\n") == expected_lines.split("|")


def test_the_header_styles_notes_and_cue_names_of_webvtt_are_not_text():
    blocks = [
        "WEBVTT - title",
        "STYLE\n::cue { color: red }",
        "NOTE two\nlines",
        "intro\n00:01.000 --> 00:02.000 line:0\nNOTE this",
        "NOTE not this",
        "00:02.000 --> 00:03.000\nand\n2",
        "NOTE nor this",
    ]
    assert extract_spoken_text("\n\n".join(blocks), "vtt") == "NOTE this\nand\n2"


def test_a_spoken_number_is_kept_in_srt_without_cue_numbers():
    content = "00:00:01,000 --> 00:00:02,000\n42\n\n00:00:02,000 --> 00:00:03,000\nshe\n"
    assert extract_spoken_text(content, "srt") == "42\nshe"
