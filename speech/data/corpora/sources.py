"""Find the corpus that the `data.*` settings name, and open it for a run.

For TIMIT's format, the user may name any folder above the corpus, and it is searched. The result is
a TimitTree. For any other format, the named folder itself is the corpus: a CorpusFolder.
"""

import logging
import os
import re
import sys
from pathlib import Path

from speech.data.corpora import download
from speech.data.corpora.corpus import Corpus, CorpusFolder, CorpusLocation, read_corpus
from speech.data.corpora.formats import READERS
from speech.data.corpora.formats.timit_tree import (
    TimitTree,
    build_several_corpora_error,
    find_all_timit_trees,
    find_timit_tree,
    refuse_archives,
    require_folder,
)
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.splits import TIMIT_SPEAKER_COUNT, CorpusKind, identify_corpus
from speech.data.corpora.synthetic import generate_corpus
from speech.errors import ConfigError, CorpusError, require, setting
from speech.files import expand_path, walk_folder

# Where corpora are searched for, downloaded and generated, relative to the working directory.
DATA_DIR = Path("data")

# Patterns that are searched in a folder's listing, whose lines are "/name" in lower case. The first
# format that matches is chosen. "folder" is last, because its audio files occur in every format.
_FILE_PATTERN_BY_FORMAT = {
    "librispeech": re.compile(r"\.trans\.txt\n"),
    "kaldi": re.compile(r"/wav\.scp\n"),
    "folder": re.compile(r"\.(textgrid|lab|wav|flac|mp3|ogg|opus)\n"),
}

logger = logging.getLogger(__name__)


def locate_corpus(settings: DataSettings) -> CorpusLocation:
    """Return where the corpus is, and in which format. No audio or label file is read yet.

    If the settings allow it, a missing corpus is downloaded or generated.
    """
    known_sources = ("auto", "timit", "sample", "synthetic", *READERS)
    require(
        settings.source in known_sources,
        f"{setting('data')} must be one of {', '.join(known_sources)}, not {settings.source}.",
    )
    root = _get_named_root(settings)
    source = settings.source
    if source == "auto" and root is not None:
        source = detect_format(root)
    if source in READERS:
        return _locate_corpus_folder(source, root)
    tree = _locate_timit_tree(settings, root)
    _require_requested_corpus(tree, settings)
    return tree


def detect_format(root: Path) -> str:
    """Return the format of the corpus at `root`, judged by its file names: a key of READERS.

    Return "auto" instead if there is a .phn file, which means TIMIT's format, or if no file is
    recognised. The caller then searches for TIMIT's format, and reports an error if that fails.
    """
    if not root.is_dir():
        return "auto"
    matching_formats = set()
    for _, file_names in walk_folder(root):
        # One search in a joined listing is much faster than a search in each name.
        listing = "".join(f"/{name.lower()}\n" for name in file_names)
        if ".phn\n" in listing:
            return "auto"
        for source, pattern in _FILE_PATTERN_BY_FORMAT.items():
            if pattern.search(listing):
                matching_formats.add(source)
    for source in _FILE_PATTERN_BY_FORMAT:
        if source in matching_formats:
            return source
    return "auto"


def open_corpus(location: CorpusLocation, settings: DataSettings, whole: bool = False) -> Corpus:
    """Read a corpus for training or evaluation, and log its summary.

    A damaged file raises CorpusError, unless `settings.skip_damaged` is set. With `whole`, the
    corpus is not split, and its only split is named "all".
    """
    corpus = read_corpus(location, settings, settings.cache, whole)
    if corpus.problems:
        if not settings.skip_damaged:
            raise CorpusError(
                f"{corpus.damage_report()}\n"
                "Mend these, or go on without them: data.skip_damaged=true"
            )
        logger.warning("%s\nGoing on without these files.", corpus.damage_report())
    logger.info("%s", corpus.summary())
    return corpus


def refuse_writing_into(
    corpus: CorpusLocation | Path, path: Path | None, setting_name: str
) -> None:
    """Raise ConfigError if the output `path`, which `setting_name` sets, lies inside the corpus.

    `corpus` is what `locate_corpus` returned, or the resolved path of a folder of recordings.
    """
    if path is None:
        return
    root = corpus if isinstance(corpus, Path) else corpus.root
    # A corpus that was unpacked straight into data/ shares that folder with the cache. Then only
    # its speaker folders are protected, if they are known.
    if root != DATA_DIR.resolve():
        protected_folders = {root}
    elif isinstance(corpus, TimitTree):
        protected_folders = {entry.folder for entry in corpus.entries}
    else:
        return
    resolved_path = path.resolve()
    if protected_folders & {resolved_path, *resolved_path.parents}:
        raise ConfigError(
            f"{path}: lies inside the corpus at {root}, which is never written to. "
            f"Set {setting_name} to a folder outside it."
        )


