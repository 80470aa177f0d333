"""Commands in Kaldi's wav.scp and channels in `segments`, as users' tools write them."""

from pathlib import Path

import layouts
import numpy as np
import pytest

from speech.data.corpora.checking import check_utterances
from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.reading import ReaderContext

STEREO = np.random.default_rng(0).integers(-9999, 9999, (16000, 2)) / 32768
# lhotse appends this command when it exports a data directory.
LHOTSE = "ffmpeg -threads 1 -i pipe:0 -ar 16000 -f wav -threads 1 pipe:1 |"


def read_with_entry(entry, channel_field=""):
    """Return the utterances and the problems of a directory with one segment of a stereo file.

    `entry` is the recording's line in wav.scp, in which FILE stands for the file's quoted name.
    `channel_field` is the last field in `segments`.
    """
    layouts.write_audio(Path("a b.flac"), STEREO)
    Path("wav.scp").write_text("a " + entry.replace("FILE", "'a b.flac'"))
    Path("segments").write_text(f"u a 0 0.5 {channel_field}")
    Path("text").write_text("u she")
    context = ReaderContext(Path.cwd())
    utterances = list(check_utterances(read_kaldi(context), context))
    return utterances, context.findings.problems


@pytest.mark.parametrize(
    ("entry", "channel_field", "channel"),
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
def test_the_file_and_the_channel_are_those_that_kaldi_would_read(entry, channel_field, channel):
    (utterance,), problems = read_with_entry(entry, channel_field)
    assert not problems
    assert utterance.channel == channel
    expected_samples = STEREO.mean(axis=1) if channel is None else STEREO[:, channel]
    np.testing.assert_allclose(utterance.read(), expected_samples[:8000], atol=1e-6)


@pytest.mark.parametrize(
    "entry",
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
def test_a_command_that_does_more_than_decode_is_refused(entry):
    utterances, (problem,) = read_with_entry(entry)
    assert not utterances
    assert "wav.scp, at a: a command" in problem
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("entry", "channel_field", "message"),
    [
        ("sph2pipe -c 2 FILE |", "1", "u is on channel 1, but wav.scp gives a only channel 0"),
        ("a b.flac", "2", "has no channel 3, only 2"),
        ("a b.flac", "-1", "segments: needs a line"),
        ("a b.flac", "0 1", "segments: needs a line"),
    ],
)
def test_a_wrong_channel_in_segments_is_named(entry, channel_field, message):
    _, problems = read_with_entry(entry, channel_field)
    assert message in problems[0]
