"""Aligning other languages, from their spelling or from IPA. All speech here is generated."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from benchmarks.spoken_sentences import SENTENCES, measure_start_errors, speak
from speech import Recognizer, SpeechError
from speech.text.textgrid import read_textgrid

CZECH = "Dáte cenu, čaj"
CZECH_IPA = "ˈd̪aːt̪ɛ ˈt͡sɛnu t͡ʃaj"
CZECH_PHONES = "d̪ aː t̪ ɛ t͡s ɛ n u t͡ʃ a j".split()
ALIGN = ["align", "english2", "in", "--out", "out"]


def write_czech(name="a", transcript=CZECH, suffix=".txt"):
    path = Path("in", f"{name}.wav")
    path.parent.mkdir(exist_ok=True)
    spoken = speak(CZECH, "cs")
    soundfile.write(path, spoken.samples, spoken.sample_rate)
    path.with_suffix(suffix).write_text(transcript, "utf-8")
    return path


def list_labels(phones):
    return [phone.phone for phone in phones if phone.word_index is not None]


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_come_back_as_written_with_each_start_near_the_true_one(english2, language):
    # The benchmark allows 100 ms. Here the speech varies with what eSpeak NG has said before.
    for sentence in SENTENCES[language]:
        assert measure_start_errors(english2, sentence, language).max() <= 0.15


@pytest.mark.parametrize(
    "transcript", [CZECH_IPA, "[ˈd̪ aː t̪ ɛ | ˈt͡s ɛ n u]\nt͡ʃ a j"], ids=["words", "phones"]
)
def test_the_users_phones_come_back_with_stress_and_syllables(english2, transcript):
    alignment = english2.align(write_czech(), transcript, language="ipa", syllables=True)

    assert list_labels(alignment.phones) == CZECH_PHONES
    assert [word.text for word in alignment.words] == CZECH_IPA.split()
    syllables = [(syllable.phones, syllable.stress) for syllable in alignment.syllables]
    assert syllables == [("d̪ aː", 1), ("t̪ ɛ", 0), ("t͡s ɛ", 1), ("n u", 0), ("t͡ʃ a j", None)]
    assert alignment.phone_map["t͡s"] == "T S"
    assert (alignment.doubtful, alignment.warnings, alignment.guessed) == ([], [], {})
    # The two phones that stand for t͡s become one, and leave no hole.
    starts = [phone.start for phone in alignment.phones]
    assert starts[1:] == [phone.end for phone in alignment.phones[:-1]]

    stressed = english2.align("in/a.wav", transcript, language="ipa", stress=True)
    assert list_labels(stressed.phones)[:4] == ["d̪", "ˈaː", "t̪", "ɛ"]


def test_a_model_with_closures_gives_the_same_phones(recognizer):
    alignment = recognizer.align(write_czech(), CZECH_IPA, language="ipa")
    assert list_labels(alignment.phones) == CZECH_PHONES


def test_the_command_writes_own_phones_guesses_and_the_mapping(speech):
    write_czech()
    speech(*ALIGN, "--language", "ces", "--report", "--table", "out/all.csv")

    phones = "d aː t e ts e n u tʃ a j".split()
    labels = [phone.label for phone in read_textgrid(Path("out/a.TextGrid"))["phones"]]
    assert [label for label in labels if label != "sil"] == phones
    with Path("out/all.csv").open(encoding="utf-8-sig") as file:
        assert [row["phone"] for row in csv.DictReader(file)] == labels
    assert "aː" in Path("out/a.html").read_text("utf-8")
    assert "cenu\tts ˈe n u\n" in Path("out/guessed_words.dict").read_text("utf-8")
    assert "ts\tT S\n" in Path("out/phone_map.txt").read_text("utf-8")

    # Given back unchanged, both files give the same result.
    files = ["--dictionary", "out/guessed_words.dict", "--phone-map", "out/phone_map.txt"]
    speech("align", "english2", "in", "--out", "again", "--language", "cs", *files)
    assert Path("again/a.TextGrid").read_bytes() == Path("out/a.TextGrid").read_bytes()
    assert not Path("again/guessed_words.dict").exists()


def test_an_edited_phone_map_is_used_and_kept(speech):
    write_czech()
    arguments = [*ALIGN, "--language", "cs", "--format", "json", "--skip-existing"]
    speech(*arguments)
    used_map = Path("out/phone_map.txt").read_text("utf-8")
    Path("out/phone_map.txt").unlink()
    assert "Skipped 1" in speech(*arguments).err
    assert Path("out/phone_map.txt").read_text("utf-8") == used_map

    Path("out/phone_map.txt").write_text("ts CH\n")
    speech(*arguments, "--phone-map", "out/phone_map.txt")
    assert json.loads(Path("out/a.json").read_bytes())["phone_map"]["ts"] == "CH"
    assert Path("out/phone_map.txt").read_text() == "ts CH\n"
    assert "ts\tCH\n" in Path("out/phone_map.2.txt").read_text("utf-8")


def test_a_symbol_that_is_not_ipa_fails_only_its_own_file(speech):
    write_czech("a", "daːtɛ tsɛnu Čaj")
    write_czech("b", CZECH_IPA)
    errors = speech(*ALIGN, "--language", "ipa", fails=True).err
    assert "a.wav: 'C' (latin capital letter c) in 'Čaj' is not a symbol of the IPA" in errors
    assert [path.name for path in Path("out").glob("*.TextGrid")] == ["b.TextGrid"]


def test_phones_that_are_not_ipa_need_a_phone_map(english2):
    options = {"language": "cs", "dictionary": {"čaj": "tS a j"}}
    with pytest.raises(SpeechError, match=r"no phone 'tS'.*phone_map"):
        english2.align(write_czech(), CZECH, **options)
    Path("map.txt").write_text("tS CH\n")
    alignment = english2.align("in/a.wav", CZECH, phone_map="map.txt", **options)
    assert list_labels(alignment.phones)[-3:] == ["tS", "a", "j"]


def test_subtitles_in_the_named_language_come_first(speech):
    cue = "1\n00:00:00,000 --> 00:00:02,000\n{}\n"
    write_czech(transcript=cue.format("Give the price"), suffix=".en.srt")
    write_czech(transcript=cue.format(CZECH), suffix=".ces.srt")
    assert "a.ces.srt is its transcript" in speech(*ALIGN, "--language", "cs").err


@pytest.mark.parametrize(
    "transcript", [CZECH, "bʌs", "καλημέρα", "mañana llegarán niños", "vlak odjel pryc ze stanice"]
)
def test_a_transcript_that_is_not_english_gets_a_notice(english2, transcript):
    def has_notice(**options):
        warnings = english2.align(write_czech(), transcript, **options).warnings
        return any("`language=CODE`" in warning for warning in warnings)

    assert has_notice()
    assert not has_notice(language="en")


def test_english_with_a_few_names_gets_no_notice(english2):
    warnings = english2.align(write_czech(), "Blorf met Dvořáček at the station today").warnings
    assert not any("language" in warning for warning in warnings)


def test_a_dictionary_whose_phones_are_replaced_gets_a_notice(english2, caplog):
    english2.lexicon({"cat": "k æ t", "chew": "t͡ʃ u"})
    english2.lexicon({"dát": "d aː t̪"}, language="en")
    assert not caplog.text
    english2.lexicon({"dát": "d aː t̪"})
    assert "replaces aː by æ, t̪ by θ. For another language, give `language=CODE`" in caplog.text


def test_english_is_aligned_alike_whether_or_not_it_is_named(english2):
    spoken = speak("She had your dark suit", "en-gb")
    arguments = (spoken.samples, "She had your dark suit", spoken.sample_rate)
    assert english2.align(*arguments, language="eng") == english2.align(*arguments)


def test_options_that_do_not_suit_the_language_are_refused(speech, english2):
    write_czech()
    score = ["score", "english2", "in", "--out", "out", "--language", "cs"]
    assert "measured only for English" in speech(*score, fails=True).err
    assert "Add --language CODE" in speech(*ALIGN, "--phone-map", "map.txt", fails=True).err
    from_phones = ["--from", "phones", "--language", "cs"]
    assert "leave out --language" in speech(*ALIGN, *from_phones, fails=True).err

    lexicon = english2.lexicon(language="cs")
    with pytest.raises(SpeechError, match="has its own language"):
        english2.align("in/a.wav", CZECH, dictionary=lexicon, language="sk")
    with pytest.raises(SpeechError, match="measured only for English"):
        english2.score("in/a.wav", CZECH, dictionary=lexicon)


@pytest.mark.slow
def test_workers_and_an_exported_model_give_the_same_phones(speech):
    write_czech("a")
    write_czech("b")
    speech("export", "english2", "--out", "model.onnx")
    batch = Recognizer.load("model.onnx").align_many("in", language="cs", jobs=2)
    first, second = (result.value.phones for result in batch)
    expected = Recognizer.load("english2").align("in/a.wav", CZECH, language="cs").phones
    assert list_labels(first) == list_labels(second) == list_labels(expected)
    np.testing.assert_allclose([p.end for p in first], [p.end for p in expected], atol=0.002)
