"""Reading audio files: compressed formats, missing lengths, damage, and several channels."""

import errno
import io
import json
import os
import socket
import tempfile
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch

from speech.audio import ffmpeg
from speech.audio.reading import AudioFile, read_audio
from speech.errors import AudioError

# An encoder pads its last frame, so a decoded file may be up to this many samples too long.
MAX_PADDING_SAMPLES = 2400
# Resampling to another rate and back may lose this many samples.
MAX_LOST_SAMPLES = 2
MP3_ENCODER_DELAY = 1105  # samples
WAV_DATA_SIZE_FIELD = slice(40, 44)


@pytest.fixture
def waveform(test_split):
    return np.concatenate([utterance.read() for utterance in test_split[:3]])


class Pipe:
    """An output in which a writer cannot go back to fill in the length."""

    def __init__(self):
        self.content = b""

    def write(self, data):
        self.content += bytes(data)
        return len(data)


def encode(target, waveform, codec, rate=16000, container=None, **options):
    """Write a 16 kHz waveform with one of FFmpeg's codecs, to a file name or a Pipe."""
    samples = soxr.resample(waveform, 16000, rate)[None]
    with av.open(target, "w", container, options) as file:
        stream = file.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
        frame.sample_rate = rate
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode()])


def assert_same_sound(decoded, original, delay=0):
    """Check that a lossy copy has the original's length and shape, `delay` samples later."""
    original = original[:-MAX_LOST_SAMPLES]
    assert 0 <= len(decoded) - len(original) < MAX_PADDING_SAMPLES
    assert np.corrcoef(decoded[delay : delay + len(original)], original)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.m4a", "aac", 44100),
        ("a.mov", "aac", 48000),
        ("a.webm", "libopus", 48000),
        ("a.mkv", "flac", 16000),
        ("a.mp3", "libmp3lame", 44100),
    ],
)
def test_the_formats_of_smartphones_and_videos_are_read_whole(
    recognizer, waveform, name, codec, rate
):
    encode(name, waveform, codec, rate)
    path = Path(name)
    assert_same_sound(read_audio(path), waveform)
    assert not AudioFile(path).warnings
    assert recognizer.recordings(".") == [path]
    np.testing.assert_array_equal(read_audio(path.read_bytes()), read_audio(path))


def test_an_mp3_that_declares_no_length_is_read_whole(waveform):
    encode("a.mp3", waveform, "libmp3lame", write_xing="0")
    assert_same_sound(read_audio(Path("a.mp3")), waveform, delay=MP3_ENCODER_DELAY)


def test_flac_from_a_pipe_is_read_whole(waveform):
    pipe = Pipe()
    encode(pipe, waveform, "flac", container="flac")
    Path("a.flac").write_bytes(pipe.content)
    np.testing.assert_allclose(read_audio(Path("a.flac")), waveform, atol=1e-4)


@pytest.mark.parametrize("declared_size", [0, 16000])
def test_a_wav_file_that_was_never_closed_is_read_whole(waveform, declared_size):
    path = Path("a.wav")
    soundfile.write(path, waveform, 16000)
    content = bytearray(path.read_bytes())
    content[WAV_DATA_SIZE_FIELD] = declared_size.to_bytes(4, "little")
    path.write_bytes(content)
    np.testing.assert_array_equal(read_audio(path), waveform)


def test_metadata_after_the_samples_of_a_wav_file_is_not_audio(waveform):
    path = Path("a.wav")
    soundfile.write(path, waveform, 16000)
    metadata_chunk = b"LIST" + (9000).to_bytes(4, "little") + bytes(9000)
    path.write_bytes(path.read_bytes() + metadata_chunk)
    np.testing.assert_array_equal(read_audio(path), waveform)


@pytest.mark.parametrize("suffix", ["ogg", "mp3"])
def test_joined_streams_are_all_read(waveform, suffix):
    parts = [Path(f"a.{suffix}"), Path(f"b.{suffix}")]
    for part in parts:
        soundfile.write(part, waveform, 16000)
    Path("joined").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert len(read_audio(Path("joined"))) == pytest.approx(2 * len(waveform), abs=4000)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp3", "libmp3lame", {}),
        ("a.mkv", "flac", {}),
        ("a.m4a", "aac", {"movflags": "faststart"}),  # This puts the index before the audio.
    ],
)
def test_a_truncated_file_gets_a_warning(speech, trained_run, waveform, name, codec, options):
    encode(name, waveform, codec, **options)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    assert f"{name}: cut short. " in speech("transcribe", trained_run, name).err


