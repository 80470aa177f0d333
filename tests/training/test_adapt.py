"""Adapting a model to corrected TextGrids, and learning the conventions of their author."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest
from conftest import read_last, read_results

from benchmarks import adaptation as adaptation_benchmark
from benchmarks.adaptation import write_corrections
from benchmarks.word_boundaries import read_timit_words
from speech import Recognizer, SpeechError, adapt
from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.inference.acoustic_model import ModelSource
from speech.text.arpabet import arpabet_to_ipa
from speech.text.front_end import tokenize
from speech.text.lexicon import Lexicon
from speech.training.adaptation import fine_tuner
from speech.training.adaptation.conventions import adapt_phone_set, learn_transcription
from speech.training.adaptation.corrections import align_phones_to_words, read_corrections

CORRECTIONS = Path("corrected")


@pytest.fixture(autouse=True)
def short_schedule(monkeypatch):
    """Train briefly, at the small model's learning rate. benchmarks/adaptation.py runs it all."""
    monkeypatch.setattr(fine_tuner, "ROUND_COUNT", 2)
    augment_settings = replace(fine_tuner.AUGMENT_SETTINGS, variants=2)
    monkeypatch.setattr(fine_tuner, "AUGMENT_SETTINGS", augment_settings)
    optimizer_settings = replace(fine_tuner.OPTIMIZER_SETTINGS, lr=0.015)
    monkeypatch.setattr(fine_tuner, "OPTIMIZER_SETTINGS", optimizer_settings)


@pytest.fixture
def utterances(trained_run):
    """Generated speech for the user to correct."""
    return read_corpus(find_timit_tree(trained_run.parent / "corpus")).split("train")[::4]


@pytest.fixture
def dictionary(utterances, test_split):
    """A dictionary of all the words in the corrected and the test utterances."""
    return layouts.write_dictionary("words.dict", utterances + test_split)


@pytest.fixture(scope="module")
def english_model():
    return ModelSource("english", "cpu").load()


def write_correction(utterance, delay_seconds=0.0, phones=None):
    """Write a recording and a TextGrid with its word boundaries delayed, and return those words."""
    audio = layouts.write_audio(CORRECTIONS / f"{utterance.id}.wav", utterance.read())
    words = [
        (word.start + delay_seconds, word.end + delay_seconds, word.label)
        for word in read_timit_words(utterance)
    ]
    # TIMIT's words can overlap, but a tier's intervals cannot.
    for index in range(len(words) - 1):
        start, end, label = words[index]
        next_start = words[index + 1][0]
        words[index] = (start, min(end, next_start), label)
    tiers = {"words": words}
    if phones:
        tiers["phones"] = phones
    duration = utterance.sample_count / SAMPLE_RATE + delay_seconds
    layouts.write_grid(audio.with_suffix(".TextGrid"), tiers, duration)
    return words


@pytest.mark.slow
def test_the_model_learns_where_the_user_puts_word_boundaries(
    speech, recognizer, trained_run, utterances, dictionary, test_split
):
    for utterance in utterances:
        write_correction(utterance, delay_seconds=0.03)
    files_before = sorted(CORRECTIONS.rglob("*"))
    command = ("adapt", trained_run, CORRECTIONS, "--out", "run")
    printed = speech(*command, "--dictionary", dictionary).out
    error_before, error_after = map(float, re.findall(r"mean error ([\d.]+) ms", printed))
    assert f"in {len(utterances)} utterances" in printed
    assert error_after < 0.9 * error_before
    assert "Give run to" in printed
    assert sorted(CORRECTIONS.rglob("*")) == files_before

    adapted = Recognizer.load("run", "cpu")
    start_delays = []
    for utterance in test_split[:6]:
        text = layouts.text_of(utterance)
        base_words = recognizer.align(utterance.audio, text, dictionary=dictionary).words
        adapted_words = adapted.align(utterance.audio, text, dictionary=dictionary).words
        for base_word, adapted_word in zip(base_words, adapted_words, strict=True):
            start_delays.append(adapted_word.start - base_word.start)
    assert np.mean(start_delays) > 0.005
    assert adapted.symbols() == recognizer.symbols()
    assert "already holds a run" in speech(*command, fails=True).err


@pytest.mark.slow
def test_the_model_learns_to_write_a_new_phone(trained_run, utterances, dictionary, test_split):
    all_phones = [phone for utterance in utterances for phone in utterance.phones]
    vowel_counts = Counter(phone for phone in all_phones if phone[0] in "aei")
    replaced_vowel, _ = vowel_counts.most_common(1)[0]
    relabelled = []
    for utterance in utterances:
        phones = tuple("ɐ̃" if phone == replaced_vowel else phone for phone in utterance.phones)
        relabelled.append(replace(utterance, phones=phones))
    write_corrections(CORRECTIONS, relabelled, with_phones=True)
    adaptation = adapt(trained_run, CORRECTIONS, "run", dictionary=dictionary)
    assert adaptation.after.within_20ms > 70
    assert adaptation.phones_after.within_20ms > 70
    assert len(set(adaptation.held_out)) == len(utterances)

    adapted = Recognizer.load("run", "cpu")
    utterance = next(utterance for utterance in test_split if replaced_vowel in utterance.phones)
    alignment = adapted.align(utterance.audio, layouts.text_of(utterance), dictionary=dictionary)
    assert "ɐ̃" in [segment.phone for segment in alignment.phones]


