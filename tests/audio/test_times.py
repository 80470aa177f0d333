"""Times are those that a player shows, in any format that FFmpeg reads."""

import errno
import io
import os
import socket
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from speech.audio.reading import AUDIO_SUFFIXES, AudioFile, read_audio
from speech.audio.timeline import Block, played
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import AudioError

RATE = 48_000
BEEPS = [0.5, 1.5]  # in two seconds


def beeps():
    time = np.arange(2 * RATE) / RATE
    return (0.5 * np.sin(2 * np.pi * 1000 * time) * (abs(time % 1 - 0.55) < 0.05)).astype("f")


def write(name, codec, moved=lambda time: time, picture=(), rate=RATE, **options):
    """The beeps, with each packet at its `moved` time, and pictures at 25 Hz."""
    with av.open(name, "w", options=options) as file:
        sound = file.add_stream(codec, rate, layout="stereo")
        sound.bit_rate = 128_000
        packets = []
        if len(picture):
            video = file.add_stream("mpeg4", 25, width=16, height=16)
            for time in picture:
                frame = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
                frame.pts, frame.time_base = round(25 * time), Fraction(1, 25)
                packets += video.encode(frame)
        samples = np.tile(soxr.resample(beeps(), RATE, rate), (2, 1))
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        for packet in [*sound.encode(frame), *sound.encode()]:
            time = moved(float((packet.pts or 0) * packet.time_base))
            packet.pts = packet.dts = round(time / packet.time_base)
            packets.append(packet)
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def pictures(start, end):
    return np.arange(round(25 * start), round(25 * end)) / 25


def heard(source):
    """When each beep starts."""
    loud = np.flatnonzero(np.abs(read_audio(source)) > 0.2)
    return pytest.approx(loud[np.diff(loud, prepend=-9999) > 3200] / 16000, abs=0.008)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.mov", "alac"), ("a.mkv", "libopus"), ("a.ts", "mp2"), ("a.nut", "flac")],
)
@pytest.mark.parametrize(("sound", "picture", "late"), [(0.8, 0, 0.8), (3.04, 3, 0.04)])
def test_sound_that_starts_after_the_picture(name, codec, sound, picture, late):
    video = write(name, codec, lambda time: time + sound, pictures(picture, picture + 3))
    assert [late + time for time in BEEPS] == heard(video)
    assert not AudioFile(video).warnings


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_sound_that_starts_before_the_picture_is_all_kept(name):
    assert heard(write(name, "alac", picture=pictures(0.8, 2))) == BEEPS


@pytest.mark.parametrize(
    ("name", "codec", "rate", "delay"),
    [
        ("a.mp3", "libmp3lame", 44100, 0),
        ("a.m4a", "aac", 44100, 0),
        ("a.opus", "libopus", RATE, 0),
        ("a.webm", "libopus", RATE, 0),
        ("a.aac", "aac", RATE, 1024),  # A bare stream cannot state its encoder's delay.
        ("a.eac3", "eac3", RATE, 256),
        ("a.tta", "tta", 44100, 0),
        ("a.m2ts", "ac3", RATE, 256),
    ],
)
def test_sound_alone_starts_at_its_first_sample(name, codec, rate, delay):
    audio = write(name, codec, rate=rate)
    assert heard(audio) == [time + delay / rate for time in BEEPS]
    assert audio.suffix in AUDIO_SUFFIXES and not AudioFile(audio).warnings


def test_dts_is_read():
    """PyAV cannot write it. This beep starts at 0.1 s, and its encoder adds 512 samples."""
    audio = Path(__file__).parents[1] / "fixtures/beep.dts"
    assert heard(audio) == [0.1 + 512 / RATE] and audio.suffix in AUDIO_SUFFIXES


def test_sound_alone_is_whole_wherever_its_clock_starts():
    audio = write("a.mka", "alac", lambda time: time + 5)
    assert heard(audio) == BEEPS and not AudioFile(audio).warnings


