"""Files as Praat, Kaldi, lhotse and subtitle editors write them."""

import itertools
import json
import os
import shutil
import string
import subprocess
from pathlib import Path

import layouts
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech.data.corpora.checking import check_utterances
from speech.data.corpora.formats.folder import read_folder
from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.reading import FileIndex, ReaderContext
from speech.data.corpora.settings import DataSettings
from speech.errors import CorpusError
from speech.text.subtitles import extract_spoken_text
from speech.text.textgrid import read_textgrid, without_trigraphs

needs_praat = pytest.mark.skipif(
    not shutil.which("praat") and not os.environ.get("CI"), reason="needs praat"
)
STEREO = np.random.default_rng(0).integers(-9999, 9999, (16000, 2)) / 32768


def praat(script):
    Path("script.praat").write_text(script, encoding="utf-8")
    command = ["praat", "--no-pref-files", "--run", "script.praat"]
    return subprocess.check_output(command, encoding="utf-8")


def read(reader):
    reading = ReaderContext(Path.cwd(), DataSettings(), FileIndex(None, Path.cwd()))
    return list(check_utterances(reader(reading), reading)), reading.findings.problems


def short_grid(body, name="words", count=1):
    head = 'File type = "ooTextFile"\nObject class = "TextGrid"\n-1 1 <exists> 1\n'
    Path("a.TextGrid").write_text(f'{head}"IntervalTier" "{name}" -1 1 {count}\n{body}\n')
    return Path("a.TextGrid")


