"""What was learned from each of a corpus's files, so that an unchanged one is not read again."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speech.audio.reading import AudioFile
from speech.files import atomic_path, read_text
from speech.logs import log_warnings


class FileIndex:
    """An entry holds while the file's inode, size and both of its change times stay the same."""

    def __init__(self, cache_dir: Path | None, corpus: Path) -> None:
        name = f"files-{_checksum(os.fsencode(corpus))[:16].decode()}.index"
        self._path = cache_dir / name if cache_dir else None
        self._stored: dict[str, Any] = {}
        self._current: dict[str, Any] = {}
        if self._path is not None:
            with contextlib.suppress(OSError):
                checksum, _, content = self._path.read_bytes().partition(b"\n")
                self._stored = json.loads(content) if checksum == _checksum(content) else {}

    def recall(self, path: Path, question: str, read: Callable[[], Any]) -> Any:
        """What `read` gives, which must be plain data."""
        try:
            stat = path.stat()
        except OSError:
            return read()  # It explains the error.
        key = (
            f"{path} {question} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        )
        key = hashlib.blake2b(os.fsencode(key), digest_size=12).hexdigest()
        if key not in self._current:
            self._current[key] = self._stored[key] if key in self._stored else read()
        return self._current[key]

    def text(self, path: Path) -> str:
        return self.recall(path, "text", lambda: read_text(path))

    def rate_and_seconds(self, audio: Path) -> tuple[int, float]:
        def read() -> list[float]:
            file = AudioFile(audio)
            log_warnings(file.name, file.warnings)
            return [file.recorded_rate, file.frames / file.rate]

        return tuple(self.recall(audio, "header", read))

    def save(self) -> None:
        if self._path is not None and self._current.keys() != self._stored.keys():
            content = json.dumps(self._current).encode()
            with contextlib.suppress(OSError), atomic_path(self._path, durable=False) as scratch:
                scratch.write_bytes(_checksum(content) + b"\n" + content)


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
