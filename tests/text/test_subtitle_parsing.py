"""Extracting the spoken text from SRT, WebVTT and ASS subtitles, including roll-up captions."""

import itertools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech.errors import AlignmentError
from speech.text.subtitle_files import parse_subtitle_file
from speech.text.subtitles import join_spoken_lines, list_subtitles

FORMATS = ["srt", "vtt"]
# There are few different lines, so that a line is often said twice in a row.
SPOKEN_LINES = st.lists(
    st.sampled_from(["no", "no no", "she had it", "42"]), min_size=1, max_size=8
)


def parse(content, format_name):
    return parse_subtitle_file(content, Path(f"a.{format_name}"))


def extract_spoken_text(content, format_name):
    return join_spoken_lines(list_subtitles(parse(content, format_name)))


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
        (["<ruby>for<rt>four</rt></ruby> it"], "for it"),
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


def test_a_cue_right_below_a_webvtt_comment_is_a_cue():
    content = "WEBVTT\n\nNOTE check\na --> b\n00:01.000 --> 00:02.000\nshe\n"
    assert extract_spoken_text(content, "vtt") == "she"


def test_a_spoken_number_is_kept_in_srt_without_cue_numbers():
    content = "00:00:01,000 --> 00:00:02,000\n42\n\n00:00:02,000 --> 00:00:03,000\nshe\n"
    assert extract_spoken_text(content, "srt") == "42\nshe"


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("timing_line", "times"),
    [
        ("00:00:33 --> 00:00:34", (33, 34)),
        ("-00:00:01,700 --> -00:00:00,750", (-1.7, -0.75)),
        ("01:02.5\t-->\t1:01:02.25 align:start", (62.5, 3662.25)),
        (" 0:0:1,5->100:00:00.000  X1:40 X2:600 ", (1.5, 360_000)),
    ],
)
def test_times_are_read_in_the_forms_that_people_write(format_name, timing_line, times):
    (cue,) = parse(f"1\n{timing_line}\nshe\n", format_name).cues
    assert (cue.start.seconds, cue.end.seconds) == times


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("has_numbers", [True, False])
@pytest.mark.parametrize(
    "damaged_line",
    [
        "00:00:30,300 --> 00:00:3l,250",
        "O0:00:30,300 --> 00:00:31,250",
        "00:00:30,300 -->",
        "00:00:30,300 00:00:31,250",
        "00:00:30,300 \N{EM DASH}> 00:00:31,250",
        "00:00:30:300 --> 00:00:31:250",
        "00:00:30,300 --> 00:00:31 250",
        "00:00:-1,-700 --> 00:00:00,250",
        "00.00.30,300 --> 00.00.31,250",
    ],
)
def test_a_damaged_timing_line_is_refused_by_number(
    format_name, position, has_numbers, damaged_line
):
    lines = ["WEBVTT", ""] if format_name == "vtt" else []
    for index in range(3):
        lines += [str(index + 1)] if has_numbers else []
        lines += [damaged_line if index == position else "00:00:01.000 --> 00:00:02.000", "she", ""]
    with pytest.raises(AlignmentError, match=f"line {lines.index(damaged_line) + 1} should have"):
        parse("\r\n".join(lines), format_name)


def test_a_cue_that_has_lost_its_timing_line_is_refused():
    with pytest.raises(AlignmentError, match="line 6 should have a cue's times, but is 'had'"):
        parse("1\n00:00:01,000 --> 00:00:02,000\nshe\n\n2\nhad\n", "srt")


@pytest.mark.parametrize("format_name", [*FORMATS, "ass"])
def test_plain_text_with_the_suffix_of_subtitles_is_refused(format_name):
    with pytest.raises(AlignmentError, match=r"holds no subtitles.* name it a\.txt"):
        parse("she had your dark suit", format_name)


def test_only_what_ass_shows_as_text_is_spoken_and_in_the_order_of_time():
    content = r"""[Events]
Format: Start, End, Name, Text
Dialogue: 0:00:05.00,0:00:06.00,Bo,last, <b> &amp; \{this\}
Comment: 0:00:02.00,0:00:03.00,,not shown
Dialogue: 0:00:01.00,0:00:02.00,Ann,{\an8\i1}she{a comment}\Nhad\nyour\hdark{\i0} suit
Dialogue: 0:00:03.00,0:00:04.00,,{\p1}m 0 0 l 9 9{\p0}sign
"""
    subtitles = list_subtitles(parse(content, "ass"))
    spoken_lines = ["she", "had your dark suit", "sign", "last, <b> &amp; {this}"]
    assert join_spoken_lines(subtitles).splitlines() == spoken_lines
    assert [line.styled for line in subtitles[0].lines] == [
        "<i>she</i>",
        "<i>had your dark</i> suit",
    ]
    assert [subtitle.speaker for subtitle in subtitles] == ["Ann", "", "Bo"]
    with pytest.raises(AlignmentError, match="line 5 should have a cue's times"):
        parse(content.replace("0:00:01.00", "0:00:0l.00"), "ass")
