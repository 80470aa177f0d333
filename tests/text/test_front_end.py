"""Every piece of a transcript is accounted for, and has its usual readings."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kaldialign
import layouts
import pytest
from conftest import TIMIT
from hypothesis import given
from hypothesis import strategies as st

from speech import Recognizer, SpeechError
from speech.text import dictionary, g2p
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.dictionary import normalise_typography
from speech.text.front_end import SPOKEN_NOISE_READINGS, tokenize
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import build_inventory

PLAIN = build_inventory(CMUDICT_PHONES)


def pattern(text):
    """A regular expression for all phone sequences that `text` may be."""

    def any_of(ways):
        return f"(?:{'|'.join(ways)})"

    def word(pronunciations):
        return any_of("".join(f"{phone} " for phone in own) for own in pronunciations)

    tokens = tokenize(text, Lexicon(), PLAIN)
    return "".join(any_of("".join(map(word, own)) for own in token.readings) for token in tokens)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Henry VIII", "henry the eighth"), ("part I", "part one"), ("xiv", "fourteen"),
        ("MCMXC", "nineteen ninety"), ("9:00", "nine o'clock"), ("9:00", "nine"),
        ("7:05", "seven oh five"), ("19:45", "a quarter to eight"),
        ("3:30pm", "three thirty p. m."),
        ("12:00", "noon"), ("$4.99", "four ninety nine"), ("$0.50", "fifty cents"),
        ("£2.05", "two pounds and five pence"), ("$1", "a dollar"), ("5€", "five euros"),
        ("$1.5 million", "one point five million dollars"), ("$3bn", "three billion dollars"),
        ("0", "oh"), ("0802", "oh eight zero two"), ("406", "four oh six"), (".5", "point five"),
        ("1500", "fifteen hundred"), ("100", "a hundred"), ("20 000", "twenty thousand"),
        ("3 250", "three thousand two hundred and fifty"), ("-5°C", "minus five degrees celsius"),
        ("the WHO", "the w. h. o."), ("an LED", "an l. e. d."), ("an LED", "an led"),
        ("two LEDs", "two l. e. d.'s"), ("10 km", "ten kilometers"), ("1 kg", "one kilogram"),
        ("3.5mm", "three point five millimeters"), ("5 m", "five meters"),
        ("50 km/h", "fifty kilometers per hour"), ("44kHz", "forty four kilohertz"),
        ("3/4", "three quarters"), ("1½", "one and a half"), ("2/3", "two thirds"),
        ("24/7", "twenty four seven"), ("10-20", "ten to twenty"), ("7%", "seven percent"),
        ("5/6/2021", "may sixth twenty twenty one"), ("May 6", "may sixth"),
        ("2021-06-05", "the fifth of june two thousand and twenty one"), ("21st", "twenty first"),
        ("1980s", "nineteen eighties"), ("B12", "b. twelve"), ("XK-70", "x. k. seven oh"),
        ("#1", "number one"), ("2 = 2", "two equals two"), ("Main St.", "main street"),
        ("www.example.com/help", "w. w. w. dot example dot com slash help"),
        ("ann@mail.org", "ann at mail dot org"), ("v1.2.3", "v. one point two point three"),
    ],
)  # fmt: skip
def test_a_written_form_has_its_usual_readings(written, said):
    phones = (phone for word in said.split() for phone in Lexicon().say(word, PLAIN)[0])
    assert re.fullmatch(pattern(written), "".join(f"{phone} " for phone in phones))


def test_a_numeral_or_another_script_is_not_guessed_by_its_name():
    numeral, foreign, capitals = tokenize("VIII スーツ said", Lexicon(), PLAIN)
    assert not numeral.guess and not re.match(pattern("VIII"), "R OW M AH N EY T ")
    assert (foreign.readings, foreign.guess) == (SPOKEN_NOISE_READINGS, ("spn",))
    assert len(capitals.readings) == len(tokenize("WHO SAID", Lexicon(), PLAIN)[0].readings) == 1


def test_the_users_own_entry_for_a_number_is_its_only_reading():
    Path("d").write_text("3/4 W AO1 L T S")
    assert tokenize("3/4,", Lexicon(Path("d")), PLAIN)[0].readings == [
        [[("W", "AO", "L", "T", "S")]]
    ]


PIECES = """she had 4 7 20 000 0 46797 FBI: Rule 1: HOST: (to be clear) [laughs <dark> [a] {b}
*c* ( ] 9:00 $4.99 -5°C 3/4 a-b th- VIII km www.a.com スーツ café İz ... - & = 1½ ²
00:01:02 it's #""".split()
TEXTS = st.lists(
    st.tuples(st.sampled_from(PIECES) | st.text(max_size=4), st.sampled_from([" ", " ", "\n", ""]))
).map(lambda pairs: "".join(map("".join, pairs)))


@given(TEXTS)
def test_every_letter_and_digit_comes_back(recognizer, test_split, text):
    text += " suit"
    found = recognizer.align(test_split[0].audio, text)
    back = [word.text for word in found.words] + [non_speech.text for non_speech in found.ignored]
    letters = (
        Counter(filter(str.isalnum, own)) for own in ("".join(back), normalise_typography(text))
    )
    assert next(letters) == next(letters)


def test_the_audio_decides_what_is_a_label_a_note_or_a_time(recognizer, test_split):
    lexicon = recognizer.lexicon(layouts.write_dictionary("words.dict", test_split))
    first, second, *rest = layouts.text_of(test_split[0]).title().split()
    said = f"{first}: ({second}), {' '.join(rest)}"
    for text, ignored in [
        (said, []),
        (f"0 46797 HOST: {said} [door slams] -", ["0 46797", "HOST:", "[door slams]", "-"]),
    ]:
        found = recognizer.align(test_split[0].audio, text, dictionary=lexicon)
        assert [word.text for word in found.words if word.score] == [first, second, *rest]
        assert [non_speech.text for non_speech in found.ignored] == ignored and not found.doubtful
    assert [non_speech.reason for non_speech in found.ignored] == [
        "time",
        "speaker label",
        "note",
        "punctuation",
    ]
    assert " ".join(word.punctuated for word in found.words) == said


def test_the_times_of_a_long_label_file_are_not_searched_for():
    tokens = tokenize("".join(f"{i} {i + 1} she\n" for i in range(60)), Lexicon(), TIMIT)
    assert [bool(token.readings) for token in tokens] == [False, True] * 60


def test_a_word_without_end_is_refused(recognizer, test_split):
    with pytest.raises(SpeechError, match="1,000 characters without a space"):
        recognizer.align(test_split[0].audio, "a" * (1 << 20))


def test_guesses_are_the_same_from_many_threads():
    words = [word for word in dictionary.cmudict() if word.isalpha()][::60]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(g2p.guess, words)) == list(map(g2p.guess, words))


