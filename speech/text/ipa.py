"""Read the International Phonetic Alphabet (IPA): divide a text into words, and a word into phones.

A phone is a letter with its diacritics, or several of those joined by tie bars. It keeps the
characters that the user wrote, in composed Unicode (NFC). Three marks belong to a syllable, and are
attached to one of its phones:

    split_phones("ˈt͡ʃʰan˥.ⁿdo")   ("t͡ʃʰ", "ˈa˥", "n", ".ⁿd", "o")

- A stress mark comes before the syllable's nucleus, which is its vowel or syllabic consonant.
- A tone mark comes after the nucleus.
- A full stop comes before a phone at which the user has begun a syllable within a word.
"""

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from speech.errors import AlignmentError, setting

STRESS_BY_MARK = {"ˈ": 1, "ˌ": 2}
SYLLABLE_BREAK = "."

# Ligatures, look-alike characters and letters outside the official chart, with their usual form.
_STANDARD_FORMS = {
    "g": "ɡ", "ʦ": "ts", "ʣ": "dz", "ʧ": "tʃ", "ʤ": "dʒ", "ʨ": "tɕ", "ʥ": "dʑ", "ɚ": "ə˞",
    "ɝ": "ɜ˞", "ᵻ": "ɨ", "ᵿ": "ʉ", "ɩ": "ɪ", "ɷ": "ʊ", "ɿ": "ɨ", "ʅ": "ɨ", "ᴀ": "a", "ᴇ": "e",
    "ȶ": "c", "ȡ": "ɟ", "ȵ": "ɲ", "ǝ": "ə", "ә": "ə", "ε": "ɛ", "α": "ɑ", "γ": "ɣ", "φ": "ɸ",
    ":": "ː", "'": "ʼ", "’": "ʼ",
}  # fmt: skip
# On these four consonants of the Americanist notation, a caron is not a tone.
_IPA_BY_AMERICANIST_LETTER = {"č": "tʃ", "ǰ": "dʒ", "š": "ʃ", "ž": "ʒ"}
VOWELS = "aeiouyæɑɒɐəɘɚɛɜɝɞɤɨɪɯɵøœɶɔʉʊʌʏᵻᵿɩɷɿʅᴀᴇǝәεα"
_CONSONANTS = (
    "bcdfghjklmnpqrstvwxzðħŋθβχɓɕɖɗɟɠɡɢɣɥɦɧɫɬɭɮɰɱɲɳɴɸɹɺɻɽɾʀʁʂʃʄʈʋʍʎʐʑʒʔʕʙʛʜʝʟʡʢⱱʘǀǁǂǃʦʣʧʤʨʥȶȡȵγφ"
)
SYLLABIC_MARKS = "\N{COMBINING VERTICAL LINE BELOW}\N{COMBINING VERTICAL LINE ABOVE}"
_NON_SYLLABIC_MARKS = "\N{COMBINING INVERTED BREVE BELOW}\N{COMBINING INVERTED BREVE}"
_NASAL_SUPERSCRIPTS = "ᵐᶬⁿᶯᶮᵑᶰ"

