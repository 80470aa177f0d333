"""Make random sentences of nonsense words, in TIMIT's phones and with English-like syllables.

A word is either onset + stressed vowel + coda, or onset + stressed vowel + medial consonants +
unstressed ending. Each part is drawn from a list of phone sequences. The onset is the consonants
before the vowel, the coda those after it, and medial consonants stand between two syllables.
"""

from typing import NamedTuple

import numpy as np

from speech.text.timit import CLOSURE_OF

_EDGE_SILENCE = "h#"  # TIMIT's label for the silence before and after a sentence.
_PAUSE = "pau"
_PAUSE_PROBABILITY = 0.08  # The probability of a pause between two words.
_TWO_SYLLABLE_PROBABILITY = 0.5


def _parse_choices(text: str) -> list[list[str]]:
    """Return the phone sequences in `text`. Commas separate sequences, and spaces their phones."""
    return [choice.split() for choice in text.split(",")]


_ONSETS = _parse_choices(
    "p, t, k, b, d, g, ch, jh, f, v, th, dh, s, z, sh, m, n, l, r, w, y, hh, q, "
    "s t, s p, s k, p l, b r, t r, g r, k w, f l, s epi m, s epi l"
)
_STRESSED_VOWELS = _parse_choices("iy, ih, eh, ae, aa, ao, ah, uh, uw, ux, er, ey, ay, oy, aw, ow")
_NO_CODA: list[str] = []
# The empty coda is listed six times, so that a quarter of the one-syllable words end in a vowel.
_CODAS = 6 * [_NO_CODA] + _parse_choices(
    "t, d, k, p, s, z, n, m, ng, l, f, v, th, ch, n d, s t, k s, l z"
)
_MEDIAL_CONSONANTS = _parse_choices(
    "dx, nx, hv, zh, v, dh, z, m, l, r, b, g, jh, sh, ng g, n t, s t"
)
_UNSTRESSED_ENDINGS = _parse_choices(
    "ax, ix, axr, iy, ax n, ix ng, ix z, axr d, ax-h s, el, em, en, eng"
)


class InventedWord(NamedTuple):
    """A word with its phones, or a silence, whose spelling is empty."""

    spelling: str
    phones: list[str]


def make_sentence(rng: np.random.Generator, mean_word_count: int) -> list[InventedWord]:
    """Return a random sentence between two silences, with an occasional pause.

    The number of words is `mean_word_count` plus -1, 0 or 1, and at least 1.
    """
    word_count = max(1, mean_word_count + int(rng.integers(-1, 2)))
    sentence = [InventedWord("", [_EDGE_SILENCE])]
    for index in range(word_count):
        if index > 0 and rng.random() < _PAUSE_PROBABILITY:
            sentence.append(InventedWord("", [_PAUSE]))
        sentence.append(_make_word(rng))
    sentence.append(InventedWord("", [_EDGE_SILENCE]))
    return sentence


def _make_word(rng: np.random.Generator) -> InventedWord:
    """Return a random word of one or two syllables, which is spelt by joining its phones."""
    if rng.random() < _TWO_SYLLABLE_PROBABILITY:
        word_parts = [_ONSETS, _STRESSED_VOWELS, _MEDIAL_CONSONANTS, _UNSTRESSED_ENDINGS]
    else:
        word_parts = [_ONSETS, _STRESSED_VOWELS, _CODAS]
    phones: list[str] = []
    for choices in word_parts:
        phones += choices[rng.integers(len(choices))]
    spelling = "".join(phones).replace("-", "")
    return InventedWord(spelling, _insert_closures(phones))


def _insert_closures(phones: list[str]) -> list[str]:
    """Return `phones` with a closure before each stop and affricate, as TIMIT labels them."""
    with_closures = []
    for phone in phones:
        if phone in CLOSURE_OF:
            with_closures.append(CLOSURE_OF[phone])
        with_closures.append(phone)
    return with_closures
