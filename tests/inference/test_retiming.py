"""Retiming a subtitle file: its times change, and nothing else does."""

import re
import shutil
from pathlib import Path

import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech.inference.alignment.retiming import retime_subtitles
from speech.inference.results import Alignment, Doubt, Word
from speech.inference.writers import FORMATS
from speech.text.subtitle_files import parse_subtitle_file
from speech.text.subtitles import join_spoken_lines, list_subtitles

TIME = re.compile(r"-?(?:\d+:)?\d\d:\d\d(?:[.,]\d+)?")
WORD_SECONDS = 0.5


def retime(content, suffix, score=1.0, doubtful=()):
    """Retime with a made-up alignment, in which a word is spoken every 0.5 s from 1 s on.

    Words in upper case are not spoken.
    """
    file = parse_subtitle_file(content, Path("a" + suffix))
    subtitles = list_subtitles(file)
    words = []
    time = 1.0
    for line_index, line in enumerate(join_spoken_lines(subtitles).splitlines()):
        for text in re.findall(r"\w+", line):
            end = time if text.isupper() else time + WORD_SECONDS
            words.append(Word(text, time, end, 1.0, score, text, line=line_index))
            time = end
    alignment = Alignment(words=words, phones=[], duration=time + 1, doubtful=list(doubtful))
    return retime_subtitles(file, subtitles, alignment)


def read_times(text):
    """Return each cue's start and end in seconds, as another library reads them."""
    text = re.sub(f"<{TIME.pattern}>", "", text)
    events = pysubs2.SSAFile.from_string(text)
    return [(event.start / 1000, event.end / 1000) for event in events if not event.is_comment]


