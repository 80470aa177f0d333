"""Download the freely licensed corpora. No other module of this package uses the network."""

import hashlib
import http.client
import logging
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from tqdm import tqdm

from speech.errors import CorpusError

_MEGABYTE = 2**20
_TIMEOUT_SECONDS = 30
_FAILURE_ADVICE = "Try again, or download and unpack it yourself and set data.root."

logger = logging.getLogger(__name__)


class CorpusArchive(NamedTuple):
    """An archive on the web, and how to verify and unpack it."""

    url: str
    # The checksum's algorithm, as `hashlib.new` names it.
    hash_algorithm: str
    checksum: str
    # A download that grows beyond this is stopped, so that a wrong file cannot fill the disk.
    max_megabytes: int
    # The archive's format, as `shutil.unpack_archive` names it.
    archive_format: str
    # The folder in the archive that holds the corpus.
    corpus_folder: str
    # The licence notice, which is logged before the download.
    licence: str


# The free 16-speaker subset of TIMIT.
SAMPLE = CorpusArchive(
    url="https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/timit.zip",
    hash_algorithm="sha256",
    checksum="666c6650fb054001e2e1d9aa9b1889fc46629a0081ced7049686c2a598326668",
    max_megabytes=200,
    archive_format="zip",
    corpus_folder="timit",
    licence=(
        "The TIMIT sample is © 1993 Linguistic Data Consortium, under the Creative Commons "
        "Attribution-NonCommercial-ShareAlike licence. It was recorded at Texas Instruments, and "
        "transcribed and verified at MIT."
    ),
)
MINI_LIBRISPEECH = CorpusArchive(
    url="https://www.openslr.org/resources/31/train-clean-5.tar.gz",
    hash_algorithm="md5",
    checksum="5df7d4e78065366204ca6845bb08f490",
    max_megabytes=400,
    archive_format="gztar",
    corpus_folder="LibriSpeech",
    licence=(
        "Mini LibriSpeech (333 MB) is © 2014 Vassil Panayotov, under the Creative Commons "
        "Attribution 4.0 licence."
    ),
)


def download_corpus(archive: CorpusArchive, target: Path) -> None:
    """Download, verify and unpack a corpus to the folder `target`, unless that exists already.

    `target` appears only when it is complete. If several runs start together, one downloads and
    the others wait for it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():
            return
        logger.info("%s\nDownloading %s", archive.licence, archive.url)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as temporary:
            archive_path = Path(temporary, "archive")
            checksum = _download_file(archive, archive_path)
            if checksum != archive.checksum:
                raise CorpusError(
                    f"{archive.url}: its checksum is {checksum}, not {archive.checksum}. "
                    f"{_FAILURE_ADVICE}"
                )
            unpacked_folder = Path(temporary, "unpacked")
            _unpack(archive_path, unpacked_folder, archive.archive_format)
            (unpacked_folder / archive.corpus_folder).rename(target)


def _download_file(archive: CorpusArchive, path: Path) -> str:
    """Write the archive to `path`, and return the checksum of what was received."""
    hasher = hashlib.new(archive.hash_algorithm, usedforsecurity=False)
    try:
        with (
            urllib.request.urlopen(archive.url, timeout=_TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
        ):
            blocks = iter(lambda: response.read(_MEGABYTE), b"")
            for block in tqdm(blocks, unit=" MB", disable=None, leave=False):
                hasher.update(block)
                file.write(block)
                if file.tell() > archive.max_megabytes * _MEGABYTE:
                    raise CorpusError(
                        f"{archive.url}: over {archive.max_megabytes} MB. {_FAILURE_ADVICE}"
                    )
    except (OSError, http.client.HTTPException) as error:
        raise CorpusError(
            f"{archive.url}: the download failed ({error}). {_FAILURE_ADVICE}"
        ) from error
    return hasher.hexdigest()


def _unpack(archive_path: Path, folder: Path, archive_format: str) -> None:
    if archive_format == "zip":
        shutil.unpack_archive(archive_path, folder, archive_format)
    else:
        # The filter refuses device files and paths that leave `folder`. Zip has no such option.
        shutil.unpack_archive(archive_path, folder, archive_format, filter="data")
