"""Finding TIMIT trees by their label files, whatever their case and nesting."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from speech.audio.reading import AUDIO_SUFFIXES
from speech.errors import CorpusError
from speech.files import walk_folder

GENERATED_MARKER = "GENERATED.json"
SPLIT_FOLDERS = {"train": "train", "dev": "dev", "valid": "dev", "test": "test"}

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar", ".iso", ".zst")
_SENTENCE = re.compile(r"s[aix]\d+")
_FLAT_SPEAKER = re.compile(r"(dr\d)[-_](.+)")


@dataclass
class Entry:
    """The files of one utterance. `audio` lists all copies, such as SA1.WAV and SA1.WAV.wav."""

    folder: Path
    speaker: str
    name: str
    dialect: str
    part: str  # "train", "dev", "test" or "", after the folder it lies under
    labels: Path | None = None
    audio: list[Path] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.speaker}_{self.name}"


@dataclass(frozen=True)
class TimitTree:
    root: Path
    entries: list[Entry]
    part: Path | None = None  # The folder within the corpus, when only that was asked for.

    @property
    def location(self) -> Path:
        """The folder to name, to find this tree again."""
        return self.part or self.root

    @property
    def generated(self) -> bool:
        return (self.root / GENERATED_MARKER).is_file()

    @property
    def speakers(self) -> set[str]:
        return {entry.speaker for entry in self.entries}


def require_folder(root: Path) -> None:
    if root.is_file():
        if root.name.lower().endswith(_ARCHIVES):
            raise CorpusError(f"{root}: an archive. Unpack it, and name the folder.")
        raise CorpusError(f"{root}: a file. Name the corpus's folder.")
    if not root.is_dir():
        raise CorpusError(f"{root}: no such folder. Name the folder that holds the corpus.")


def find_timit_tree(root: Path) -> TimitTree:
    """The one corpus at or under `root`."""
    require_folder(root)
    trees = find_trees(root)
    if len(trees) > 1:
        raise several_corpora(root, [tree.root for tree in trees])
    if not trees:
        refuse_archives(root)
        raise CorpusError(f"{root}: no labelled recordings under it. Name the corpus's folder.")
    return trees[0]


def find_trees(root: Path) -> list[TimitTree]:
    entries: dict[Path, list[Entry]] = defaultdict(list)
    searched = root.resolve()
    for folder, names in walk_folder(searched):
        base, found = _read_folder(folder, names)
        entries[base].extend(found)
    trees = [
        TimitTree(base, found, searched if base in searched.parents else None)
        for base, found in entries.items()
        if any(entry.labels for entry in found)
    ]
    for tree in trees:
        tree.entries.sort(key=lambda entry: entry.id)
        for one, other in zip(tree.entries, tree.entries[1:], strict=False):
            if one.id == other.id:
                raise several_corpora(root, [one.folder, other.folder])
    return trees


def several_corpora(root: Path, places: list[Path]) -> CorpusError:
    listing = "".join(f"\n  {place}" for place in sorted(places))
    return CorpusError(
        f"{root}: holds more than one corpus, or two copies of one:{listing}\n"
        "Name one of them as the root, or move the other away."
    )


def refuse_archives(root: Path) -> None:
    for folder, names in walk_folder(root):
        for name in names:
            if name.lower().endswith(_ARCHIVES):
                raise CorpusError(f"{folder / name}: an archive. Unpack it, and name the folder.")


def find_enclosing_corpus(folder: Path) -> TimitTree | None:
    """The TIMIT-style corpus that `folder` is a speaker of, with that speaker's entries only."""
    base, entries = _read_folder(folder, [path.name for path in folder.iterdir()])
    return TimitTree(base, entries) if any(e.dialect and e.labels for e in entries) else None


def _read_folder(folder: Path, names: list[str]) -> tuple[Path, list[Entry]]:
    """Read `folder` as a speaker's, and return the root of the corpus it would belong to."""
    base, speaker, dialect, part = folder.parent, folder.name.lower(), "", ""
    if flat := _FLAT_SPEAKER.fullmatch(speaker):
        dialect, speaker = flat.groups()
    elif re.fullmatch(r"dr\d", base.name.lower()):
        dialect, base = base.name.lower(), base.parent
    if base.name.lower() in SPLIT_FOLDERS:
        part, base = SPLIT_FOLDERS[base.name.lower()], base.parent

    entries: dict[str, Entry] = {}
    for name in names:
        stem, is_labels = name.lower(), name.lower().endswith(".phn")
        if not (is_labels or stem.endswith(AUDIO_SUFFIXES)):
            continue
        while stem.endswith((".phn", *AUDIO_SUFFIXES)):
            stem = stem.rpartition(".")[0]
        if stem not in entries:
            entries[stem] = Entry(folder, speaker, stem, dialect, part)
        if is_labels:
            entries[stem].labels = folder / name
        else:
            entries[stem].audio.append(folder / name)

    # Unlabelled audio lacks its partner when it is named like its neighbours, and is stray if not.
    own_names = any(e.labels and not _SENTENCE.fullmatch(e.name) for e in entries.values())
    return base, [
        e for e in entries.values() if e.labels or own_names or _SENTENCE.fullmatch(e.name)
    ]