def format_srt(*cues):
    """Return the text of an SRT file with these (start, end, text) cues of under a minute."""
    blocks = [f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n" for start, end, text in cues]
    return "".join(blocks)


def retime_srt(*cues, **options):
    alignment, warnings = retime(format_srt(*cues), ".srt", **options)
    return read_times(FORMATS["srt"].render(alignment)), warnings


# ---- Generated files with random styling ----

WRAPPERS = {
    ".srt": ["%s", "<i>%s</i>", "<I>%s", '<font color="#f00">%s</font>', r"{\an8}%s", "- %s ♪"],
    ".vtt": ["%s", "<c.y>%s</c>", "<v.loud Bo>%s", "<lang en>%s</lang>", "<00:00:09.000>%s&amp;"],
    ".ass": ["%s", r"{\i1}%s{\i0}", r"{\pos(1,2)\c&HFF&}%s", "{a note}%s,", r"{\k20}%s"],
}
HEADERS = {
    ".srt": [""],
    ".vtt": ["WEBVTT\n\n", "WEBVTT - a\nKind: captions\n\nSTYLE\n::cue(.y){color:yellow}\n\n"],
    ".ass": [
        "[Script Info]\n; a comment\nScriptType: v4.00+\n\n[V4+ Styles]\n\n[Events]\n"
        "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
    ],
}
# `m` is the minute of the old times.
CUE_TEMPLATES = {
    ".srt": [
        "{m}\n00:{m}:01,000 --> 00:{m}:04,500\n{text}\n\n",
        "7\n00:{m}:01.5-->00:{m}:04.5  X1:40 X2:600\n{text}\n\n\n",
    ],
    ".vtt": [
        "{m}:01.000 --> {m}:04.500\n{text}\n\n",
        "NOTE a\nb\n\nid {m}\n00:{m}:01.000\t-->\t00:{m}:04.500 line:10% align:start\n{text}\n\n",
    ],
    ".ass": [
        "Dialogue: 0,0:{m}:01.00,0:{m}:04.50,Default,,0,0,0,,{text}\n",
        "Comment: 0,0:00:00.00,0:00:01.00,A,,0,0,0,,todo\n"
        "Dialogue: 1,0:{m}:01.00,0:{m}:04.50,Top,Ann Lee,1,2,3,Banner;5,{text}\n",
    ],
}


@st.composite
def styled_files(draw):
    """Return a file's suffix and text, and the number of words in each of its cues."""
    suffix = draw(st.sampled_from(list(WRAPPERS)))
    content = draw(st.sampled_from(HEADERS[suffix]))
    separators = st.sampled_from([" ", "  ", r"\N" if suffix == ".ass" else "\n"])
    word_counts = draw(st.lists(st.integers(1, 5), min_size=1, max_size=8))
    for index, word_count in enumerate(word_counts):
        text = ""
        for position in range(word_count):
            text += draw(separators) if position else ""
            text += draw(st.sampled_from(WRAPPERS[suffix])) % f"café{index}x{position}"
        content += draw(st.sampled_from(CUE_TEMPLATES[suffix])).format(m=10 + index, text=text)
    return suffix, content.replace("\n", draw(st.sampled_from(["\n", "\r\n"]))), word_counts


@given(styled_files())
def test_only_the_times_of_a_styled_file_change(styled_file):
    suffix, content, word_counts = styled_file
    alignment, warnings = retime(content, suffix)
    alignment.save("out" + suffix)
    retimed = Path("out" + suffix).read_bytes().decode()

    assert TIME.split(retimed) == TIME.split(content)
    ends = [1 + WORD_SECONDS * sum(word_counts[: index + 1]) for index in range(len(word_counts))]
    assert read_times(retimed) == list(zip([1, *ends], ends, strict=False))
    assert not warnings


@given(styled_files(), st.sampled_from(["srt", "vtt", "ass"]))
def test_another_format_gets_the_same_words_and_times(styled_file, format_name):
    suffix, content, _ = styled_file
    alignment, _ = retime(content, suffix)
    converted = FORMATS[format_name].render(alignment)
    assert re.findall(r"café\dx\d", converted) == re.findall(r"café\dx\d", content)
    assert read_times(converted) == read_times(alignment.retimed_file.text)


def test_another_format_keeps_italics_bold_and_the_speaker():
    content = "WEBVTT\n\n00:01.000 --> 00:02.000\n<v.loud Bo><I.x>she\nhad</i> <b><c.y>it</c>\n"
    alignment, _ = retime(content, ".vtt")
    assert "<i>she</i>\n<i>had</i> <b>it</b>\n" in FORMATS["srt"].render(alignment)
    ass_event = r"Bo,0,0,0,,{\i1}she{\i0}\N{\i1}had{\i0} {\b1}it{\b0}"
    assert ass_event in FORMATS["ass"].render(alignment)


# ---- Cues that are not spoken ----


def test_a_cue_without_speech_keeps_its_place_between_its_neighbours():
    times, warnings = retime_srt((10, 11, "one"), (11, 12, "♪"), (20, 21, "two"), (30, 32, "♪"))
    assert times == [(1, 1.5), (1.5, 1.52), (1.5, 2), (11, 13)]
    assert not warnings


def test_cues_from_before_the_recording_share_its_first_moment():
    times, (warning,) = retime_srt((1, 3, "GONE"), (5, 7, "CUT"), (11, 13, "one two three"))
    assert times == [(0, 0.2), (0.4, 0.6), (1, 2.5)]
    assert warning.startswith("could not find 2 cues")
    assert warning.endswith("line 1 (GONE), line 4 (CUT).")


def test_cues_that_were_shown_together_stay_together():
    times, warnings = retime_srt((5, 7, "one"), (5, 7, "UNO"), (7, 9, "DOS"), (7, 9, "two"))
    assert times == [(1, 1.5), (1, 1.5), (1.5, 2), (1.5, 2)]
    assert not warnings


def test_a_cue_in_two_languages_gets_the_times_of_its_spoken_line():
    times, warnings = retime_srt((5, 7, "one\nPRIMERO"), (7, 9, "SEGUNDO\ntwo"))
    assert times == [(1, 1.5), (1.5, 2)]
    assert not warnings


@given(
    st.lists(
        st.tuples(st.floats(0, 59), st.floats(0, 59), st.sampled_from(["♪", "NO", "spoken"])),
        max_size=8,
    )
)
def test_every_cue_has_a_length_whatever_its_old_times_were(cues):
    times, _ = retime_srt(*cues, (30, 30, "the most of all that is spoken"))
    assert all(0 <= start < end for start, end in times)


@pytest.mark.parametrize(
    ("text", "score", "other_sound_seconds"),
    [("no SE HIZO TODO", 1, 0), ("forced", 0.1, 0), ("NO", 1, 9)],
)
def test_no_cue_moves_if_the_text_is_not_what_is_said(text, score, other_sound_seconds):
    content = format_srt((10, 12, text), (13, 15, text), (16, 17, text), (18, 19, "no"))
    other_sound = Doubt(0, other_sound_seconds, "not in the transcript")
    alignment, (warning,) = retime(content, ".srt", score, [other_sound])
    assert FORMATS["srt"].render(alignment) == content
    assert read_times(FORMATS["vtt"].render(alignment)) == read_times(content)
    assert warning.startswith("no cue was moved")


def test_a_clip_is_found_in_the_subtitles_of_a_whole_film():
    times, _ = retime_srt((1, 9, "MUCH THAT WAS SAID BEFORE"), (20, 21, "the clip"))
    assert times[1] == (1, 2)


def test_the_word_times_of_roll_up_captions_move_to_their_words():
    cues = [
        "00:10.000 --> 00:12.000\n \nshe<00:10.100><c> had</c><00:10.200><c> your</c>",
        "00:12.000 --> 00:12.010\nshe had your\n ",
        "00:12.010 --> 00:14.000\nshe had your\ndark<00:13.000><c> suit</c>",
        "00:14.000 --> 00:16.000\ndark suit\nCUT<00:15.000><c> OFF</c>",
    ]
    alignment, _ = retime("\n\n".join(["WEBVTT", *cues]), ".vtt")
    seconds = [float(time[-6:]) for time in TIME.findall(alignment.retimed_file.text)]
    assert seconds == [1, 2.5, 1.5, 2, 2.5, 2.52, 2.5, 3.5, 3, 3.5, 5.5, 4.5]
    assert [cue.text for cue in alignment.cues] == ["she had your", "dark suit", "CUT OFF"]


# ---- Real speech ----

# The times of the six spoken cues are model-labelled.
SPOKEN_TIMES = [0.3, 1.25, 1.25, 2.1, 2.1, 3.49, 3.85, 4.88, 4.88, 5.82, 5.82, 7.34]


@pytest.fixture
def align_case(speech, real_data):
    """Return a function that aligns one of the shared subtitle cases, and returns the log."""

    def run(name, format_name=None, recording="speech.flac", fails=False):
        folder = real_data / "subtitle-cases"
        _, _, suffixes = name.partition(".")
        shutil.copy(folder / name, f"a.{suffixes}")
        shutil.copy(folder / recording, "a.flac")
        options = ["--out", "out", "--format", format_name or suffixes[-3:]]
        return speech("align", "english2", "a.flac", *options, fails=fails).err

    return run


@pytest.mark.parametrize(
    "name",
    [
        "no-milliseconds.srt",
        "negative-times.srt",
        "styles.srt",
        "styles-vtt.vtt",
        "ass.ass",
        "language-suffix.en.srt",
    ],
)
def test_a_real_file_gets_new_times_and_nothing_else(align_case, real_data, name):
    assert "Warning" not in align_case(name)
    retimed = Path(f"out/a{Path(name).suffix}").read_text()
    assert TIME.split(retimed) == TIME.split((real_data / "subtitle-cases" / name).read_text())
    times = [time for cue in read_times(retimed) for time in cue]
    assert times == pytest.approx(SPOKEN_TIMES, abs=0.1)


def test_a_real_file_with_a_damaged_time_is_refused(align_case):
    assert "line 2 should have a cue's times" in align_case("bad-first-time.srt", fails=True)


def test_real_cues_that_were_not_spoken_are_named_and_have_a_length(align_case):
    log = align_case("before-start.srt")
    assert "line 6 (Previously on our show), line 34 (A scene that was cut" in log
    times = read_times(Path("out/a.srt").read_text())
    assert len(times) == 9
    assert all(start < end for start, end in times)


def test_a_real_translation_is_not_moved(align_case):
    assert "no cue was moved" in align_case("translated.srt")
    assert Path("out/a.srt").read_bytes() == Path("a.srt").read_bytes()


@pytest.mark.parametrize("text", ["Её сердце и душа", "她的心和灵魂", "καρδιά και ψυχή"])
def test_a_translation_in_another_script_is_not_moved(speech, real_data, text):
    shutil.copy(real_data / "subtitle-cases/speech.flac", "a.flac")
    Path("a.srt").write_text(format_srt(*[(start, start + 1, text) for start in range(6)]))
    assert (
        "no cue was moved" in speech("align", "english2", "a.flac", "--out=out", "--format=srt").err
    )
    assert Path("out/a.srt").read_bytes() == Path("a.srt").read_bytes()


def test_a_generated_sentence_with_abbreviations_is_one_cue(align_case):
    align_case("abbreviations.txt", "srt", recording="abbreviations.flac")
    assert len(read_times(Path("out/a.srt").read_text())) == 1
    assert "Prof. Miller" in Path("out/a.srt").read_text()


def test_subtitles_are_preferred_to_plain_text_only_when_subtitles_are_asked_for(align_case):
    Path("a.txt").write_text("her heart and soul")
    assert "a.srt is its transcript, and not a.txt." in align_case("styles.srt", "vtt")
    assert "a.txt is its transcript, and not a.srt." in align_case("styles.srt", "json")
