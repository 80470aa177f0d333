"""Transcripts as people have them: long, incomplete, wrong, and full of notes."""

import csv
import json
from pathlib import Path

import layouts
import numpy as np
import pytest
from conftest import TIMIT, to_ipa
from praatio import textgrid

from speech.text.lexicon import Lexicon
from speech.text.transcripts import read_transcript


@pytest.fixture
def dictionary(test_split):
    return layouts.write_dictionary("words.dict", test_split)


def middles(utterances, spans):
    return [
        at + (start + end) / 32000
        for utterance, (at, _) in zip(utterances, spans, strict=True)
        for _, start, end in layouts.words_of(utterance)
    ]


def assert_in_place(words, true):
    assert [word.start <= at <= word.end for word, at in zip(words, true, strict=True)].count(
        False
    ) == 0


@pytest.mark.slow
def test_a_long_recording_is_aligned_past_what_is_left_out(recognizer, test_split, dictionary):
    missing, rng = {0, 5, *range(40, 60), 99}, np.random.default_rng(0)
    said = [
        test_split[rng.integers(12, 16) if i in missing else rng.integers(12)] for i in range(100)
    ]
    samples, spans = layouts.joined(said)
    kept = [index for index in range(len(said)) if index not in missing]
    text = " ".join(layouts.text_of(said[index]) for index in kept)
    found = recognizer.align(samples, text, 16000, dictionary=dictionary)
    assert_in_place(found.words, middles([said[i] for i in kept], [spans[i] for i in kept]))
    doubted = {
        i for i, span in enumerate(spans) for d in found.doubtful if d.start < np.mean(span) < d.end
    }
    assert doubted == missing and not found.fits_badly
    assert not any(
        d.start < (p.start + p.end) / 2 < d.end
        for d in found.doubtful
        for p in found.phones
        if d.reason == "not in the transcript"
    )
    phones = [phone for utterance in said for phone in utterance.phones]
    assert [s.phone for s in recognizer.align_phones(samples, phones, 16000).phones] == phones


@pytest.mark.slow
def test_a_whole_passage_may_be_unspoken(recognizer, test_split, dictionary):
    said = [test_split[i] for i in np.random.default_rng(0).integers(12, size=100)]
    extra = [layouts.text_of(u) for u in test_split[12:]] * 100
    (samples, spans), texts = layouts.joined(said), [layouts.text_of(u) for u in said]
    found = recognizer.align(
        samples, " ".join(texts[:5] + extra + texts[5:]), 16000, dictionary=dictionary
    )
    assert_in_place([word for word in found.words if word.score], middles(said, spans))


@pytest.mark.slow
@pytest.mark.parametrize("before", [0, 400, 900])
def test_a_chapter_is_found_in_a_book(recognizer, test_split, dictionary, before):
    rng, words = np.random.default_rng(before), " ".join(map(layouts.text_of, test_split)).split()
    (samples, spans), book = layouts.joined(test_split * 2), rng.choice(words, 900).tolist()
    found = recognizer.align(
        samples, " ".join(book[:before] + words * 2 + book[before:]), 16000, dictionary=dictionary
    )
    assert_in_place(found.words[before:][: 2 * len(words)], middles(test_split * 2, spans))


def test_words_that_were_never_said_are_flagged_in_every_format(
    speech, trained_run, test_split, dictionary
):
    samples, spans = layouts.joined(test_split[:4])
    layouts.write_audio(Path("a.wav"), samples)
    texts = [layouts.text_of(test_split[index]).title() for index in (0, 1, 9, 2, 3)]
    Path("a.txt").write_text(". ".join(texts))
    for name in ("json", "textgrid", "csv"):
        error = speech(
            "align",
            trained_run,
            "a.wav",
            "--dictionary",
            dictionary,
            "--format",
            name,
            "--out",
            "out",
        ).err
    found = json.loads(Path("out/a.json").read_bytes())
    (doubt,) = found["doubtful"]
    assert doubt["reason"] == f"not spoken: {texts[2]}" and doubt["reason"] in error
    assert doubt["start"] < spans[1][1] < spans[2][0] < doubt["end"] < spans[2][0] + 0.5
    assert [word["text"] for word in found["words"]] == " ".join(texts).split()
    assert [word["text"] for word in found["words"] if word["score"] < 0.05] == texts[2].split()
    grid = textgrid.openTextgrid("out/a.TextGrid", False)
    spoken = " ".join(texts[:2] + texts[3:]).split()
    assert [entry.label for entry in grid.getTier("words").entries] == spoken
    assert [entry.label for entry in grid.getTier("doubtful").entries] == [doubt["reason"]]
    rows = list(csv.DictReader(Path("out/a.csv").read_text().splitlines()))
    assert [row["phone"] for row in rows] == [phone["phone"] for phone in found["phones"]]
    assert [*dict.fromkeys((r["word"], r["word_start"]) for r in rows if r["word"])][-1][
        0
    ] == spoken[-1]


