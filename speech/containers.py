"""Noticing the cut audio files that libsndfile would read short in silence."""

import os
import re
import struct
from pathlib import Path
from typing import BinaryIO

from speech.errors import AudioError

_COPY_AGAIN = "Copy it again from its source."
# Recorders that stream to a pipe cannot go back to fill in the size.
_OPEN_ENDED_SIZE = 0x7FFF_0000
_SIZE_SLACK = 24  # Some writers count a chunk's header twice.
_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
# How libsndfile's log notes missing data in AIFF, AU, W64 and RF64 files.
_LOGGED_SHORTFALL = re.compile(r"(?:SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")


def truncated(path: Path, content: str) -> AudioError:
    return AudioError(f"{path}: truncated: it holds {content}. {_COPY_AGAIN}")


def check_header(path: Path, stream: BinaryIO) -> int | None:
    """Refuse what cannot be whole, and return a SPHERE header's sample count."""
    head, size = stream.read(1024), os.fstat(stream.fileno()).st_size
    if not head:
        raise AudioError(f"{path}: an empty file. {_COPY_AGAIN}")
    if head.startswith(b"NIST_1A"):
        return _sphere_samples(path, head)
    if head[:4] in (b"RIFF", b"RIFX") and head[8:12] == b"WAVE":
        _check_wav(path, stream, size, "<" if head[:4] == b"RIFF" else ">")
    elif head.startswith(b"OggS"):
        _check_ogg(path, stream, size)
    return None


def check_log(path: Path, log: str) -> None:
    """`log` is what libsndfile noted while it opened the file."""
    for sizes in _LOGGED_SHORTFALL.findall(log):
        promised, found = map(int, sizes)
        if found + _SIZE_SLACK < promised < _OPEN_ENDED_SIZE:
            raise truncated(path, f"{found:,} of {promised:,} bytes")
    if "Seems to be a truncated file" in log:  # VOC
        raise truncated(path, "only part of its last block")


def _sphere_samples(path: Path, head: bytes) -> int | None:
    if re.search(rb"sample_coding[^\n]*shorten", head):
        raise AudioError(f"{path}: shorten-compressed SPHERE. Convert it with sph2pipe -f wav.")
    if len(head) < 1024:
        raise truncated(path, "part of a header")
    count = re.search(rb"sample_count -i (\d+)", head)
    return int(count[1]) if count else None


def _check_wav(path: Path, stream: BinaryIO, size: int, byte_order: str) -> None:
    stream.seek(12)
    while len(chunk := stream.read(8)) == 8:
        name, length = struct.unpack(f"{byte_order}4sI", chunk)
        if name == b"data":
            if size - stream.tell() < length < _OPEN_ENDED_SIZE:
                raise truncated(path, f"{size - stream.tell():,} of {length:,} bytes")
            return
        stream.seek(length + length % 2, os.SEEK_CUR)


def _check_ogg(path: Path, stream: BinaryIO, size: int) -> None:
    """The last page must be whole. It need not be marked as the last: live recorders do not."""
    stream.seek(max(size - _LONGEST_OGG_PAGE, 0))
    tail = stream.read()
    if (start := tail.rfind(b"OggS\0")) < 0:
        return
    page = tail[start:]
    segments = page[26] if len(page) > 26 else 0
    if len(page) < 27 + segments + sum(page[27 : 27 + segments]):
        raise truncated(path, "only part of its last page")
