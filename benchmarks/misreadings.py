"""Prompts that differ from what a native speaker said, as if the speaker had misread them.

The audio stays as it is. One word of the prompt is replaced by another word of CMUdict, which
differs in one phone from the first pronunciation of the spoken word. With the prompt "gun" for a
spoken "done", the speaker has substituted D for G. mispronunciations.py measures with such prompts,
and fit_scorer.py trains on them.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import conditions
from benchmarks.cases import Case
from speech.inference.records import PhoneError
from speech.text.arpabet import CMUDICT_PHONES, VOWELS, remove_stress
from speech.text.dictionary import Pronunciation, load_cmudict
from speech.text.front_end import HESITATION
from speech.text.label_files import Interval

# Shorter words are mostly function words, which are too reduced in a sentence to stand alone.
_MIN_SINGLE_WORD_PHONES = 3
_SINGLE_WORD_PAUSE_SECONDS = 0.25  # On each side of a single word.


class Misreading(NamedTuple):
    """A prompt in which one word differs by one phone from the word that was said.

    Attributes:
        words: The prompt.
        word_index: The word that differs.
        position: The index of the phone that differs. For an insertion it counts the phones that
            were said, and otherwise those of the prompt's word.
        spoken_phone: The phone that was said there. It is None for a deletion.
    """

    words: list[str]
    word_index: int
    position: int
    spoken_phone: str | None


def draw_misreading(
    words: Sequence[str], error: PhoneError, rng: np.random.Generator
) -> Misreading | None:
    """Return a random prompt against which the spoken `words` have this error.

    The word is drawn first, so short words are changed as often as long ones. The result is None if
    no word has a neighbour of that kind in CMUdict.
    """
    for word_index in rng.permutation(len(words)).tolist():
        neighbours = _list_neighbours(words[word_index], error)
        if neighbours:
            new_word, position, spoken_phone = neighbours[rng.integers(len(neighbours))]
            prompt = [*words[:word_index], new_word, *words[word_index + 1 :]]
            return Misreading(prompt, word_index, position, spoken_phone)
    return None


@functools.cache
def _list_neighbours(word: str, error: PhoneError) -> list[tuple[str, int, str | None]]:
    """Return the words for which `word` has this error, each with its position and spoken phone.

    A word is no neighbour if it sounds like any pronunciation of `word`.
    """
    pronunciations = list_pronunciations(word)
    if not pronunciations:
        return []
    spoken = pronunciations[0]
    return [
        (new_word, position, None if error == "deletion" else spoken[position])
        for position, phones in _edit_phones(spoken, error)
        if phones not in pronunciations
        for new_word in _index_words().get(phones, [])[:1]
    ]


def _edit_phones(spoken: Pronunciation, error: PhoneError) -> Iterator[tuple[int, Pronunciation]]:
    """Yield each sequence of phones for which `spoken` has one such error, with its position.

    A substitution replaces a vowel by a vowel, or a consonant by a consonant.
    """
    if error == "deletion":
        for position in range(len(spoken) + 1):
            for phone in CMUDICT_PHONES:
                yield position, (*spoken[:position], phone, *spoken[position:])
        return
    for position, spoken_phone in enumerate(spoken):
        before, after = spoken[:position], spoken[position + 1 :]
        if error == "insertion":
            yield position, (*before, *after)
            continue
        for phone in CMUDICT_PHONES:
            if (phone in VOWELS) == (spoken_phone in VOWELS):
                yield position, (*before, phone, *after)


def list_pronunciations(word: str) -> list[Pronunciation]:
    """Return a word's pronunciations in CMUdict, without stress."""
    return [tuple(map(remove_stress, phones)) for phones in load_cmudict().get(word, [])]


@functools.cache
def _index_words() -> dict[Pronunciation, list[str]]:
    """Return CMUdict's plain words by their phones.

    Only words with one pronunciation are used, so that it is certain which phone is wrong. A word
    without a vowel letter may be an abbreviation, and like a hesitation it has further readings.
    """
    words_by_phones = defaultdict(list)
    for word in load_cmudict():
        pronunciations = set(list_pronunciations(word))
        is_plain = word.isalpha() and set(word) & set("aeiouy") and not HESITATION.fullmatch(word)
        if is_plain and len(pronunciations) == 1:
            words_by_phones[pronunciations.pop()].append(word)
    return dict(words_by_phones)


def cut_single_words(cases: Sequence[Case], count: int, rng: np.random.Generator) -> list[Case]:
    """Return up to `count` random words, each cut from its sentence and put between two pauses."""
    candidates = [
        (case, word)
        for case in cases
        for word in case.words
        if word.end > word.start
        and any(
            len(phones) >= _MIN_SINGLE_WORD_PHONES for phones in list_pronunciations(word.label)
        )
    ]
    single_words = []
    for index in rng.permutation(len(candidates))[:count].tolist():
        case, word = candidates[index]
        pause_before, pause_after = (
            conditions.generate_background(case.samples, _SINGLE_WORD_PAUSE_SECONDS, rng)
            for _ in range(2)
        )
        samples = np.concatenate(
            [pause_before, case.get_samples(word.start, word.end), pause_after]
        )
        end = _SINGLE_WORD_PAUSE_SECONDS + word.end - word.start
        words = [Interval(_SINGLE_WORD_PAUSE_SECONDS, end, word.label)]
        single_words.append(Case(samples, words, speaker=case.speaker))
    return single_words