@pytest.mark.slow
def test_the_command_says_when_there_are_too_few_files(
    speech, recognizer, trained_run, utterances, dictionary
):
    for utterance in utterances[:3]:
        audio = layouts.write_audio(CORRECTIONS / f"{utterance.id}.wav", utterance.read())
        alignment = recognizer.align(audio, layouts.text_of(utterance), dictionary=dictionary)
        alignment.save(audio.with_suffix(".TextGrid"))
    output = speech("adapt", trained_run, CORRECTIONS, "--out", "run", "--dictionary", dictionary)
    assert "before: mean error 0.0 ms" in output.out
    assert "too few files to tell" in output.out
    assert "interval" not in output.out


@pytest.mark.slow
def test_an_adapted_run_holds_the_files_that_fit_and_opens_like_any_run(
    speech, trained_run, utterances, dictionary
):
    write_corrections(CORRECTIONS, utterances[:4], with_phones=True)
    late_audio = CORRECTIONS.resolve() / f"{utterances[3].id}.wav"
    layouts.write_audio(late_audio, np.pad(utterances[3].read(), (SAMPLE_RATE // 2, 0), "wrap"))
    output = speech("adapt", trained_run, CORRECTIONS, "--out", "run", "--dictionary", dictionary)
    assert f"{late_audio}: left out" in output.err
    assert f"do not fit them: {late_audio}" in output.out
    assert "Phone boundaries\n  before: mean error" in output.out
    assert list(read_last("run")["run"]["corpus"]["fingerprints"]) == ["train"]
    assert read_results("run")["utterances"] == 3

    report = speech("report", "run").out
    assert "train split" in report
    assert "speakers were in the training set" in report
    assert "This run has finished" in speech("train", "resume=run").out


@pytest.mark.slow
def test_another_language_is_learnt_from_the_files_with_phones(speech, trained_run, utterances):
    def respell(phone):
        return phone if phone in ("h#", "pau") else f"{phone}ǀ"

    foreign = [replace(each, phones=tuple(map(respell, each.phones))) for each in utterances[:4]]
    write_corrections(CORRECTIONS, foreign, with_phones=True)
    entries = [
        f"{word.label} {' '.join(correction.list_phones_in(word))}"
        for correction in read_corrections(CORRECTIONS.resolve())[0]
        for word in correction.words
    ]
    Path("foreign.dict").write_text("\n".join(entries), encoding="utf-8")
    write_corrections(CORRECTIONS, foreign[3:], with_phones=False)

    command = ("adapt", trained_run, CORRECTIONS, "--out", "run")
    output = speech(*command, "--dictionary", "foreign.dict")
    assert "taken as the dictionary of another language" in output.err
    assert f"they are left out: {CORRECTIONS.resolve() / foreign[3].id}.wav" in output.err
    assert "in 3 utterances" in output.out
    assert "cannot be compared" in output.out
    assert all("ǀ" in phone for phone in set(Recognizer.load("run", "cpu").symbols()) - {"sil"})


@pytest.mark.slow
def test_the_benchmark_prints_both_tables(sample_dev, monkeypatch, capsys):
    monkeypatch.setattr(fine_tuner, "MAX_EPOCHS_PER_ROUND", 1)
    monkeypatch.setattr(adaptation_benchmark, "FILES_PER_DRAW", 2)
    training, held_out = sample_dev[:2], sample_dev[-1:]
    adaptation_benchmark.print_gains("english", training, held_out, speaker_counts=[1])
    assert re.search(r"\| 1 \| Words and phones( \| [\d.]+){3} \| \d+ s", capsys.readouterr().out)
    adaptation_benchmark.print_verdicts("english", training, held_out, 1, with_phones=True)
    assert "0 right, 1 undecided, 0 wrong" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("audio_name", "grid_name"), [("a.wav", "a.wav.TextGrid"), ("A.WAV.wav", "a.textgrid")]
)
def test_a_textgrid_is_found_under_any_name_of_its_recording(audio_name, grid_name):
    layouts.write_audio(CORRECTIONS / audio_name, np.sin(np.arange(SAMPLE_RATE)) / 2)
    layouts.write_grid(CORRECTIONS / grid_name, {"words": [(0.2, 0.7, "tea")]}, 1)
    (correction,), _ = read_corrections(CORRECTIONS.resolve())
    assert correction.words == [(0.2, 0.7, "tea")]


def test_a_speaker_without_phones_is_not_learnt_as_silence():
    layouts.write_audio(CORRECTIONS / "a.wav", np.sin(np.arange(2 * SAMPLE_RATE)) / 2)
    tiers = {"Ann - words": [(0.2, 0.7, "I")], "Bo - words": [(1.2, 1.7, "oh")]}
    layouts.write_grid(CORRECTIONS / "a.TextGrid", tiers, 2)
    corrections, _ = read_corrections(CORRECTIONS.resolve())
    assert [correction.words[0].label for correction in corrections] == ["I", "oh"]

    layouts.write_grid(CORRECTIONS / "a.TextGrid", tiers | {"Ann - phones": [(0.2, 0.7, "AY")]}, 2)
    with pytest.raises(SpeechError, match="phones for some speakers, but not for Bo"):
        read_corrections(CORRECTIONS.resolve())


def test_stress_in_an_english_dictionary_adds_no_phones():
    inventory = ModelSource("english2", "cpu").load().inventory
    lexicon = Lexicon({"blorfa": ["B L AO1 R F AH0"]}, as_arpabet=True)
    phone_set = adapt_phone_set({"AO1", "AH0", "F"}, inventory, lexicon)
    assert set(phone_set.inventory.phones) == set(inventory.phones)
    assert [phone_set.map_label(label) for label in ("AO1", "AH0")] == ["AO", "AX"]


def test_unusable_inputs_are_refused(sample_dev):
    def assert_refused(message, model="english", out="run"):
        with pytest.raises(SpeechError, match=message):
            adapt(model, CORRECTIONS, out)

    assert_refused("no such folder")
    write_correction(sample_dev[0])
    assert_refused("fewer than two usable utterances")
    assert_refused("never written to", out=CORRECTIONS / "run")
    assert_refused("an exported file cannot learn", model="model.onnx")
    write_correction(sample_dev[3], delay_seconds=5)
    assert_refused("fewer than two utterances are left")
    audio = layouts.write_audio(CORRECTIONS / "b.wav", sample_dev[1].read())
    audio.with_suffix(".txt").write_text("a")
    assert_refused(r"b.wav: has no TextGrid with a tier named words")
    assert not Path("run").exists()


def test_phones_that_do_not_match_the_words_are_aligned_again(sample_dev, english_model, caplog):
    stray_phones = [(0.123, 0.5, "AH")]
    write_correction(sample_dev[0], phones=stray_phones)
    words = write_correction(sample_dev[1], phones=stray_phones)
    correction = read_corrections(CORRECTIONS.resolve())[0][1]
    assert not correction.utterance.phones
    assert "In 2 utterances" in caplog.text

    lexicon = Lexicon()
    aligned = align_phones_to_words(correction, english_model, lexicon)
    assert np.diff(aligned.utterance.times).min() > 0
    for word, (start, end, label) in zip(aligned.words, words, strict=True):
        assert {start, end} <= set(aligned.utterance.times.ravel())
        token = tokenize(label, lexicon, english_model.inventory)[0]
        assert tuple(aligned.list_phones_in(word)) in token.readings[0][0]


def test_closures_and_flaps_become_transcription_rules(sample_dev, english_model):
    write_corrections(CORRECTIONS, sample_dev, with_phones=True)
    corrections, _ = read_corrections(CORRECTIONS.resolve())
    labels = {label for correction in corrections for label in correction.utterance.phones}
    inventory = adapt_phone_set(labels, english_model.inventory, Lexicon()).inventory
    rules = learn_transcription(corrections, inventory, Lexicon())
    assert {stop: rules.closures[stop] for stop in "ptk"} == {"p": "pcl", "t": "tcl", "k": "kcl"}
    assert rules.variants["t"][0] == "t"
    assert {"dx", "tcl"} <= set(rules.variants["t"])


def test_a_new_phone_is_added_to_the_models_phones(english_model):
    phone_set = adapt_phone_set({"AA1", "T", "ɾ"}, english_model.inventory, Lexicon())
    assert set(phone_set.inventory.phones) == {*english_model.inventory.phones, "ɾ"}
    assert phone_set.map_label("AA1") == "AA"
    (token,) = tokenize("tea", Lexicon(), phone_set.inventory)
    assert token.readings == [[[("T", "IY")]]]


def test_the_models_phones_take_the_users_spelling(english_model):
    phone_set = adapt_phone_set({"ˈɑ", "ʃ", "ɾ"}, english_model.inventory, Lexicon())
    ipa_phones = {arpabet_to_ipa(phone) for phone in english_model.inventory.phones}
    assert set(phone_set.inventory.phones) == ipa_phones | {"ɾ"}
    assert [phone_set.map_label(label) for label in ("ˈɑ", "SH", "sil")] == ["ɑ", "ʃ", "sil"]


def test_another_languages_phones_replace_the_models(english_model):
    Path("clicks.dict").write_text("xa ǀ a", encoding="utf-8")
    phone_set = adapt_phone_set({"ʘ"}, english_model.inventory, Lexicon(Path("clicks.dict")))
    assert phone_set.inventory.phones == ("a", "sil", "ǀ", "ʘ")
