import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import layouts
import numpy as np
import pytest

import speech as package
from benchmarks.adaptation import write_corrections
from benchmarks.word_edges import spoken_words
from speech import Recognizer, SpeechError
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.inference.acoustic_model import ModelSource
from speech.text.arpabet import to_ipa
from speech.text.lexicon import Lexicon
from speech.training.adaptation import adapt as run
from speech.training.adaptation.conventions import her_habits, her_inventory
from speech.training.adaptation.corrections import read_corrections, with_phones


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    """The whole schedule is measured by benchmarks/adaptation.py."""
    monkeypatch.setattr(run, "_ROUNDS", 2)
    monkeypatch.setattr(run, "_AUGMENT", replace(run._AUGMENT, variants=2))
    monkeypatch.setattr(
        run, "_OPTIMIZER", replace(run._OPTIMIZER, lr=0.015)
    )  # as the tiny model had


def correct(utterance, shift=0.0, phones=None):
    """Her word edges are all `shift` seconds later than TIMIT's."""
    audio = layouts.write_audio(Path("hers", f"{utterance.id}.wav"), utterance.read())
    rows = [(a + shift, b + shift, word) for a, b, word in spoken_words(utterance)]
    limits = [*(start for start, *_ in rows[1:]), 99]
    words = [(a, min(b, limit), word) for (a, b, word), limit in zip(rows, limits, strict=True)]
    tiers = {"words": words, **({"phones": phones} if phones else {})}
    layouts.write_grid(audio.with_suffix(".TextGrid"), tiers, utterance.samples / 16000 + shift)
    return words


@pytest.fixture
def taught(trained_run, unheard):
    """Generated speech for her to correct, and a dictionary of all its words."""
    utterances = read_corpus(find_timit_tree(trained_run.parent / "corpus")).split("train")[::4]
    return utterances, layouts.write_dictionary("words.dict", utterances + unheard)


def test_it_learns_where_she_puts_her_word_edges(speech, recognizer, trained_run, taught, unheard):
    utterances, dictionary = taught
    for utterance in utterances:
        correct(utterance, shift=0.03)
    before, command = (
        sorted(Path("hers").rglob("*")),
        ("adapt", trained_run, "hers", "--out", "run"),
    )
    printed = speech(*command, "--dictionary", dictionary).out
    earlier, later = map(float, re.findall(r"mean error ([\d.]+) ms", printed))
    assert "in 5 utterances" in printed and later < 0.85 * earlier and "Give run to" in printed
    assert sorted(Path("hers").rglob("*")) == before
    adapted, moved = Recognizer.load("run", "cpu"), []
    for utterance in unheard[:6]:
        given = {"audio": utterance.audio, "text": layouts.text_of(utterance)}
        old, new = (
            own.align(**given, dictionary=dictionary).words for own in (recognizer, adapted)
        )
        moved += [b.start - a.start for a, b in zip(old, new, strict=True)]
    assert np.mean(moved) > 0.005 and adapted.symbols() == recognizer.symbols()
    assert "already holds a run" in speech(*command, fails=True).err


def test_it_comes_to_write_a_phone_of_her_own(trained_run, taught, unheard):
    utterances, dictionary = taught
    common = Counter(p for u in utterances for p in u.phones if p[0] in "aei").most_common(1)[0][0]
    hers = [
        replace(u, phones=tuple("ɐ̃" if p == common else p for p in u.phones)) for u in utterances
    ]
    write_corrections(Path("hers"), hers, with_phones=True)
    assert package.adapt(trained_run, "hers", "run", dictionary=dictionary).after.within_20ms > 70
    adapted, utterance = (
        Recognizer.load("run", "cpu"),
        next(u for u in unheard if common in u.phones),
    )
    aligned = adapted.align(utterance.audio, layouts.text_of(utterance), dictionary=dictionary)
    assert "ɐ̃" in [phone.phone for phone in aligned.phones]


def test_her_closures_and_flaps_become_ways_to_say_the_dictionarys_phones(sample_dev):
    write_corrections(Path("hers"), sample_dev, with_phones=True)
    given, old = read_corrections(Path("hers").resolve()), ModelSource("english").load().inventory
    inventory, _ = her_inventory({p for own in given for p in own.utterance.phones}, old, Lexicon())
    habits = her_habits(given, inventory, Lexicon())
    assert {stop: habits.closures[stop] for stop in "ptk"} == {"p": "pcl", "t": "tcl", "k": "kcl"}
    assert habits.variants["t"][0] == "t" and {"dx", "tcl"} <= set(habits.variants["t"])


def test_it_says_so_when_it_gained_nothing(speech, recognizer, trained_run, taught):
    utterances, dictionary = taught
    for u in utterances[:3]:
        audio = layouts.write_audio(Path("hers", f"{u.id}.wav"), u.read())
        found = recognizer.align(audio, layouts.text_of(u), dictionary=dictionary)
        found.save(audio.with_suffix(".TextGrid"))
    printed = speech("adapt", trained_run, "hers", "--out", "run", "--dictionary", dictionary).out
    assert "before: mean error 0.0 ms" in printed and "It gained nothing" in printed


def test_phones_that_she_left_behind_are_placed_within_her_words(sample_dev):
    model = ModelSource("english", "cpu").load()
    for utterance in sample_dev[:2]:
        words = correct(utterance, phones=[(0.123, 0.5, "AH")])
    stale = read_corrections(Path("hers").resolve())[1]
    placed = with_phones(stale, model, Lexicon())
    assert not stale.utterance.phones and np.diff(placed.utterance.times).min() > 0
    for word, (start, end, label) in zip(placed.words, words, strict=True):
        assert {start, end} <= set(placed.utterance.times.ravel())
        assert (
            tuple(placed.phones_in(word)) in Lexicon().pronounce_for(label, model.inventory)[0][1]
        )


def test_the_models_phones_take_her_spelling():
    old = ModelSource("english", "cpu").load().inventory
    grown, phone_of = her_inventory({"AA1", "T", "ɾ"}, old, Lexicon())
    assert set(grown.phones) == {*old.phones, "ɾ"} and phone_of("AA1") == "AA"
    assert Lexicon().pronounce_for("tea", grown) == [("tea", [("T", "IY")])]
    in_ipa, phone_of = her_inventory({"ˈɑ", "ʃ", "ɾ"}, old, Lexicon())
    assert set(in_ipa.phones) == {*map(to_ipa, old.phones), "ɾ"}
    assert [*map(phone_of, ["ˈɑ", "SH", "sil"])] == ["ɑ", "ʃ", "sil"]
    Path("own.dict").write_text("xa ǀ a", encoding="utf-8")
    assert her_inventory({"ʘ"}, old, Lexicon(Path("own.dict")))[0].phones == ("a", "sil", "ǀ", "ʘ")


def test_what_cannot_be_learnt_from_is_refused(sample_dev):
    def refused(message, model="english", out="run"):
        with pytest.raises(SpeechError, match=message):
            package.adapt(model, "hers", out)

    refused("no such folder")
    correct(sample_dev[0])
    refused("only one utterance")
    refused("never written to", out="hers/run")
    refused("an exported file cannot learn", model="model.onnx")
    layouts.write_audio(Path("hers/b.wav"), sample_dev[1].read()).with_suffix(".txt").write_text(
        "a"
    )
    refused(r"b.wav: has no TextGrid with a tier named words")
    assert not Path("run").exists()
