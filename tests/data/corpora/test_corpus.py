import csv
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import TINY_CORPUS, fold, to_ipa

from speech.audio.reading import read_audio
from speech.data.corpora import download
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import (
    GENERATED_MARKER,
    Entry,
    TimitTree,
    find_timit_tree,
)
from speech.data.corpora.settings import DataSettings, SyntheticSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.splits import (
    CORE_TEST_SPEAKERS,
    DEV_SPEAKERS,
    SAMPLE_SPLITS,
    identify_corpus,
    split_speakers,
)
from speech.data.corpora.synthetic.layout import _speakers, generate_corpus
from speech.errors import CorpusError
from speech.text.timit import PHONES, timit_inventory


def counts(corpus):
    return {name: len(members) for name, members in corpus.splits.items()}


def test_the_protocol_matches_its_source(real_data):
    protocol = real_data / "protocol"
    assert set(DEV_SPEAKERS) == set((protocol / "dev_speakers.txt").read_text().split())
    assert set(CORE_TEST_SPEAKERS) == set((protocol / "core_test_speakers.txt").read_text().split())
    rows = list(csv.reader((protocol / "phone_map.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows[1:] == [[p, fold(p, 48) or "-", fold(p, 39) or "-"] for p in PHONES]


def test_phone_sets():
    assert [len(timit_inventory(size)) for size in (61, 48, 39)] == [61, 48, 39]
    assert {fold(phone, 39) for phone in timit_inventory(48).phones} == set(
        timit_inventory(39).phones
    )
    assert len({to_ipa(phone) for phone in PHONES}) == 59  # The three silences share a symbol.


def test_the_open_sample(real_data):
    corpus = read_corpus(find_timit_tree(real_data / "timit-sample"))
    assert (corpus.kind, corpus.problems, corpus.deviations()) == ("sample", [], [])
    assert counts(corpus) == {"train": 80, "dev": 16, "test": 32}
    assert sum(phone != "q" for u in corpus.split("test") for phone in u.phones) == 1252


def test_generated_speech_is_seeded_and_in_ldc_layout(corpus_root, tmp_path):
    corpus = read_corpus(find_timit_tree(corpus_root))
    assert (corpus.kind, corpus.problems, corpus.findings.tolerated) == ("synthetic", [], {})
    assert counts(corpus) == {"train": 12, "dev": 6, "test": 6, "test_full": 15}
    assert (corpus_root / "TRAIN/DR1/MAAX9/SA1.WAV").read_bytes().startswith(b"NIST_1A")
    for seed in (0, 1):
        generate_corpus(tmp_path / str(seed), replace(TINY_CORPUS, seed=seed))
        again = read_corpus(find_timit_tree(tmp_path / str(seed)))
        assert (again.fingerprint("train") == corpus.fingerprint("train")) == (seed == 0)


def test_generated_speech_has_every_phone_and_true_boundaries():
    train = read_corpus(locate_corpus(DataSettings())).split("train")
    assert {phone for utterance in train for phone in utterance.phones} == set(PHONES)
    for utterance in train[:20]:
        wave, edge = abs(read_audio(utterance.audio)), utterance.starts[-1]
        if utterance.phones[-2] in ("iy", "aa", "s", "ax", "ix"):
            assert wave[edge - 200 : edge - 30].mean() > 5 * wave[edge + 30 : edge + 200].mean()


@pytest.mark.parametrize("has_folders", [True, False])
def test_full_shape_splits(has_folders, tmp_path):
    entries = [
        Entry(tmp_path, speaker, f"sx{group}", "dr1", part.lower() if has_folders else "")
        for part, speaker, group in _speakers(SyntheticSettings(462, 50, 24, 94))
    ]
    tree = TimitTree(tmp_path, entries)
    assert identify_corpus(tree) == "timit"
    sizes = {name: len(speakers) for name, speakers in split_speakers(tree).items()}
    assert sizes == {"train": 462, "dev": 50, "test": 24, "test_full": 168}


def test_a_custom_corpus_holds_out_speakers_by_seed(corpus_copy):
    (corpus_copy / GENERATED_MARKER).unlink()
    tree = find_timit_tree(corpus_copy)
    splits = split_speakers(tree)
    assert identify_corpus(tree) == "custom"
    assert sorted(s for members in splits.values() for s in members) == sorted(tree.speakers)
    assert splits == split_speakers(tree, 0) != split_speakers(tree, 1)


@pytest.mark.parametrize("has_dev", [False, True])
def test_a_custom_corpus_keeps_its_own_folders(corpus_copy, has_dev):
    (corpus_copy / GENERATED_MARKER).unlink()
    if has_dev:
        (corpus_copy / "Dev").mkdir()
        (corpus_copy / "TRAIN/DR1").rename(corpus_copy / "Dev/DR1")
    splits = read_corpus(find_timit_tree(corpus_copy)).splits
    folders = {name: {u.audio.parts[-4] for u in members} for name, members in splits.items()}
    assert folders == {"train": {"TRAIN"}, "dev": {"Dev" if has_dev else "TRAIN"}, "test": {"TEST"}}
    assert [len(members) for members in splits.values()] == [9, 3, 15]


def test_folds_cover_train_and_dev_and_never_test(corpus_root):
    tree = find_timit_tree(corpus_root)
    whole, folds = (
        read_corpus(tree),
        [read_corpus(tree, DataSettings(fold=k, folds=3)) for k in range(3)],
    )
    held_out = sorted(u.id for corpus in folds for u in corpus.split("dev"))
    assert held_out == sorted(u.id for u in whole.split("train") + whole.split("dev"))
    assert all(counts(corpus)["train"] == 12 and corpus.deviations() for corpus in folds)


def test_which_corpus_auto_takes(corpus_root, corpus_copy, monkeypatch, caplog):
    settings = DataSettings(synthetic=TINY_CORPUS)
    shutil.copytree(corpus_root, "data/generated")
    assert locate_corpus(settings).root.parent.name == "synthetic"
    assert "data=sample" in caplog.text
    shutil.copytree(corpus_root, "data/mine", ignore=shutil.ignore_patterns(GENERATED_MARKER))
    assert locate_corpus(settings).root == Path("data/mine").resolve()
    monkeypatch.setenv("TIMIT_ROOT", str(corpus_copy))
    assert locate_corpus(settings).root == corpus_copy
    assert locate_corpus(replace(settings, root=str(corpus_root))).root == corpus_root
    with pytest.raises(CorpusError, match="nowhere: no such folder"):
        locate_corpus(replace(settings, root="nowhere"))


@pytest.mark.parametrize("named", [True, False])
def test_data_timit_needs_the_full_corpus(corpus_root, named):
    with pytest.raises(CorpusError, match="the full corpus"):
        locate_corpus(DataSettings("timit", str(corpus_root) if named else None))


@pytest.fixture
def served_sample(monkeypatch, tmp_path):
    """A loopback server with an archive shaped like the sample's. Yields its request count."""
    archive, requests = io.BytesIO(), []
    with zipfile.ZipFile(archive, "w") as content:
        for speaker in set().union(*SAMPLE_SPLITS.values()):
            content.writestr(f"timit/dr1-{speaker}/sx1.phn", "0 1 h#\n")
    body, tarred = archive.getvalue(), io.BytesIO()
    with tarfile.open(fileobj=tarred, mode="w:gz") as content:
        content.addfile(tarfile.TarInfo("LibriSpeech/train-clean-5/1/2/1-2.trans.txt"))

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(404 if self.path == "/missing" else 200)
            own = tarred.getvalue() if self.path == "/tar" else body
            self.send_header("Content-Length", str(len(own)))
            self.end_headers()
            self.wfile.write(own[:100] if self.path == "/cut" else own)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        sample = download.SAMPLE._replace(url=url, checksum=hashlib.sha256(body).hexdigest())
        mini = download.MINI_LIBRISPEECH._replace(
            url=f"{url}tar", checksum=hashlib.md5(tarred.getvalue()).hexdigest()
        )
        monkeypatch.setattr(download, "SAMPLE", sample)
        monkeypatch.setattr(download, "MINI_LIBRISPEECH", mini)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("NLTK_DATA", raising=False)
        yield requests
        server.shutdown()


def test_the_sample_is_downloaded_once_and_found_in_nltk_data(served_sample, tmp_path, caplog):
    with caplog.at_level("INFO"):
        assert locate_corpus(DataSettings("sample")).root == Path("data/timit-sample").resolve()
    assert "NonCommercial" in caplog.text
    assert identify_corpus(locate_corpus(DataSettings("sample"))) == "sample"
    shutil.move("data/timit-sample", tmp_path / "nltk_data/corpora/timit")
    assert locate_corpus(DataSettings("sample")).root == tmp_path / "nltk_data/corpora/timit"
    assert len(served_sample) == 1


@pytest.mark.parametrize(("path", "message"), [("missing", "404"), ("cut", "checksum|failed")])
def test_a_failed_download_leaves_nothing(served_sample, monkeypatch, path, message):
    monkeypatch.setattr(
        download, "SAMPLE", download.SAMPLE._replace(url=download.SAMPLE.url + path)
    )
    with pytest.raises(CorpusError, match=message):
        locate_corpus(DataSettings("sample"))
    assert [p for p in Path("data").iterdir() if p.suffix != ".lock"] == []


def test_mini_librispeech_is_downloaded_once_and_checked(served_sample, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(CorpusError, match="its checksum is"):
        patch.setattr(download, "MINI_LIBRISPEECH", download.MINI_LIBRISPEECH._replace(checksum=""))
        locate_corpus(DataSettings("librispeech"))
    for _ in range(2):
        root = locate_corpus(DataSettings("librispeech")).root
    assert (root / "train-clean-5/1/2/1-2.trans.txt").is_file() and len(served_sample) == 2
