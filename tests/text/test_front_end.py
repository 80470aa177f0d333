"""A transcript's tokens and their readings, for alignment and for training."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import TIMIT

from speech.files import read_text
from speech.text import dictionary
from speech.text.arpabet import CMUDICT_PHONES, remove_stress
from speech.text.front_end import (
    SPOKEN_NOISE_READINGS,
    Tokenizer,
    split_into_independent_parts,
    tokenize,
)
from speech.text.label_files import remove_times
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import build_inventory
from speech.text.transcripts import read_transcript

ARPABET_INVENTORY = build_inventory(CMUDICT_PHONES)


def tokenize_english(text):
    return tokenize(text, Lexicon(), ARPABET_INVENTORY)


def list_spoken_words(text):
    return [token.word for token in Tokenizer(Lexicon()).list_spoken_tokens(text)]


def list_reference_phones(text):
    tokens = Tokenizer(Lexicon()).list_spoken_tokens(text)
    return [phone for token in tokens for phone in token.first_phones]


def may_be_said_as(tokens, spoken_words):
    """Return whether the tokens may be said as these words, each in its first pronunciation.

    The readings become a regular expression, which must match the phones of the words.
    """

    def join_without_stress(phones):
        return "".join(f"{phone.rstrip('012')} " for phone in phones)

    def match_any(patterns):
        return f"(?:{'|'.join(patterns)})"

    def match_reading(reading):
        return "".join(match_any(map(join_without_stress, slot)) for slot in reading)

    pattern = "".join(match_any(map(match_reading, token.readings)) for token in tokens)
    spoken_phones = Lexicon().pronounce_phrase(spoken_words)[0]
    return re.fullmatch(pattern, join_without_stress(spoken_phones)) is not None


@pytest.mark.parametrize(
    ("written", "spoken"),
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
        ("5.6.21", "june fifth twenty twenty one"), ("1" * 16, "one " * 16),
        ("2021-06-05", "the fifth of june two thousand and twenty one"), ("21st", "twenty first"),
        ("1980s", "nineteen eighties"), ("B12", "b. twelve"), ("XK-70", "x. k. seven oh"),
        ("#1", "number one"), ("2 = 2", "two equals two"), ("Main St.", "main street"),
        ("www.example.com/help", "w. w. w. dot example dot com slash help"),
        ("ann@mail.org", "ann at mail dot org"), ("v1.2.3", "v. one point two point three"),
        ("uh", "eh"),
    ],
)  # fmt: skip
def test_a_written_form_has_its_usual_readings(written, spoken):
    assert may_be_said_as(tokenize_english(written), spoken)


def test_a_roman_numeral_is_not_left_to_g2p():
    (numeral,) = tokenize_english("VIII")
    assert not numeral.oov_phones
    assert not may_be_said_as([numeral], "roman eight")


def test_a_word_in_another_script_is_spoken_noise():
    (token,) = tokenize_english("スーツ")
    assert token.readings == SPOKEN_NOISE_READINGS
    assert token.oov_phones == ("spn",)


def test_a_numeral_of_another_script_does_not_hide_the_digit_before_it():
    assert may_be_said_as(tokenize_english("1\N{ETHIOPIC DIGIT ONE}"), "one")


@pytest.mark.parametrize("text", ["said so", "WHO SAID"])
def test_an_ordinary_word_has_one_reading(text):
    assert len(tokenize_english(text)[0].readings) == 1


def test_the_users_own_entry_for_a_number_is_its_only_reading():
    Path("words.dict").write_text("3/4 W AO1 L T S")
    (token,) = tokenize("3/4,", Lexicon(Path("words.dict")), ARPABET_INVENTORY)
    assert token.readings == [[[("W", "AO", "L", "T", "S")]]]


def test_the_times_of_a_long_label_file_have_no_readings():
    text = "".join(f"{start} {start + 1} she\n" for start in range(60))
    assert [bool(token.readings) for token in tokenize_english(text)] == [False, True] * 60


def test_punctuation_and_case_are_removed_from_words():
    text = "\u201cDON\u2019T,\u201d she said\u2014(twice)... 'café' semi-dark; Mr. Ox's"
    assert list_spoken_words(text) == "don't she said twice café semi dark mr ox's".split()


def test_a_leading_apostrophe_may_belong_to_the_word():
    _, token = tokenize_english("get 'em")
    assert token.word == "em"
    assert ("AH", "M") in token.readings[0][0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a café\r\n".encode("cp1252"), "a café"),
        ("don\u2019t\n".encode("cp1252"), "don't"),
        ("well\u2011known wa\xadter\u200ball".encode(), "well-known water all"),
        (b"'yes'-no [laughter] {cough}", "yes no"),
        (b"0 800 she\n800 900 had\n", "she had"),
        ("0\xa0900\xa0she\xa0had\n".encode(), "she had"),
        (b"signal a\n#\n 0.25 121 she\n 0.50 121 had\n", "she had"),
        (b"she had\n#\nyour suit\n", "she had your suit"),
        (b"she had\n#\n", "she had"),
        (b"0 100 she\n#\n100 200 had\n", "she had"),
        ("she had".encode("utf-16-le"), "she had"),
    ],
)
def test_alignment_and_training_find_the_same_words_in_a_file(content, words):
    path = Path("a.lab")
    path.write_bytes(content)
    tokens = tokenize(read_transcript(path, "words"), Lexicon(), TIMIT)
    assert [token.word for token in tokens if not token.non_speech] == words.split()
    assert list_spoken_words(remove_times(read_text(path), "words")) == words.split()


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("42", "forty two"),
        ("1984", "nineteen eighty four"),
        ("1,984", "one thousand nine hundred eighty four"),
        ("21st", "twenty first"),
        ("1980s", "nineteen eighties"),
        ("$5", "five dollars"),
        ("$4.99", "four dollars ninety nine cents"),
        ("$1.50", "one dollar fifty cents"),
        ("$0.50", "fifty cents"),
        ("$1m", "one million dollars"),
        ("£2.05", "two pounds five pence"),
        ("3.14", "three point one four"),
        ("3:14", "three fourteen"),
        ("1/2", "one half"),
        ("24/7", "twenty four seven"),
        ("B12", "bee twelve"),
        ("MCMXIV", "nineteen fourteen"),
        ("7%", "seven percent"),
        ("007", "zero zero seven"),
        ("Mr.", "mister"),
        ("VIII", "eight"),
    ],
)
def test_a_number_or_abbreviation_is_one_token_whose_first_reading_spells_it_out(written, spoken):
    (token,) = Tokenizer(Lexicon()).list_spoken_tokens(written)
    assert list(token.first_phones) == list_reference_phones(spoken)
    assert token.word == written.lower().rstrip(".")
    assert not token.oov_phones


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("20 000", "twenty thousand"),
        ("19, 250", "nineteen two hundred fifty"),
        ("5 cm", "five centimeters"),
        ("the ML", "the em el"),
    ],
)
def test_the_first_reading_depends_on_the_word_before(text, spoken):
    tokens = Tokenizer(Lexicon()).list_spoken_tokens(text)
    phones = [remove_stress(phone) for token in tokens for phone in token.first_phones]
    assert phones == [remove_stress(phone) for phone in list_reference_phones(spoken)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("HENRY VIII [laughter]", "henry viii"),
        ("HOST: HELLO", "hello"),
        ("(laughs) HOST: HELLO", "hello"),
        ("Ann: yes\nBo: no", "yes no"),
        ("Guest 2: yes", "yes"),
        ("2: yes", "yes"),
        ("0.5 1.2 HOST: yes", "yes"),
        ("0.5 --> 1.2 yes 00:01:02 no", "yes no"),
        ("[model-labelled by whisper]\nyes", "yes"),
        ("2 = 2 ... - no", "2 2 no"),
        ("Listen: it was (to be clear) cold", "listen it was to be clear cold"),
        ("1984 was cold", "1984 was cold"),
        ("(he said [laughs] no - twice)", "he said no twice"),
        ("AND THEN HE JUST SAID: GO [noise]", "and then he just said go"),
    ],
)
def test_the_text_alone_says_what_is_presumed_spoken(text, words):
    assert list_spoken_words(text) == words.split()


def test_a_speakers_number_does_not_join_the_number_after_it():
    assert list_reference_phones("GUEST 2: 250 men") == list_reference_phones("250 men")


def test_training_has_the_readings_of_alignment():
    text = "HOST: Henry VIII paid $4.99 [laughter] (to Blorf)"
    assert Tokenizer(Lexicon(), TIMIT).tokenize_for_training(text) == tokenize(
        text, Lexicon(), TIMIT
    )


def test_each_part_of_a_partly_spoken_annotation_is_optional_in_training():
    said, laughs, no = Tokenizer(Lexicon()).tokenize_for_training("(said [laughs] no)")
    assert len({said.non_speech, laughs.non_speech, no.non_speech} - {None}) == 3


@pytest.mark.parametrize("change_case", [str.upper, str.lower])
def test_training_takes_a_normalised_transcript_literally(change_case):
    lexicon = Lexicon()
    text = change_case("I did mix MD's fig ah Blorf")
    for token in Tokenizer(lexicon).tokenize_for_training(text):
        pronunciations = lexicon.look_up(token.word) or [token.oov_phones]
        assert token.readings == [[pronunciations]]


def test_training_leaves_out_an_unspoken_annotation_that_the_model_cannot_spell():
    tokenizer = Tokenizer(Lexicon(), build_inventory(["AH", "B", "V"]))
    assert [token.word for token in tokenizer.tokenize_for_training("above [noise]")] == ["above"]


def test_training_with_a_complete_dictionary_needs_no_optional_package(monkeypatch):
    for package in ("cmudict", "num2words"):
        monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.setattr(dictionary, "has_cmudict", lambda: False)
    Path("words.dict").write_text("i AY1\nmix M IH1 K S")
    tokens = Tokenizer(Lexicon(Path("words.dict"))).tokenize_for_training("I mix.")
    assert [token.readings for token in tokens] == [[[[("AY1",)]]], [[[("M", "IH1", "K", "S")]]]]


@pytest.mark.parametrize(
    ("text", "part_count"),
    [
        ("I said - LEDs, km/h VIII KG", 7),
        ("20 000 men", 1),
        ("a [door slams] b", 1),
        ("HOST: a", 1),
    ],
)
def test_independent_parts_give_the_reference_phones_of_the_whole(text, part_count):
    parts = split_into_independent_parts(text)
    assert len(parts) == part_count
    phones = [phone for part in parts for phone in list_reference_phones(part)]
    assert phones == list_reference_phones(text)


def test_threads_that_share_a_tokenizer_get_the_same_tokens_and_change_no_lexicon():
    texts = [
        f"Blorf{'o' * (number % 7)} paid ${number}.99 in 19{number:02}" for number in range(60)
    ]
    lexicon = Lexicon()
    with ThreadPoolExecutor(8) as pool:
        tokens_from_threads = list(pool.map(Tokenizer(lexicon, TIMIT).tokenize, texts))
    assert tokens_from_threads == [tokenize(text, Lexicon(), TIMIT) for text in texts]
    assert vars(lexicon) == vars(Lexicon())
