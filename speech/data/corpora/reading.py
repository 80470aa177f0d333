"""What the corpus readers in formats/ share: their argument, and the errors that they collect."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from speech.data.corpora.file_index import FileIndex
from speech.data.corpora.settings import DataSettings
from speech.errors import SpeechError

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


@dataclass(frozen=True)
class ReaderContext:
    """The argument of a reader: the corpus's folder, its settings, and where to report damage."""

    root: Path
    settings: DataSettings
    # A cache of what earlier runs read from the files.
    index: FileIndex
    findings: CorpusFindings = field(default_factory=CorpusFindings)

    @contextmanager
    def collecting_problems(self) -> Iterator[None]:
        """Catch a SpeechError in the block, and add its message to `findings.problems`.

        Reading then goes on, so that the user learns of all damaged files at once.
        """
        try:
            yield
        except SpeechError as error:
            self.findings.problems.append(str(error))

    def find_predefined_split(self, folder: Path) -> str:
        """Return the split that `folder` lies in, or "" if its path below `root` names none.

        For example, `TRAIN/ann` gives "train", and `dev-clean/84/121123` gives "dev".
        """
        for name in folder.relative_to(self.root).parts:
            first_word = re.split("[-_]", name.lower())[0]
            if first_word in _SPLIT_BY_FOLDER_WORD:
                return _SPLIT_BY_FOLDER_WORD[first_word]
        return ""
