"""The reference phones of utterances, the phone inventory, and finding what changed in a split."""

from pathlib import Path

import layouts
import pytest
from corpus_helpers import read_any_format, read_timit_format

from speech import SpeechError
from speech.data.corpora.changes import SplitChange, find_split_change
from speech.text import normalisation

ROOT = Path("corpus")


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_timit_format(corpus_root).split("train")


def write_corpus(utterances, transcript):
    """Write a corpus in which every utterance has the same transcript."""
    layouts.as_folder(ROOT, utterances)
    for label_path in ROOT.rglob("*.lab"):
        label_path.write_text(transcript)


def read_phones_of_first_utterance(**settings):
    return read_any_format(ROOT, **settings).split("train")[0].phones


def test_case_is_kept_and_unicode_forms_are_one_phone(utterances):
    labels = ["S s \u00e3 t\u0361ʃ", "a\u0303 9 r\\", "s S", "s ʔ", "s S s"]
    speakers = ["a", "a", "b", "c", "d"]
    for utterance, speaker, text in zip(utterances[:5], speakers, labels, strict=True):
        audio_path = ROOT / speaker / f"{utterance.audio.stem}.wav"
        layouts.write_audio(audio_path, utterance.read())
        audio_path.with_suffix(".phn").write_text(text, encoding="utf-8")
    held_out_speakers = {"dev_speakers": ("c",), "test_speakers": ("d",)}

    corpus = read_any_format(ROOT, "folder", **held_out_speakers)
    assert corpus.inventory.phones == ("9", "S", "r\\", "s", "sil", "t\u0361ʃ", "\u00e3")
    assert "errors in dev: ʔ" in corpus.summary()

    Path("phones.txt").write_text("<eps> 0\ns 1\nS 2\n#0 3")
    with pytest.raises(SpeechError, match="lacks phones of the training set: 9"):
        read_any_format(ROOT, "folder", phones="phones.txt", **held_out_speakers)


def test_a_list_of_phones_can_keep_the_stress(utterances):
    write_corpus(utterances, "above")
    Path("phones.txt").write_text("AH0 AH1 B V")
    assert read_phones_of_first_utterance() == ("AH", "B", "AH", "V")
    assert read_phones_of_first_utterance(phones="phones.txt") == ("AH0", "B", "AH1", "V")


def test_a_transcript_may_be_written_in_the_listed_phones(utterances):
    write_corpus(utterances, "a b a")
    Path("phones.txt").write_text("a b")
    assert read_phones_of_first_utterance(phones="phones.txt") == ("a", "b", "a")


def test_schwa_is_a_separate_phone_and_is_scored_as_ah(utterances):
    write_corpus(utterances, "above her brother")
    corpus = read_any_format(ROOT, schwa=True)
    phones = corpus.split("train")[0].phones
    assert " ".join(phones) == "AX B AH V HH ER B R AH DH AXR"
    assert corpus.inventory.scored(phones) == list(read_phones_of_first_utterance())
    ipa_symbols = [corpus.inventory.fold(phone, "ipa") for phone in ("AX", "AH", "AXR")]
    assert ipa_symbols == ["ə", "ʌ", "ɚ"]


def test_a_token_gives_its_first_reading_and_an_annotation_gives_nothing(utterances):
    write_corpus(utterances, "HOST: Henry VIII (too) [laughter]")
    assert " ".join(read_phones_of_first_utterance()) == "HH EH N R IY EY T T UW"


def test_only_spoken_words_count_as_oov(utterances):
    write_corpus(utterances, "Blorf VIII blorf [zzyx]")
    corpus = read_any_format(ROOT)
    assert corpus.split("train")[0].oov_word_count == 2
    assert list(corpus.lexicon.oov_pronunciations) == ["blorf"]


def test_an_overlong_word_is_reported_with_its_file(utterances):
    write_corpus(utterances, "above")
    label_path = next(ROOT.rglob("*.lab"))
    label_path.write_text("a" * 2000)
    (problem,) = read_any_format(ROOT).problems
    assert label_path.with_suffix(".wav").name in problem
    assert "1,000 characters without a space" in problem


def describe_training_split(corpus):
    """Return the entries of a checkpoint's description of its corpus that show a change."""
    return {
        "fingerprints": {"train": corpus.fingerprint("train")},
        "source_fingerprints": {"train": corpus.source_fingerprint("train")},
        "train_speakers": [utterance.speaker for utterance in corpus.split("train")],
    }


def test_a_change_of_rules_is_told_from_a_change_of_files(utterances, monkeypatch):
    def read_corpus():
        return read_any_format(ROOT, dictionary="words.dict", phones="phones.txt")

    def find_change():
        return find_split_change(read_corpus(), "train", saved_corpus)

    write_corpus(utterances, "a 8")
    Path("words.dict").write_text("a AH0")
    Path("phones.txt").write_text("AH EY T")
    saved_corpus = describe_training_split(read_corpus())
    assert find_change() is SplitChange.NOTHING

    with monkeypatch.context() as patch:
        patch.setattr(normalisation, "verbalise", lambda *_: [[["a"]]])  # "8" is read as "a".
        assert find_change() is SplitChange.RULES

    Path("words.dict").write_text("a EY1")
    assert find_change() is SplitChange.FILES
    Path("words.dict").write_text("a AH0")
    Path("phones.txt").write_text("AH0 EY T")
    assert find_change() is SplitChange.FILES
    Path("phones.txt").write_text("AH EY T")
    write_corpus(utterances, "8 a")
    assert find_change() is SplitChange.FILES


@pytest.mark.parametrize(
    ("transcript", "change"),
    [
        ("I DID MIX MD'S BLORF", SplitChange.FILES),
        ('"Well, semi-dark?"', SplitChange.FILES),
        ("HENRY VIII", SplitChange.RULES_OR_FILES),
        ("at 9:00", SplitChange.RULES_OR_FILES),
        ("a スーツ", SplitChange.RULES_OR_FILES),
    ],
)
def test_an_old_fingerprint_proves_a_change_only_of_simple_text(utterances, transcript, change):
    write_corpus(utterances, transcript)
    corpus = read_any_format(ROOT)
    saved_corpus = describe_training_split(corpus)
    del saved_corpus["source_fingerprints"]
    saved_corpus["fingerprints"]["train"] = "another"
    assert find_split_change(corpus, "train", saved_corpus) is change
