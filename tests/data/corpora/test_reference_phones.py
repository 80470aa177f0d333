"""The reference phones of utterances, and the phone inventory that follows from them."""

from pathlib import Path

import layouts
import pytest
from corpus_helpers import read_any_format, read_timit_format

from speech import SpeechError

ROOT = Path("corpus")


@pytest.fixture(scope="module")
def utterances(corpus_root):
    return read_timit_format(corpus_root).split("train")


def write_corpus(utterances, transcript):
    """Write a corpus in which every utterance has the same transcript."""
    layouts.as_folder(ROOT, utterances)
    for label_path in ROOT.rglob("*.lab"):
        label_path.write_text(transcript)


def read_first_phones(**settings):
    return read_any_format(ROOT, **settings).split("train")[0].phones


def test_case_is_kept_and_unicode_forms_are_one_phone(utterances):
    labels = ["S s \u00e3 t\u0361ʃ", "a\u0303 9 r\\", "s S", "s ʔ", "s S s"]
    for utterance, speaker, text in zip(utterances[:5], "aabcd", labels, strict=True):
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
    assert read_first_phones() == ("AH", "B", "AH", "V")
    assert read_first_phones(phones="phones.txt") == ("AH0", "B", "AH1", "V")


def test_a_transcript_may_be_written_in_the_listed_phones(utterances):
    write_corpus(utterances, "a b a")
    Path("phones.txt").write_text("a b")
    assert read_first_phones(phones="phones.txt") == ("a", "b", "a")


def test_schwa_is_a_separate_phone_and_is_scored_as_ah(utterances):
    write_corpus(utterances, "above her brother")
    corpus = read_any_format(ROOT, schwa=True)
    phones = corpus.split("train")[0].phones
    assert " ".join(phones) == "AX B AH V HH ER B R AH DH AXR"
    assert corpus.inventory.scored(phones) == list(read_first_phones())
    ipa_symbols = [corpus.inventory.fold(phone, "ipa") for phone in ("AX", "AH", "AXR")]
    assert ipa_symbols == ["ə", "ʌ", "ɚ"]
