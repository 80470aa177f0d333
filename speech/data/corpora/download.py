"""Fetching the open corpora. This is the only place where a corpus touches the network."""

import hashlib
import http.client
import logging
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock
from tqdm import tqdm

from speech.errors import CorpusError

_BY_HAND = "Try again, or download and unpack it yourself and set data.root."

logger = logging.getLogger(__name__)


class Archive(NamedTuple):
    url: str
    algorithm: str
    checksum: str
    max_bytes: int
    form: str  # as shutil names it
    folder: str  # what it unpacks to
    licence: str


SAMPLE = Archive(
    "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/timit.zip",
    "sha256",
    "666c6650fb054001e2e1d9aa9b1889fc46629a0081ced7049686c2a598326668",
    200 << 20,
    "zip",
    "timit",
    "The TIMIT sample is © 1993 Linguistic Data Consortium, under the Creative Commons "
    "Attribution-NonCommercial-ShareAlike licence. It was recorded at Texas Instruments, and "
    "transcribed and verified at MIT.",
)
MINI_LIBRISPEECH = Archive(
    "https://www.openslr.org/resources/31/train-clean-5.tar.gz",
    "md5",
    "5df7d4e78065366204ca6845bb08f490",
    400 << 20,
    "gztar",
    "LibriSpeech",
    "Mini LibriSpeech (333 MB) is © 2014 Vassil Panayotov, under the Creative Commons "
    "Attribution 4.0 licence.",
)


def download(archive: Archive, target: Path) -> None:
    """`target` appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():
            return
        logger.info("%s\nDownloading %s", archive.licence, archive.url)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as folder:
            file, unpacked = Path(folder, "archive"), Path(folder, "unpacked")
            if (found := _fetch(archive, file)) != archive.checksum:
                raise CorpusError(
                    f"{archive.url}: its checksum is {found}, not {archive.checksum}. {_BY_HAND}"
                )
            only_files: Literal["data"] | None = None if archive.form == "zip" else "data"
            shutil.unpack_archive(file, unpacked, archive.form, filter=only_files)
            (unpacked / archive.folder).rename(target)


def _fetch(archive: Archive, path: Path) -> str:
    url, digest = archive.url, hashlib.new(archive.algorithm, usedforsecurity=False)
    try:
        with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as file:
            blocks = iter(lambda: response.read(1 << 20), b"")
            for block in tqdm(blocks, unit=" MB", disable=None, leave=False):
                digest.update(block)
                file.write(block)
                if file.tell() > archive.max_bytes:
                    raise CorpusError(f"{url}: over {archive.max_bytes >> 20} MB. {_BY_HAND}")
    except (OSError, http.client.HTTPException) as error:
        raise CorpusError(f"{url}: the download failed ({error}). {_BY_HAND}") from error
    return digest.hexdigest()
