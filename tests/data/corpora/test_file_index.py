"""The cache of what was read from a corpus's files."""

import os
from pathlib import Path

from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree

CACHE_DIR = Path("cache")


def read_with_index(root):
    return read_corpus(find_timit_tree(root), cache_dir=CACHE_DIR)


def test_a_damaged_index_is_ignored(corpus_root):
    corpus = read_with_index(corpus_root)
    (index_path,) = CACHE_DIR.iterdir()
    digest = corpus.split("train")[0].digest.encode()
    assert digest in index_path.read_bytes()

    index_path.write_bytes(index_path.read_bytes().replace(digest, b"0" * 32))
    assert read_with_index(corpus_root).fingerprint("train") == corpus.fingerprint("train")


def test_an_edit_is_noticed_although_the_size_and_modification_time_stay(corpus_copy):
    fingerprint_before = read_with_index(corpus_copy).fingerprint("train")
    audio_path = corpus_copy / "TRAIN/DR1/MAAX9/SX13.WAV"
    stat = audio_path.stat()

    audio_path.write_bytes(audio_path.read_bytes()[:-2] + b"\x11\x11")
    os.utime(audio_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_with_index(corpus_copy).fingerprint("train") != fingerprint_before
