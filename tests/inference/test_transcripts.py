"""Aligning transcripts that are long, incomplete, partly unspoken, or written in IPA."""

import csv
import json
from pathlib import Path

import layouts
import numpy as np
import pytest
import soundfile
from conftest import TIMIT, to_ipa
from praatio import textgrid

from speech.text.front_end import tokenize


@pytest.fixture
def dictionary(test_split):
    return layouts.write_dictionary("words.dict", test_split)


def assert_words_in_place(aligned_words, utterances, spans):
    """Check that each aligned word covers the true middle of that word in a joined recording."""
    true_middles = []
    for utterance, (utterance_start, _) in zip(utterances, spans, strict=True):
        for _, start, end in layouts.words_of(utterance):
            true_middles.append(utterance_start + (start + end) / 2 / 16000)
    misplaced_words = [
        word
        for word, middle in zip(aligned_words, true_middles, strict=True)
        if not word.start <= middle <= word.end
    ]
    assert misplaced_words == []


def covers(doubts, time):
    return any(doubt.start < time < doubt.end for doubt in doubts)


@pytest.mark.slow
def test_a_long_recording_is_aligned_around_what_its_transcript_omits(
    recognizer, test_split, dictionary
):
    # The omitted sentences are different ones, so that they match no part of the transcript.
    omitted_indices = {0, 5, *range(40, 60), 99}
    rng = np.random.default_rng(0)
    utterances = [
        test_split[rng.integers(12, 16) if index in omitted_indices else rng.integers(12)]
        for index in range(100)
    ]
    samples, spans = layouts.joined(utterances)
    written_indices = sorted(set(range(100)) - omitted_indices)
    written_utterances = [utterances[index] for index in written_indices]
    written_spans = [spans[index] for index in written_indices]
    transcript = " ".join(layouts.text_of(utterance) for utterance in written_utterances)

    alignment = recognizer.align(samples, transcript, 16000, dictionary=dictionary)
    assert_words_in_place(alignment.words, written_utterances, written_spans)
    assert not alignment.fits_badly
    doubted_indices = {
        index for index, span in enumerate(spans) if covers(alignment.doubtful, np.mean(span))
    }
    assert doubted_indices == omitted_indices
    omissions = [doubt for doubt in alignment.doubtful if doubt.reason == "not in the transcript"]
    assert not any(covers(omissions, (phone.start + phone.end) / 2) for phone in alignment.phones)

    phones = [phone for utterance in utterances for phone in utterance.phones]
    phone_alignment = recognizer.align_phones(samples, phones, 16000)
    assert [segment.phone for segment in phone_alignment.phones] == phones


@pytest.mark.slow
def test_a_whole_passage_may_be_unspoken(recognizer, test_split, dictionary):
    utterances = [test_split[index] for index in np.random.default_rng(0).integers(12, size=100)]
    samples, spans = layouts.joined(utterances)
    sentences = [layouts.text_of(utterance) for utterance in utterances]
    unspoken_sentences = [layouts.text_of(utterance) for utterance in test_split[12:]] * 100
    transcript = " ".join(sentences[:5] + unspoken_sentences + sentences[5:])

    alignment = recognizer.align(samples, transcript, 16000, dictionary=dictionary)
    spoken_words = [word for word in alignment.words if word.score > 0]
    assert_words_in_place(spoken_words, utterances, spans)


@pytest.mark.slow
@pytest.mark.parametrize("chapter_start", [0, 400, 900])
def test_a_chapter_is_found_in_a_book(recognizer, test_split, dictionary, chapter_start):
    utterances = test_split * 2
    samples, spans = layouts.joined(utterances)
    words = " ".join(layouts.text_of(utterance) for utterance in test_split).split()
    chapter = words * 2
    other_words = np.random.default_rng(chapter_start).choice(words, 900).tolist()
    book = other_words[:chapter_start] + chapter + other_words[chapter_start:]

    alignment = recognizer.align(samples, " ".join(book), 16000, dictionary=dictionary)
    chapter_words = alignment.words[chapter_start : chapter_start + len(chapter)]
    assert_words_in_place(chapter_words, utterances, spans)


