"""Writing subtitles: new cues for an alignment, and new times for a transcript's own cues."""

import itertools
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import av
import layouts
import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech.inference.results import Alignment, Word
from speech.inference.writers.subtitles import make_cues

WORD_TIMESTAMP = re.compile(r"<[\d:.]+>")


class ReadCue(NamedTuple):
    """A cue as FFmpeg reads it from a file."""

    start: float
    text: str


def make_alignment(text, pauses_before=(), word_seconds=0.3):
    """Return the words one after another from 1 s on.

    A pause of 1 s comes before each word whose index is in `pauses_before`.
    """
    words = []
    time = 1.0
    for index, punctuated in enumerate(text.split()):
        if index in pauses_before:
            time += 1.0
        bare = punctuated.strip('.,"?')
        words.append(Word(bare.lower(), time, time + word_seconds, 1, 1, bare, punctuated))
        time += word_seconds
    return Alignment(words=words, phones=[], duration=time + 0.1)


def read_with_ffmpeg(path):
    with av.open(str(path)) as file:
        return [
            ReadCue(float(packet.pts * packet.time_base), bytes(packet).decode())
            for packet in file.demux()
            if packet.size
        ]


def test_cues_break_at_sentences_pauses_and_commas():
    text = (
        '"Is Dr. Lee in?" She is not but her deputy for the afternoon and the evening is in the '
        "office, so please go up the stairs and knock"
    )
    cues = make_cues(make_alignment(text, pauses_before=[7]))
    assert [cue.text for cue in cues] == [
        '"Is Dr. Lee in?"',
        "She is not",
        "but her deputy for the afternoon\nand the evening is in the office,",
        "so please go up the stairs and knock",
    ]


@pytest.mark.parametrize(
    "sentence",
    [
        "The U.S. team met Prof. Miller.",
        "Ask Sgt. Baker or (Lt. Col. Ray).",
        "Take e.g. J. R. Smith, Ph.D. too.",
        "It is No. 5 at Mt. Fuji vs. Oslo.",
        "Approx. half of ST. PAUL came.",
        "So do I.",
        "Hmm.",
        "It was on the BBC.",
        "We met Ann.",
    ],
)
def test_a_cue_ends_with_its_sentence_and_not_after_an_abbreviation(sentence):
    cues = make_cues(make_alignment(f"{sentence} Then we left."))
    assert [cue.text for cue in cues] == [sentence, "Then we left."]


def test_a_long_sentence_is_not_cut_after_an_abbreviation():
    text = "afterwards " * 5 + "Prof. Miller " + "afterwards " * 5
    assert any(
        "Prof. Miller" in " ".join(cue.text.split()) for cue in make_cues(make_alignment(text))
    )


@given(
    words=st.lists(st.from_regex(r"[a-z]{1,14}[.,]?", fullmatch=True), min_size=1, max_size=80),
    word_seconds=st.floats(0.1, 2),
)
def test_cues_hold_every_word_and_can_be_read(words, word_seconds):
    alignment = make_alignment(" ".join(words), word_seconds=word_seconds)
    cues = make_cues(alignment)
    assert " ".join(cue.text for cue in cues).split() == words
    assert all(cue.end <= next_cue.start for cue, next_cue in itertools.pairwise(cues))
    assert cues[-1].end <= alignment.duration
    for cue in cues:
        lines = cue.text.split("\n")
        assert len(lines) <= 2
        assert all(len(line) <= 42 for line in lines)
        assert cue.end - cue.start <= 7


TEXT_LIKE_MARKUP = r"R&D <b> --> {\an8} amp"


def test_webvtt_escapes_the_text_and_times_its_words():
    make_alignment(TEXT_LIKE_MARKUP).save("a.vtt")
    (cue,) = read_with_ffmpeg("a.vtt")
    assert cue.start == 1
    assert cue.text.startswith("R&amp;D ")
    assert cue.text.endswith(" <00:00:02.200>amp")
    assert WORD_TIMESTAMP.sub("", cue.text) == r"R&amp;D &lt;b&gt; --&gt; {\an8} amp"


