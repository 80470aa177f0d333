"""Downloading the open corpora, from a server that the test starts on this machine."""

import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from speech.data.corpora import download
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.splits import SAMPLE_SPEAKERS, identify_corpus
from speech.errors import CorpusError


def build_sample_archive():
    """Return a zip file with the sample's speaker folders."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for speaker in SAMPLE_SPEAKERS:
            archive.writestr(f"timit/dr1-{speaker}/sx1.phn", "0 1 h#\n")
    return content.getvalue()


def build_librispeech_archive():
    """Return a tar file with one chapter folder."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("LibriSpeech/train-clean-5/1/2/1-2.trans.txt"))
    return content.getvalue()


@pytest.fixture
def requested_paths(monkeypatch, tmp_path):
    """Point both downloads at a loopback server, and yield the list of paths that it is asked for.

    The path /missing gives a 404, and /cut ends its response early.
    """
    sample_archive = build_sample_archive()
    librispeech_archive = build_librispeech_archive()
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            body = librispeech_archive if self.path == "/tar" else sample_archive
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:100] if self.path == "/cut" else body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        sample = download.SAMPLE._replace(
            url=url, checksum=hashlib.sha256(sample_archive).hexdigest()
        )
        librispeech = download.MINI_LIBRISPEECH._replace(
            url=f"{url}tar", checksum=hashlib.md5(librispeech_archive).hexdigest()
        )
        monkeypatch.setattr(download, "SAMPLE", sample)
        monkeypatch.setattr(download, "MINI_LIBRISPEECH", librispeech)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("NLTK_DATA", raising=False)
        yield paths
        server.shutdown()


def test_the_sample_is_downloaded_once_and_found_in_nltk_data(requested_paths, tmp_path, caplog):
    settings = DataSettings("sample")
    with caplog.at_level("INFO"):
        assert locate_corpus(settings).root == Path("data/timit-sample").resolve()
    assert "NonCommercial" in caplog.text
    assert identify_corpus(locate_corpus(settings)) == "sample"

    shutil.move("data/timit-sample", tmp_path / "nltk_data/corpora/timit")
    assert locate_corpus(settings).root == tmp_path / "nltk_data/corpora/timit"
    assert len(requested_paths) == 1


@pytest.mark.parametrize(("path", "message"), [("missing", "404"), ("cut", "checksum|failed")])
def test_a_failed_download_leaves_nothing(requested_paths, monkeypatch, path, message):
    broken_archive = download.SAMPLE._replace(url=download.SAMPLE.url + path)
    monkeypatch.setattr(download, "SAMPLE", broken_archive)
    with pytest.raises(CorpusError, match=message):
        locate_corpus(DataSettings("sample"))
    assert [file for file in Path("data").iterdir() if file.suffix != ".lock"] == []


def test_a_download_that_is_too_large_is_stopped(requested_paths, monkeypatch):
    monkeypatch.setattr(download, "SAMPLE", download.SAMPLE._replace(max_megabytes=0))
    with pytest.raises(CorpusError, match="over 0 MB"):
        locate_corpus(DataSettings("sample"))


def test_mini_librispeech_is_downloaded_once_and_checked(requested_paths, monkeypatch):
    settings = DataSettings("librispeech")
    with monkeypatch.context() as patch, pytest.raises(CorpusError, match="its checksum is"):
        patch.setattr(download, "MINI_LIBRISPEECH", download.MINI_LIBRISPEECH._replace(checksum=""))
        locate_corpus(settings)

    locate_corpus(settings)
    root = locate_corpus(settings).root
    assert (root / "train-clean-5/1/2/1-2.trans.txt").is_file()
    assert len(requested_paths) == 2
