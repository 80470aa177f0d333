"""Dividing IPA into words and phones, and mapping those phones to a model's."""

import re
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speech.errors import AlignmentError
from speech.text import ipa
from speech.text.arpabet import CMUDICT_PHONES, arpabet_to_ipa
from speech.text.phone_map import map_phone, merge_tones, read_phone_map
from speech.text.phone_sets import build_inventory
from speech.text.timit import timit_inventory

ENGLISH = build_inventory(CMUDICT_PHONES)
# The letters of the International Phonetic Association's chart.
CHART_LETTERS = (
    "pbtdʈɖcɟkɡqɢʔmɱnɳɲŋɴʙrʀⱱɾɽɸβfvθðszʃʒʂʐçʝxɣχʁħʕhɦɬɮʋɹɻjɰlɭʎʟʘǀǃǂǁɓɗʄɠʛʍwɥʜʢʡɕʑɺɧ"
    "iyɨʉɯuɪʏʊeøɘɵɤoəɛœɜɞʌɔæɐaɶɑɒ"
)


def compose(text):
    return unicodedata.normalize("NFC", text)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("word", "phones"),
    [
        ("bʌs", "b ʌ s"),
        ("d̪aːt̪", "d̪ aː t̪"),
        ("t͡ʃʰat͜s", "t͡ʃʰ a t͜s"),
        ("tʃaɪ", "t ʃ a ɪ"),
        ("tʃ aɪ", "tʃ aɪ"),
        ("ˈpãtá", "p ˈã t á"),
        ("aˈspa", "a .s p ˈa"),
        ("apˈa", "a p ˈa"),
        ("pa.ˈi", "p a .ˈi"),
        ("ˌk r̩ ˈ t a", "k ˌr̩ .t ˈa"),
        ("ˈi̯a", "i̯ ˈa"),
        ("'pata", "p ˈa t a"),
        ("man˥˩", "m a˥˩ n"),
        ("ma35.ma²¹", "m a35 .m a²¹"),
        ("ᵐbaⁿdaⁿ", "ᵐb a ⁿd aⁿ"),
        ("ʰtaʰpʰr", "ʰt a ʰpʰ r"),
        ("k'ʷa:ç", "k'ʷ a: ç"),
        ("ka-ta(s)", "k a t a s"),
    ],
)
def test_each_mark_stays_with_its_phone(word, phones, form):
    result = ipa.split_phones(unicodedata.normalize(form, word), is_spaced=" " in word)
    assert result == tuple(compose(phones).split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bʌs stɒp", ["bʌs", "stɒp"]),
        ("a pa", ["a", "pa"]),
        ("[bʌs stɒp], /ðə/ | ɛnd.", ["bʌs", "stɒp", "ðə", "ɛnd"]),
        ("b ʌ s", ["b ʌ s"]),
        ("/ tʃ aɪ /", ["tʃ aɪ"]),
        ("b ʌ s | s t ɒ p # aɪ, ə n", ["b ʌ s", "s t ɒ p", "aɪ", "ə n"]),
        ("t a|t i", ["t a", "t i"]),
        ("pa‖ta", ["pa", "ta"]),
        ("…", []),
        ("pa — ˈ @ ta", ["pa", "@", "ta"]),  # The @ is then refused, and not lost.
    ],
)
def test_spaces_separate_either_words_or_phones(line, words):
    assert [word.spaced_text for word in ipa.split_words(line)] == words


@pytest.mark.parametrize(("word", "symbol"), [("bUs", "U"), ("pa$", "$"), ("25", "2"), ("да", "д")])
def test_a_symbol_that_is_not_ipa_is_named(word, symbol):
    with pytest.raises(
        AlignmentError, match=re.escape(f"'{symbol}' (") + f".* in '{re.escape(word)}'"
    ):
        ipa.split_phones(word)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(CHART_LETTERS), st.sampled_from(["", "ː", "ʷ", "̃", "̥", "̪ʲ", "˥"])
        ),
        min_size=1,
        max_size=6,
    )
)
def test_no_character_is_lost_and_every_phone_has_a_mapping(parts):
    word = "".join(letter + marks for letter, marks in parts)
    phones = ipa.split_phones(word)
    assert len(phones) == len(parts)
    characters = unicodedata.normalize("NFD", "".join(phones))
    assert sorted(characters) == sorted(unicodedata.normalize("NFD", word))
    assert all(map_phone(phone, ENGLISH) for phone in phones)


