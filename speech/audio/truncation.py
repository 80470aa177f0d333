"""Refuse audio files that are truncated, as after an interrupted copy.

For the formats below, libsndfile and FFmpeg return the samples that are left and report no error.
So the size that a file declares is compared here with the size that it has:

- `check_header` reads the header of a WAV, RF64, W64 or SPHERE file, and the last page of an Ogg
  file. It runs before any decoder.
- `check_libsndfile_log` covers AIFF, AU and VOC, for which libsndfile logs the missing data.
"""

import os
import re
import struct
from typing import BinaryIO, NamedTuple

from speech.errors import AudioError

# A program that writes to a pipe cannot go back to fill in the size, so it declares a huge one.
# A size field with at least this value means that the size is unknown.
UNKNOWN_SIZE_32_BIT = 0x7FFF_0000
UNKNOWN_SIZE_64_BIT = 1 << 62

# This is the size of a SPHERE header. It also covers the fixed fields of the other formats.
_HEADER_BYTES = 1024
# Some programs pad a file to a whole disk block.
_MAX_PADDING_BYTES = 4096
# What may follow the samples of a WAV file: up to 7 zeros that align the next chunk, and then that
# chunk's four-character name or the start of an ID3 tag.
_CHUNK_OR_TAG = re.compile(rb"\0{0,7}(?:[A-Za-z_][\w ]{3}|ID3|TAG)")
_CHUNK_OR_TAG_BYTES = 12  # Enough for the longest match.

# RF64's first chunk is `ds64`, which has the size of the samples in 64 bits. These are the
# positions in the file of that name and of that size.
_RF64_FIRST_CHUNK_NAME = slice(12, 16)
_RF64_DATA_SIZE = slice(28, 36)

# An Ogg page is a header, a table with the size of each segment, and the segments. The header's
# last byte is the number of segments.
_OGG_PAGE_HEADER_BYTES = 27
_MAX_OGG_SEGMENTS = 255
_MAX_OGG_SEGMENT_BYTES = 255
_MAX_OGG_PAGE_BYTES = _OGG_PAGE_HEADER_BYTES + _MAX_OGG_SEGMENTS * (1 + _MAX_OGG_SEGMENT_BYTES)

# libsndfile logs "SSND : 32008 (should be 16008)" for AIFF, and "Data Size : ..." for AU.
_LOGGED_SIZES = re.compile(r"(?:SSND|Data Size) *: (?P<declared>\d+) \(should be (?P<actual>\d+)\)")
_LOGGED_VOC_TRUNCATION = "Seems to be a truncated file"

_COPY_ADVICE = "Copy it again from its source."


class Header(NamedTuple):
    """What a reader needs to know from a file's header.

    Attributes:
        sphere_sample_count: The number of samples that a SPHERE file declares.
        is_unfinished_wav: Whether a WAV file holds more samples than it declares, because its
            writer never closed it.
    """

    sphere_sample_count: int | None = None
    is_unfinished_wav: bool = False


class _ChunkFormat(NamedTuple):
    """How a WAV file, or a variant of it, stores its chunks. All sizes are in bytes."""

    first_chunk_offset: int
    header: struct.Struct  # It unpacks to the chunk's name and size.
    alignment: int  # A chunk is padded to a multiple of this.
    size_includes_header: bool = False
    unknown_size: int = UNKNOWN_SIZE_32_BIT


_LITTLE_ENDIAN_WAV = _ChunkFormat(first_chunk_offset=12, header=struct.Struct("<4sI"), alignment=2)
_BIG_ENDIAN_WAV = _ChunkFormat(first_chunk_offset=12, header=struct.Struct(">4sI"), alignment=2)
# In W64, a chunk's name has 16 bytes, of which the first four are those of WAV.
_W64 = _ChunkFormat(
    first_chunk_offset=40,
    header=struct.Struct("<4s12xQ"),
    alignment=8,
    size_includes_header=True,
    unknown_size=UNKNOWN_SIZE_64_BIT,
)


def build_truncation_error(name: str, what_is_left: str) -> AudioError:
    """Return the error for a truncated file. `what_is_left` is a phrase like "10 of 20 bytes"."""
    return AudioError(f"{name}: truncated: it holds {what_is_left}. {_COPY_ADVICE}")


def check_header(name: str, file: BinaryIO) -> Header:
    """Raise AudioError if the file is empty or truncated, and otherwise return its header.

    The format is recognised by the content. A file of any other format passes unchecked.
    """
    header_bytes = file.read(_HEADER_BYTES)
    file_size = file.seek(0, os.SEEK_END)
    if not header_bytes:
        raise AudioError(f"{name}: an empty file. {_COPY_ADVICE}")
    if header_bytes.startswith(b"NIST_1A"):
        return _check_sphere(name, header_bytes)
    if header_bytes.startswith(b"OggS"):
        _check_last_ogg_page(name, file, file_size)
        return Header()
    return _check_wav(name, header_bytes, file, file_size)


