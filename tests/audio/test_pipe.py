"""Live audio from a pipe. libsndfile and FFmpeg write the streams."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

from speech.audio.pipe import PipedAudio
from speech.errors import AudioError

RATE = 44_100
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (RATE // 2, 6))
WAV_HEADER_BYTES = 44  # Of a 16-bit file without further chunks.


class SlowPipe(io.RawIOBase):
    """Gives a few bytes at a time, so that reads end inside chunks and inside samples."""

    def __init__(self, content):
        self.file = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.file.readinto(memoryview(buffer)[:1001])


def read(content):
    """Return the rate and all the samples of a stream."""
    audio = PipedAudio(io.BufferedReader(SlowPipe(content)))
    return audio.rate, np.concatenate([[], *audio.read_blocks()])


def write_with_libsndfile(format="WAV", subtype=None, channels=1, endian=None):
    file = io.BytesIO()
    soundfile.write(file, NOISE[:, :channels], RATE, subtype, endian, format)
    return file.getvalue()


def write_with_ffmpeg(format, codec, **options):
    """Return what FFmpeg writes to a pipe, in which it cannot go back to fill in the sizes."""
    pieces = []

    class Pipe:
        def write(self, content):
            pieces.append(content)

    with av.open(Pipe(), "w", format, options) as file:
        stream = file.add_stream(codec, RATE, layout="stereo")
        samples = np.ascontiguousarray(NOISE[:, :2].T, np.float32)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate = RATE
        frame.pts = 0
        file.mux([*stream.encode(frame), *stream.encode()])
    return b"".join(pieces)


def make_chunk(name, content):
    return struct.pack("<4sI", name, len(content)) + content + bytes(len(content) % 2)


def patch(content, offset, field_format, value):
    patched = bytearray(content)
    struct.pack_into(field_format, patched, offset, value)
    return bytes(patched)


WAV = write_with_libsndfile()
WAV_SAMPLES, _ = soundfile.read(io.BytesIO(WAV))


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize(
    "subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"]
)
@pytest.mark.parametrize("channels", [1, 2, 6])
def test_a_wav_header_is_obeyed(format, subtype, channels, caplog):
    content = write_with_libsndfile(format, subtype, channels)
    expected, _ = soundfile.read(io.BytesIO(content), always_2d=True)
    rate, samples = read(content)
    assert rate == RATE
    np.testing.assert_allclose(samples, expected.mean(axis=1), atol=1e-6)
    assert not caplog.messages


@pytest.mark.parametrize("codec", ["pcm_s16le", "pcm_s24le", "pcm_f32le"])
@pytest.mark.parametrize("rf64", ["never", "always"])
def test_ffmpegs_stream_is_read_to_its_end(codec, rf64, caplog):
    rate, samples = read(write_with_ffmpeg("wav", codec, rf64=rf64))
    assert rate == RATE
    np.testing.assert_allclose(samples, NOISE[:, :2].mean(axis=1), atol=1e-4)
    assert not caplog.messages


@pytest.mark.parametrize("size", [0, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF])
def test_a_placeholder_for_the_size_means_all_that_follows(size, caplog):
    _, samples = read(patch(WAV, WAV_HEADER_BYTES - 4, "<I", size))
    np.testing.assert_array_equal(samples, WAV_SAMPLES)
    assert not caplog.messages


@pytest.mark.parametrize("chunk_size", [0, 3, 200_001])
def test_other_chunks_are_not_samples(chunk_size):
    chunk = make_chunk(b"LIST", b"x" * chunk_size)
    format_chunk = WAV[12:36]
    data_chunk = WAV[36:]
    content = make_chunk(b"RIFF", b"WAVE" + chunk + format_chunk + chunk + data_chunk + chunk)
    np.testing.assert_array_equal(read(content)[1], WAV_SAMPLES)


def test_samples_are_given_before_more_bytes_are_read():
    pipe = SlowPipe(WAV)
    samples = next(PipedAudio(io.BufferedReader(pipe)).read_blocks())
    assert len(samples) == (pipe.file.tell() - WAV_HEADER_BYTES) // 2 < 1000


def test_an_early_end_gets_a_warning(caplog):
    _, samples = read(WAV[: WAV_HEADER_BYTES + 2 * RATE // 5])
    assert len(samples) == RATE // 5
    assert "ended after 0.20 of the 0.50 s" in caplog.text


@pytest.mark.parametrize("riff_size", [len(WAV) - 8, 0xFFFF_FFFF])
def test_samples_after_a_size_that_is_too_small_are_not_dropped_silently(riff_size):
    content = patch(patch(WAV, 4, "<I", riff_size), WAV_HEADER_BYTES - 4, "<I", 2 * RATE // 5)
    with pytest.raises(AudioError, match=r"goes on after the 0\.20 s"):
        read(content)


def test_big_endian_wav_is_refused():
    with pytest.raises(AudioError, match="is big-endian WAV"):
        read(write_with_libsndfile(endian="BIG"))


def test_a_second_file_is_not_dropped_silently():
    with pytest.raises(AudioError, match=r"goes on after the 0\.50 s"):
        read(WAV + WAV)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(WAV[:size], "ends before the samples") for size in (12, 18, 30, 43)],
        (WAV[:12] + WAV[36:], "no sample format"),
        (WAV[:12] + make_chunk(b"fmt ", b"\1\0") + WAV[36:], "incomplete sample format"),
        (patch(WAV, 22, "<H", 0), "declares 0 channels"),
        (patch(WAV, 24, "<I", 0), "sample rate of 0 Hz"),
        (patch(WAV, 32, "<H", 0), "unusual samples"),
        (write_with_libsndfile(subtype="IMA_ADPCM"), r"compressed .* \(format 0x0011\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_header_is_explained(content, message):
    with pytest.raises(AudioError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("FLAC", "FLAC"), ("OGG", "Ogg"), ("MP3", "MP3"), ("AIFF", "AIFF"), ("AU", "AU"),
        ("CAF", "CAF"), ("NIST", "NIST SPHERE"), ("W64", "Wave64"), ("VOC", "VOC"),
    ],
)  # fmt: skip
def test_libsndfiles_other_formats_are_refused_by_name(format, name):
    with pytest.raises(AudioError, match=f"is {name}.* ffmpeg -i FILE -f wav -"):
        read(write_with_libsndfile(format))


@pytest.mark.parametrize(
    ("format", "codec", "name"),
    [
        ("mp3", "mp3", "MP3"), ("mp2", "mp2", "MP3 or MP2"), ("adts", "aac", "AAC"),
        ("ac3", "ac3", "AC-3"), ("eac3", "eac3", "E-AC-3"), ("ismv", "aac", "MP4"),
        ("matroska", "flac", "Matroska"), ("mpegts", "mp2", "MPEG-TS"), ("mpeg", "mp2", "MPEG-PS"),
        ("avi", "mp2", "AVI"), ("asf", "mp2", "WMA"), ("flv", "aac", "FLV"), ("nut", "mp2", "NUT"),
        ("latm", "aac", "AAC"), ("sox", "pcm_s32le", "SoX"),
        ("wv", "wavpack", "WavPack"), ("tta", "tta", "True Audio"),
    ],
)  # fmt: skip
def test_ffmpegs_other_formats_are_refused_by_name(format, codec, name):
    with pytest.raises(AudioError, match=f"is {name}"):
        read(write_with_ffmpeg(format, codec))


@pytest.mark.parametrize("first_bytes", [b"", b"\xff\xff", b"\xff\xfb", b"\xff\xf1", b"\x0b\x77"])
@pytest.mark.parametrize("amplitude", [0, 2, 2000])
def test_samples_without_a_header_pass_even_if_one_is_a_sync_word(first_bytes, amplitude):
    content = first_bytes + (NOISE[:, 0] * amplitude).round().astype("<i2").tobytes()
    rate, samples = read(content)
    assert rate is None
    np.testing.assert_array_equal(samples * 2**15, np.frombuffer(content, "<i2"))


@pytest.mark.parametrize("sample_count", [0, 1, 100])
def test_a_very_short_input_is_read(sample_count):
    assert len(read(bytes(2 * sample_count))[1]) == sample_count
