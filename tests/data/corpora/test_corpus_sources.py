"""Which corpus the settings find, and what the errors advise in each command."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import TINY_CORPUS

from speech.data.corpora.formats.timit_tree import GENERATED_MARKER
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.errors import CorpusError


def test_auto_prefers_the_root_then_the_environment_then_the_data_folder(
    corpus_root, corpus_copy, monkeypatch, caplog
):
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


@pytest.mark.parametrize("has_root", [True, False])
def test_data_timit_needs_the_full_corpus(corpus_root, has_root):
    with pytest.raises(CorpusError, match="the full corpus"):
        locate_corpus(DataSettings("timit", str(corpus_root) if has_root else None))


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("timit", "or use --data auto"),
        ("kaldy", "--data must be one of auto, timit"),
        ("kaldi", "name the corpus's format with --data FORMAT"),
    ],
)
def test_speech_check_advises_its_flags_and_not_the_training_settings(
    speech, corpus_root, source, advice
):
    error = speech("check", corpus_root, "--data", source, fails=True).err
    assert advice in error
    assert "data." not in error.replace(str(corpus_root), "")


@pytest.mark.parametrize("second_corpus", ["../again", "train"])
def test_two_corpora_under_one_root_are_refused(speech, corpus_copy, second_corpus):
    original = corpus_copy / "TRAIN" if second_corpus == "train" else corpus_copy
    shutil.copytree(original, corpus_copy / second_corpus)
    assert "more than one corpus" in speech("check", corpus_copy.parent, fails=True).err


def test_an_archive_is_refused(speech):
    Path("data").mkdir()
    Path("data/timit_LDC93S1.tgz").touch()
    for command in (["check", "data"], ["check", "data/timit_LDC93S1.tgz"], ["train"]):
        assert "timit_LDC93S1.tgz: an archive. Unpack it" in speech(*command, fails=True).err
