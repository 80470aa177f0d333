"""Read pronunciation dictionaries: the user's file, and CMUdict.

The user's file may be in any phone set, and in the format of CMUdict, Montreal Forced Aligner or
TIMIT. A word with several pronunciations has a line for each.

    READ(2)  R EH1 D              # CMUdict numbers a word's further pronunciations.
    read  0.99  1e-05  ɹ iː d     # Montreal Forced Aligner has probabilities, which are ignored.
    read~v_past  /r eh1 d/        # TIMIT has a part of speech, and slashes.

lexicon.py looks words up in these dictionaries.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from speech.errors import AlignmentError, SpeechError, import_extra, require, setting
from speech.files import read_text
from speech.text.arpabet import ipa_to_arpabet, is_arpabet, remove_stress
from speech.text.ipa import STRESS_BY_MARK
from speech.text.phone_sets import NOISE, SILENCE, normalise_phone
from speech.text.syllables import is_nucleus

Pronunciation = tuple[str, ...]  # A sequence of phones.
Entries = Mapping[str, list[Pronunciation]]  # The pronunciations, by word in lower case.
# A dictionary from Python. A word has one pronunciation as a string, or a list of pronunciations,
# each of which is a string or a list of phones.
PronunciationMapping = Mapping[str, str | Sequence[str | Sequence[str]]]

_MAPPING_EXAMPLE = '{"read": ["R IY1 D", "R EH1 D"]}'
_MAX_FILE_BYTES = 64 * 1024 * 1024
_MAX_PROBLEMS_SHOWN = 10

_PLAIN_CHARACTERS = str.maketrans(
    {
        "\N{LEFT SINGLE QUOTATION MARK}": "'",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{MODIFIER LETTER APOSTROPHE}": "'",
        "\N{GRAVE ACCENT}": "'",
        "\N{ACUTE ACCENT}": "'",
        "\N{HYPHEN}": "-",
        "\N{NON-BREAKING HYPHEN}": "-",
        "\N{SOFT HYPHEN}": "",
        "\N{ZERO WIDTH SPACE}": " ",
    }
)
# A line that starts with ";" or "#", or the rest of a line from " #" on.
_COMMENT = re.compile(r"^\s*;.*|(^|\s)#.*")
_VARIANT_SUFFIX = re.compile(r"\(\d+\)$|(?<=.)~.*")  # The "(2)" or "~v_past" after a word.
_WRONG_SEPARATOR = re.compile(r"[^\W\d][,;|]\w")  # As in "read,R IY1 D".
_DECIMAL_NUMBER = re.compile(r"\d*\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+", re.IGNORECASE)
# As in "read(2) R IY1 D # a comment".
_CMUDICT_LINE = re.compile(r"^(?P<word>[^ (]+)\S* (?P<phones>[^#\n]+)", re.MULTILINE)


def normalise_typography(text: str) -> str:
    """Return `text` with plain apostrophes and hyphens, in Unicode's form NFKC.

    Transcripts and dictionaries both pass through this function, so that their words match.
    """
    if text.isascii() and "`" not in text:
        return text
    return unicodedata.normalize("NFKC", text.translate(_PLAIN_CHARACTERS))


@dataclass
class UserDictionary:
    """The user's entries. For a file, `line_numbers` has the line of each pronunciation."""

    entries: dict[str, list[Pronunciation]] = field(default_factory=dict)
    line_numbers: dict[str, list[int]] = field(default_factory=dict)

    def add(self, word: str, phones: Pronunciation, line_number: int | None = None) -> None:
        """Add a pronunciation, unless the word has it already."""
        if phones in self.entries.setdefault(word, []):
            return
        self.entries[word].append(phones)
        if line_number is not None:
            self.line_numbers.setdefault(word, []).append(line_number)