@needs_praat
@pytest.mark.parametrize("form", ["text", "short text", "chronological text"])
@pytest.mark.parametrize("vowel", [r"\ef", "ɛ"])  # Praat writes the second in UTF-16.
def test_every_text_form_that_praat_saves(form, vowel):
    praat(f'''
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


@needs_praat
def test_comments_are_passed_over_as_praat_does():
    path = short_grid('! 3 "no"\n-1 +2.5E-1 "a!" ! 4\nfrom 0.25 until 1 x1 "b"', count=2)
    listing = praat("""
        Read from file: "a.TextGrid"
        for i to 2
            start = Get start time of interval: 1, i
            label$ = Get label of interval: 1, i
            appendInfoLine: start, " ", label$
        endfor
    """)
    assert listing == "-1 a!\n0.25 b\n"
    assert read_textgrid(path) == {"words": [(-1, 0.25, "a!"), (0.25, 1, "b")]}


@needs_praat
def test_every_trigraph_is_what_praat_makes_of_it():
    signs = string.ascii_letters + string.digits + string.punctuation + " "
    text = "\n".join(f"\\{a}{b}" for a, b in itertools.product(signs, repeat=2))
    Path("all.txt").write_text(text)
    converted = praat('writeInfo: backslashTrigraphsToUnicode$ (readFile$ ("all.txt"))')
    assert without_trigraphs(text).split("\n") == converted.removesuffix("\n").split("\n")


def test_the_textgrids_of_other_programs(real_data):
    from praatio import textgrid

    for path in real_data.glob("recordings/praatio/*.TextGrid"):
        tiers = textgrid.openTextgrid(path, True).tiers
        theirs = {t.name: [*map(tuple, t.entries)] for t in tiers if t.tierType == "IntervalTier"}
        assert read_textgrid(path) == theirs, path


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("0 1", "cut short where a text in quotes"),
        ('0 1 "she', "line 5 has '\"' where a text in quotes"),
        ('0 1 "say "hi""', "line 5 has '\"' where a text in quotes"),
        ('0 1/2 "she"', "line 5 has '1/2' where a time"),
        ('0 1 "she"\n1 2 "had"', "line 6 has '1' where the end"),
    ],
)
def test_a_broken_textgrid_is_refused_by_its_line(body, message):
    with pytest.raises(CorpusError, match=f"a.TextGrid: not a whole TextGrid: {message}"):
        read_textgrid(short_grid(body))


@pytest.mark.parametrize(
    ("rest", "message"),
    [('"TextTier" "a" 0 1', "no interval tier"), ('"IntervalTier" "a" 0 1 0 0 1 "b"', "up to 1")],
)
def test_a_chronological_textgrid_needs_its_tiers(rest, message):
    Path("a").write_text(f'"Praat chronological TextGrid text file" 0 1 1 {rest}')
    with pytest.raises(CorpusError, match=message):
        read_textgrid(Path("a"))


@pytest.mark.parametrize("tier", ["Ann", "words", "phones"])
def test_no_span_starts_before_the_audio(tier, caplog):
    layouts.write_audio(Path("a.wav"), STEREO)
    short_grid('-1 -0.5 "gone" -0.5 0.5 "a" 0.5 1 "b"', tier, 3)
    found, problems = read(read_folder)
    assert not problems and found[0].start == 0 and sum(u.sample_count for u in found) == 16000
    assert " ".join(u.words or " ".join(u.phones) for u in found) == "a b"
    assert "left out: gone" in caplog.text
    if tier == "phones":
        assert found[0].times.tolist() == [[0, 0.5], [0.5, 1]]


def test_two_files_are_compared_whatever_their_names(speech):
    layouts.write_grid("a.TextGrid", {"words": [(0.1, 0.5, "she")]}, 1)
    layouts.write_grid("b.TextGrid", {"words": [(0.11, 0.53, "she")]}, 1)
    found = json.loads(speech("compare", "a.TextGrid", "b.TextGrid", "--json").out)
    assert (found["files"], found["words"]["mean_error_ms"]) == (1, 20)
    assert found["only_in_reference"] == found["only_in_hypothesis"] == []


def kaldi(source, channel=""):
    layouts.write_audio(Path("a b.flac"), STEREO)
    Path("wav.scp").write_text("a " + source.replace("FILE", "'a b.flac'"))
    Path("segments").write_text(f"u a 0 0.5 {channel}")
    Path("text").write_text("u she")
    return read(read_kaldi)


LHOTSE = "ffmpeg -threads 1 -i pipe:0 -ar 16000 -f wav -threads 1 pipe:1 |"


@pytest.mark.parametrize(
    ("source", "field", "channel"),
    [
        (f"sph2pipe FILE -f wav -c 2 -p | {LHOTSE}", "", 1),
        (f"sph2pipe -c 1 -f wav FILE|{LHOTSE}", "0", 0),
        ("ffmpeg -i FILE -f wav -ar 16000 -ab 16 -ac 1 - |", "0", None),
        ("ffmpeg -v 8 -i FILE -af 'pan=mono|c0=c1' -c:a pcm_s16le -f wav - 2>/dev/null |", "", 1),
        ("/usr/bin/sox -t flac -r 16k -b 16 -c 2 FILE -r 8000 -t wav - |", "", None),
        ("sox FILE -t wav -c 1 - remix 2 rate 16000 |", "", 1),
        ("cat FILE | flac -dc - | sox -t wav - -t wav - |", "1", 1),
        ("sph2pipe -f wav -c 2 FILE | sox -t wav -r 16000 -c 1 - -t wav - |", "", 1),
        ("a b.flac", "1", 1),
        ("a b.flac", "0", 0),
    ],
)
def test_the_file_and_channel_that_kaldi_would_read(source, field, channel):
    (found,), problems = kaldi(source, field)
    expected = STEREO.mean(1) if channel is None else STEREO[:, channel]
    assert not problems and found.channel == channel
    np.testing.assert_allclose(found.read(), expected[:8000], atol=1e-6)


@pytest.mark.parametrize(
    "source",
    [
        "sox -r 8000 FILE -t wav - |",
        "sox -c 1 FILE -t wav - |",
        "sox -v 2 FILE -t wav - |",
        "sox -t raw FILE -t wav - |",
        "sox FILE -t gsm - |",
        "sox FILE FILE -t wav - |",
        "sox FILE -t wav - trim 1 |",
        "sph2pipe -t 1:2 FILE |",
        "sph2pipe -c 1 FILE | sox - -t wav - remix 2 |",
        "sph2pipe FILE | sox -r 8000 - -t wav - |",
        "sox FILE -r 8000 -t wav - | sox -r 16000 - -t wav - |",
        "flac -dc FILE | sox - -t wav - speed 1.1 |",
        "flac -dc FILE | sox FILE -t wav - |",
        "ffmpeg -ss 1 -i FILE -f wav - |",
        "ffmpeg -i FILE -af atempo=2 -f wav - |",
        "ffmpeg -i FILE -map_channel 0.0.1 -map_channel 0.0.0 -f wav - |",
        "cat FILE; touch ran |",
        "cat $(touch ran) |",
        "cat 'FILE |",
        "cat - |",
    ],
)
def test_a_command_that_does_more_than_decode_is_refused(source):
    found, (problem,) = kaldi(source)
    assert not found and "wav.scp, at a: a command" in problem and not Path("ran").exists()


@pytest.mark.parametrize(
    ("source", "field", "message"),
    [
        ("sph2pipe -c 2 FILE |", "1", "u is on channel 1, but wav.scp gives a only channel 0"),
        ("a b.flac", "2", "has no channel 3, only 2"),
        ("a b.flac", "-1", "segments: needs a line"),
        ("a b.flac", "0 1", "segments: needs a line"),
    ],
)
def test_a_wrong_channel_in_segments_is_named(source, field, message):
    assert message in kaldi(source, field)[1][0]


def subtitles(kind, texts, seconds=(2,)):
    """Cues that follow each other at once, and last these `seconds` in turn."""
    ends = list(itertools.accumulate(itertools.islice(itertools.cycle(seconds), len(texts))))
    cues = [
        f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n"
        for number, (start, end, text) in enumerate(zip([0, *ends], ends, texts, strict=False), 1)
    ]
    return "\n".join(["WEBVTT\nKind: captions\n"] * (kind == "vtt") + cues)


LINES = st.lists(st.sampled_from(["no", "no no", "she had it", "42"]), min_size=1, max_size=8)


@given(LINES, st.sampled_from(["srt", "vtt"]))
def test_youtubes_rolling_captions_give_each_line_as_often_as_it_is_said(lines, kind):
    timed = [line.replace(" ", "<00:00:01.000><c> </c>") for line in lines]
    cues = zip([" ", *lines], timed, lines, strict=False)
    texts = [text for old, new, plain in cues for text in (f"{old}\n{new}", f"{plain}\n ")]
    assert extract_spoken_text(subtitles(kind, texts, (2, 0.01)), kind).splitlines() == lines


@given(LINES, st.sampled_from(["srt", "vtt"]))
def test_a_line_that_is_said_again_is_kept(lines, kind):
    assert extract_spoken_text(subtitles(kind, lines), kind).splitlines() == lines


@pytest.mark.parametrize("kind", ["srt", "vtt"])
@pytest.mark.parametrize(
    ("cues", "said"),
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
def test_no_word_of_a_cue_is_lost(kind, cues, said):
    assert extract_spoken_text(subtitles(kind, cues).replace("\n", "\r\n"), kind) == said.replace(
        "|", "\n"
    )


def test_only_the_cues_of_webvtt_are_text():
    text = (
        "WEBVTT - title\n\nSTYLE\n::cue { color: red }\n\nNOTE two\nlines\n\nintro\n"
        "00:01.000 --> 00:02.000 line:0\nNOTE this\n\nNOTE not this\n\n"
        "00:02.000 --> 00:03.000\nand\n2\n\nNOTE nor this"
    )
    assert extract_spoken_text(text, "vtt") == "NOTE this\nand\n2"


def test_srt_without_numbers_keeps_a_spoken_one():
    text = "00:00:01,000 --> 00:00:02,000\n42\n\n00:00:02,000 --> 00:00:03,000\nshe\n"
    assert extract_spoken_text(text, "srt") == "42\nshe"