def test_joined_opus_streams_have_no_gap():
    joined = b"".join(write("a.opus", "libopus").read_bytes() for _ in range(4))
    assert heard(joined) == [0.5 + second for second in range(8)]


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_small_gaps_do_not_add_up(name):
    whole = heard(write(name, "mp2")).expected
    moved = lambda time: time + 0.04 * max(time // 0.24, 0)  # noqa: E731
    options = {"pes_payload_size": "0"}
    assert heard(write(name, "mp2", moved, **options)) == list(whole + np.array([0.08, 0.24]))


@pytest.mark.parametrize("overlap", [0.015, 0.3])
def test_of_an_overlap_only_the_earlier_sound_is_kept(overlap):
    first, second = heard(write("a.mkv", "mp2")).expected
    audio = write("a.mkv", "mp2", lambda time: time if time < 0.8 else max(time - overlap, 0.8))
    assert heard(audio) == [first, second - overlap]


@pytest.mark.parametrize("picture", [False, True])
@pytest.mark.parametrize(("name", "kept"), [("a.ts", 0), ("a.mkv", 20)])
def test_a_broadcasts_clock_may_jump(name, kept, picture):
    shown = [*pictures(0, 1), *pictures(21, 22)] * picture
    first, second = heard(write(name, "mp2", picture=pictures(0, 2 * picture))).expected
    audio = write(name, "mp2", lambda time: time + 20 * (time > 1), shown, pes_payload_size="0")
    assert heard(audio) == [first, second + kept]


def test_a_long_gap_is_real_if_the_picture_goes_on():
    moved, options = lambda time: time + 0.2 + 12 * (time > 1), {"pes_payload_size": "0"}
    assert heard(write("a.ts", "mp2", moved, pictures(0, 15), **options)) == [0.7, 13.7]


@pytest.mark.parametrize("clock", [0, 600])
def test_joined_broadcasts_keep_their_sound_with_their_picture(clock):
    parts = [
        write("a.ts", "mp2", lambda time, at=at: time + at + 0.8, pictures(at, at + 3)).read_bytes()
        for at in (0, clock)
    ]
    assert heard(b"".join(parts)) == [1.3, 2.3, 4.3, 5.3]


@given(st.lists(st.floats(-0.02, 0.02), min_size=20, max_size=20))
def test_stamps_that_only_jitter_leave_the_sound_alone(jitter):
    samples = np.arange(21 * 320, dtype="f").reshape(21, 320, 1)
    stamps = [0.02 * n + (shift if n % 4 else 0) for n, shift in enumerate([*jitter, 0])]
    blocks = played((Block(at, 16000, own) for at, own in zip(stamps, samples, strict=True)), 0)
    np.testing.assert_array_equal([block.samples for block in blocks], samples)


def test_a_gap_of_days_is_refused_before_it_is_filled():
    with pytest.raises(AudioError, match="longer than 24 hours"):
        read_audio(write("a.mkv", "mp2", lambda time: time + 1e5 * (time > 1), pictures(0, 1)))


def test_kaldis_segments_count_from_the_sound_that_ffmpeg_gives():
    write("a.mov", "alac", lambda time: time + 0.8, pictures(0, 3))
    Path("wav.scp").write_text("a ffmpeg -i a.mov -f wav - |\nb ffmpeg -i gone.mov -f wav - |")
    Path("segments").write_text("one a 0.5 0.6\ntwo b 0 1")
    Path("text").write_text("one she\ntwo he")
    settings = DataSettings("kaldi", ".")
    corpus = read_corpus(locate_corpus(settings), settings)
    (found,) = (utterance for own in corpus.splits.values() for utterance in own)
    assert (found.start, found.end) == pytest.approx((1.3, 1.4)) and found.read().std() > 0.3
    assert "gone.mov" in corpus.problems[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ffconcat", "ffconcat version 1.0\nfile a.ts\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_file_and_no_connection(name, content):
    write("a.ts", "mp2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        Path(name).write_text(content.format(url=url))
        with pytest.raises(AudioError, match=f"{name}: not audio"):
            read_audio(Path(name))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_samples_without_a_header_are_refused():
    Path("a.sw").write_bytes((beeps() * 32767).astype("<i2").tobytes())
    with pytest.raises(AudioError, match=r"a\.sw: has no header that gives its sample rate"):
        read_audio(Path("a.sw"))


@pytest.mark.parametrize(("name", "codec"), [("a.tta", "tta"), ("a.wv", "wavpack")])
def test_a_cut_lossless_file_is_read_as_far_as_it_goes(name, codec):
    cut = write(name, codec).read_bytes()[:-1000]
    (warning,) = AudioFile(cut).warnings
    assert warning.startswith("cut short.") and heard(cut) == BEEPS[:1]


def test_an_unknown_codec_is_named_as_the_cause():
    with pytest.raises(AudioError, match="a codec that FFmpeg cannot decode"):
        read_audio(write("a.mka", "ac3").read_bytes().replace(b"A_AC3", b"A_XYZ"))


def test_a_full_disk_is_no_damage_of_the_recording(speech, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write("a.m4a", "aac").with_suffix(".lab").write_text("she")
    folder = tempfile.gettempdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(Full()))
    output = speech("check", ".", fails=True)
    assert "the disk is full" in output.err and f"in {folder}; set TMPDIR" in output.err
    assert "a.m4a" not in output.out + output.err


def test_decoded_sound_has_no_name_that_a_kill_could_leave(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert AudioFile(write("a.m4a", "aac")).frames and not any(folder.iterdir())
