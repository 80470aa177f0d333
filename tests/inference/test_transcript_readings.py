"""Alignment accounts for every piece of a transcript, and the audio decides how it was read."""

import json
from collections import Counter

import kaldialign
import layouts
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speech import SpeechError
from speech.text.dictionary import normalise_typography

AWKWARD_PIECES = """she had 4 7 20 000 0 46797 FBI: Rule 1: HOST: (to be clear) [laughs <dark> [a]
{b} *c* ( ] 9:00 $4.99 -5°C 3/4 a-b th- VIII km www.a.com スーツ café İz ... - & = 1½ ² 00:01:02
it's #""".split()
PIECES = st.sampled_from(AWKWARD_PIECES) | st.text(max_size=4)
SEPARATORS = st.sampled_from([" ", " ", "\n", ""])
TRANSCRIPTS = st.lists(st.tuples(PIECES, SEPARATORS).map("".join)).map("".join)
WORD_TOLERANCE_SECONDS = 0.05


def count_letters_and_digits(text):
    return Counter(character for character in text if character.isalnum())


@given(TRANSCRIPTS)
def test_every_letter_and_digit_comes_back(recognizer, test_split, text):
    text += " suit"
    alignment = recognizer.align(test_split[0].audio, text)
    returned_text = "".join(piece.text for piece in [*alignment.words, *alignment.ignored])
    expected_counts = count_letters_and_digits(normalise_typography(text))
    assert count_letters_and_digits(returned_text) == expected_counts


def test_the_audio_decides_which_text_is_non_speech(recognizer, test_split):
    lexicon = recognizer.lexicon(layouts.write_dictionary("words.dict", test_split))
    words = layouts.text_of(test_split[0]).title().split()
    spoken_text = f"{words[0]}: ({words[1]}), {' '.join(words[2:])}"
    annotated_text = f"0 46797 HOST: {spoken_text} [door slams] -"

    spoken = recognizer.align(test_split[0].audio, spoken_text, dictionary=lexicon)
    annotated = recognizer.align(test_split[0].audio, annotated_text, dictionary=lexicon)

    for alignment in (spoken, annotated):
        assert [word.text for word in alignment.words if word.score] == words
        assert not alignment.doubtful
    assert not spoken.ignored
    assert [(ignored.text, ignored.reason) for ignored in annotated.ignored] == [
        ("0 46797", "time"),
        ("HOST:", "speaker label"),
        ("[door slams]", "note"),
        ("-", "punctuation"),
    ]
    assert " ".join(word.punctuated for word in annotated.words) == spoken_text


def test_an_extremely_long_word_is_refused(recognizer, test_split):
    with pytest.raises(SpeechError, match="1,000 characters without a space"):
        recognizer.align(test_split[0].audio, "a" * 1_000_000)


def list_speech_phones(alignment):
    return [segment.phone for segment in alignment.phones if segment.phone != "sil"]


def check_words(alignment, case, name):
    """Check that each word is at its true place or in a doubtful span, with any listed phones."""
    doubtful_spans = [(doubt.start, doubt.end) for doubt in alignment.doubtful]
    for word, (text, true_start, true_end) in zip(alignment.words, case["words"], strict=True):
        assert word.text == text, name
        true_span = (true_start - WORD_TOLERANCE_SECONDS, true_end + WORD_TOLERANCE_SECONDS)
        middle = (word.start + word.end) / 2
        assert any(start <= middle <= end for start, end in [true_span, *doubtful_spans]), name
        if text in case.get("phones", {}):
            segments = [phone for phone in alignment.phones if word.start <= phone.start < word.end]
            assert [segment.phone for segment in segments] == case["phones"][text].split(), name


def measure_doubtful_share(alignment, start, end):
    """Return the fraction of the time from `start` to `end` that is marked as doubtful."""
    overlaps = [min(doubt.end, end) - max(doubt.start, start) for doubt in alignment.doubtful]
    return sum(overlap for overlap in overlaps if overlap > 0) / (end - start)


def test_the_field_cases_are_aligned_as_expected(real_data, english):
    folder = real_data / "field-cases"
    for name, case in json.loads((folder / "expected.json").read_bytes()).items():
        audio = folder / name
        alignment = english.align(audio, audio.with_suffix(".txt").read_text(encoding="utf-8"))
        if "said" in case:  # The transcript, with its numbers and signs written out as words.
            expected_phones = list_speech_phones(english.align(audio, case["said"]))
            errors = kaldialign.edit_distance(list_speech_phones(alignment), expected_phones)
            assert errors["total"] <= 2, name
            continue
        check_words(alignment, case, name)
        if "doubtful" in case:
            assert measure_doubtful_share(alignment, *case["doubtful"]) > 0.5, name
        has_spoken_noise = "no pronunciation: スーツ" in str(alignment.doubtful)
        assert has_spoken_noise == name.startswith("japanese")
