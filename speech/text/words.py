"""Find the words in a chunk, which is a part of a transcript without white space.

Most chunks are one word, perhaps with punctuation around it. Whether punctuation inside a chunk
separates words depends on the dictionary, so each word is looked up as it is found.

    "(twice),"    twice
    "semi-dark"   semi, dark     The dictionary lacks the whole, so it is split.
    "well-known"  well-known     The dictionary has the whole.
    "$4.99/kg"    $4.99/kg       In English, a number or a web address keeps its punctuation.
    "th-"         th-            A fragment, which is a word that the speaker broke off.

In a language that eSpeak NG pronounces, a hyphen or an apostrophe never separates words, so
"peut-être" and "l'eau" are one word each.
"""

import re
import unicodedata
from typing import NamedTuple

from speech.text.dictionary import Pronunciation, normalise_typography
from speech.text.lexicon import Lexicon
from speech.text.normalisation import NUMBER_OR_ADDRESS

_FRAGMENT = re.compile(r"\W*(?P<letters>[^\W\d_]+)-[,.]?")  # As in "th-" and "(th-,".
# These separate words, unless the dictionary has the whole chunk.
_STRONG_SEPARATOR = re.compile(
    r"""
      [\u2012-\u2015/;:!?"\u201c\u201d()\[\]<>]+  # Dashes, quotation marks, brackets and others
    | ,(?!\d)                                     # A comma, but not that of 1,000
    | --+
    | \.\.+
    """,
    re.VERBOSE,
)
# These split a part between two strong separators, unless the dictionary has that part.
_WEAK_SEPARATOR = re.compile(r"[-._]")
_SPOKEN_SIGNS = "&%$£€+@"  # They belong to a word, as letters do.
_APOSTROPHES = "'\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}`"
# A word of another language. Each of its letters and signs is written as "a" for this pattern.
_WORD_SHAPE = re.compile(
    rf"""
    [{_APOSTROPHES}]? [a\d]+
    (?:
        (?: [-\u2010\u2011._·{_APOSTROPHES}\u00ad\u200c\u200d]  # Inner marks and joiners
          | (?<=\d) [,:/] (?=\d)                                # 3,5 and 9:30
        )
        [a\d]+
    )*
    [{_APOSTROPHES}]?
    """,
    re.VERBOSE,
)


class Word(NamedTuple):
    """The word `chunk[start:end]`, with its pronunciations if the dictionary has any."""

    start: int
    end: int
    pronunciations: list[Pronunciation]


class _BareWord(NamedTuple):
    """A word without the punctuation around it, and the result of looking it up."""

    text: str
    pronunciations: list[Pronunciation]


def find_words(chunk: str, lexicon: Lexicon) -> list[Word]:
    """Return the words of a chunk, in order. A chunk of punctuation alone counts as one word."""
    if lexicon.maps_phones:
        return _find_words_as_written(chunk, lexicon)
    if chunk.isascii() and chunk.isalpha():  # This is only a shortcut for the most common case.
        return [Word(0, len(chunk), lexicon.look_up(chunk.lower()))]

    # The lower case of "İ" has two characters, and the second would shift all later positions.
    lower_chunk = "".join(character.lower()[0] for character in chunk)
    words = []
    position = 0
    if lexicon.is_english and not is_in_user_dictionary(lower_chunk, lexicon):
        for match in NUMBER_OR_ADDRESS.finditer(lower_chunk):
            words += _find_words_between(lower_chunk, position, match.start(), lexicon)
            words.append(Word(match.start(), match.end(), pronunciations=[]))
            position = match.end()
    words += _find_words_between(lower_chunk, position, len(chunk), lexicon)
    return words or [Word(0, len(chunk), pronunciations=[])]


def _find_words_as_written(chunk: str, lexicon: Lexicon) -> list[Word]:
    """Return the words of a chunk in a language that eSpeak NG pronounces."""
    shape = "".join(
        "a" if is_word_character(character) and not character.isdecimal() else character
        for character in chunk
    )
    words = []
    for match in _WORD_SHAPE.finditer(shape):
        text = lexicon.to_lower_case(normalise_typography(chunk[match.start() : match.end()]))
        pronunciations = lexicon.look_up(text) or lexicon.look_up(_strip_punctuation(text))
        words.append(Word(match.start(), match.end(), pronunciations))
    return words or [Word(0, len(chunk), pronunciations=[])]


def is_in_user_dictionary(text: str, lexicon: Lexicon) -> bool:
    """Return whether the user's file has `text`, with or without the punctuation around it."""
    return text in lexicon.user_entries or _strip_punctuation(text) in lexicon.user_entries


def _find_words_between(chunk: str, start: int, end: int, lexicon: Lexicon) -> list[Word]:
    """Return the words in `chunk[start:end]`, with their positions in the whole chunk."""
    words = []
    position = start
    for text, pronunciations in _split_at_punctuation(chunk[start:end], lexicon):
        if text:
            word_start = chunk.index(text, position)
            position = word_start + len(text)
            words.append(Word(word_start, position, pronunciations))
    return words


def _split_at_punctuation(text: str, lexicon: Lexicon) -> list[_BareWord]:
    """Split `text` only as far as is needed to find its parts in the dictionary."""
    fragment = _FRAGMENT.fullmatch(text)
    if fragment and text not in lexicon.user_entries:
        letters = fragment["letters"]
        return [_BareWord(f"{letters}-", lexicon.pronounce_fragment(letters))]

    whole_word = _look_up_with_punctuation(text, lexicon)
    if whole_word.pronunciations:
        return [whole_word]

    words = []
    for part in _STRONG_SEPARATOR.split(text):
        word = _look_up_with_punctuation(part, lexicon)
        if word.pronunciations:
            words.append(word)
        else:
            for smaller_part in _WEAK_SEPARATOR.split(part):
                words.append(_look_up_with_punctuation(smaller_part, lexicon))
    return words


def _look_up_with_punctuation(text: str, lexicon: Lexicon) -> _BareWord:
    """Look a word up without and with the punctuation around it, and keep all pronunciations.

    An apostrophe or a full stop may be punctuation, or may belong to the word, as in "'em".
    """
    bare_word = _strip_punctuation(text)
    if not bare_word:
        return _BareWord("", [])
    pronunciations = []
    for form in dict.fromkeys([bare_word, text.removesuffix("."), text]):
        pronunciations += lexicon.look_up(form)
    return _BareWord(bare_word, list(dict.fromkeys(pronunciations)))


def _strip_punctuation(text: str) -> str:
    """Return `text` without the punctuation at its start and its end."""
    positions = [index for index, character in enumerate(text) if is_word_character(character)]
    return text[positions[0] : positions[-1] + 1] if positions else ""


def is_word_character(character: str) -> bool:
    """Return whether it is a letter (L), a combining mark (M), a number (N) or a spoken sign.

    In many scripts, a word may end with a combining mark.
    """
    return unicodedata.category(character)[0] in "LMN" or character in _SPOKEN_SIGNS