def test_unspoken_words_are_flagged_in_every_format(speech, trained_run, test_split, dictionary):
    samples, spans = layouts.joined(test_split[:4])
    layouts.write_audio(Path("a.wav"), samples)
    sentences = [layouts.text_of(test_split[index]).title() for index in (0, 1, 9, 2, 3)]
    unspoken_sentence = sentences[2]
    spoken_words = " ".join(sentences[:2] + sentences[3:]).split()
    Path("a.txt").write_text(". ".join(sentences))
    reason = f"not spoken: {unspoken_sentence}"
    command = ["align", trained_run, "a.wav", "--dictionary", dictionary, "--out", "out"]
    for format_name in ("json", "textgrid", "csv"):
        assert reason in speech(*command, "--format", format_name).err

    result = json.loads(Path("out/a.json").read_bytes())
    (doubt,) = result["doubtful"]
    assert doubt["reason"] == reason
    _, pause_start = spans[1]
    pause_end, _ = spans[2]
    assert doubt["start"] < pause_start < pause_end < doubt["end"] < pause_end + 0.5
    assert [word["text"] for word in result["words"]] == " ".join(sentences).split()
    low_scoring_words = [word["text"] for word in result["words"] if word["score"] < 0.05]
    assert low_scoring_words == unspoken_sentence.split()

    grid = textgrid.openTextgrid("out/a.TextGrid", includeEmptyIntervals=False)
    assert [entry.label for entry in grid.getTier("words").entries] == spoken_words
    assert [entry.label for entry in grid.getTier("doubtful").entries] == [reason]

    rows = list(csv.DictReader(Path("out/a.csv").read_text().splitlines()))
    assert [row["phone"] for row in rows] == [phone["phone"] for phone in result["phones"]]
    word_cells = [row["word"] for row in rows if row["word"]]
    assert word_cells[-1] == spoken_words[-1]


def make_sound(name):
    """Return a sound that is not speech, for speech with a standard deviation of 1."""
    if name == "music":
        times = np.arange(3 * 16000) / 16000
        return 20 * sum(np.sin(2 * np.pi * hertz * times) for hertz in (220, 277, 330))
    noise = np.random.default_rng(0).standard_normal(8000)
    if name == "breath":
        return noise / 20
    noise[1200:] = 0  # A knock is short.
    return noise


@pytest.mark.parametrize("sound_name", ["music", "knock", "breath"])
def test_a_sound_before_the_speech_gets_no_word(recognizer, test_split, dictionary, sound_name):
    utterance = test_split[0]
    waveform = utterance.read()
    sound = waveform.std() * make_sound(sound_name)
    samples = np.concatenate([sound, waveform])

    alignment = recognizer.align(samples, layouts.text_of(utterance), 16000, dictionary=dictionary)
    _, first_word_start, _ = layouts.words_of(utterance)[0]
    expected_start = (len(sound) + first_word_start) / 16000
    assert alignment.words[0].start == pytest.approx(expected_start, abs=0.1)


def test_an_english_dictionary_in_ipa_gives_the_models_phones(recognizer):
    entries = ["kite\t0.99\t0.1\t1.0\t1.0\tcʰ aj ʔ", "bottle\tb ɑ ɾ ɫ̩", "zzyx B IY1"]
    Path("ipa.dict").write_text("\n".join(entries), encoding="utf-8")
    tokens = tokenize("kite bottle zzyx she", recognizer.lexicon("ipa.dict"), TIMIT)
    first_pronunciations = [" ".join(token.first_phones) for token in tokens]
    assert first_pronunciations == ["k ay t", "b aa t ah0 l", "b iy", "sh iy"]


def test_phones_in_ipa_are_aligned_and_keep_their_labels(recognizer, test_split):
    for utterance in test_split[:4]:
        labels = [to_ipa(phone) for phone in utterance.phones]
        segments = recognizer.align_phones(utterance.audio, labels).phones
        assert [segment.phone for segment in segments] == labels
        start_errors = [segment.start for segment in segments] - utterance.times[:, 0]
        assert np.median(np.abs(start_errors)) < 0.01


def test_a_damaged_recording_with_a_textgrid_gets_its_warning_once(
    speech, trained_run, test_split, dictionary
):
    samples, spans = layouts.joined(test_split[:4])
    soundfile.write("a.mp3", samples, 16000)
    content = Path("a.mp3").read_bytes()
    Path("a.mp3").write_bytes(content[: len(content) // 2])
    first_utterance = (*spans[0], layouts.text_of(test_split[0]))
    layouts.write_grid("a.TextGrid", {"Ann": [first_utterance]}, len(samples) / 16000)

    output = speech("align", trained_run, "a.mp3", "--dictionary", dictionary, "--out", "out")
    assert output.err.count("cut short") == 1
