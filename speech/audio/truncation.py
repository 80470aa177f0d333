"""Noticing the cut audio files that both decoders would read short in silence."""

import os
import re
import struct
from typing import BinaryIO, NamedTuple

from speech.errors import AudioError

_COPY_AGAIN = "Copy it again from its source."
# Recorders that stream to a pipe cannot go back to fill in the size.
_OPEN_ENDED_SIZE, OPEN_ENDED_LONG_SIZE = 0x7FFF_0000, 1 << 62
_CHUNK_OR_TAG = re.compile(rb"\0{0,7}(?:[A-Za-z_][\w ]{3}|ID3|TAG)")
_PADDING = 4096  # Some programs fill a file up to a whole block.
_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
# How libsndfile's log notes missing data in AIFF and AU files.
_LOGGED_SHORTFALL = re.compile(r"(?:SSND|Data Size) *: (\d+) \(should be (\d+)\)")


def truncated(name: str, content: str) -> AudioError:
    return AudioError(f"{name}: truncated: it holds {content}. {_COPY_AGAIN}")


class Header(NamedTuple):
    samples: int | None = None  # as a SPHERE file counts them
    open_ended: bool = False  # A WAV file has more samples than it says: it was never closed.


def check_header(name: str, stream: BinaryIO) -> Header:
    """Refuse what cannot be whole."""
    head, size = stream.read(1024), stream.seek(0, os.SEEK_END)
    if not head:
        raise AudioError(f"{name}: an empty file. {_COPY_AGAIN}")
    if head.startswith(b"NIST_1A"):
        return Header(_sphere_samples(name, head))
    if head.startswith(b"OggS"):
        _check_ogg(name, stream, size)
    elif (promised := _seek_wave_data(head, stream)) is not None:
        found = size - stream.tell()
        if found < promised:
            raise truncated(name, f"{found:,} of {promised:,} bytes")
        stream.seek(promised, os.SEEK_CUR)
        is_chunk = _CHUNK_OR_TAG.match(stream.read(12))
        return Header(open_ended=found - promised > _PADDING * bool(promised) and not is_chunk)
    return Header()


def check_log(name: str, log: str) -> None:
    """`log` is what libsndfile noted while it opened the file."""
    for sizes in _LOGGED_SHORTFALL.findall(log):
        promised, found = map(int, sizes)
        if found < promised < _OPEN_ENDED_SIZE:
            raise truncated(name, f"{found:,} of {promised:,} bytes")
    if "Seems to be a truncated file" in log:  # VOC
        raise truncated(name, "only part of its last block")


def _sphere_samples(name: str, head: bytes) -> int | None:
    if re.search(rb"sample_coding[^\n]*shorten", head):
        raise AudioError(f"{name}: shorten-compressed SPHERE. Convert it with sph2pipe -f wav.")
    if len(head) < 1024:
        raise truncated(name, "part of a header")
    count = re.search(rb"sample_count -i (\d+)", head)
    return int(count[1]) if count else None


def _seek_wave_data(head: bytes, stream: BinaryIO) -> int | None:
    """Go to the samples of a WAV, RF64 or W64 file, and return their promised size, if any."""
    if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:12] == b"WAVE":
        first, layout, alignment = 12, ">4sI" if head.startswith(b"RIFX") else "<4sI", 2
        own_header, open_ended = 0, _OPEN_ENDED_SIZE
    elif head.startswith(b"riff") and head[24:28] == b"wave":
        first, layout, alignment = 40, "<4s12xQ", 8
        own_header, open_ended = 24, OPEN_ENDED_LONG_SIZE
    else:
        return None
    stream.seek(first)
    while len(chunk := stream.read(struct.calcsize(layout))) == struct.calcsize(layout):
        name, length = struct.unpack(layout, chunk)
        length = max(length - own_header, 0)
        if name == b"data" and head[12:16] == b"ds64":
            length, open_ended = int.from_bytes(head[28:36], "little"), OPEN_ENDED_LONG_SIZE
        if length >= open_ended:
            return None
        if name == b"data":
            return length
        stream.seek(length + -length % alignment, os.SEEK_CUR)
    return None


def _check_ogg(name: str, stream: BinaryIO, size: int) -> None:
    """The last page must be whole. It need not be marked as the last: live recorders do not."""
    stream.seek(max(size - _LONGEST_OGG_PAGE, 0))
    tail = stream.read()
    if (start := tail.rfind(b"OggS\0")) < 0:
        return
    page = tail[start:]
    segments = page[26] if len(page) > 26 else 0
    if len(page) < 27 + segments + sum(page[27 : 27 + segments]):
        raise truncated(name, "only part of its last page")
