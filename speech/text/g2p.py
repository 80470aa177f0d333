"""What libraries know of English: CMUdict, how numbers are read, and how a new word may sound."""

import ctypes
import functools
import os
import re
import threading
from collections.abc import Iterator, Mapping

from speech.errors import SpeechError, import_extra
from speech.text.arpabet import from_ipa
from speech.text.dictionary import Pronunciation

_NUMBER = re.compile(r"([$£€]?)(\d{1,3}(?:,\d{3})+|\d{1,15})(\.\d{1,15})?(st|nd|rd|th|'?s|%)?")
_NO_SOUND_OUTPUT, _UTF8, _IPA_APART = 2, 1, 2 | ord("_") << 8  # eSpeak's flags
_ESPEAK_LOCK = threading.Lock()  # Its state is the whole process's.
_CURRENCIES = {"$": "USD", "£": "GBP", "€": "EUR"}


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


def readings(token: str) -> list[list[str]]:
    """The words of each way to say a number, year, ordinal or sum of money, likeliest first."""
    if not (parts := _NUMBER.fullmatch(token)) or len(parts[2]) > 20:
        return []
    say = import_extra("num2words", "align", f"Reading the number {token}").num2words
    sign, digits, fraction, ending = (part or "" for part in parts.groups())
    number = digits.replace(",", "") + fraction
    if sign:
        whole = say(float(number), to="currency", currency=_CURRENCIES[sign])
        whole = re.sub(r", zero \w+$| sterling|^zero \w+, ", "", whole)
        ways = [whole, re.sub(r"(?<=[rsod]), ", " and ", whole) if fraction else whole]
    elif ending in ("st", "nd", "rd", "th") and not fraction:
        ways = [say(int(number), to="ordinal")]
    elif fraction:
        ways = [" ".join([say(int(number.partition(".")[0])), "point", *map(say, fraction[1:])])]
    else:
        ways = [say(int(number)), " ".join(map(say, number))][:: -1 if number[0] == "0" else 1]
        if len(digits) == 4 and 1100 <= int(number) < 2100:
            ways.insert(0, say(int(number), to="year"))
    if ending in ("s", "'s"):  # the 1980s
        ways = [re.sub("ys$", "ies", f"{way}s") for way in ways]
    ways = [f"{way} percent" if ending == "%" else way for way in ways]
    # Americans leave out the "and" of "a hundred and five".
    ways = [form for way in ways for form in (re.sub(r"(?<=[dn]) and\b", "", way), way)]
    return [re.findall(r"[a-z]+", way) for way in dict.fromkeys(ways)]


@functools.cache
def _espeak() -> ctypes.CDLL:
    """Its Python wrapper would load a temporary copy, which a killed process leaves behind."""
    files = import_extra(
        "espeakng_loader", "align", "Guessing a word that is not in the dictionary"
    )
    espeak = ctypes.CDLL(files.get_library_path())
    espeak.espeak_Initialize(_NO_SOUND_OUTPUT, 0, os.fsencode(files.get_data_path()), 0)
    espeak.espeak_SetVoiceByName(b"en-us")
    espeak.espeak_TextToPhonemes.restype = ctypes.c_char_p
    return espeak


def guess(word: str) -> Pronunciation:
    """By eSpeak NG's rules, which also expand abbreviations. Empty if it makes no sound of it."""
    text, symbols = word.encode(errors="ignore"), ""
    rest = ctypes.c_char_p(text)
    with _ESPEAK_LOCK:
        while rest.value is not None:  # Each call takes one clause.
            clause = _espeak().espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, _IPA_APART)
            symbols += f" {(clause or b'').decode()}"
    return from_ipa(re.sub(r"\([a-z-]+\)", "", symbols))  # It notes a switch of language so.
