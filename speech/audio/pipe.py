"""Read live audio from a pipe: a WAV stream, or 16-bit mono samples without a header.

    audio = PipedAudio(sys.stdin.buffer)
    for samples in audio.read_blocks(): ...  # mono, at `audio.rate`

libsndfile and FFmpeg wait for a full buffer before they return any samples, which would delay live
recognition. So the header is read here, and libsndfile only converts the bytes that have arrived.
Other common formats are refused by their first bytes, because they would pass for samples of noise.
Anything else is taken for samples.
"""

import io
import logging
import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import soundfile

from speech.audio.reading import check_sample_rate
from speech.audio.truncation import UNKNOWN_SIZE_32_BIT, UNKNOWN_SIZE_64_BIT
from speech.errors import AudioError

_NAME = "Standard input"
_CONVERSION_ADVICE = "Convert it to WAV on the way, with: ffmpeg -i FILE -f wav -"

_MAX_READ_BYTES = 2**16
# A format other than WAV is recognised by this many bytes. After a sync word, FFmpeg needs more.
_PROBE_BYTES = 1024
_SYNC_PROBE_BYTES = 16_384
# Up to this many bytes after the end of a WAV file are taken for padding or a tag.
_MAX_TRAILING_BYTES = 4096

_WAV_SIGNATURE = re.compile(rb"(RIFF|RF64|BW64)....WAVE", re.DOTALL)
_WAV_SIGNATURE_BYTES = 12
_CHUNK_HEADER = struct.Struct("<4sI")  # The name, and the size of the content.
# A chunk's name has four letters, digits or spaces. "RIFF" and its like begin another file.
_METADATA_HEADER = re.compile(rb"(?!RIFF|RF64|BW64)[\w ]{4}....", re.DOTALL)
# The format tag, the channels, the rate, the bytes per second and the bytes per frame.
_FORMAT_FIELDS = struct.Struct("<HHIIH")
# With this format tag, the real one stands later in the chunk.
_EXTENSIBLE_TAG = 0xFFFE
_EXTENSIBLE_SUBFORMAT = slice(24, 26)
_RF64_SIZES = struct.Struct("<QQ")  # Those of the RIFF chunk and of the samples.
_MAX_CHANNELS = 1024  # libsndfile's limit.

# libsndfile's name for each WAV format tag and number of bytes per sample.
_SUBTYPES = {
    (1, 1): "PCM_U8", (1, 2): "PCM_16", (1, 3): "PCM_24", (1, 4): "PCM_32",
    (3, 4): "FLOAT", (3, 8): "DOUBLE", (6, 1): "ALAW", (7, 1): "ULAW",
}  # fmt: skip

# The first bytes of other formats. Each pattern is too long to be likely in samples.
_SIGNATURES = {
    "FLAC": rb"fLaC",
    "Ogg": rb"OggS",
    "MP3 or another format with an ID3 tag": rb"ID3[\x02-\x04]\0",
    "MP4 or QuickTime": rb"....(ftyp|moov|mdat)",
    "Matroska or WebM": rb"\x1a\x45\xdf\xa3",
    "AIFF": rb"FORM....AIF",
    "AU": rb"\.snd|dns\.",
    "CAF": rb"caff",
    "NIST SPHERE": rb"NIST_1A",
    "Wave64": rb"riff\x2e\x91",
    "big-endian WAV": rb"RIFX",
    "AVI": rb"RIFF....AVI ",
    "WMA or WMV": rb"\x30\x26\xb2\x75",
    "AMR": rb"#!AMR",
    "FLV": rb"FLV\x01",
    "NUT": rb"nut/multimedia",
    "SoX": rb"\.SoX|XoS\.",
    "VOC": rb"Creative Voice",
    "WavPack": rb"wvpk",
    "Monkey's Audio": rb"MAC ",
    "True Audio": rb"TTA1",
    "DTS": rb"\x7f\xfe\x80\x01",
    "MPEG-PS": rb"\0\0\x01\xba",
    "MPEG-TS": rb"G\x40.{186}G.{187}G.{187}G",
}
# These formats begin with a sync word that is also a valid sample, so FFmpeg has to confirm them.
_SYNC_WORD = re.compile(rb"\xff[\xe2-\xfd]|\x0b\x77|\x56[\xe0-\xe7]")
_NAMES_BY_FFMPEG_FORMAT = {
    "mp3": "MP3 or MP2", "aac": "AAC", "loas": "AAC", "ac3": "AC-3", "eac3": "E-AC-3",
}  # fmt: skip

