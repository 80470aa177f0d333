"""What the corpus readers in formats/ share.

A reader's argument is a `ReaderContext`. Besides the corpus's folder and settings, it holds:

- `CorpusFindings`, which collects what is wrong with the corpus, so that reading can go on.
- `FileIndex`, which caches what was read from each file, so that a large corpus opens quickly.

`find_predefined_split` tells a reader whether a folder holds train, dev or test data.
"""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from speech.audio.reading import AudioFile
from speech.data.corpora.settings import DataSettings
from speech.errors import SpeechError
from speech.files import atomic_path, read_text
from speech.logs import log_warnings

# The split that a folder stands for, by the first word of its name in lower case.
_SPLIT_BY_FOLDER_WORD = {
    "train": "train",
    "training": "train",
    "dev": "dev",
    "val": "dev",
    "valid": "dev",
    "validation": "dev",
    "test": "test",
}


@dataclass
class CorpusFindings:
    """What is wrong with a corpus, from the most serious to the least."""

    # Messages about damage, such as a missing or unreadable file. Those utterances are left out.
    problems: list[str] = field(default_factory=list)
    # Warnings. The utterances are used, but the results are marked as non-standard.
    warnings: list[str] = field(default_factory=list)
    # How often each kind of harmless labelling mistake occurs, such as "gaps" between phones.
    tolerated: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def collecting_problems(self) -> Iterator[None]:
        """Catch a SpeechError in the block, and add its message to `problems`.

        Reading then goes on, so that the user learns of all damaged files at once.
        """
        try:
            yield
        except SpeechError as error:
            self.problems.append(str(error))


class AudioHeader(NamedTuple):
    """A recording's sample rate in Hz, before any resampling, and its duration in seconds."""

    sample_rate: int
    seconds: float


class FileIndex:
    """Stores values that were computed from files, and reuses them until a file changes.

    A file counts as unchanged while its inode, size, modification time and status change time stay
    the same. The status change time reveals an edit after which the modification time was restored.

    Each corpus has one index file in `cache_dir`: a line with a checksum, and then JSON. Without
    a `cache_dir`, values are kept in memory only.
    """

    def __init__(self, cache_dir: Path | None = None, corpus_root: Path | None = None) -> None:
        self._path: Path | None = None
        self._stored_values: dict[str, Any] = {}
        # Only these are saved, so the entries of changed and deleted files disappear.
        self._used_values: dict[str, Any] = {}
        if cache_dir is not None and corpus_root is not None:
            corpus_key = _compute_checksum(os.fsencode(corpus_root))[:16].decode()
            self._path = cache_dir / f"files-{corpus_key}.index"
            self._stored_values = _load_index(self._path)

    def get_or_compute(self, path: Path, value_name: str, compute: Callable[[], Any]) -> Any:
        """Return the stored value of the file at `path`, or call `compute` if there is none.

        A file can have several values, each under its own `value_name`. They are stored as JSON,
        so a tuple may come back as a list. If `compute` raises an error, nothing is stored.
        """
        try:
            stat = path.stat()
        except OSError:
            # `compute` fails too, with a message that explains the cause.
            return compute()
        file_state = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        key_text = os.fsencode(f"{path} {value_name} {file_state}")
        key = hashlib.blake2b(key_text, digest_size=12).hexdigest()
        if key not in self._used_values:
            is_stored = key in self._stored_values
            self._used_values[key] = self._stored_values[key] if is_stored else compute()
        return self._used_values[key]

    def read_text(self, path: Path) -> str:
        """Return the content of a text file, in whichever encoding it was saved."""
        return self.get_or_compute(path, "text", lambda: read_text(path))

    def read_audio_header(self, path: Path) -> AudioHeader:
        """Return the sample rate and the duration of a recording."""
        return AudioHeader(*self.get_or_compute(path, "header", lambda: _read_audio_header(path)))

    def save(self) -> None:
        """Write the index file, if it has changed. Ignore a failure, as it is only a cache."""
        if self._path is None or self._used_values.keys() == self._stored_values.keys():
            return
        content = json.dumps(self._used_values).encode()
        with suppress(OSError), atomic_path(self._path, durable=False) as temporary:
            temporary.write_bytes(_compute_checksum(content) + b"\n" + content)


def _load_index(path: Path) -> dict[str, Any]:
    """Return the values in an index file, or no values if it is missing or damaged."""
    try:
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return {}
    return json.loads(content) if checksum == _compute_checksum(content) else {}


def _read_audio_header(path: Path) -> AudioHeader:
    file = AudioFile(path)
    log_warnings(file.name, file.warnings)
    return AudioHeader(file.recorded_rate, file.duration)


def _compute_checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@dataclass(frozen=True)
class ReaderContext:
    """The argument of a reader: the corpus's folder, its settings, and where to report damage.

    `ReaderContext(root)` reads a folder with the default settings, and writes no cache.
    """

    root: Path
    settings: DataSettings = field(default_factory=DataSettings)
    index: FileIndex = field(default_factory=FileIndex)
    findings: CorpusFindings = field(default_factory=CorpusFindings)

    def collecting_problems(self) -> AbstractContextManager[None]:
        """Catch a SpeechError in a `with` block, and add its message to `findings.problems`."""
        return self.findings.collecting_problems()


def find_predefined_split(root: Path, folder: Path) -> str:
    """Return the split that `folder` lies in, or "" if its path below `root` names none.

    For example, `TRAIN/ann` gives "train", and `dev-clean/84/121123` gives "dev".
    """
    for name in folder.relative_to(root).parts:
        first_word = re.split("[-_]", name.lower())[0]
        if first_word in _SPLIT_BY_FOLDER_WORD:
            return _SPLIT_BY_FOLDER_WORD[first_word]
    return ""
