"""Standard splits, speaker-disjoint splits of other corpora, and k-fold cross-validation."""

import shutil
from pathlib import Path

import layouts
import pytest
from corpus_helpers import count_utterances, list_utterances, read_any_format, read_timit_format

from speech import SpeechError
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import (
    GENERATED_MARKER,
    TimitTree,
    UtteranceFiles,
    find_timit_tree,
)
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.splits import (
    CORE_TEST_SPEAKERS,
    DEV_SPEAKERS,
    identify_corpus,
    split_speakers,
)

ROOT = Path("corpus")


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return list_utterances(read_timit_format(corpus_root))


def test_the_speaker_lists_match_kaldis(real_data):
    protocol = real_data / "protocol"
    assert set(DEV_SPEAKERS) == set((protocol / "dev_speakers.txt").read_text().split())
    assert set(CORE_TEST_SPEAKERS) == set((protocol / "core_test_speakers.txt").read_text().split())


def test_the_open_sample_has_its_standard_splits(real_data):
    corpus = read_timit_format(real_data / "timit-sample")
    assert corpus.kind == "sample"
    assert corpus.problems == []
    assert corpus.deviations() == []
    assert count_utterances(corpus) == {"train": 80, "dev": 16, "test": 32}
    test_phones = [phone for utterance in corpus.split("test") for phone in utterance.phones]
    assert sum(phone != "q" for phone in test_phones) == 1252


def test_a_sample_with_files_missing_is_marked(real_data, tmp_path):
    ignored_files = shutil.ignore_patterns("*.sph", "si836.*")
    root = shutil.copytree(real_data / "timit-sample", tmp_path / "sample", ignore=ignored_files)
    assert read_timit_format(root).deviations() == ["test has 31 utterances, not 32"]


@pytest.mark.parametrize("has_split_folders", [True, False])
def test_a_corpus_of_timits_size_has_timits_splits(has_split_folders, tmp_path):
    speakers_by_folder = {
        "train": [f"train{number}" for number in range(462)],
        "test": [*CORE_TEST_SPEAKERS, *DEV_SPEAKERS, *(f"test{number}" for number in range(94))],
    }
    entries = []
    for folder, speakers in speakers_by_folder.items():
        predefined_split = folder if has_split_folders else ""
        # As in TIMIT, all of TEST reads the core speakers' SX sentences, and TRAIN reads others.
        first_sentence = 100 if folder == "train" else 0
        for index, speaker in enumerate(speakers):
            sentence = f"sx{first_sentence + index % len(CORE_TEST_SPEAKERS)}"
            entries.append(UtteranceFiles(tmp_path, speaker, sentence, "dr1", predefined_split))
    tree = TimitTree(tmp_path, entries)

    assert identify_corpus(tree) == "timit"
    speaker_counts = {name: len(speakers) for name, speakers in split_speakers(tree).items()}
    assert speaker_counts == {"train": 462, "dev": 50, "test": 24, "test_full": 168}


def test_a_custom_corpus_holds_out_speakers_by_seed(corpus_copy):
    (corpus_copy / GENERATED_MARKER).unlink()
    tree = find_timit_tree(corpus_copy)
    splits = split_speakers(tree)
    assert identify_corpus(tree) == "custom"
    assigned_speakers = [speaker for speakers in splits.values() for speaker in speakers]
    assert sorted(assigned_speakers) == sorted(tree.speakers)
    assert splits == split_speakers(tree, seed=0)
    assert splits != split_speakers(tree, seed=1)


@pytest.mark.parametrize("has_dev_folder", [False, True])
def test_a_custom_corpus_keeps_its_split_folders(corpus_copy, has_dev_folder):
    (corpus_copy / GENERATED_MARKER).unlink()
    if has_dev_folder:
        (corpus_copy / "Dev").mkdir()
        (corpus_copy / "TRAIN/DR1").rename(corpus_copy / "Dev/DR1")
    corpus = read_timit_format(corpus_copy)

    def find_folders(split):
        return {utterance.audio.parts[-4] for utterance in corpus.split(split)}

    assert find_folders("train") == {"TRAIN"}
    assert find_folders("dev") == {"Dev" if has_dev_folder else "TRAIN"}
    assert find_folders("test") == {"TEST"}
    assert count_utterances(corpus) == {"train": 9, "dev": 3, "test": 15}


def test_folds_cover_train_and_dev_and_never_test(corpus_root):
    tree = find_timit_tree(corpus_root)
    standard = read_corpus(tree)
    folds = [read_corpus(tree, DataSettings(fold=fold, folds=3)) for fold in range(3)]

    held_out_ids = [utterance.id for corpus in folds for utterance in corpus.split("dev")]
    pooled_ids = [utterance.id for utterance in standard.split("train") + standard.split("dev")]
    assert sorted(held_out_ids) == sorted(pooled_ids)
    for corpus in folds:
        assert len(corpus.split("train")) == 12
        assert corpus.deviations()


def test_splits_follow_folders_then_named_speakers_then_the_seed(utterances):
    layouts.as_folder(ROOT, utterances)

    def read_speakers(**settings):
        splits = read_any_format(ROOT, **settings).splits
        return {name: {utterance.speaker for utterance in splits[name]} for name in splits}

    drawn_speakers = read_speakers()
    assert [len(speakers) for speakers in drawn_speakers.values()] == [6, 1, 1]
    assert drawn_speakers != read_speakers(split_seed=3)

    named_speakers = read_speakers(dev_speakers=("MAAX9", "faax9"))
    assert named_speakers["dev"] == {"maax9", "faax9"}
    assert len(named_speakers["test"]) == 1
    with pytest.raises(SpeechError, match=r"no training speaker maax\. Did you mean maax9"):
        read_speakers(test_speakers=("maax",))

    (ROOT / "test-other").mkdir()
    (ROOT / "fabx9").rename(ROOT / "test-other/fabx9")
    assert read_speakers()["test"] == {"fabx9"}
    with pytest.raises(SpeechError, match="a test folder of its own"):
        read_speakers(test_speakers=("maax9",))


def test_one_speaker_is_split_by_utterance_and_the_results_say_so(utterances):
    for utterance in utterances:
        audio_path = layouts.write_audio(ROOT / f"{utterance.digest}.wav", utterance.read())
        audio_path.with_suffix(".txt").write_text("a")
    corpus = read_any_format(ROOT)
    assert count_utterances(corpus) == {"train": 20, "dev": 2, "test": 2}
    assert "split by utterance" in corpus.deviations()[0]
