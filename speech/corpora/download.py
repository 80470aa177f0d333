"""Fetching TIMIT's open sample. This is the only place where a corpus touches the network."""

import hashlib
import http.client
import logging
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from filelock import FileLock

from speech.errors import CorpusError

SAMPLE_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/timit.zip"
SAMPLE_SHA256 = "666c6650fb054001e2e1d9aa9b1889fc46629a0081ced7049686c2a598326668"
SAMPLE_LICENCE = (
    "The TIMIT sample is © 1993 Linguistic Data Consortium, under the Creative Commons "
    "Attribution-NonCommercial-ShareAlike licence. It was recorded at Texas Instruments, and "
    "transcribed and verified at MIT."
)
MAX_BYTES = 200 << 20

_BY_HAND = "Try again, or download and unpack it yourself and set `root`."

logger = logging.getLogger(__name__)


def download_sample(target: Path, url: str, sha256: str) -> None:
    """`target` appears whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(f".{target.name}.lock")):
        if target.exists():
            return
        logger.info("%s\nDownloading %s", SAMPLE_LICENCE, url)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as folder:
            archive, unpacked = Path(folder, "sample.zip"), Path(folder, "unpacked")
            if (found := _fetch(url, archive)) != sha256:
                raise CorpusError(f"{url}: its checksum is {found}, not {sha256}. {_BY_HAND}")
            with zipfile.ZipFile(archive) as content:
                content.extractall(unpacked)
            (unpacked / "timit").rename(target)


def _fetch(url: str, path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with urllib.request.urlopen(url, timeout=30) as response, path.open("wb") as file:
            while block := response.read(1 << 20):
                digest.update(block)
                file.write(block)
                if file.tell() > MAX_BYTES:
                    raise CorpusError(f"{url}: larger than {MAX_BYTES >> 20} MB. {_BY_HAND}")
    except (OSError, http.client.HTTPException) as error:
        raise CorpusError(f"{url}: the download failed ({error}). {_BY_HAND}") from error
    return digest.hexdigest()