def test_text_in_srt_is_not_taken_for_markup():
    make_alignment(TEXT_LIKE_MARKUP).save("a.srt")
    (cue,) = pysubs2.load("a.srt")
    assert cue.text.replace("\N{WORD JOINER}", "") == TEXT_LIKE_MARKUP
    assert "{\\" not in cue.text


def test_text_in_ass_is_not_taken_for_markup():
    speakers = {"Lee, Ann": make_alignment(r"a\Nb {\an8} <i> R&D")}
    Alignment(words=[], phones=[], duration=3, speakers=speakers).save("a.ass")
    (cue,) = pysubs2.load("a.ass")
    assert (cue.start, cue.name) == (1000, "Lee Ann")
    assert cue.text == "a\\\N{WORD JOINER}Nb \\{\\\N{WORD JOINER}an8\\} <i> R&D"


def test_speakers_are_voices_in_webvtt():
    speakers = {"A <1>": make_alignment("yes"), "B": make_alignment("no")}
    Alignment(words=[], phones=[], duration=3, speakers=speakers).save("a.vtt")
    assert [cue.text for cue in read_with_ffmpeg("a.vtt")] == ["<v A &lt;1&gt;>yes", "<v B>no"]


def test_cues_keep_the_case_and_punctuation_of_the_transcript(speech, real_data):
    shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "a.wav")
    Path("a.txt").write_text("[cough] She had YOUR dark-suit — in greasy wash/water. All year!")
    speech("align", "english", "a.wav", "--out", "out", "--format", "srt")
    texts = [cue.text for cue in read_with_ffmpeg("out/a.srt")]
    assert texts == ["She had YOUR dark-suit\n— in greasy wash/water.", "All year!"]


def write_film_with_wrong_subtitles(utterances):
    """Write film.wav, and film.srt with cues that start 10 s late and drift by 4%.

    Return those cues, and the true start and end of each in seconds.
    """
    samples, spans = layouts.joined(utterances)
    layouts.write_audio(Path("film.wav"), samples)
    cues = pysubs2.SSAFile()
    true_times = []
    for utterance, (offset, _) in zip(utterances, spans, strict=True):
        words, starts, ends = zip(*layouts.words_of(utterance), strict=True)
        times = [offset + starts[0] / 16000, offset + ends[-1] / 16000]
        start_ms, end_ms = (round(1000 * (10 + 1.04 * time)) for time in times)
        first_line = r"{\i1}" + words[0].title() + r"{\i0}"  # in italics
        second_line = " ".join(words[1:]) + "!"
        cues.append(pysubs2.SSAEvent(start_ms, end_ms, text=rf"{first_line}\N{second_line}"))
        true_times.append(times)

    # A cue without speech, from 0.1 to 0.4 s after the first one.
    cues.insert(1, pysubs2.SSAEvent(cues[0].end + 100, cues[0].end + 400, text="♪ ♪"))
    first_end = true_times[0][1]
    true_times.insert(1, [first_end + 0.1, first_end + 0.4])
    cues.save("film.srt")
    return cues, true_times


@pytest.mark.parametrize("format_name", ["srt", "vtt", "ass"])
def test_subtitles_that_drift_and_start_late_come_back_on_time(
    speech, trained_run, test_split, format_name
):
    original_cues, true_times = write_film_with_wrong_subtitles(test_split)
    dictionary = layouts.write_dictionary("words.dict", test_split)
    options = ["--out", "out", "--format", format_name, "--dictionary", dictionary]
    speech("align", trained_run, "film.wav", *options)

    text = WORD_TIMESTAMP.sub("", Path(f"out/film.{format_name}").read_text())
    cues = pysubs2.SSAFile.from_string(text)
    assert [cue.text for cue in cues] == [cue.text for cue in original_cues]
    for cue, times in zip(cues, true_times, strict=True):
        assert [cue.start / 1000, cue.end / 1000] == pytest.approx(times, abs=0.2)
