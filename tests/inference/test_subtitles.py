"""Words out: subtitles, and tables with a row for each word."""

import csv
import itertools
import re
import shutil
from pathlib import Path

import av
import layouts
import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech import SpeechError
from speech.inference.results import Alignment, Word
from speech.inference.writers.subtitles import make_cues


def spoken(text, pauses=(), pace=0.3):
    words, now = [], 1.0
    for at, own in enumerate(text.split()):
        now += 1.0 * (at in pauses)
        bare = own.strip('.,"?')
        words.append(Word(bare.lower(), now, now := now + pace, 1, 1, bare, own))
    return Alignment(words=words, phones=[], duration=now + 0.1)


def read_by_ffmpeg(path):
    with av.open(str(path)) as file:
        packets = [packet for packet in file.demux() if packet.size]
        return [(float(p.pts * p.time_base), bytes(p).decode()) for p in packets]


def test_cues_break_at_sentences_pauses_and_commas():
    text = '"Is Dr. Lee in?" She is not but her deputy for the afternoon and the evening is in the '
    found = spoken(text + "office, so please go up the stairs and knock", pauses=[7])
    assert [cue.text.replace("\n", "|") for cue in make_cues(found)] == [
        '"Is Dr. Lee in?"',
        "She is not",
        "but her deputy for the afternoon|and the evening is in the office,",
        "so please go up the stairs and knock",
    ]


@given(
    st.lists(st.from_regex(r"[a-z]{1,14}[.,]?", fullmatch=True), min_size=1, max_size=80),
    st.floats(0.1, 2),
)
def test_cues_hold_every_word_and_can_be_read(words, pace):
    found = spoken(" ".join(words), pace=pace)
    cues = make_cues(found)
    assert " ".join(cue.text for cue in cues).split() == words
    assert (
        all(a.end <= b.start for a, b in itertools.pairwise(cues))
        and cues[-1].end <= found.duration
    )
    for cue in cues:
        lines = cue.text.split("\n")
        assert len(lines) <= 2 and max(map(len, lines)) <= 42 and cue.end - cue.start <= 7


def test_text_stays_text_and_webvtt_times_its_words():
    found = spoken(r"R&D <b> --> {\an8} amp")
    for suffix in ("srt", "vtt"):
        found.save(f"a.{suffix}")
    ((start, text),) = read_by_ffmpeg("a.vtt")
    assert start == 1 and text.startswith("R&amp;D ") and text.endswith(" <00:00:02.200>amp")
    assert re.sub(r"<[\d:.]+>", "", text) == r"R&amp;D &lt;b&gt; --&gt; {\an8} amp"
    (cue,) = pysubs2.load("a.srt")
    assert cue.text.replace("\u2060", "") == r"R&D <b> --> {\an8} amp" and "{\\" not in cue.text


def test_a_transcript_keeps_its_case_and_marks(speech, real_data):
    shutil.copy(real_data / "timit-sample/dr4-falr0/sa1.wav", "a.wav")
    Path("a.txt").write_text("[cough] She had YOUR dark-suit — in greasy wash/water. All year!")
    speech("align", "english", "a.wav", "--out", "out", "--format", "srt")
    texts = [text for _, text in read_by_ffmpeg("out/a.srt")]
    assert texts == ["She had YOUR dark-suit\n— in greasy wash/water.", "All year!"]


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_that_drift_and_start_late_come_back_on_time(
    speech, trained_run, test_split, form
):
    samples, spans = layouts.joined(test_split)
    layouts.write_audio(Path("film.wav"), samples)
    given, right = pysubs2.SSAFile(), []
    for utterance, (offset, _) in zip(test_split, spans, strict=True):
        words = layouts.words_of(utterance)
        right.append([offset + words[0][1] / 16000, offset + words[-1][2] / 16000])
        start, end = (round(1000 * (10 + 1.04 * time)) for time in right[-1])
        text = r"{\i1}%s{\i0}\N%s!" % (words[0][0].title(), " ".join(w for w, *_ in words[1:]))  # noqa: UP031
        given.append(pysubs2.SSAEvent(start, end, text=text))
    given.insert(1, pysubs2.SSAEvent(given[0].end + 100, given[0].end + 400, text="♪ ♪"))
    right.insert(1, [right[0][1] + 0.1, right[0][1] + 0.4])
    given.save("film.srt")
    dictionary = layouts.write_dictionary("words.dict", test_split)
    speech(
        "align",
        trained_run,
        "film.wav",
        "--out",
        "out",
        "--format",
        form,
        "--dictionary",
        dictionary,
    )
    Path(f"plain.{form}").write_text(re.sub(r"<[\d:.]+>", "", Path(f"out/film.{form}").read_text()))
    found = pysubs2.load(f"plain.{form}")
    assert [cue.text for cue in found] == [cue.text for cue in given]
    for cue, times in zip(found, right, strict=True):
        assert [cue.start / 1000, cue.end / 1000] == pytest.approx(times, abs=0.2)


def test_speakers_are_voices_in_webvtt():
    both = Alignment(
        words=[], phones=[], duration=3, speakers={"A <1>": spoken("yes"), "B": spoken("no")}
    )
    both.save("a.vtt")
    assert [text for _, text in read_by_ffmpeg("a.vtt")] == ["<v A &lt;1&gt;>yes", "<v B>no"]


def test_tables_have_a_row_for_each_word(speech, recognizer, trained_run, test_split):
    layouts.write_audio(Path("a.wav"), test_split[0].read())
    Path("a.txt").write_text(text := layouts.text_of(test_split[0]).title())
    dictionary = layouts.write_dictionary("words.dict", test_split)
    options = "align", trained_run, "a.wav", "--dictionary", dictionary, "--level", "words"
    for form in ("ctm", "csv", "text"):
        speech(*options, "--out", "out", "--format", form)
    words = recognizer.align("a.wav", text, dictionary=dictionary).words
    tables = {
        "ctm": [(r[4], r[2]) for r in map(str.split, Path("out/a.ctm").read_text().splitlines())],
        "txt": [(r[2], r[0]) for r in map(str.split, Path("out/a.txt").read_text().splitlines())],
        "csv": [
            (r["word"], r["start"])
            for r in csv.DictReader(Path("out/a.csv").read_text().splitlines())
        ],
    }
    for rows in tables.values():
        assert [word for word, _ in rows] == text.split()
        assert [float(start) for _, start in rows] == pytest.approx(
            [w.start for w in words], abs=1e-3
        )
    assert "only phones" in speech(*options, "--out", "out", "--format", "phn", fails=True).err
    for name, level in (("a.srt", "phones"), ("a.csv", "words")):
        with pytest.raises(SpeechError, match="Use `align` for them"):
            recognizer.transcribe("a.wav").save(name, level)
