"""Find corpora in TIMIT's format by their file names, without reading any file.

The format has a folder for each speaker, with an audio file and a .phn file for each sentence:

    TIMIT/TRAIN/DR1/FCJF0/SX37.WAV    the layout of the LDC's release
    timit/dr1-fvmh0/sx26.wav          the layout of TIMIT's free subset in NLTK

Letter case does not matter, and the folders for the split and the dialect region may be missing.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speech.audio.reading import AUDIO_SUFFIXES
from speech.errors import CorpusError
from speech.files import walk_folder

# A corpus of generated speech has this file in its root, so that it is never mistaken for TIMIT.
GENERATED_MARKER = "GENERATED.json"

_SPLIT_BY_FOLDER_NAME = {"train": "train", "dev": "dev", "valid": "dev", "test": "test"}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar", ".iso", ".zst")
_AUDIO_AND_LABEL_SUFFIXES = (".phn", *AUDIO_SUFFIXES)

_TIMIT_SENTENCE_ID = re.compile(r"s[aix]\d+")  # such as sa1, si836 or sx26
_DIALECT_FOLDER = re.compile(r"dr\d")
_DIALECT_AND_SPEAKER_FOLDER = re.compile(r"(dr\d)[-_](.+)")  # such as dr1-fvmh0


@dataclass
class UtteranceFiles:
    """The files of one utterance. The speaker, sentence and dialect are in lower case."""

    folder: Path
    speaker: str
    # The files' name without suffixes, such as "sx26".
    sentence: str
    # The dialect region, such as "dr1", or "" if no folder names one.
    dialect: str
    # "train", "dev" or "test" if the files lie under such a folder, and otherwise "".
    predefined_split: str
    label_path: Path | None = None
    # Every copy of the recording, such as SA1.WAV and its conversion SA1.WAV.wav.
    audio_paths: list[Path] = field(default_factory=list)

    @property
    def id(self) -> str:
        """The utterance's id, such as "fvmh0_sx26"."""
        return f"{self.speaker}_{self.sentence}"


@dataclass(frozen=True)
class TimitTree:
    """The location of a corpus in TIMIT's format, with the list of its files."""

    # The folder that holds the split, dialect or speaker folders.
    root: Path
    # One entry for each utterance.
    entries: list[UtteranceFiles]
    # Set if the user named a folder inside the corpus, such as TEST. Only its files are listed.
    subfolder: Path | None = None

    @property
    def location(self) -> Path:
        """The folder to give as `data.root`, to find these files again."""
        return self.subfolder or self.root

    @property
    def is_generated(self) -> bool:
        """Whether the corpus is generated speech."""
        return (self.root / GENERATED_MARKER).is_file()

    @property
    def speakers(self) -> set[str]:
        """The ids of all speakers who have a file, damaged or not."""
        return {entry.speaker for entry in self.entries}


class _SpeakerFolder(NamedTuple):
    """The parts of a speaker folder's path. A missing split or dialect is an empty string."""

    corpus_root: Path
    predefined_split: str
    dialect: str
    speaker: str


def find_timit_tree(root: Path) -> TimitTree:
    """Return the corpus at or under `root`. Raise CorpusError unless there is exactly one."""
    require_folder(root)
    trees = find_all_timit_trees(root)
    if len(trees) > 1:
        raise build_several_corpora_error(root, [tree.root for tree in trees])
    if not trees:
        refuse_archives(root)
        raise CorpusError(f"{root}: no labelled recordings under it. Name the corpus's folder.")
    return trees[0]


def find_all_timit_trees(root: Path) -> list[TimitTree]:
    """Return every corpus at or under `root`, each with its entries sorted by id."""
    searched_folder = root.resolve()
    entries_by_corpus: dict[Path, list[UtteranceFiles]] = defaultdict(list)
    for folder, file_names in walk_folder(searched_folder):
        speaker_folder = _parse_speaker_folder(folder)
        entries = _group_files(folder, file_names, speaker_folder)
        entries_by_corpus[speaker_folder.corpus_root] += entries

    trees = []
    for corpus_root, entries in entries_by_corpus.items():
        if not any(entry.label_path for entry in entries):
            continue
        entries.sort(key=lambda entry: entry.id)
        for entry, next_entry in itertools.pairwise(entries):
            if entry.id == next_entry.id:
                raise build_several_corpora_error(root, [entry.folder, next_entry.folder])
        subfolder = searched_folder if corpus_root in searched_folder.parents else None
        trees.append(TimitTree(corpus_root, entries, subfolder))
    return trees


