"""The times in a decoded file are those that a player shows, in any format that FFmpeg reads.

The tests write two seconds of audio with two beeps, move the timestamps of its packets, and check
at which times the beeps are read.
"""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from speech.audio.reading import AUDIO_SUFFIXES, AudioFile, read_audio
from speech.audio.timeline import Block, make_continuous
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import AudioError

RATE = 48_000
VIDEO_RATE = 25
BEEP_STARTS = np.array([0.5, 1.5])
# By default, MPEG-TS joins several packets under one timestamp.
TIMESTAMP_FOR_EACH_PACKET = {"pes_payload_size": "0"}


def make_beeps():
    """Return two seconds with a tone of 0.1 s at each of BEEP_STARTS."""
    times = np.arange(2 * RATE) / RATE
    tone = 0.5 * np.sin(2 * np.pi * 1000 * times)
    is_beep = abs(times % 1 - 0.55) < 0.05
    return np.where(is_beep, tone, 0).astype(np.float32)


def list_video_times(start, end):
    """Return the times of the video frames from `start` to `end` seconds."""
    return [
        frame / VIDEO_RATE for frame in range(round(VIDEO_RATE * start), round(VIDEO_RATE * end))
    ]


def delay_by(seconds):
    return lambda time: time + seconds


def add_gap_between_beeps(seconds, delay=0):
    return lambda time: time + delay + (seconds if time > 1 else 0)


def write_beeps(name, codec, retime=lambda time: time, video_times=(), rate=RATE, **options):
    """Write the beeps, and return the path. `retime` maps each packet's time to its timestamp."""
    with av.open(name, "w", options=options) as file:
        audio_stream = file.add_stream(codec, rate, layout="stereo")
        audio_stream.bit_rate = 128_000
        packets = encode_video(file, video_times) if video_times else []

        samples = np.tile(soxr.resample(make_beeps(), RATE, rate), (2, 1))
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate = rate
        frame.pts = 0
        frame.time_base = Fraction(1, rate)
        for packet in [*audio_stream.encode(frame), *audio_stream.encode()]:
            timestamp = retime(float((packet.pts or 0) * packet.time_base))
            packet.pts = packet.dts = round(timestamp / packet.time_base)
            packets.append(packet)
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def encode_video(file, times):
    """Add a video stream to the file, and return the packets of a blank frame at each time."""
    stream = file.add_stream("mpeg4", VIDEO_RATE, width=16, height=16)
    packets = []
    for time in times:
        frame = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), "yuv420p")
        frame.pts = round(VIDEO_RATE * time)
        frame.time_base = Fraction(1, VIDEO_RATE)
        packets += stream.encode(frame)
    return packets


def find_beeps(source):
    """Return the time of each loud sample that has no other in the 0.2 s before it."""
    loud_times = np.flatnonzero(np.abs(read_audio(source)) > 0.2) / 16000
    return loud_times[np.diff(loud_times, prepend=-np.inf) > 0.2]


def assert_beeps_at(source, expected_times):
    assert list(find_beeps(source)) == pytest.approx(list(expected_times), abs=0.008)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.mov", "alac"), ("a.mkv", "libopus"), ("a.ts", "mp2"), ("a.nut", "flac")],
)
@pytest.mark.parametrize(("audio_start", "video_start"), [(0.8, 0), (3.04, 3)])
def test_times_count_from_a_video_that_starts_first(name, codec, audio_start, video_start):
    video_times = list_video_times(video_start, video_start + 3)
    path = write_beeps(name, codec, delay_by(audio_start), video_times)
    assert_beeps_at(path, BEEP_STARTS + audio_start - video_start)
    assert not AudioFile(path).warnings


@pytest.mark.parametrize("name", ["a.mov", "a.mkv"])
def test_audio_that_starts_before_the_video_is_all_kept(name):
    path = write_beeps(name, "alac", video_times=list_video_times(0.8, 2))
    assert_beeps_at(path, BEEP_STARTS)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "delay_samples"),
    [
        ("a.mp3", "libmp3lame", 44100, 0),
        ("a.m4a", "aac", 44100, 0),
        ("a.opus", "libopus", RATE, 0),
        ("a.webm", "libopus", RATE, 0),
        ("a.aac", "aac", RATE, 1024),  # Without a container, the encoder's delay is not declared.
        ("a.eac3", "eac3", RATE, 256),
        ("a.tta", "tta", 44100, 0),
        ("a.m2ts", "ac3", RATE, 256),
    ],
)
def test_audio_without_video_starts_at_its_first_sample(name, codec, rate, delay_samples):
    path = write_beeps(name, codec, rate=rate)
    assert_beeps_at(path, BEEP_STARTS + delay_samples / rate)
    assert path.suffix in AUDIO_SUFFIXES
    assert not AudioFile(path).warnings


def test_dts_is_read():
    # PyAV cannot write DTS. This file's beep starts at 0.1 s, and its encoder added 512 samples.
    path = Path(__file__).parents[1] / "fixtures/beep.dts"
    assert_beeps_at(path, [0.1 + 512 / RATE])
    assert path.suffix in AUDIO_SUFFIXES


def test_audio_without_video_starts_at_0_whatever_its_first_timestamp():
    path = write_beeps("a.mka", "alac", delay_by(5))
    assert_beeps_at(path, BEEP_STARTS)
    assert not AudioFile(path).warnings