def test_the_field_cases(real_data):
    folder, recognizer = real_data / "field-cases", Recognizer.load("english", "cpu")
    for name, case in json.loads((folder / "expected.json").read_bytes()).items():
        audio = folder / name
        found = recognizer.align(audio, audio.with_suffix(".txt").read_text(encoding="utf-8"))
        if "said" in case:
            both = found, recognizer.align(audio, case["said"])
            phones = ([s.phone for s in own.phones if s.phone != "sil"] for own in both)
            assert kaldialign.edit_distance(*phones)["total"] <= 2, name
            continue
        doubts = [(doubt.start, doubt.end) for doubt in found.doubtful]
        for word, (text, start, end) in zip(found.words, case["words"], strict=True):
            places, middle = [(start - 0.05, end + 0.05), *doubts], (word.start + word.end) / 2
            assert word.text == text and any(a <= middle <= b for a, b in places), (name, word)
            own = [s.phone for s in found.phones if word.start <= s.start < word.end]
            assert own == case.get("phones", {}).get(text, " ".join(own)).split()
        if "doubtful" in case:
            start, end = case["doubtful"]
            covered = sum(max(min(b, end) - max(a, start), 0) for a, b in doubts)
            assert covered > (end - start) / 2, name
        assert ("no pronunciation: スーツ" in str(found.doubtful)) == name.startswith("japanese")