def test_every_letter_is_mapped_to_a_vowel_or_a_consonant_like_itself():
    for letter in CHART_LETTERS + ipa.VOWELS + "gʦʣʧʤʨʥȶȡȵγφ":
        phones = map_phone(letter, ENGLISH)
        assert ipa.is_syllabic(arpabet_to_ipa(phones[0])) == (letter in ipa.VOWELS), letter


def test_an_english_phone_is_mapped_to_itself():
    for phone in CMUDICT_PHONES:
        assert map_phone(arpabet_to_ipa(phone), ENGLISH) == (phone,)


@pytest.mark.parametrize(
    ("phone", "expected"),
    [
        ("ʂ", "SH"),
        ("t̪", "T"),
        ("čʰ", "CH"),
        ("ǎ", "AA"),
        ("ˈáː", "AA"),
        ("tː", "T"),
        ("t͡ɕʰ", "CH"),
        ("a͡i", "AY"),
        ("ia", "IY AA"),
        ("t͡s", "T S"),
        ("ⁿd", "N D"),
        ("r̝̊", "R"),
    ],
)
def test_a_foreign_phone_gets_the_nearest_english_ones(phone, expected):
    assert map_phone(phone, ENGLISH) == tuple(expected.split())


def test_ipa_is_not_confused_with_the_same_letters_in_arpabet():
    timit = timit_inventory(61)
    assert map_phone("q", timit) == ("k",)
    assert map_phone("ʔ", timit) == ("q",)
    assert map_phone("y", timit) != ("y",)


def test_a_model_in_ipa_uses_its_own_phone_or_else_its_nearest():
    inventory = build_inventory("a aː i u p k ʔ m".split(), "haw")
    mapped = [map_phone(phone, inventory) for phone in ("ˈáː", "ʔ", "b", "ɪ")]
    assert mapped == [("aː",), ("ʔ",), ("p",), ("i",)]


def test_a_phone_map_comes_first_and_may_name_phones_in_any_spelling():
    path = Path("map.txt")
    path.write_text('\ufeff# mine\r\nʂ\ts\r\n\r\na\u0303  ɑ N  # nasal\r\nS,"SH"\r\n', "utf-8")
    phone_map = read_phone_map(path, ENGLISH)
    mapped = [map_phone(phone, ENGLISH, phone_map) for phone in ("ʂ", "ˈã́", "S", "ʐ")]
    assert mapped == [("S",), ("AA", "N"), ("SH",), ("ZH",)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a AA\nʂ\n", "map.txt:2: 'ʂ' is alone"),
        ("a QQ\n", "map.txt:1: the model has no phone 'QQ'"),
        ("a AA\na AE\n", "map.txt:2: an earlier line maps 'a' too"),
    ],
)
def test_a_faulty_line_of_a_phone_map_is_named(text, message):
    Path("map.txt").write_text(text, "utf-8")
    with pytest.raises(AlignmentError, match=message):
        read_phone_map(Path("map.txt"), ENGLISH)


def test_a_line_of_a_phone_map_applies_to_other_ways_to_write_its_phone():
    phone_map = {"t͡s": ("CH",), "g": ("K",), "a˥": ("AE",)}
    mapped = [map_phone(phone, ENGLISH, phone_map) for phone in ("ts", "ʦ", "ɡ", "a˥", "a˩", "S")]
    assert mapped == [("CH",), ("CH",), ("K",), ("AE",), ("AA",), ()]


def test_a_written_phone_map_names_a_tone_only_where_it_matters():
    phone_map = {"a˥": ("AA",), "a˩": ("AA",), "i": ("IY",), "í": ("IH",)}
    assert merge_tones(phone_map) == {"a": ("AA",), "i": ("IY",), "í": ("IH",)}


def test_a_phone_of_very_many_letters_has_no_mapping():
    assert map_phone("\u0361".join(200 * "pa"), ENGLISH) == ()
