"""Dividing a pronunciation into syllables, by the onsets that a dictionary's words have."""

from speech.text.lexicon import Lexicon
from speech.text.syllables import find_syllable_starts, is_nucleus, learn_onsets


def write_syllables(phones, onsets):
    """Return the phones as one string, with a dot between two syllables."""
    nuclei = [index for index, phone in enumerate(phones) if is_nucleus(phone)]
    inner_starts = find_syllable_starts(phones, nuclei, onsets)[1:]
    return " ".join(
        f". {phone}" if index in inner_starts else phone for index, phone in enumerate(phones)
    )


def test_english_is_divided_by_the_onsets_of_cmudict():
    lexicon = Lexicon()
    syllables_by_word = {
        "extra": "EH1 K . S T R AH0",
        "singer": "S IH1 NG . ER0",
        "atlas": "AE1 T . L AH0 S",
        "pizza": "P IY1 T . S AH0",
        "computer": "K AH0 M . P Y UW1 . T ER0",
        "chaos": "K EY1 . AA0 S",
        "hmm": "HH M",
    }
    for word, syllables in syllables_by_word.items():
        pronunciations = lexicon.look_up(word)
        assert write_syllables(pronunciations[0], lexicon.onsets) == syllables


def test_another_language_has_its_own_onsets():
    pronunciations = ["t l a", "s a", "t y", "v r̩ x"]
    onsets = learn_onsets(pronunciation.split() for pronunciation in pronunciations)
    assert write_syllables("a t l y s t r̩ v r̩ i̯".split(), onsets) == "a . t l y s . t r̩ . v r̩ i̯"