logger = logging.getLogger(__name__)


class _SampleFormat(NamedTuple):
    """How samples are stored. A frame is one sample of each channel."""

    rate: int | None = None
    channels: int = 1
    subtype: str = "PCM_16"
    frame_bytes: int = 2


class PipedAudio:
    """The audio in a pipe. The constructor waits for its first bytes, and reads any header.

    Attributes:
        rate: The sample rate in Hz that the header gives, or None if there is no header.
    """

    def __init__(self, pipe: io.BufferedIOBase) -> None:
        self._pipe = pipe
        self._format = _SampleFormat()
        self._first_sample_bytes = b""
        self._data_size = math.inf  # In bytes, if the header declares it.

        first_bytes = pipe.read(_WAV_SIGNATURE_BYTES)
        if _WAV_SIGNATURE.match(first_bytes):
            self._read_wav_header()
        else:
            probe_size = _SYNC_PROBE_BYTES if _SYNC_WORD.match(first_bytes) else _PROBE_BYTES
            self._first_sample_bytes = first_bytes + pipe.read(probe_size - len(first_bytes))
            format_name = _identify_format(self._first_sample_bytes)
            if format_name:
                raise _build_format_error(format_name)
        self.rate = self._format.rate

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield the mean of the channels as soon as the samples arrive, until the audio ends."""
        partial_frame = b""  # A read may end in the middle of a frame.
        for new_bytes in self._read_sample_bytes():
            content = partial_frame + new_bytes
            used_size = len(content) - len(content) % self._format.frame_bytes
            partial_frame = content[used_size:]
            if used_size:
                yield _decode(content[:used_size], self._format).mean(axis=1)

    def _read_sample_bytes(self) -> Iterator[bytes]:
        """Yield the bytes of the samples, and then check that the input ends where it should."""
        yield self._first_sample_bytes
        remaining_size = self._data_size
        while remaining_size > 0:
            new_bytes = self._pipe.read1(int(min(remaining_size, _MAX_READ_BYTES)))
            if not new_bytes:
                break
            remaining_size -= len(new_bytes)
            yield new_bytes

        if remaining_size == 0:
            self._check_nothing_follows()
        elif remaining_size < math.inf:
            logger.warning(
                "%s ended after %.2f of the %.2f s that its WAV header declares.",
                _NAME,
                self._to_seconds(self._data_size - remaining_size),
                self._to_seconds(self._data_size),
            )

    def _check_nothing_follows(self) -> None:
        """Raise AudioError if more than metadata follows the samples, such as a second file."""
        self._skip(int(self._data_size) % 2)  # Every chunk is padded to an even size.
        while _METADATA_HEADER.fullmatch(header := self._pipe.read(_CHUNK_HEADER.size)):
            _, size = _CHUNK_HEADER.unpack(header)
            self._skip(size + size % 2)
        self._skip(_MAX_TRAILING_BYTES)
        if self._pipe.read(1):
            raise AudioError(
                f"{_NAME}: goes on after the {self._to_seconds(self._data_size):.2f} s that its "
                "WAV header declares, and the rest was ignored. Send one WAV file whose "
                "header is right, or samples without a header."
            )

    def _read_wav_header(self) -> None:
        """Read the chunks before the first sample, and keep what they say about the samples."""
        rf64_sizes = None
        while True:
            name, size = _CHUNK_HEADER.unpack(self._read_header_bytes(_CHUNK_HEADER.size))
            if name == b"data":
                break
            padded_size = size + size % 2
            # The fields that are needed come first, and another chunk may be very large.
            content = self._read_header_bytes(min(padded_size, _MAX_READ_BYTES))
            self._skip(padded_size - len(content))
            if name == b"fmt ":
                self._format = _parse_format_chunk(content)
            elif name == b"ds64" and size >= _RF64_SIZES.size:
                rf64_sizes = _RF64_SIZES.unpack_from(content)
        if self._format.rate is None:
            raise _build_header_error("gives no sample format before the samples")

        # A program that writes to a pipe cannot know the size, and declares 0 or a huge one.
        unknown_size = UNKNOWN_SIZE_32_BIT
        if rf64_sizes:
            _, size = rf64_sizes
            unknown_size = UNKNOWN_SIZE_64_BIT
        if 0 < size < unknown_size:
            self._data_size = size

    def _read_header_bytes(self, count: int) -> bytes:
        content = self._pipe.read(count)
        if len(content) < count:
            raise _build_header_error("ends before the samples begin")
        return content

    def _skip(self, byte_count: int) -> None:
        """Discard so many bytes, or as many as there are."""
        while byte_count > 0 and (content := self._pipe.read(min(byte_count, _MAX_READ_BYTES))):
            byte_count -= len(content)

    def _to_seconds(self, byte_count: float) -> float:
        assert self.rate is not None
        return byte_count / self._format.frame_bytes / self.rate


def _parse_format_chunk(content: bytes) -> _SampleFormat:
    """Return what a WAV file's `fmt` chunk says. Raise AudioError if it cannot be read live."""
    if len(content) < _FORMAT_FIELDS.size:
        raise _build_header_error("has an incomplete sample format")
    tag, channels, rate, _, frame_bytes = _FORMAT_FIELDS.unpack_from(content)
    if tag == _EXTENSIBLE_TAG:
        tag = int.from_bytes(content[_EXTENSIBLE_SUBFORMAT], "little")
    if not 1 <= channels <= _MAX_CHANNELS:
        raise _build_header_error(f"declares {channels} channels")
    check_sample_rate(rate, _NAME)
    sample_bytes, leftover_bytes = divmod(frame_bytes, channels)
    if leftover_bytes or (tag, sample_bytes) not in _SUBTYPES:
        raise _build_format_error(f"WAV with compressed or unusual samples (format {tag:#06x})")
    return _SampleFormat(rate, channels, _SUBTYPES[tag, sample_bytes], frame_bytes)