def check_libsndfile_log(name: str, log: str) -> None:
    """Raise AudioError if libsndfile logged missing data while it opened the file."""
    for sizes in _LOGGED_SIZES.finditer(log):
        declared_size = int(sizes["declared"])
        actual_size = int(sizes["actual"])
        if actual_size < declared_size < UNKNOWN_SIZE_32_BIT:
            raise build_truncation_error(name, f"{actual_size:,} of {declared_size:,} bytes")
    if _LOGGED_VOC_TRUNCATION in log:
        raise build_truncation_error(name, "only part of its last block")


def _check_sphere(name: str, header_bytes: bytes) -> Header:
    """Check the header of a NIST SPHERE file, which is text, and return its sample count."""
    if re.search(rb"sample_coding[^\n]*shorten", header_bytes):
        raise AudioError(f"{name}: shorten-compressed SPHERE. Convert it with sph2pipe -f wav.")
    if len(header_bytes) < _HEADER_BYTES:
        raise build_truncation_error(name, "part of a header")
    count_field = re.search(rb"sample_count -i (\d+)", header_bytes)
    return Header(sphere_sample_count=int(count_field[1]) if count_field else None)


def _check_last_ogg_page(name: str, file: BinaryIO, file_size: int) -> None:
    """Raise AudioError if an Ogg file ends within a page.

    The page need not have the end-of-stream flag, because live recorders do not set it.
    """
    file.seek(max(file_size - _MAX_OGG_PAGE_BYTES, 0))
    tail = file.read()
    page_start = tail.rfind(b"OggS\0")
    if page_start < 0:
        return
    page = tail[page_start:]
    declared_size = _OGG_PAGE_HEADER_BYTES
    if len(page) >= _OGG_PAGE_HEADER_BYTES:
        segment_count = page[_OGG_PAGE_HEADER_BYTES - 1]
        segment_sizes = page[_OGG_PAGE_HEADER_BYTES : _OGG_PAGE_HEADER_BYTES + segment_count]
        declared_size += segment_count + sum(segment_sizes)
    if len(page) < declared_size:
        raise build_truncation_error(name, "only part of its last page")


def _check_wav(name: str, header_bytes: bytes, file: BinaryIO, file_size: int) -> Header:
    """Compare the declared size of the samples with the rest of a WAV file. Others pass."""
    declared_size = _seek_wav_samples(header_bytes, file)
    if declared_size is None:
        return Header()
    actual_size = file_size - file.tell()
    if actual_size < declared_size:
        raise build_truncation_error(name, f"{actual_size:,} of {declared_size:,} bytes")

    # Bytes after the declared samples are more samples, unless they are metadata or padding.
    file.seek(declared_size, os.SEEK_CUR)
    if _CHUNK_OR_TAG.match(file.read(_CHUNK_OR_TAG_BYTES)):
        return Header()
    # After a declared size of 0, even a few bytes count as samples.
    max_padding = _MAX_PADDING_BYTES if declared_size > 0 else 0
    return Header(is_unfinished_wav=actual_size - declared_size > max_padding)


def _seek_wav_samples(header_bytes: bytes, file: BinaryIO) -> int | None:
    """Move to the first sample, and return the size in bytes that the `data` chunk declares.

    Return None if the size is unknown, or if the file is not WAV, RF64 or W64.
    """
    chunk_format = _identify_chunk_format(header_bytes)
    if chunk_format is None:
        return None
    file.seek(chunk_format.first_chunk_offset)
    while True:
        chunk_header = file.read(chunk_format.header.size)
        if len(chunk_header) < chunk_format.header.size:
            return None
        chunk_name, chunk_size = chunk_format.header.unpack(chunk_header)
        if chunk_format.size_includes_header:
            chunk_size = max(chunk_size - chunk_format.header.size, 0)

        if chunk_name == b"data" and header_bytes[_RF64_FIRST_CHUNK_NAME] == b"ds64":
            data_size = int.from_bytes(header_bytes[_RF64_DATA_SIZE], "little")
            return data_size if data_size < UNKNOWN_SIZE_64_BIT else None
        if chunk_size >= chunk_format.unknown_size:
            return None
        if chunk_name == b"data":
            return chunk_size
        padding = -chunk_size % chunk_format.alignment
        file.seek(chunk_size + padding, os.SEEK_CUR)


def _identify_chunk_format(header_bytes: bytes) -> _ChunkFormat | None:
    """Return the variant of WAV that a file's first bytes show, or None for any other format."""
    signature = header_bytes[:4]
    if signature in (b"RIFF", b"RF64") and header_bytes[8:12] == b"WAVE":
        return _LITTLE_ENDIAN_WAV
    if signature == b"RIFX" and header_bytes[8:12] == b"WAVE":
        return _BIG_ENDIAN_WAV
    if signature == b"riff" and header_bytes[24:28] == b"wave":
        return _W64
    return None