def find_enclosing_corpus(folder: Path) -> TimitTree | None:
    """Return the corpus in which `folder` is a speaker's folder, or None if it is not one.

    Only that speaker's files are listed. The path must name a dialect region, such as DR1, so that
    a user's ordinary folder with .phn files does not count as a corpus.
    """
    speaker_folder = _parse_speaker_folder(folder)
    entries = _group_files(folder, [path.name for path in folder.iterdir()], speaker_folder)
    if speaker_folder.dialect and any(entry.label_path for entry in entries):
        return TimitTree(speaker_folder.corpus_root, entries)
    return None


def require_folder(root: Path) -> None:
    """Raise CorpusError if the root that the user has named is not a folder."""
    if root.is_file():
        _refuse_archive(root)
        raise CorpusError(f"{root}: a file. Name the corpus's folder.")
    if not root.is_dir():
        raise CorpusError(f"{root}: no such folder. Name the folder that holds the corpus.")


def refuse_archives(root: Path) -> None:
    """Raise CorpusError if there is an archive under `root`.

    Call it when no corpus was found: the user may have forgotten to unpack it.
    """
    for folder, file_names in walk_folder(root):
        for name in file_names:
            _refuse_archive(folder / name)


def build_several_corpora_error(root: Path, folders: list[Path]) -> CorpusError:
    """Return the error for a `root` in which each of `folders` could be the corpus."""
    listing = "".join(f"\n  {folder}" for folder in sorted(folders))
    return CorpusError(
        f"{root}: holds more than one corpus, or two copies of one:{listing}\n"
        "Name one of them as the root, or move the other away."
    )


def _refuse_archive(path: Path) -> None:
    if path.name.lower().endswith(_ARCHIVE_SUFFIXES):
        raise CorpusError(f"{path}: an archive. Unpack it, and name the folder.")


def _parse_speaker_folder(folder: Path) -> _SpeakerFolder:
    """Read a path as ROOT/[SPLIT]/[DIALECT]/SPEAKER, or as ROOT/[SPLIT]/DIALECT-SPEAKER."""
    speaker = folder.name.lower()
    parent = folder.parent

    dialect = ""
    combined_name = _DIALECT_AND_SPEAKER_FOLDER.fullmatch(speaker)
    if combined_name:
        dialect, speaker = combined_name.groups()
    elif _DIALECT_FOLDER.fullmatch(parent.name.lower()):
        dialect = parent.name.lower()
        parent = parent.parent

    predefined_split = _SPLIT_BY_FOLDER_NAME.get(parent.name.lower(), "")
    corpus_root = parent.parent if predefined_split else parent
    return _SpeakerFolder(corpus_root, predefined_split, dialect, speaker)


def _group_files(
    folder: Path, file_names: list[str], speaker_folder: _SpeakerFolder
) -> list[UtteranceFiles]:
    """Group the audio and label files in a speaker's folder by utterance."""
    entry_by_sentence: dict[str, UtteranceFiles] = {}
    for name in file_names:
        sentence = name.lower()
        if not sentence.endswith(_AUDIO_AND_LABEL_SUFFIXES):
            continue
        # Remove every suffix, as a converted file may have two: SA1.WAV.wav.
        while sentence.endswith(_AUDIO_AND_LABEL_SUFFIXES):
            sentence = sentence.rpartition(".")[0]
        if sentence not in entry_by_sentence:
            entry_by_sentence[sentence] = UtteranceFiles(
                folder=folder,
                speaker=speaker_folder.speaker,
                sentence=sentence,
                dialect=speaker_folder.dialect,
                predefined_split=speaker_folder.predefined_split,
            )
        if name.lower().endswith(".phn"):
            entry_by_sentence[sentence].label_path = folder / name
        else:
            entry_by_sentence[sentence].audio_paths.append(folder / name)
    return _drop_unrelated_audio(list(entry_by_sentence.values()))


def _drop_unrelated_audio(entries: list[UtteranceFiles]) -> list[UtteranceFiles]:
    """Return a folder's entries without the audio files that are not part of the corpus.

    If all labelled files have TIMIT's sentence ids, a file such as notes.wav is dropped. Any other
    audio without labels is kept, so that the reader reports its missing label file.
    """
    labelled_sentences = [entry.sentence for entry in entries if entry.label_path]
    if all(_TIMIT_SENTENCE_ID.fullmatch(sentence) for sentence in labelled_sentences):
        return [entry for entry in entries if _TIMIT_SENTENCE_ID.fullmatch(entry.sentence)]
    return entries