# These patterns are for decomposed text (NFD), in which each diacritic follows its letter.
_TIE_BAR = "[\N{COMBINING DOUBLE INVERTED BREVE}\N{COMBINING DOUBLE BREVE BELOW}]"
# Combining marks, superscript letters and length marks. A keyboard's ":" and "'" count too.
_DIACRITIC = (
    "[\u0300-\u035b\u1dc0-\u1dff\u02b0-\u02c7\u02d0-\u02e4\u1d2c-\u1d61\u1d9b-\u1dbfⁿⁱꜛꜜ:'’]"
)
_TONE_LETTER = "[˥˦˧˨˩0-9⁰¹²³⁴⁵⁶⁷⁸⁹]"
# Grave, acute, circumflex, macron, caron, the doubled accents, the contours, upstep and downstep.
_TONE_DIACRITIC = "[\u0300-\u0302\u0304\u030b\u030f\u1dc4-\u1dc9ꜛꜜ]|(?<![cszj])\u030c"
# Before a consonant, ⁿ is its prenasalisation. After a vowel, ʰ is the next one's preaspiration.
_VOWEL = f"[{VOWELS}](?:(?![{_NASAL_SUPERSCRIPTS}ʰ][{_CONSONANTS}]){_DIACRITIC})*"
_CONSONANT = f"[{_CONSONANTS}](?:(?![{_NASAL_SUPERSCRIPTS}][{_CONSONANTS}]){_DIACRITIC})*"
_SOUND = f"(?:{_VOWEL}|{_CONSONANT})"
_PHONE = f"{_DIACRITIC}{{0,3}}{_SOUND}(?:{_TIE_BAR}{_SOUND})*"
_SYMBOL_TEMPLATE = r"""
      (?P<stress> [ˈˌ] | (?<!\S)['’] )  # At the start of a word, an apostrophe marks stress.
    | (?P<syllable_break> \. )
    | (?P<phone> {phone} )
    | (?P<tone> (?<!^){tone}+ )
    | [-=‿()↗↘\s\u00ad\u200b-\u200f]   # Morpheme boundaries, intonation and invisible characters
    | (?P<unknown> . )
"""
_SYMBOL = re.compile(_SYMBOL_TEMPLATE.format(phone=_PHONE, tone=_TONE_LETTER), re.VERBOSE)
# If spaces separate the phones, one phone may have several letters without a tie bar.
_SPACED_SYMBOL = re.compile(
    _SYMBOL_TEMPLATE.format(phone=f"(?:{_PHONE})+", tone=_TONE_LETTER), re.VERBOSE
)
_LETTER_WITH_DIACRITICS = re.compile(f"[{VOWELS}{_CONSONANTS}]{_DIACRITIC}*")
_TONE = re.compile(f"{_TONE_LETTER}|{_TONE_DIACRITIC}")

_OPENING_MARKS = '[/"“„«‹'
_CLOSING_MARKS = ']/"”“»›,.;!?…'
_MARKS_WITHOUT_SOUND = " -–—=‿()↗↘ˈˌ'’\u00ad\u200b\u200c\u200d\u200e\u200f"  # Alone, no word.
_WORD_BOUNDARY = re.compile(r"[|‖#]|(?<=[],;]) ")
_MAX_SOUNDS_IN_PHONE = 3  # As in a triphthong, or a prenasalised affricate.
_CACHED_PHONE_COUNT = 4096


class Word(NamedTuple):
    """A word of a transcript in IPA.

    Attributes:
        text: The word without punctuation, and without any spaces between its phones.
        punctuated: The same with the brackets and punctuation around it.
        spaced_text: `text` with any spaces between its phones.
        is_spaced: Whether spaces separate the phones in its line, even if it has only one.
    """

    text: str
    punctuated: str
    spaced_text: str
    is_spaced: bool


def split_words(line: str, is_word: Callable[[str], object] = lambda text: False) -> list[Word]:
    """Return the words of one line of a transcript.

    Spaces usually separate words. But if each part between spaces could be one phone, they separate
    phones, and a word then ends at "|", "#", a comma or the end of the line. That does not hold if
    `is_word` is true of every part, as for the short words of a dictionary.
    """
    phrases = [text.split() for text in _WORD_BOUNDARY.split(unicodedata.normalize("NFC", line))]
    parts = [part for phrase in phrases for part in phrase]
    bare_parts = list(filter(None, map(_strip_punctuation, parts)))
    is_spaced = (
        any(len(phrase) > 1 for phrase in phrases)
        and all(map(could_be_one_phone, bare_parts))
        and not all(map(is_word, bare_parts))
    )

    words = []
    for written in map(" ".join, phrases) if is_spaced else parts:
        bare = _strip_punctuation(written)
        if bare.strip(_MARKS_WITHOUT_SOUND):
            words.append(Word(bare.replace(" ", ""), written.replace(" ", ""), bare, is_spaced))
    return words


def _strip_punctuation(text: str) -> str:
    return text.lstrip(_OPENING_MARKS).rstrip(_CLOSING_MARKS).strip()


def could_be_one_phone(text: str) -> bool:
    """Return whether a text is short, and has only vowels or only consonants, like aɪ and tʃ."""
    symbols = _SYMBOL.finditer(unicodedata.normalize("NFD", text))
    phones = [symbol["phone"] for symbol in symbols if symbol["phone"]]
    has_vowel_and_consonant = len({_has_vowel(phone) for phone in phones}) > 1
    return not has_vowel_and_consonant and len(phones) <= _MAX_SOUNDS_IN_PHONE