def read_dictionary(path: Path) -> UserDictionary:
    """Return the entries of a dictionary file. Raise AlignmentError if it has faulty lines."""
    dictionary = UserDictionary()
    problems = []
    lines = read_text(path, max_bytes=_MAX_FILE_BYTES).splitlines()
    for line_number, line in enumerate(lines, 1):
        fields = _COMMENT.sub("", line).split(maxsplit=1)
        if not fields:
            continue
        word = _normalise_word(fields[0])
        phones = _parse_phones(fields[1]) if len(fields) > 1 else ()
        if _WRONG_SEPARATOR.search(word):
            problems.append(f"{path}:{line_number}: a space or a tab must follow the word")
        elif not phones:
            problems.append(f"{path}:{line_number}: no phones")
        else:
            dictionary.add(word, phones, line_number)

    if not dictionary.entries and not problems:
        problems.append(f"{path}: holds no words")
    if problems:
        advice = "Each line needs a word and its phones, like 'timit T IH1 M IH0 T'."
        raise AlignmentError("\n".join([*problems[:_MAX_PROBLEMS_SHOWN], advice]))
    return dictionary


def parse_mapping(mapping: PronunciationMapping) -> UserDictionary:
    """Return the entries of a dictionary from Python. Raise ConfigError if one is faulty."""
    dictionary = UserDictionary()
    for word, value in mapping.items():
        pronunciations = _list_pronunciations(value)
        is_one_word = isinstance(word, str) and len(word.split()) == 1
        require(
            is_one_word and bool(pronunciations) and all(pronunciations),
            f"{setting('dictionary')} maps single words to their pronunciations, as in "
            f"{_MAPPING_EXAMPLE}. It cannot have {word!r}: {value!r}.",
        )
        # ["AH0", "EY1"] are two ways to say "a", but ["K", "AE1", "T"] is meant as one. So a list
        # of single phones is accepted only if all are vowels.
        single_phones = [item for item in value if isinstance(item, str) and len(item.split()) == 1]
        is_list_of_phones = not isinstance(value, str) and len(single_phones) == len(value) > 1
        require(
            not is_list_of_phones or all(is_nucleus(phone) for phone in single_phones),
            f"{setting('dictionary')} has {word!r}: {value!r}, which would be several "
            "pronunciations of one phone each. Write a pronunciation as one string, as in "
            f"{_MAPPING_EXAMPLE}.",
        )
        for phones in pronunciations:
            dictionary.add(_normalise_word(word.strip()), phones)
    return dictionary