@pytest.mark.parametrize("before", ["music", "knock", "breath"])
def test_a_sound_before_the_speech_attracts_no_word(recognizer, test_split, dictionary, before):
    speech, noise = test_split[0].read(), np.random.default_rng(0).standard_normal(8000)
    chord = sum(np.sin(2 * np.pi * hz * np.arange(48000) / 16000) for hz in (220, 277, 330))
    sound = {"music": 20 * chord, "knock": noise * (np.arange(8000) < 1200), "breath": noise / 20}[
        before
    ]
    samples = np.concatenate([speech.std() * sound, speech])
    found = recognizer.align(samples, layouts.text_of(test_split[0]), 16000, dictionary=dictionary)
    start = (len(sound) + layouts.words_of(test_split[0])[0][1]) / 16000
    assert found.words[0].start == pytest.approx(start, abs=0.1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("HOST: She had (laughs)\nGUEST 2: your suit", "She had your suit"),
        ("Ann: yes\nDr. Bo Li: no", "yes no"),
        ("Listen: it is 1984", "Listen it is 1984"),
        ("so HOST: yes (and twice) (clears throat) *sighs*", "so yes and twice"),
        ("[laughs the water\nis cold [door slams]", "the water is cold"),
        ("the [water is\ncold] now", "the water is cold now"),
        ("a <unk> b <she had your suit> c < d", "a b she had your suit c d"),
        ('<font color="red">go</font> home', "go home"),
        ("(crying) (crime pays)", "crime pays"),
        ("Th- the well-known", "Th- the well-known"),
    ],
)
def test_training_takes_only_what_looks_spoken(text, words):
    assert [word for word, _ in Lexicon().pronounce(text)] == words.lower().split()


def test_a_cut_off_word_is_the_start_of_a_word():
    lexicon = Lexicon()
    ((_, found),) = lexicon.pronounce("th-")
    assert {("TH",), ("DH",)} <= set(found)
    assert not lexicon.oov_pronunciations


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.srt",
            "1\r\n00:00:00,000 --> 00:00:03,021\r\n"
            "{\\an8}<i>she had</i>\r\nyour\r\n2\r\n"
            "00:00:03,1 --> 00:00:04,0\r\n- 2 suits\r\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE no\n\nintro\n00:01.000 --> 00:02.000 line:0\n"
            "<v Ann Lee>she had&nbsp;your\n\n00:02.000 --> 00:03.000\n"
            "she had&nbsp;your\n2<00:02.500><c> suits</c>\n",
        ),
    ],
)
def test_subtitles(name, content):
    Path(name).write_bytes(content.encode("utf-8-sig"))
    words = Lexicon().pronounce(read_transcript(Path(name), "words"))
    assert [word for word, _ in words] == ["she", "had", "your", "2", "suits"]


def test_english_in_ipa_is_read_back(recognizer, test_split):
    Path("d").write_text(
        "kite\t0.99\t0.1\t1.0\t1.0\tcʰ aj ʔ\nbottle\tb ɑ ɾ ɫ̩\nzzyx B IY1", encoding="utf-8"
    )
    found = recognizer.lexicon("d").pronounce_for("kite bottle zzyx she", TIMIT)
    assert [" ".join(own[0]) for _, own in found] == ["k ay t", "b aa t ah0 l", "b iy", "sh iy"]
    for utterance in test_split[:4]:
        labels = [to_ipa(phone) for phone in utterance.phones]
        phones = recognizer.align_phones(utterance.audio, labels).phones
        assert [segment.phone for segment in phones] == labels
        assert np.median(np.abs([s.start for s in phones] - utterance.times[:, 0])) < 0.01


def test_compare_measures_known_errors(speech):
    for folder in ("hand/dr1", "ours"):
        Path(folder).mkdir(parents=True)
    Path("hand/dr1/SA1.WRD").write_text("1600 8000 she\n8000 16000 had\n")
    Path("hand/dr1/SA1.PHN").write_text("0 1600 h#\n1600 4800 sh\n4800 8000 iy\n8000 16000 hv\n")
    Path("hand/alone.phn").write_text("0 1600 aa\n")
    tiers = {
        "Ann - words": [(0.11, 0.515, "She,"), (0.515, 1.1, "had")],
        "Ann - phones": [(0.1, 0.33, "ʃ"), (0.33, 0.5, "i"), (0.5, 1.0, "æ")],
    }
    layouts.write_grid("ours/sa1.TextGrid", tiers, 1.2)
    output = speech("compare", "hand", "ours", "--json")
    found = json.loads(output.out)
    assert list(found["words"].values()) == [2, 2, 2, 35.0, 25.0, 75.0, 75.0]
    assert list(found["phones"].values()) == [3, 3, 2, 15.0, 50.0, 50.0, 100.0]
    assert found["only_in_reference"] == ["alone"] and "alone" in output.err
    assert "35.0 ms" in speech("compare", "hand", "ours").out
    assert "no such folder" in speech("compare", "hand", "gone", fails=True).err
