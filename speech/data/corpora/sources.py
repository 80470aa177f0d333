"""Which corpus the settings mean, and opening it."""

import logging
import os
import re
import sys
from pathlib import Path

from speech.data.corpora import download
from speech.data.corpora.corpus import Corpus, CorpusFolder, read_corpus
from speech.data.corpora.formats import READERS
from speech.data.corpora.formats.timit_tree import (
    TimitTree,
    find_timit_tree,
    find_trees,
    refuse_archives,
    require_folder,
    several_corpora,
)
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.splits import TIMIT_SPEAKER_COUNT, identify_corpus
from speech.data.corpora.synthetic.layout import generate_corpus
from speech.errors import ConfigError, CorpusError, require
from speech.files import expand_path, walk_folder

DATA_DIR = Path("data")

_MARKS = {
    "librispeech": re.compile(r"\.trans\.txt\n"),
    "kaldi": re.compile(r"/wav\.scp\n"),
    "folder": re.compile(r"\.(textgrid|lab|wav|flac|mp3|ogg|opus)\n"),
}

logger = logging.getLogger(__name__)


def locate_corpus(settings: DataSettings) -> TimitTree | CorpusFolder:
    root, known = settings.root, ("auto", "timit", "sample", "synthetic", *READERS)
    require(settings.source in known, f"data.source must be one of {', '.join(known)}.")
    if not root and settings.source in ("auto", "timit"):
        root = os.environ.get("TIMIT_ROOT")
    path = expand_path(root) if root else None
    source = detect_format(path) if path and settings.source == "auto" else settings.source
    if source in READERS:
        return _place(source, path)
    if settings.source == "synthetic":
        tree = _generated(settings, path)
    elif path is not None:
        tree = find_timit_tree(path)
    elif settings.source == "sample":
        tree = _sample()
    else:
        tree = _search(DATA_DIR) or _nothing_found(settings)

    kind, speakers = identify_corpus(tree), len(tree.speakers)
    partial = settings.source == "timit" and speakers < TIMIT_SPEAKER_COUNT
    if settings.source not in ("auto", kind) or (partial and not settings.skip_damaged):
        raise CorpusError(
            f"{tree.root}: is a {kind} corpus of {speakers} speakers, and data={settings.source} "
            f"needs {'the full corpus' if settings.source == 'timit' else 'another'}. "
            "Set data.root to it, or use data=auto to take this one."
        )
    return tree


def detect_format(root: Path) -> str:
    """One of READERS, or `auto` for TIMIT's format and for a folder with no labels at all."""
    found: set[str] = set()
    for _, names in walk_folder(root) if root.is_dir() else ():
        listing = "".join(f"/{name.lower()}\n" for name in names)
        if ".phn\n" in listing:
            return "auto"
        found.update(source for source, mark in _MARKS.items() if mark.search(listing))
    return next((source for source in _MARKS if source in found), "auto")


def _place(source: str, root: Path | None) -> CorpusFolder:
    if root is None:
        require(source == "librispeech", f"data={source} needs its folder: data.root=PATH")
        root = DATA_DIR / "mini-librispeech"
        download.download(download.MINI_LIBRISPEECH, root)
    require_folder(root)
    return CorpusFolder(source, root.resolve())


def open_corpus(
    tree: TimitTree | CorpusFolder, settings: DataSettings, whole: bool = False
) -> Corpus:
    corpus = read_corpus(tree, settings, settings.cache, whole)
    if corpus.problems and not settings.skip_damaged:
        raise CorpusError(
            f"{corpus.damage_report()}\nMend these, or go on without them: data.skip_damaged=true"
        )
    if corpus.problems:
        logger.warning("%s\nGoing on without these files.", corpus.damage_report())
    logger.info("%s", corpus.summary())
    return corpus


def refuse_writing_into(
    tree: TimitTree | CorpusFolder, path: Path | None, setting_name: str
) -> None:
    if path is None:
        return
    # A corpus unpacked straight into data/ shares that folder with the cache.
    guarded = {tree.root}
    if tree.root == DATA_DIR.resolve():
        guarded = {entry.folder for entry in tree.entries} if isinstance(tree, TimitTree) else set()
    if guarded & {path.resolve(), *path.resolve().parents}:
        raise ConfigError(
            f"{path}: lies inside the corpus at {tree.root}, which is never written to. "
            f"Set {setting_name} to a folder outside it."
        )


def _search(
    folder: Path, kinds: tuple[str, ...] = ("timit", "sample", "custom")
) -> TimitTree | None:
    trees = find_trees(folder) if folder.is_dir() else []
    for kind in kinds:
        matches = [tree for tree in trees if identify_corpus(tree) == kind]
        if len(matches) > 1:
            raise several_corpora(folder, [tree.root for tree in matches])
        if matches:
            return matches[0]
    return None


def _nothing_found(settings: DataSettings) -> TimitTree:
    if DATA_DIR.is_dir():
        refuse_archives(DATA_DIR)
    if settings.source == "timit":
        raise CorpusError(
            "data=timit needs the full corpus (LDC93S1), and none was found. Set data.root or "
            "$TIMIT_ROOT, or put it under data/. data=sample needs no licence."
        )
    logger.warning(
        "No corpus was found, so this run uses generated speech. Its scores say nothing about "
        "real speech.\nFor real speech, add data=sample (a free download) or data.root=PATH."
    )
    return _generated(settings, None)


def _generated(settings: DataSettings, root: Path | None) -> TimitTree:
    root = root or DATA_DIR / "synthetic" / settings.synthetic.folder_name
    generate_corpus(root, settings.synthetic)
    return find_timit_tree(root)


def _sample() -> TimitTree:
    nltk_folders: list[str | Path] = [
        *filter(None, os.environ.get("NLTK_DATA", "").split(os.pathsep)),
        Path.home() / "nltk_data",
        *(
            Path(prefix, middle, "nltk_data")
            for prefix in (sys.prefix, "/usr", "/usr/local")
            for middle in ("", "share", "lib")
        ),
    ]
    for folder in (DATA_DIR, *(Path(nltk, "corpora", "timit") for nltk in nltk_folders)):
        if tree := _search(folder, kinds=("sample",)):
            return tree
    target = DATA_DIR / "timit-sample"
    download.download(download.SAMPLE, target)
    return find_timit_tree(target)
