"""ARPAbet, the phone alphabet of English dictionaries, and its conversion to and from IPA.

CMUdict writes 39 phones in upper case, and ends each vowel with a stress digit: 1 for primary
stress, 2 for secondary and 0 for none. TIMIT writes more phones, in lower case and without stress.

    arpabet_to_ipa("SH")       "ʃ"
    ipa_to_arpabet("tʰ")       ("T",)                     one phone of a user's IPA dictionary
    parse_espeak_ipa("kˈæt")   ("K", "AE1", "T")          a whole word from eSpeak NG, for G2P
"""

import re
import unicodedata

from speech.text import timit

VOWELS = tuple("AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split())
_CONSONANTS = tuple("B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split())
CMUDICT_PHONES = tuple(sorted(VOWELS + _CONSONANTS))

# Without stress, AH and ER are reduced to schwas. These are their symbols in ARPAbet and in IPA.
SCHWA_BY_UNSTRESSED_VOWEL = {"AH0": "AX", "ER0": "AXR"}
_IPA_BY_REDUCED_VOWEL = {"AH0": "ə", "ER0": "ɚ"}

# One IPA symbol for each of CMUdict's phones. The next two tables extend this one, and a value with
# a space in them is two phones.
_ARPABET_BY_STANDARD_IPA = {
    timit.IPA_BY_PHONE.get(phone.lower(), phone.lower()): phone for phone in CMUDICT_PHONES
}
# All that eSpeak NG writes for American English. It marks the stress separately.
_ARPABET_BY_ESPEAK_IPA = _ARPABET_BY_STANDARD_IPA | {
    "ə": "AH", "ɐ": "AH", "ᵻ": "IH", "ɚ": "ER", "ɜ": "ER", "a": "AE", "e": "EY", "o": "AO",
    "ɒ": "AA", "ɾ": "T", "ʔ": "T", "r": "R", "x": "K", "g": "G", "ɬ": "L", "ç": "HH", "ʍ": "W",
    "n̩": "AH N", "l̩": "AH L", "m̩": "AH M",
}  # fmt: skip
# Montreal Forced Aligner's English dictionaries and TIMIT's IPA have more symbols, and use some
# differently.
_ARPABET_BY_DICTIONARY_IPA = _ARPABET_BY_ESPEAK_IPA | {
    "ə": "AH0", "ɚ": "ER0", "ɨ": "IH0", "aj": "AY", "aw": "AW", "ej": "EY", "ow": "OW", "əw": "OW",
    "əʊ": "OW", "ɔj": "OY", "ʉ": "UW", "c": "K", "ɟ": "G", "ɲ": "N", "ɱ": "M", "ʎ": "L", "ɫ": "L",
    "ɫ̩": "AH0 L", "n̩": "AH0 N", "l̩": "AH0 L", "m̩": "AH0 M", "ŋ̍": "IH0 NG", "t̪": "TH",
    "d̪": "DH", "ʈ": "T", "ɖ": "D", "ʋ": "V", "ɦ": "HH", "ɾ̃": "N", "o": "OW", "ʧ": "CH", "ʤ": "JH",
}  # fmt: skip

_STRESS_DIGIT_BY_MARK = {"ˈ": "1", "ˌ": "2"}
_STRESS_AND_LENGTH_MARKS = "ˈˌː"
_UNRELEASED_MARK = "\N{COMBINING LEFT ANGLE ABOVE}"  # As in t̚, which is how a closure is written.
_DIACRITIC_CATEGORIES = ("Mn", "Lm")  # Unicode's non-spacing marks, and modifier letters like ʰ.

# It matches a stress mark or a phone. Longer symbols come first, so that tʃ is not read as t and ʃ.
_ESPEAK_PATTERN = re.compile(
    "|".join([*_STRESS_DIGIT_BY_MARK, *sorted(_ARPABET_BY_ESPEAK_IPA, key=len, reverse=True)])
)


def remove_stress(phone: str) -> str:
    """Return a phone without its stress digit, if it has one."""
    return phone[:-1] if phone.endswith(("0", "1", "2")) else phone


def is_arpabet(phone: str) -> bool:
    """Return whether a phone is one of CMUdict's or TIMIT's, in any case and with any stress."""
    return remove_stress(phone).lower() in timit.PHONES


def arpabet_to_ipa(phone: str) -> str:
    """Return the IPA symbol of an ARPAbet phone, without a stress mark."""
    if phone.upper() in _IPA_BY_REDUCED_VOWEL:
        return _IPA_BY_REDUCED_VOWEL[phone.upper()]
    timit_phone = remove_stress(phone).lower()
    return timit.IPA_BY_PHONE.get(timit_phone, timit_phone)


def ipa_to_arpabet(phone: str) -> tuple[str, ...] | None:
    """Return CMUdict's phones for one IPA phone, or None if it is not an English phone.

    A syllabic consonant gives two phones. A closure, which is the silent part of a stop, gives
    none. Diacritics are ignored, unless the tables list the phone with them.
    """
    for symbol in (phone.strip(_STRESS_AND_LENGTH_MARKS), _remove_diacritics(phone)):
        if symbol in _ARPABET_BY_DICTIONARY_IPA:
            is_closure = phone.endswith(_UNRELEASED_MARK)
            return () if is_closure else tuple(_ARPABET_BY_DICTIONARY_IPA[symbol].split())
    return None


def _remove_diacritics(phone: str) -> str:
    """Return only the base letters of an IPA phone."""
    characters = unicodedata.normalize("NFD", phone)
    return "".join(
        character
        for character in characters
        if unicodedata.category(character) not in _DIACRITIC_CATEGORIES
    )


def parse_espeak_ipa(ipa_text: str) -> tuple[str, ...]:
    """Convert eSpeak NG's IPA for a word to CMUdict's phones, with their stress digits.

    A stress mark applies to the next vowel. Length marks and unknown characters are ignored.
    """
    phones: list[str] = []
    stress_digit = "0"
    for symbol in _ESPEAK_PATTERN.findall(ipa_text):
        if symbol in _STRESS_DIGIT_BY_MARK:
            stress_digit = _STRESS_DIGIT_BY_MARK[symbol]
            continue
        for phone in _ARPABET_BY_ESPEAK_IPA[symbol].split():
            follows_r_sound = bool(phones) and remove_stress(phones[-1]) in ("R", "ER")
            if phone == "R" and follows_r_sound:
                continue  # Where eSpeak NG writes ɚɹ or ɹɹ, CMUdict has one phone.
            if phone in VOWELS:
                phones.append(phone + stress_digit)
                stress_digit = "0"
            else:
                phones.append(phone)
    return tuple(phones)