def _list_pronunciations(value: object) -> list[Pronunciation]:
    """Return the pronunciations in a value of a PronunciationMapping, or [] for a wrong type."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, Sequence):
        return []
    pronunciations = []
    for item in items:
        parts = [item] if isinstance(item, str) else item
        if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
            return []
        pronunciations.append(tuple(normalise_phone(phone) for phone in " ".join(parts).split()))
    return pronunciations


def _normalise_word(text: str) -> str:
    return _VARIANT_SUFFIX.sub("", normalise_typography(text).lower())


def _parse_phones(text: str) -> Pronunciation:
    """Return the phones in the part of a line that follows the word."""
    text = text.strip()
    is_between_slashes = len(text) > 2 and text[0] == text[-1] == "/"
    fields = text[1:-1].split() if is_between_slashes else text.split()
    leading_columns = text.split("\t")[:-1]  # The tab-separated columns before the last.
    first_phone = 0
    while first_phone < len(fields) - 1 and _is_probability(fields, first_phone, leading_columns):
        first_phone += 1
    return tuple(normalise_phone(phone) for phone in fields[first_phone:])


def _is_probability(fields: list[str], index: int, leading_columns: list[str]) -> bool:
    """Return whether `fields[index]` is a probability, and not the first phone.

    X-SAMPA has vowels that are digits, such as 1. So a bare 0 or 1 is a probability only if it is
    alone in a tab-separated column, or if all the fields after it are ARPAbet.
    """
    if fields[index] not in ("0", "1"):
        return bool(_DECIMAL_NUMBER.fullmatch(fields[index]))
    is_alone_in_column = index < len(leading_columns) and len(leading_columns[index].split()) == 1
    return is_alone_in_column or all(is_arpabet(phone) for phone in fields[index + 1 :])


def collect_dictionary_phones(entries: Entries) -> set[str]:
    """Return every phone that occurs in the entries."""
    phones: set[str] = set()
    for pronunciations in entries.values():
        phones.update(*pronunciations)
    return phones


def is_english_phone(phone: str) -> bool:
    """Return whether a phone is ARPAbet, or IPA that `convert_to_arpabet` can convert."""
    return is_arpabet(phone) or phone in (NOISE, SILENCE) or _convert_phone(phone) is not None


def convert_to_arpabet(entries: Entries) -> Entries:
    """Return the entries with each pronunciation in English IPA as ARPAbet. The others stay.

    Some entries may be ARPAbet already, as when the user has added lines of guessed_words.dict.
    """
    phones = collect_dictionary_phones(entries)
    unchanged_phones = {NOISE, SILENCE}
    # A lower-case "b" may be IPA too.
    unchanged_phones.update(phone for phone in phones if phone.isupper() and is_arpabet(phone))
    arpabet_by_ipa = {}
    for phone in phones - unchanged_phones:
        arpabet_phones = _convert_phone(phone)
        if arpabet_phones is not None:
            arpabet_by_ipa[phone] = arpabet_phones
    if all(is_arpabet(phone) for phone in arpabet_by_ipa):  # It is ARPAbet in lower case.
        return entries

    marks_stress = any(phone[0] in STRESS_BY_MARK for phone in phones)
    convertible_phones = unchanged_phones.union(arpabet_by_ipa)

    def convert(ipa: Pronunciation) -> Pronunciation:
        if not convertible_phones.issuperset(ipa):
            return ipa
        return _convert_phones(ipa, arpabet_by_ipa, marks_stress)

    return {word: [convert(ipa) for ipa in entries[word]] for word in entries}


def _convert_phone(ipa_phone: str) -> Pronunciation | None:
    """Return the ARPAbet phones for one of English IPA, or None. A stress mark alone gives none."""
    return () if ipa_phone in STRESS_BY_MARK else ipa_to_arpabet(ipa_phone)


def _convert_phones(
    phones: Pronunciation, arpabet_by_ipa: Mapping[str, Pronunciation], marks_stress: bool
) -> Pronunciation:
    """Return one pronunciation in ARPAbet, or spoken noise if none of its phones is left.

    IPA may mark stress before the syllable, and ARPAbet marks it on the vowel. So if the dictionary
    `marks_stress`, each mark moves to the next vowel, and the other vowels are unstressed.
    """
    converted = []
    stress = 0
    for phone in phones:
        if phone not in arpabet_by_ipa:  # It is ARPAbet already, or silence or spoken noise.
            converted.append(phone)
            continue
        stress = STRESS_BY_MARK.get(phone[0], stress)
        for arpabet in arpabet_by_ipa[phone]:
            if marks_stress and is_nucleus(arpabet):
                converted.append(f"{remove_stress(arpabet)}{stress}")
                stress = 0
            else:
                converted.append(arpabet)
    return tuple(converted) or (NOISE,)


class _CMUdict(Mapping[str, list[Pronunciation]]):
    """CMUdict's entries. Splitting them all would take a second, so each is split on look-up."""

    def __init__(self, text: str) -> None:
        self._phone_text_by_word: dict[str, str] = {}  # A line for each pronunciation.
        for word, phones in _CMUDICT_LINE.findall(text):
            self._phone_text_by_word[word] = self._phone_text_by_word.get(word, "") + phones + "\n"

    def __getitem__(self, word: str) -> list[Pronunciation]:
        return [tuple(line.split()) for line in self._phone_text_by_word[word].splitlines()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._phone_text_by_word)

    def __len__(self) -> int:
        return len(self._phone_text_by_word)


@functools.cache
def load_cmudict() -> Entries:
    """Return CMUdict, the English dictionary. Raise SpeechError if it is not installed."""
    package = import_extra("cmudict", "align", "Pronouncing words without a dictionary file")
    return _CMUdict(package.dict_string())


@functools.cache
def has_cmudict() -> bool:
    """Return whether CMUdict is installed. It is in the optional extra `align`."""
    try:
        load_cmudict()
    except SpeechError:
        return False
    return True
