"""Vowels, their stress, and the syllables around them, in ARPAbet or IPA."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from speech.text.arpabet import SCHWAS, arpabet_to_ipa, is_arpabet, remove_stress
from speech.text.phone_sets import NOISE, SILENCE

Onsets = Collection[tuple[str, ...]]

IPA_STRESS_MARKS = {"ˈ": 1, "ˌ": 2}
_VOWELS = "aeiouyæɑɒɐəɘɚɛɜɝɞɤɨɪɯɵøœɶɔʉʊʌʏᵻ"  # noqa: RUF001
_SYLLABIC, _NON_SYLLABIC = {"\u0329", "\u030d"}, "\u032f"
_RAREST_ONSET = 1 / 2000  # Of all words. Rarer ones come from foreign names, as in "Tsang".


@functools.cache
def is_nucleus(phone: str) -> bool:
    """A vowel, or a syllabic consonant. In lower case, y is IPA's vowel."""
    in_ipa = arpabet_to_ipa(phone) if is_arpabet(phone) and phone != "y" else phone
    letters = unicodedata.normalize("NFD", in_ipa.lstrip("".join(IPA_STRESS_MARKS)).lower())
    is_vowel = letters.startswith(tuple(_VOWELS)) and letters[1:2] != _NON_SYLLABIC
    return is_vowel or not _SYLLABIC.isdisjoint(letters)


def get_stress(phone: str) -> int | None:
    """As a dictionary writes it on a vowel: 1 is primary, 2 secondary and 0 none."""
    if not is_nucleus(phone):
        return None
    return int(phone[-1]) if phone != remove_stress(phone) else IPA_STRESS_MARKS.get(phone[0])


def add_stress_mark(label: str, stress: int | None, in_ipa: bool) -> str:
    if in_ipa:
        mark = next((mark for mark, own in IPA_STRESS_MARKS.items() if own == stress), "")
        weak = (
            {arpabet_to_ipa(remove_stress(own)): arpabet_to_ipa(own) for own in SCHWAS}
            if stress == 0
            else {}
        )
        return label if label[0] in IPA_STRESS_MARKS else mark + weak.get(label, label)
    if label in SCHWAS.values():
        return next(weak for weak, schwa in SCHWAS.items() if schwa == label)
    return label if stress is None or get_stress(label) is not None else f"{label}{stress}"


def learn_onsets(pronunciations: Iterable[Sequence[str]]) -> Onsets:
    """The consonants that a dictionary's words begin with."""
    counts = Counter(
        tuple(itertools.takewhile(lambda phone: not is_nucleus(phone), phones))
        for phones in pronunciations
        if not {NOISE, SILENCE} & {*phones}
    )
    least = _RAREST_ONSET * counts.total()
    return {_bare(onset) for onset, count in counts.items() if count >= least}


def find_syllable_starts(phones: Sequence[str], nuclei: Sequence[int], onsets: Onsets) -> list[int]:
    """Each syllable of a word takes as many of the consonants before it as can begin a word."""
    return [0] + [
        next((at for at in range(before + 1, own) if _bare(phones[at:own]) in onsets), own)
        for before, own in itertools.pairwise(nuclei)
    ]


def _bare(phones: Sequence[str]) -> tuple[str, ...]:
    return tuple(phone.lstrip("".join(IPA_STRESS_MARKS)) for phone in phones)
