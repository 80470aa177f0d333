"""Reading a pronouncing dictionary: CMUdict's form, Montreal Forced Aligner's, or TIMIT's."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from speech.errors import AlignmentError, SpeechError, import_extra
from speech.files import read_text
from speech.text.arpabet import is_arpabet
from speech.text.phone_sets import normalise_phone

Pronunciation = tuple[str, ...]


class ModelPhone(str):
    """A phone in a model's spelling, which keeps the dictionary's own as `written`."""

    written: str


_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc`\u00b4", "'")
    | {"\u2010": "-", "\u2011": "-", "\u00ad": "", "\u200b": " "}
)
_COMMENT = re.compile(r"^\s*;.*|(^|\s)#.*")
_PROBABILITY = re.compile(r"\d*\.\d*(e[-+]?\d+)?|\d+e[-+]?\d+", re.IGNORECASE)


def normalise_typography(text: str) -> str:
    return (
        text
        if text.isascii() and "`" not in text
        else unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))
    )


def read_dictionary(path: Path) -> dict[str, list[Pronunciation]]:
    entries: dict[str, list[Pronunciation]] = defaultdict(list)
    problems = []
    for number, line in enumerate(read_text(path, max_bytes=64 << 20).splitlines(), 1):
        if not (fields := _COMMENT.sub("", line).split(None, 1)):
            continue
        word = re.sub(r"\(\d+\)$|(?<=.)~.*", "", normalise_typography(fields[0]).lower())
        phones = _phones_in(fields[1]) if fields[1:] else ()
        if re.search(r"[^\W\d][,;|]\w", word):
            problems.append(f"{path}:{number}: a space or a tab must follow the word")
        elif not phones:
            problems.append(f"{path}:{number}: no phones")
        elif phones not in entries[word]:
            entries[word].append(phones)
    if not entries and not problems:
        problems.append(f"{path}: holds no words")
    if problems:
        advice = "Each line needs a word and its phones, like 'timit T IH1 M IH0 T'."
        raise AlignmentError("\n".join([*problems[:10], advice]))
    return dict(entries)


def _phones_in(text: str) -> Pronunciation:
    """Probabilities come before the phones. X-SAMPA has vowels that are digits, 1 among them."""
    text = text.strip()
    fields = (text[1:-1] if len(text) > 2 and text[0] == text[-1] == "/" else text).split()
    in_columns = [len(column.split()) == 1 for column in text.split("\t")[:-1]]
    first = 0
    while first < len(fields) - 1:
        field, own_column = fields[first], in_columns[first : first + 1] == [True]
        is_whole = field in ("0", "1") and (own_column or all(map(is_arpabet, fields[first + 1 :])))
        if not (_PROBABILITY.fullmatch(field) or is_whole):
            break
        first += 1
    return tuple(map(normalise_phone, fields[first:]))


class _Entries(Mapping[str, list[list[str]]]):
    """A word's lines are split when it is asked for. Splitting them all would take a second."""

    def __init__(self, text: str) -> None:
        self._lines: dict[str, str] = {}
        for word, phones in re.findall(r"^([^ (]+)\S* ([^#\n]+)", text, re.MULTILINE):
            self._lines[word] = f"{self._lines.get(word, '')}{phones}\n"

    def __getitem__(self, word: str) -> list[list[str]]:
        return [line.split() for line in self._lines[word].splitlines()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._lines)

    def __len__(self) -> int:
        return len(self._lines)


@functools.cache
def cmudict() -> Mapping[str, list[list[str]]]:
    purpose = "Pronouncing words without a dictionary file"
    return _Entries(import_extra("cmudict", "align", purpose).dict_string())


@functools.cache
def has_cmudict() -> bool:
    try:
        return bool(cmudict())
    except SpeechError:
        return False
