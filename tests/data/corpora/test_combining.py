"""Training on several corpora, with `data.others`."""

import math
import shutil
from pathlib import Path

import layouts
import pytest
import torch
from conftest import read_last, read_results
from corpus_helpers import read_timit_format

from speech import SpeechError
from speech.data.corpora.combining import add_other_corpora
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings, OtherCorpus, SyntheticSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.synthetic import generate_corpus


@pytest.fixture(scope="module")
def first_utterances(corpus_root):
    return read_timit_format(corpus_root).split("train")


@pytest.fixture(scope="module")
def other_utterances(tmp_path_factory):
    """Speech by two speakers who are not in the first corpus's training split."""
    root = tmp_path_factory.mktemp("other") / "corpus"
    generate_corpus(root, SyntheticSettings(1, 1, test_speakers=2, utterances=6, words=3))
    return read_timit_format(root).split("test")


def read_combined(root, **others):
    settings = DataSettings(root=str(root), cache_dir=None, others=others)
    return add_other_corpora(read_corpus(locate_corpus(settings), settings), settings)


@pytest.mark.slow
def test_another_format_joins_the_training_set_in_the_first_corpus_phones(
    speech, tiny, first_utterances, other_utterances
):
    layouts.as_kaldi(Path("more"), other_utterances)
    dictionary = layouts.write_dictionary("words.dict", other_utterances)
    options = [*tiny, "augment=none", "realign.rounds=2", f"data.dictionary={dictionary}"]
    options.append("+data.others.more={root:more,weight:2,split:all}")
    speech("train", *options, "hydra.run.dir=uninterrupted")
    speech("train", *options, "hydra.run.dir=run", "trainer.max_steps=3")
    Path("more").rename("moved")
    speech("train", "resume=run", "trainer.max_steps=null", "data.others.more.root=moved")

    checkpoint = read_last("run")
    torch.testing.assert_close(checkpoint["net"], read_last("uninterrupted")["net"], rtol=0, atol=0)
    utterances_per_epoch = len(first_utterances) + 2 * len(other_utterances)
    steps_per_epoch = math.ceil(utterances_per_epoch / 4)
    assert checkpoint["run"]["step"] == 2 * steps_per_epoch
    assert len(checkpoint["phones"]) == 61
    other_speakers = {utterance.speaker for utterance in other_utterances}
    assert other_speakers <= set(checkpoint["run"]["corpus"]["train_speakers"])
    assert "the training set also has the corpus 'more'" in read_results("run")["notes"]

    shutil.rmtree("moved")
    assert "PER" in speech("evaluate", "checkpoint=run", "report=false").out


def test_new_phones_are_added_to_any_inventory_but_timits(
    corpus_root, first_utterances, other_utterances
):
    def replace_some_vowels(phone):
        return "ʘ" if phone[0] in "aei" else phone

    layouts.as_phone_textgrids(Path("first"), first_utterances, str.upper)
    layouts.as_phone_textgrids(Path("second"), other_utterances, replace_some_vowels)
    second = OtherCorpus("second", split="all")
    alone = read_combined("first")
    combined = read_combined("first", second=second)

    assert {"ʘ", *alone.inventory.phones} <= set(combined.inventory.phones)
    assert len({phone.lower() for phone in combined.inventory.phones}) == len(combined.inventory)
    assert combined.fingerprint("test") == alone.fingerprint("test")
    with pytest.raises(SpeechError, match="phones that TIMIT lacks: ʘ"):
        read_combined(corpus_root, second=second)


def test_a_corpus_that_leaks_dev_or_test_audio_is_refused(first_utterances):
    layouts.as_phone_textgrids(Path("first"), first_utterances, str.upper)
    with pytest.raises(SpeechError, match="shares audio with the dev or test split"):
        read_combined("first", again=OtherCorpus("first", split="all"))


@pytest.mark.parametrize("source", ["timit", "kaldi"])
def test_an_error_in_another_corpus_names_that_corpus_setting(corpus_root, source):
    with pytest.raises(SpeechError, match=r"data\.others\.more\.source="):
        read_combined(corpus_root, more=OtherCorpus(str(corpus_root), source))


def test_another_corpus_needs_a_root_unless_it_has_a_default_one(speech, tiny):
    error = speech("train", *tiny, "+data.others.more={source:kaldi}", fails=True).err
    assert "data.others.more.root must name the corpus's folder" in error
