"""Inventories other than TIMIT's, and writing one set's phones as another has them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from speech.errors import CorpusError
from speech.files import read_text
from speech.text.arpabet import is_arpabet, to_ipa, unstressed
from speech.text.inventory import IPA, Inventory

SILENCE, NOISE = "sil", "spn"
MAX_PHONES = 300  # The decoders' tables grow with the cube of this.

_SILENCES = frozenset({"", "sil", "sp", "pau", "h#", "<sil>", "<eps>", "<p:>", "!sil"})


def canonical(label: str) -> str:
    """Composed and decomposed Unicode are one phone, and all tools' silences are one."""
    label = unicodedata.normalize("NFC", label.strip())
    return SILENCE if label.lower() in _SILENCES else NOISE if label.lower() == NOISE else label


def own_inventory(phones: Iterable[str]) -> Inventory:
    listed = tuple(sorted({*phones, SILENCE}))
    if len(listed) > MAX_PHONES:
        raise CorpusError(
            f"There are {len(listed):,} different phones, such as {' '.join(listed[-5:])}, and "
            f"the limit is {MAX_PHONES}. If they are words, give them as transcripts without times."
        )
    folds: dict[str, dict[str, str | None]] = {IPA: {}}
    if _all_arpabet(listed):
        folds[IPA] = {phone: to_ipa(phone) for phone in listed}
    return Inventory(listed, (SILENCE,), folds=folds)


def _all_arpabet(phones: Iterable[str]) -> bool:
    return all(is_arpabet(phone) or phone in (SILENCE, NOISE, "cl", "vcl") for phone in phones)


def uses_arpabet(inventory: Inventory) -> bool:
    return _all_arpabet(inventory.phones)


def english_spelling(phone: str, inventory: Inventory) -> str | None:
    """An ARPAbet phone in the inventory's own case and stress, or in IPA. None if it has none."""
    if uses_arpabet(inventory):
        forms = (
            case(form) for form in (phone, unstressed(phone)) for case in (str.lower, str.upper)
        )
        spellings = [phone, *forms]
    else:
        spellings = [canonical(to_ipa(phone)), canonical(to_ipa(unstressed(phone)))]
    known = inventory.folds.get(inventory.name, {}).keys() | inventory.transcription.variants.keys()
    return next((s for s in spellings if s in known or inventory.index(s) is not None), None)


def read_phone_list(path: Path) -> list[str]:
    """Phones apart by white space. Of a symbol table, whose lines end in a number, the symbols."""
    rows = [line.split() for line in read_text(path).splitlines() if line.strip()]
    if all(len(row) == 2 and row[1].isdigit() for row in rows):
        rows = [row[:1] for row in rows if not re.fullmatch(r"#\d+", row[0])]
    if not rows:
        raise CorpusError(f"{path}: holds no phones. Write one on each line.")
    return [canonical(phone) for row in rows for phone in row]