def split_phones(word: str, is_spaced: bool = False) -> tuple[str, ...]:
    """Return the phones of a word. Raise AlignmentError if it has a symbol that is not IPA.

    With `is_spaced`, only spaces separate phones. Then "tʃ aɪ" has two, where "tʃaɪ" has four.
    """
    pattern = _SPACED_SYMBOL if is_spaced else _SYMBOL
    phones: list[str] = []
    stress_mark = ""  # It waits for the next nucleus.
    begins_syllable = False
    for symbol in pattern.finditer(unicodedata.normalize("NFD", word)):
        if symbol["unknown"]:
            raise _build_symbol_error(symbol["unknown"], word)
        if symbol["stress"]:
            stress_mark = "ˌ" if symbol["stress"] == "ˌ" else "ˈ"
            begins_syllable = True
        elif symbol["syllable_break"]:
            begins_syllable = True
        elif symbol["tone"] and phones:
            nuclei = [index for index, phone in enumerate(phones) if is_syllabic(phone)]
            phones[nuclei[-1] if nuclei else -1] += symbol["tone"]
        elif symbol["phone"]:
            phone = symbol["phone"]
            if stress_mark and is_syllabic(phone):
                # A mark directly before its nucleus need not be at the start of the syllable.
                begins_syllable = begins_syllable and _follows_full_stop(symbol)
                phone = stress_mark + phone
                stress_mark = ""
            phones.append(SYLLABLE_BREAK + phone if begins_syllable and phones else phone)
            begins_syllable = False
    return tuple(unicodedata.normalize("NFC", phone) for phone in phones)


def _follows_full_stop(symbol: re.Match[str]) -> bool:
    """Return whether only stress marks and spaces lie between a full stop and this symbol."""
    return symbol.string[: symbol.start()].rstrip("ˈˌ ").endswith(SYLLABLE_BREAK)


def _build_symbol_error(character: str, word: str) -> AlignmentError:
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return AlignmentError(
        f"{character!r} ({name}) in {word!r} is not a symbol of the IPA, or is a mark without its "
        f"letter. Correct it, or give the word's phones with {setting('dictionary', 'FILE')}."
    )


@functools.lru_cache(_CACHED_PHONE_COUNT)
def is_ipa(text: str) -> bool:
    """Return whether `split_phones` can read the text, and finds a phone in it."""
    try:
        return bool(split_phones(text))
    except AlignmentError:
        return False


def is_syllabic(phone: str) -> bool:
    """Return whether a phone has a vowel that is not marked as a glide, or a syllabic consonant."""
    for sound in list_sounds(phone):
        marks = set(sound[1:])
        is_vowel = sound[0] in VOWELS and marks.isdisjoint(_NON_SYLLABIC_MARKS)
        if is_vowel or not marks.isdisjoint(SYLLABIC_MARKS):
            return True
    return False


def _has_vowel(phone: str) -> bool:
    return any(character in VOWELS for character in phone)


@functools.lru_cache(_CACHED_PHONE_COUNT)
def list_sounds(phone: str) -> tuple[str, ...]:
    """Return each letter of a phone with its diacritics, in standard symbols and decomposed.

    A diphthong or an affricate has two. Prenasalisation and preaspiration count as a letter too.
    """
    text = _decompose_without_prosody(phone).translate(str.maketrans(_STANDARD_FORMS))
    for letter, symbols in _IPA_BY_AMERICANIST_LETTER.items():
        text = text.replace(unicodedata.normalize("NFD", letter), symbols)
    sounds = _LETTER_WITH_DIACRITICS.findall(text)
    if text.startswith((*_NASAL_SUPERSCRIPTS, "ʰ")):
        return (unicodedata.normalize("NFKD", text[0]), *sounds)  # NFKD gives the plain letter.
    return tuple(sounds)


def get_stress(phone: str) -> int | None:
    """Return 1 or 2 if a phone from `split_phones` has primary or secondary stress, else None."""
    return STRESS_BY_MARK.get(phone.removeprefix(SYLLABLE_BREAK)[:1])


def remove_stress(phone: str) -> str:
    """Return a phone without the stress mark and the syllable break before it."""
    return phone.lstrip(SYLLABLE_BREAK + "".join(STRESS_BY_MARK)) or phone


def remove_prosody(phone: str) -> str:
    """Return a phone without stress, syllable break and tone. One that is not IPA is unchanged."""
    if not is_ipa(phone):
        return phone
    return unicodedata.normalize("NFC", _decompose_without_prosody(phone))


def _decompose_without_prosody(phone: str) -> str:
    return _TONE.sub("", unicodedata.normalize("NFD", remove_stress(phone)))
