"""What was learned of each audio file, so that an unchanged file is not read again."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from speech.files import atomic_path

Facts = tuple[str, int]  # the digest of the samples, and their number


class AudioIndex:
    """An entry holds while the file's inode, size and both of its change times stay the same."""

    def __init__(self, cache_dir: Path | None, corpus: Path) -> None:
        name = f"audio-{_checksum(os.fsencode(corpus))[:16].decode()}.index"
        self._path = cache_dir / name if cache_dir else None
        self._stored: dict[str, list[str | int]] = {}
        self._current: dict[str, list[str | int]] = {}
        if self._path is not None:
            with contextlib.suppress(OSError):
                checksum, _, content = self._path.read_bytes().partition(b"\n")
                self._stored = json.loads(content) if checksum == _checksum(content) else {}

    def facts(self, audio: Path, read: Callable[[Path], Facts]) -> Facts:
        try:
            stat = audio.stat()
        except OSError:
            return read(audio)  # It explains the error.
        key = f"{audio} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        digest, samples = self._current[key] = self._stored.get(key) or list(read(audio))
        return str(digest), int(samples)

    def save(self) -> None:
        if self._path is not None and self._current != self._stored:
            content = json.dumps(self._current).encode()
            with contextlib.suppress(OSError), atomic_path(self._path, durable=False) as scratch:
                scratch.write_bytes(_checksum(content) + b"\n" + content)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