def _decode(content: bytes, sample_format: _SampleFormat) -> np.ndarray:
    """Return whole frames of bytes as float32 (samples, channels)."""
    samples, _ = soundfile.read(
        io.BytesIO(content),
        dtype="float32",
        always_2d=True,
        format="RAW",
        subtype=sample_format.subtype,
        endian="LITTLE",
        channels=sample_format.channels,
        samplerate=1,  # One is required, but it has no effect on the samples.
    )
    return samples


def _identify_format(first_bytes: bytes) -> str | None:
    """Return the name of the format that begins with these bytes, or None if they are samples."""
    for format_name, signature in _SIGNATURES.items():
        if re.match(signature, first_bytes, re.DOTALL):
            return format_name
    if not _SYNC_WORD.match(first_bytes):
        return None
    import av

    try:
        with av.open(io.BytesIO(first_bytes), "r") as container:
            name = _NAMES_BY_FFMPEG_FORMAT.get(container.format.name)
            # FFmpeg also opens a format on weak evidence, so the first frame must decode.
            return name if name and next(container.decode(audio=0), None) else None
    except av.FFmpegError:
        return None


def _build_format_error(format_name: str) -> AudioError:
    return AudioError(f"{_NAME}: is {format_name}, which cannot be read live. {_CONVERSION_ADVICE}")


def _build_header_error(fault: str) -> AudioError:
    return AudioError(f"{_NAME}: its WAV header {fault}. Check the program that writes it.")
