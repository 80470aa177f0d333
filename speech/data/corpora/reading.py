"""What a corpus reader is given, and what it finds wrong."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from speech.data.corpora.file_index import FileIndex
from speech.data.corpora.settings import DataSettings
from speech.errors import SpeechError

_PARTS = {"train": "train", "training": "train", "test": "test"}
_PARTS |= dict.fromkeys(("dev", "val", "valid", "validation"), "dev")


@dataclass
class CorpusFindings:
    problems: list[str] = field(default_factory=list)  # These utterances cannot be used.
    doubts: list[str] = field(default_factory=list)  # These are used, and the results marked.
    tolerated: Counter[str] = field(default_factory=Counter)  # harmless slips, by kind


@dataclass(frozen=True)
class ReaderContext:
    root: Path
    settings: DataSettings
    index: FileIndex
    findings: CorpusFindings = field(default_factory=CorpusFindings)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Go on after a fault, so that all of them are reported at once."""
        try:
            yield
        except SpeechError as error:
            self.findings.problems.append(str(error))

    def part_of(self, folder: Path) -> str:
        """The split that a folder such as TRAIN or dev-clean, at or above this one, stands for."""
        names = (re.split("[-_]", name.lower())[0] for name in folder.relative_to(self.root).parts)
        return next((_PARTS[name] for name in names if name in _PARTS), "")