def test_joined_opus_streams_have_no_gap():
    content = b"".join(write_beeps("a.opus", "libopus").read_bytes() for _ in range(4))
    assert_beeps_at(content, 0.5 + np.arange(8))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_every_small_gap_is_filled(name):
    def add_gap_every_240_ms(time):
        return time + 0.04 * max(time // 0.24, 0)

    times_without_gaps = find_beeps(write_beeps(name, "mp2"))
    path = write_beeps(name, "mp2", add_gap_every_240_ms, **TIMESTAMP_FOR_EACH_PACKET)
    gaps_before_each_beep = np.array([2, 6])
    assert_beeps_at(path, times_without_gaps + 0.04 * gaps_before_each_beep)


@pytest.mark.parametrize("overlap", [0.015, 0.3])
def test_of_an_overlap_only_the_earlier_audio_is_kept(overlap):
    def add_overlap_between_beeps(time):
        return time if time < 0.8 else max(time - overlap, 0.8)

    first, second = find_beeps(write_beeps("a.mkv", "mp2"))
    path = write_beeps("a.mkv", "mp2", add_overlap_between_beeps)
    assert_beeps_at(path, [first, second - overlap])


@pytest.mark.parametrize("has_video", [False, True])
@pytest.mark.parametrize(("name", "expected_gap"), [("a.ts", 0), ("a.mkv", 20)])
def test_only_in_a_broadcast_is_a_long_gap_a_jump_of_the_clock(name, expected_gap, has_video):
    continuous_video = []
    video_with_gap = []
    if has_video:
        continuous_video = list_video_times(0, 2)
        video_with_gap = list_video_times(0, 1) + list_video_times(21, 22)
    first, second = find_beeps(write_beeps(name, "mp2", video_times=continuous_video))
    retime = add_gap_between_beeps(20)
    path = write_beeps(name, "mp2", retime, video_with_gap, **TIMESTAMP_FOR_EACH_PACKET)
    assert_beeps_at(path, [first, second + expected_gap])


def test_a_long_gap_in_a_broadcast_is_real_if_the_video_continues():
    retime = add_gap_between_beeps(12, delay=0.2)
    path = write_beeps("a.ts", "mp2", retime, list_video_times(0, 15), **TIMESTAMP_FOR_EACH_PACKET)
    assert_beeps_at(path, [0.7, 13.7])


@pytest.mark.parametrize("second_start", [0, 600])
def test_joined_broadcasts_keep_their_audio_with_their_video(second_start):
    content = b""
    for start in (0, second_start):
        path = write_beeps("a.ts", "mp2", delay_by(start + 0.8), list_video_times(start, start + 3))
        content += path.read_bytes()
    assert_beeps_at(content, [1.3, 2.3, 4.3, 5.3])


@given(st.lists(st.floats(-0.02, 0.02), min_size=20, max_size=20))
def test_timestamps_that_only_jitter_do_not_change_the_audio(jitter):
    samples = np.arange(21 * 320, dtype=np.float32).reshape(21, 320, 1)  # 21 blocks of 20 ms
    errors = np.array([*jitter, 0])
    errors[::4] = 0
    blocks = [Block(0.02 * index + errors[index], 16000, samples[index]) for index in range(21)]
    continuous_blocks = make_continuous(blocks, start=0)
    np.testing.assert_array_equal([block.samples for block in continuous_blocks], samples)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "mp2"), ("a.nut", "flac")])
@pytest.mark.parametrize("retime", [add_gap_between_beeps, delay_by])
def test_a_gap_of_over_a_day_is_refused_before_it_is_filled(name, codec, retime):
    path = write_beeps(name, codec, retime(100_000), list_video_times(0, 1))
    with pytest.raises(AudioError, match="longer than 24 hours"):
        read_audio(path)


@pytest.mark.parametrize("start", [0, 3])
def test_a_truncated_matroska_video_gets_a_warning(start):
    path = write_beeps("a.mkv", "mp2", delay_by(start), list_video_times(start, start + 5))
    assert not AudioFile(path).warnings
    content = path.read_bytes()
    (warning,) = AudioFile(content[: len(content) // 2]).warnings
    assert "of its 2.0 s were read" in warning


def test_a_video_without_sound_is_refused():
    with av.open("a.mkv", "w") as file:
        file.mux(encode_video(file, list_video_times(0, 1)))
    with pytest.raises(AudioError, match="holds no sound"):
        read_audio(Path("a.mkv"))


def test_a_damaged_packet_gets_a_warning():
    content = bytearray(write_beeps("a.m4a", "aac").read_bytes())
    first_byte = content.index(b"mdat") + 1000
    content[first_byte : first_byte + 600] = b"\xff" * 600
    (warning,) = AudioFile(bytes(content)).warnings
    assert warning.startswith("damaged in")


@pytest.mark.parametrize(("name", "codec"), [("a.tta", "tta"), ("a.wv", "wavpack")])
def test_a_truncated_lossless_file_is_read_as_far_as_it_goes(name, codec):
    content = write_beeps(name, codec).read_bytes()[:-1000]
    (warning,) = AudioFile(content).warnings
    assert warning.startswith("cut short.")
    assert_beeps_at(content, BEEP_STARTS[:1])


def test_kaldis_segments_count_from_the_start_of_the_audio_that_ffmpeg_gives():
    write_beeps("a.mov", "alac", delay_by(0.8), list_video_times(0, 3))
    Path("wav.scp").write_text("a ffmpeg -i a.mov -f wav - |\nb ffmpeg -i gone.mov -f wav - |")
    Path("segments").write_text("one a 0.5 0.6\ntwo b 0 1")
    Path("text").write_text("one she\ntwo he")
    settings = DataSettings("kaldi", ".")
    corpus = read_corpus(locate_corpus(settings), settings)

    (first_beep,) = (utterance for split in corpus.splits.values() for utterance in split)
    assert (first_beep.start, first_beep.end) == pytest.approx((1.3, 1.4))
    assert first_beep.read().std() > 0.3
    assert "gone.mov" in corpus.problems[0]