def _get_named_root(settings: DataSettings) -> Path | None:
    """Return the folder that the user has named in `data.root` or $TIMIT_ROOT, if any."""
    root = settings.root
    if not root and settings.source in ("auto", "timit"):
        root = os.environ.get("TIMIT_ROOT")
    return expand_path(root) if root else None


def _locate_corpus_folder(source: str, root: Path | None) -> CorpusFolder:
    """Return the location of a corpus in a format other than TIMIT's."""
    if root is None:
        require(source == "librispeech", f"data={source} needs its folder: data.root=PATH")
        root = DATA_DIR / "mini-librispeech"
        download.download_corpus(download.MINI_LIBRISPEECH, root)
    require_folder(root)
    return CorpusFolder(source, root.resolve())


def _locate_timit_tree(settings: DataSettings, root: Path | None) -> TimitTree:
    """Return the location of a corpus in TIMIT's format.

    Without a `root`, search data/. If the corpus is not there, download or generate it if possible.
    """
    if settings.source == "synthetic":
        return _find_or_generate_synthetic_corpus(settings, root)
    if root is not None:
        return find_timit_tree(root)
    if settings.source == "sample":
        return _find_or_download_sample()

    tree = _find_corpus_of_kind(DATA_DIR, kinds=("timit", "sample", "custom"))
    if tree is not None:
        return tree
    if DATA_DIR.is_dir():
        refuse_archives(DATA_DIR)
    if settings.source == "timit":
        raise CorpusError(
            f"{setting('data', 'timit')} needs the full corpus (LDC93S1), and none was found. Set "
            f"data.root or $TIMIT_ROOT, or put it under data/. {setting('data', 'sample')} needs "
            "no licence."
        )
    logger.warning(
        "No corpus was found, so this run uses generated speech. Its scores say nothing about "
        "real speech.\nFor real speech, add data=sample (a free download) or data.root=PATH."
    )
    return _find_or_generate_synthetic_corpus(settings, root=None)


def _require_requested_corpus(tree: TimitTree, settings: DataSettings) -> None:
    """Raise CorpusError if `tree` is not the corpus that `settings.source` asks for."""
    kind = identify_corpus(tree)
    speaker_count = len(tree.speakers)
    is_requested_kind = settings.source in ("auto", kind)
    lacks_speakers = settings.source == "timit" and speaker_count < TIMIT_SPEAKER_COUNT
    if not is_requested_kind or (lacks_speakers and not settings.skip_damaged):
        needed_corpus = "the full corpus" if settings.source == "timit" else "another"
        raise CorpusError(
            f"{tree.root}: is a {kind} corpus of {speaker_count} speakers, and "
            f"{setting('data', settings.source)} needs {needed_corpus}. Name that corpus's folder "
            f"as the root, or use {setting('data', 'auto')} to take this one."
        )


def _find_corpus_of_kind(folder: Path, kinds: tuple[CorpusKind, ...]) -> TimitTree | None:
    """Return the corpus under `folder` whose kind comes first in `kinds`, if there is one."""
    if not folder.is_dir():
        return None
    trees = find_all_timit_trees(folder)
    for kind in kinds:
        matches = [tree for tree in trees if identify_corpus(tree) == kind]
        if len(matches) > 1:
            raise build_several_corpora_error(folder, [tree.root for tree in matches])
        if matches:
            return matches[0]
    return None


def _find_or_generate_synthetic_corpus(settings: DataSettings, root: Path | None) -> TimitTree:
    """Return the generated corpus at `root` or under data/. Generate it if it is not there."""
    if root is None:
        root = DATA_DIR / "synthetic" / settings.synthetic.folder_name
    generate_corpus(root, settings.synthetic)
    return find_timit_tree(root)


def _find_or_download_sample() -> TimitTree:
    """Return TIMIT's free subset, from data/ or from NLTK. Download it if neither has it."""
    nltk_copies = [folder / "corpora" / "timit" for folder in _list_nltk_data_folders()]
    for folder in [DATA_DIR, *nltk_copies]:
        tree = _find_corpus_of_kind(folder, kinds=("sample",))
        if tree is not None:
            return tree
    root = DATA_DIR / "timit-sample"
    download.download_corpus(download.SAMPLE, root)
    return find_timit_tree(root)


def _list_nltk_data_folders() -> list[Path]:
    """Return the folders in which NLTK, which distributes the sample, may keep its data."""
    configured_folders = os.environ.get("NLTK_DATA", "").split(os.pathsep)
    folders = [Path(folder) for folder in configured_folders if folder]
    folders.append(Path.home() / "nltk_data")
    for prefix in (sys.prefix, "/usr", "/usr/local"):
        for subfolder in ("", "share", "lib"):
            folders.append(Path(prefix, subfolder, "nltk_data"))
    return folders
