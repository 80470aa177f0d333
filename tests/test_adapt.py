import re
from pathlib import Path

import layouts
import numpy as np
import pytest

import speech as package
from benchmarks.adaptation import write_corrections
from speech import Recognizer, SpeechError
from speech.inference.acoustic_model import ModelSource
from speech.text.arpabet import to_ipa
from speech.text.lexicon import Lexicon
from speech.training.adaptation import run
from speech.training.adaptation.conventions import her_inventory
from speech.training.adaptation.corrections import read_corrections, with_phones


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(run, "_ROUNDS", 2)
    monkeypatch.setattr(run, "_MOST_EPOCHS", 4)


def correct(utterance, shift=0.0, phones=None):
    """Her word edges are all `shift` seconds later than TIMIT's."""
    audio = layouts.write_audio(Path("hers", f"{utterance.id}.wav"), utterance.read())
    rows = map(str.split, utterance.audio.with_suffix(".wrd").read_text().splitlines())
    edges = {
        int(start) / 16000 + shift: (int(end) / 16000 + shift, word) for start, end, word in rows
    }
    limits = [*edges, 99][1:]
    words = [
        (a, min(b, limit), w) for (a, (b, w)), limit in zip(edges.items(), limits, strict=True)
    ]
    tiers = {"words": words, **({"phones": phones} if phones else {})}
    layouts.write_grid(audio.with_suffix(".TextGrid"), tiers, utterance.samples / 16000 + shift)
    return words


def test_it_learns_where_she_puts_her_word_edges(speech, english, sample_dev):
    for utterance in sample_dev[:8]:
        correct(utterance, shift=0.03)
    before = sorted(Path("hers").rglob("*"))
    printed = speech("adapt", "english", "hers", "--out", "run").out
    earlier, later = map(float, re.findall(r"mean error ([\d.]+) ms", printed))
    assert "in 2 utterances" in printed and later < earlier and "Give run to" in printed
    assert sorted(Path("hers").rglob("*")) == before
    adapted, moved = Recognizer.load("run", "cpu"), []
    for utterance in sample_dev[8:12]:
        text = " ".join(word for *_, word in correct(utterance))
        old, new = (own.align(utterance.audio, text).words for own in (english, adapted))
        moved += [b.start - a.start for a, b in zip(old, new, strict=True)]
    assert np.median(moved) > 0.008 and adapted.symbols() == english.symbols()
    assert (
        "already holds a run" in speech("adapt", "english", "hers", "--out", "run", fails=True).err
    )


def test_it_takes_her_phones_and_her_way_of_writing_stops(sample_dev):
    write_corrections(Path("hers"), sample_dev[:8], with_phones=True)
    found = package.adapt("english", "hers", "run")
    assert found.after.within_20ms > 50
    aligned = Recognizer.load("run", "cpu").align(sample_dev[0].audio.with_stem("sa1"), "dark suit")
    assert {"dcl", "aa", "kcl", "s"} <= {phone.phone for phone in aligned.phones}


def test_it_says_so_when_it_gained_nothing(speech, english, sample_dev):
    for utterance in sample_dev[:3]:
        text = " ".join(word for *_, word in correct(utterance))
        english.align(utterance.audio, text, stress=True).save(f"hers/{utterance.id}.TextGrid")
    printed = speech("adapt", "english", "hers", "--out", "run").out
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