@pytest.mark.parametrize("coding", ["GSM610", "G721_32"])
@pytest.mark.parametrize("start", [1, 20])  # Within the first block that is read, and after it.
def test_a_span_starts_at_its_time_in_a_format_that_cannot_seek(waveform, coding, start):
    path = Path("a.wav")
    soundfile.write(path, np.resize(waveform, 22 * 16000), 16000, coding)
    span = AudioFile(path).read_span(start, start + 1, channel=None)
    np.testing.assert_array_equal(span, read_audio(path)[16000 * start : 16000 * (start + 1)])


def test_a_file_is_decoded_once_for_all_its_spans(waveform):
    encode("a.m4a", waveform, "aac")
    path = Path("a.m4a")
    decodings_before = ffmpeg._decode_file.cache_info().misses
    spans = [AudioFile(path).read_span(start, start + 1, channel=None) for start in (0, 1)]
    np.testing.assert_array_equal(np.concatenate(spans), read_audio(path)[:32000])
    assert ffmpeg._decode_file.cache_info().misses == decodings_before + 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ffconcat", "ffconcat version 1.0\nfile a.ts\n"),
        ("list.mp4", "ffconcat version 1.0\nfile a.m4a\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n#EXT-X-ENDLIST\n"),
        ("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{url}\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_opens_no_file_and_no_connection(waveform, name, content):
    encode("a.ts", waveform, "mp2", 48000)
    encode("a.m4a", waveform, "aac")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        _, port = server.getsockname()
        Path(name).write_text(content.format(url=f"http://127.0.0.1:{port}/a.ts"))
        with pytest.raises(AudioError, match=f"{name}: not audio"):
            read_audio(Path(name))
        with pytest.raises(BlockingIOError):
            server.accept()


def test_samples_without_a_header_are_refused(waveform):
    Path("a.sw").write_bytes((waveform * 32767).astype("<i2").tobytes())
    with pytest.raises(AudioError, match=r"a\.sw: has no header that gives its sample rate"):
        read_audio(Path("a.sw"))


def test_an_unknown_codec_is_named_as_the_cause(waveform):
    encode("a.mka", waveform, "ac3", 48000)
    content = Path("a.mka").read_bytes().replace(b"A_AC3", b"A_XYZ")
    with pytest.raises(AudioError, match="a codec that FFmpeg cannot decode"):
        read_audio(content)


def test_a_full_disk_is_not_reported_as_a_damaged_recording(speech, waveform, monkeypatch):
    class FileOnFullDisk(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    encode("a.m4a", waveform, "aac")
    Path("a.lab").write_text("she")
    temporary_folder = tempfile.gettempdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: io.BufferedRandom(FileOnFullDisk()))

    output = speech("check", ".", fails=True)
    assert "the disk is full" in output.err
    assert f"in {temporary_folder}; set TMPDIR" in output.err
    assert "a.m4a" not in output.out + output.err


def test_decoded_audio_has_no_file_name_that_could_be_left_behind(waveform, tmp_path, monkeypatch):
    temporary_folder = tmp_path / "temporary"
    temporary_folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_folder))
    encode("a.m4a", waveform, "aac")
    assert AudioFile(Path("a.m4a")).sample_count > 0
    assert not any(temporary_folder.iterdir())


def test_an_inverted_channel_does_not_cancel_the_other(speech, trained_run, waveform):
    soundfile.write("a.wav", np.column_stack([waveform, -0.85 * waveform]), 16000, "FLOAT")
    np.testing.assert_allclose(read_audio(Path("a.wav")), 0.925 * waveform, atol=1e-6)
    assert "talkers" not in speech("transcribe", trained_run, "a.wav").err


def test_two_talkers_get_a_warning_unless_the_channels_are_read_separately(
    speech, trained_run, recognizer, test_split, waveform
):
    channels = [waveform, np.resize(test_split[-1].read(), len(waveform))]
    soundfile.write("a.wav", np.column_stack(channels), 16000, "FLOAT")
    command = ["transcribe", trained_run, "a.wav"]
    assert "Choose one with --channel 1" in speech(*command).err
    assert "has no channel 3" in speech(*command, "--channel", 3, fails=True).err

    output = speech(*command, "--channel", "each", "--format", "json", "--out", "out")
    assert "talkers" not in output.err
    for number, samples in enumerate(channels, start=1):
        result = json.loads(Path(f"out/a-ch{number}.json").read_bytes())
        phones = [segment["phone"] for segment in result["phones"]]
        expected_segments = recognizer.transcribe(torch.from_numpy(samples)[None], 16000)
        assert phones == [segment.phone for segment in expected_segments]
