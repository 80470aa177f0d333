"""Find the stress and the syllables of a pronunciation, which may be in ARPAbet or in IPA.

A syllable has one nucleus, which is a vowel or a syllabic consonant. The consonants before the
nucleus are its onset. Words are divided by the maximal onset principle: of the consonants between
two nuclei, the second syllable takes as many as can begin a word. So "extra" is EH K . S T R AH,
because words begin with S T R but not with K S T R. The possible onsets are learnt from the
dictionary. A language that the user has named gets the `CommonOnsets` instead.

Stress is a number, as in CMUdict: 1 for primary stress, 2 for secondary and 0 for none.
"""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable, Sequence

from speech.text import ipa
from speech.text.arpabet import SCHWA_BY_UNSTRESSED_VOWEL, arpabet_to_ipa, is_arpabet, remove_stress
from speech.text.phone_sets import NOISE, SILENCE

Onsets = Container[tuple[str, ...]]  # The consonant sequences with which a syllable may begin.

_IPA_MARK_BY_STRESS = {stress: mark for mark, stress in ipa.STRESS_BY_MARK.items()}
_NON_SYLLABIC_MARK = "\N{COMBINING INVERTED BREVE BELOW}"
_NASALS = "mɱnɳɲŋɴ"
_LIQUIDS_AND_GLIDES = "lɫɭʎʟrɾɽɹɻʀʁɺjwɥʋɰ"

# The IPA symbols of AH and ER when they have no stress: ə for ʌ, and ɚ for ɝ.
_REDUCED_IPA_VOWELS = {
    arpabet_to_ipa(remove_stress(vowel)): arpabet_to_ipa(vowel)
    for vowel in SCHWA_BY_UNSTRESSED_VOWEL
}
_CMUDICT_VOWEL_BY_SCHWA = {
    schwa: vowel for vowel, schwa in SCHWA_BY_UNSTRESSED_VOWEL.items()
}  # AX is AH0.

# An onset counts if at least this share of a dictionary's pronunciations begin with it. Rarer ones
# come from foreign names, as the T S of "Tsang" does.
_MIN_ONSET_SHARE = 1 / 2000


@functools.cache
def is_nucleus(phone: str) -> bool:
    """Return whether a phone is a vowel or a syllabic consonant.

    A lower-case y is taken as the IPA vowel, and not as the ARPAbet consonant.
    """
    ipa_phone = arpabet_to_ipa(phone) if is_arpabet(phone) and phone != "y" else phone
    # Decomposition (NFD) puts each diacritic after its letter, as a character of its own.
    characters = unicodedata.normalize("NFD", remove_ipa_stress(ipa_phone).lower())
    is_vowel = characters.startswith(tuple(ipa.VOWELS)) and characters[1:2] != _NON_SYLLABIC_MARK
    return is_vowel or not set(characters).isdisjoint(ipa.SYLLABIC_MARKS)


def get_stress(phone: str) -> int | None:
    """Return the stress that a nucleus shows by a digit or an IPA mark, or else None."""
    if not is_nucleus(phone):
        return None
    if phone != remove_stress(phone):
        return int(phone[-1])
    return ipa.STRESS_BY_MARK.get(phone[0])


def add_stress_mark(label: str, stress: int | None, in_ipa: bool) -> str:
    """Return a label with its stress written in it, unless it shows a stress already.

    IPA puts a mark before the label, and writes unstressed ʌ and ɝ as ə and ɚ. ARPAbet puts a digit
    after it, and writes AX and AXR as CMUdict does: AH0 and ER0.
    """
    if in_ipa:
        if label[0] in ipa.STRESS_BY_MARK or stress is None:
            return label
        if stress == 0:
            return _REDUCED_IPA_VOWELS.get(label, label)
        return _IPA_MARK_BY_STRESS.get(stress, "") + label
    if label in _CMUDICT_VOWEL_BY_SCHWA:
        return _CMUDICT_VOWEL_BY_SCHWA[label]
    if stress is None or get_stress(label) is not None:
        return label
    return f"{label}{stress}"


def learn_onsets(pronunciations: Iterable[Sequence[str]]) -> Onsets:
    """Return the consonant sequences with which a dictionary's words commonly begin."""
    count_by_onset: Counter[tuple[str, ...]] = Counter()
    for phones in pronunciations:
        if NOISE not in phones and SILENCE not in phones:
            onset = itertools.takewhile(lambda phone: not is_nucleus(phone), phones)
            count_by_onset[tuple(onset)] += 1
    min_count = _MIN_ONSET_SHARE * count_by_onset.total()
    return {
        tuple(map(remove_ipa_stress, onset))
        for onset, count in count_by_onset.items()
        if count >= min_count
    }


class CommonOnsets:
    """The onsets that most languages allow, for phones in IPA.

    They are any one consonant, and an obstruent before a liquid or a glide, as in "pr" and "kw".
    """

    def __contains__(self, onset: object) -> bool:
        assert isinstance(onset, tuple)
        if len(onset) != 2:
            return len(onset) < 2
        first, second = (phone[0] for phone in onset)
        return first not in _NASALS + _LIQUIDS_AND_GLIDES and second in _LIQUIDS_AND_GLIDES


def find_syllable_starts(phones: Sequence[str], nuclei: Sequence[int], onsets: Onsets) -> list[int]:
    """Return the index in `phones` at which each syllable of a word starts.

    `nuclei` are the indices of the word's nuclei. A word without any is one syllable. A break that
    the user has marked, as `ipa.split_phones` keeps it, comes before any rule.
    """
    unmarked_phones = tuple(map(remove_ipa_stress, phones))
    starts = [0]
    for previous_nucleus, nucleus in itertools.pairwise(nuclei):
        between = range(previous_nucleus + 1, nucleus + 1)
        marked_starts = [index for index in between if phones[index][0] == ipa.SYLLABLE_BREAK]
        if marked_starts:
            starts.append(marked_starts[-1])
            continue
        # Try all consonants between the two nuclei as the onset, and then one fewer each time.
        start = previous_nucleus + 1
        while start < nucleus and unmarked_phones[start:nucleus] not in onsets:
            start += 1
        starts.append(start)
    return starts


def remove_ipa_stress(phone: str) -> str:
    """Return a phone without the IPA stress mark before it, if it has one."""
    return phone.lstrip("".join(ipa.STRESS_BY_MARK))
