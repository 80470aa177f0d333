"""Language codes, and the words and phones of languages that eSpeak NG pronounces."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.spoken_sentences import SENTENCES
from speech.errors import AlignmentError, ConfigError, SpeechError
from speech.text import g2p, ipa
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.front_end import Tokenizer
from speech.text.languages import list_iso_codes, parse_language
from speech.text.lexicon import Lexicon
from speech.text.phone_map import map_phone
from speech.text.phone_sets import build_inventory
from speech.text.syllables import CommonOnsets, find_syllable_starts


def tokenize(text, language, dictionary=None):
    return Tokenizer(Lexicon(dictionary, language=language)).tokenize(text)


def pronounce(word, language):
    return " ".join(map(ipa.remove_stress, g2p.predict_ipa(word, language)))


@pytest.mark.parametrize(
    ("codes", "language"),
    [
        ("cs CS ces cze cs_CZ", "cs"),
        ("en eng en-US en_us", "en"),
        ("pt-BR", "pt-br"),
        ("arb", "ar"),
        ("IPA", "ipa"),
    ],
)
def test_a_language_has_several_codes(codes, language):
    assert {parse_language(code) for code in codes.split()} == {language}


@pytest.mark.parametrize(("code", "nearest"), [("cz", "cs"), ("jp", "ja"), ("greek", "el")])
def test_an_unknown_code_lists_the_nearest(code, nearest):
    with pytest.raises(ConfigError, match=rf"no language '{code}'.* {nearest} for .*language=ipa"):
        parse_language(code)


def test_other_programs_get_the_codes_that_they_know():
    assert "zh" in list_iso_codes("cmn")
    assert "no" in list_iso_codes("nb")
    assert list_iso_codes("pt-br")[:2] == ["pt", "por"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "langcodes", None)
    with pytest.raises(SpeechError, match=r'pip install "\.\[languages\]"'):
        parse_language("ces")


@pytest.mark.parametrize(
    ("language", "word", "phones"),
    [
        ("cs", "čaj", "tʃ a j"),
        ("cs", "100", "s t o"),
        ("cs", "v", "v"),  # The preposition, and not the letter's name.
        ("el", "η", "i"),
        ("ko", "명", "m j ʌ ŋ"),
        ("tr", "IŞIK", "ɯ ʃ ɯ k"),
        ("cmn", "十", "ʂ ɨ"),  # eSpeak NG writes "s.i." and a tone number.
        ("ru", "Windows", "w ɪ n d əʊ z"),
    ],
)
def test_a_word_is_pronounced_in_standard_ipa(language, word, phones):
    assert pronounce(word, language) == phones


@pytest.mark.parametrize(
    ("language", "word"), [("ja", "日本"), ("ja", "食べる"), ("cs", "привет"), ("hi", "日本")]
)
def test_a_script_that_espeak_cannot_read_is_refused(language, word):
    with pytest.raises(AlignmentError, match=f"cannot read '{word}' in .*dictionary"):
        tokenize(word, language)
    (token,) = tokenize(word, language, {word: "n i"})
    assert token.first_phones == ("n", "i")


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("fr", "« Peut-être qu’il a 3,5 %… »", ["Peut-être", "qu’il", "a", "3,5", "%"]),
        ("nl", "'s ochtends om 9:30, ja/nee", ["'s", "ochtends", "om", "9:30", "ja", "nee"]),
        ("haw", "ʻO Hawaiʻi", ["ʻO", "Hawaiʻi"]),
        ("cmn", "你好，世界。", ["你好", "世界"]),
        ("fa", "می\u200cروم", ["می\u200cروم"]),
    ],
)
def test_words_stay_as_they_are_written(language, text, words):
    assert [token.text for token in tokenize(text, language) if token.readings] == words


def test_a_dictionary_overrides_the_rules_word_by_word():
    dictionary = {"d'or": "ˈd o r", "ano": "ˈano", "hm": "spn"}
    tokens = tokenize("D’or ano čaj hm", "cs", dictionary)
    phones = [" ".join(token.first_phones) for token in tokens]
    assert phones == ["d ˈo r", "ˈa n o", "tʃ ˈa j", "spn"]
    assert [bool(token.oov_phones) for token in tokens] == [False, False, True, False]


def test_a_word_that_a_dictionary_lacks_is_read_as_ipa_and_listed():
    known, unknown = tokenize("Chaa, pʰa", "ipa", {"chaa": "tʃ aː"})
    assert (known.first_phones, known.oov_phones) == (("tʃ", "aː"), ())
    assert unknown.first_phones == unknown.oov_phones == ("pʰ", "a")


@pytest.mark.parametrize("language", SENTENCES)
def test_every_phone_that_espeak_gives_has_a_mapping(language):
    english = build_inventory(CMUDICT_PHONES)
    text = " ".join([*SENTENCES[language], *map(str, range(101))])
    letters = sorted(filter(str.isalpha, set(text)))
    text += " " + " ".join(first + second for first in letters for second in letters[::4])
    phones = {phone for token in tokenize(text, language) for phone in token.oov_phones}
    assert len(phones) > 20
    assert [phone for phone in phones if not map_phone(phone, english)] == []


def test_threads_may_use_different_languages_at_once():
    languages = 20 * ["cs", "fr", "de"]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda language: pronounce("chance", language), languages))
    assert len(set(results[:3])) == 3
    assert results == 20 * results[:3]
    assert g2p.predict_pronunciation("blorf") == ("B", "L", "AO1", "R", "F")


@pytest.mark.parametrize(
    ("word", "starts"),
    [("patra", [0, 2]), ("panta", [0, 3]), ("pat.ra", [0, 3]), ("paˈnta", [0, 2])],
)
def test_syllables_follow_the_users_marks_or_else_sonority(word, starts):
    assert find_syllable_starts(ipa.split_phones(word), [1, 4], CommonOnsets()) == starts


@pytest.mark.parametrize(
    ("language", "text"), [("en-gb", "eye bird"), ("da", "hund"), ("tr", "Işık İstanbul SIK sik")]
)
def test_guessed_words_give_the_same_phones_as_a_dictionary(language, text):
    guessed = tokenize(text, language)
    dictionary = {token.word: " ".join(token.oov_phones) for token in guessed}
    looked_up = tokenize(text, language, dictionary)
    assert [token.readings for token in looked_up] == [token.readings for token in guessed]
    assert not any(token.oov_phones for token in looked_up)


def test_a_dictionary_in_x_sampa_keeps_its_digits():
    (token,) = tokenize("peur", "fr", {"peur": "p 9 r"})
    assert token.first_phones == ("p", "9", "r")


def test_a_word_of_one_phone_stays_one_phone_in_a_spaced_line():
    tokens = tokenize("tʃ aɪ | aɪ", "ipa")
    assert [token.first_phones for token in tokens] == [("tʃ", "aɪ"), ("aɪ",)]


def test_short_words_of_a_dictionary_are_not_taken_for_spaced_phones():
    tokens = tokenize("A i", "ipa", {"a": "a", "i": "ɪ"})
    assert [token.first_phones for token in tokens] == [("a",), ("ɪ",)]


def test_in_ipa_only_a_sound_event_is_an_annotation():
    tokens = tokenize("[laughter] [lata] <unk> (coughs),", "ipa")
    assert [token.text for token in tokens if not token.non_speech] == ["lata"]


def test_a_lexicon_pronounces_a_word_in_ipa_without_espeak():
    assert Lexicon(language="ipa").pronounce_oov_word("pʰa") == ("pʰ", "a")
