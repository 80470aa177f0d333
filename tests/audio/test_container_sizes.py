"""Reading a file whose header states a size that is missing, wrong, or more than the file holds."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from speech import SpeechError
from speech.audio.reading import read_audio


@pytest.fixture
def samples(corpus_root):
    return read_audio(min(corpus_root.rglob("*.WAV")))


def overwrite_bytes(path, position, content):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(content)


def test_a_wav_streamed_with_no_size_is_read_whole(samples):
    path = Path("a.wav")
    soundfile.write(path, samples, 16000)
    for size_position in (4, 40):  # the sizes of the whole file, and of its samples
        overwrite_bytes(path, size_position, b"\xff" * 4)
    np.testing.assert_array_equal(read_audio(path), samples)


@pytest.mark.parametrize(
    ("container", "coding"),
    [(name, "PCM_16") for name in ("AIFF", "AU", "W64", "RF64", "VOC", "FLAC")]
    + [("OGG", "VORBIS"), ("OGG", "OPUS")],
)
def test_a_container_that_is_cut_short_is_refused(samples, container, coding):
    path = Path("audio")
    long_samples = np.tile(samples, 4)
    soundfile.write(path, long_samples, 16000, coding, format=container)
    assert len(read_audio(path)) == len(long_samples)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(SpeechError, match="truncated"):
        read_audio(path)


@pytest.mark.parametrize(
    ("container", "file_size_position", "data_size_position"), [("RF64", 20, 28), ("W64", 16, 96)]
)
def test_a_64_bit_container_is_judged_by_its_data_size(
    samples, container, file_size_position, data_size_position
):
    def read_with_size(position, size):
        path = Path("audio")
        soundfile.write(path, samples, 16000, "PCM_16", format=container)
        overwrite_bytes(path, position, size.to_bytes(8, "little"))
        return read_audio(path)

    data_bytes = 2 * len(samples)
    np.testing.assert_array_equal(read_with_size(file_size_position, data_bytes + 999), samples)
    with pytest.raises(SpeechError, match=f"truncated: it holds {data_bytes:,} of 3,221,"):
        read_with_size(data_size_position, 3 << 30)
    if container == "RF64":  # FFmpeg states a size of 0 when it writes to a pipe.
        np.testing.assert_array_equal(read_with_size(data_size_position, 0), samples)


def test_an_ogg_stream_with_a_tag_or_no_end_mark_is_read(samples):
    path = Path("a.ogg")
    soundfile.write(path, np.tile(samples, 4), 16000, "OPUS")
    expected = read_audio(path)
    content = path.read_bytes()

    id3_tag = b"TAG".ljust(128)
    path.write_bytes(content + id3_tag)
    np.testing.assert_array_equal(read_audio(path), expected)

    last_page_start = content.rindex(b"OggS")
    path.write_bytes(content[:last_page_start])
    np.testing.assert_array_equal(read_audio(path)[:16000], expected[:16000])
