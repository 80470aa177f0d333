"""Inventories other than TIMIT's, and writing one set's phones as another has them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from speech.errors import AlignmentError, CorpusError, require
from speech.files import read_text
from speech.text.arpabet import (
    CMUDICT_PHONES,
    SCHWAS,
    arpabet_to_ipa,
    ipa_to_arpabet,
    is_arpabet,
    remove_stress,
)
from speech.text.inventory import IPA, Inventory, Transcription

SILENCE, NOISE = "sil", "spn"
MAX_PHONES = 300  # The decoders' tables grow with the cube of this.

_SILENCES = frozenset({"", "sil", "sp", "pau", "h#", "<sil>", "<eps>", "<p:>", "!sil"})
_OTHER_TOOLS_PAUSES = ("sp", "spn")


def normalise_phone(label: str) -> str:
    """Composed and decomposed Unicode are one phone, and all tools' silences are one."""
    label = unicodedata.normalize("NFC", label.strip())
    return SILENCE if label.lower() in _SILENCES else NOISE if label.lower() == NOISE else label


def build_inventory(phones: Iterable[str]) -> Inventory:
    listed = tuple(sorted({*phones, SILENCE}))
    if len(listed) > MAX_PHONES:
        raise CorpusError(
            f"There are {len(listed):,} different phones, such as {' '.join(listed[-5:])}, and "
            f"the limit is {MAX_PHONES}. If they are words, give them as transcripts without times."
        )
    folds: dict[str, dict[str, str | None]] = {IPA: {}}
    if _all_arpabet(listed):
        folds[IPA] = {phone: arpabet_to_ipa(phone) for phone in listed}
    return Inventory(listed, (SILENCE,), folds=folds)


def add_schwa(inventory: Inventory) -> Inventory:
    """With AX and AXR. They are scored as AH and ER, and a vowel given without stress is either."""
    require(
        {"AH", "ER"} <= set(inventory.phones), "data.schwa needs English phones, such as AH and ER."
    )
    grown = build_inventory([*inventory.phones, *SCHWAS.values()])
    variants: dict[str, tuple[str, ...]] = {}
    merged: dict[str, str | None] = {}
    for weak, schwa in SCHWAS.items():
        merged[schwa] = full = remove_stress(weak)
        variants |= {weak: (schwa,), f"{full}1": (full,), f"{full}2": (full,), full: (full, schwa)}
    folds = {**grown.folds, "cmudict": merged}
    return replace(grown, scored_as="cmudict", folds=folds, transcription=Transcription(variants))


def _all_arpabet(phones: Iterable[str]) -> bool:
    return all(is_arpabet(phone) or phone in (SILENCE, NOISE, "cl", "vcl") for phone in phones)


def uses_arpabet(inventory: Inventory) -> bool:
    """Its phones are all ARPAbet, or they are CMUdict's with some of the user's own."""
    phones = inventory.phones
    return _all_arpabet(phones) or {*map(str.upper, phones)} >= {*CMUDICT_PHONES}


def spell_english_phone(phone: str, inventory: Inventory) -> str | None:
    """An ARPAbet phone in the inventory's own case and stress, or in IPA. None if it has none."""
    forms = phone, remove_stress(phone)
    if uses_arpabet(inventory):
        spellings = [phone, *(case(form) for form in forms for case in (str.lower, str.upper))]
    else:
        spellings = [normalise_phone(arpabet_to_ipa(form)) for form in forms]
    known = inventory.folds.get(inventory.name, {}).keys() | inventory.transcription.variants.keys()
    return next((s for s in spellings if s in known or inventory.index(s) is not None), None)


def read_phone_list(path: Path) -> list[str]:
    """Phones apart by white space. Of a symbol table, whose lines end in a number, the symbols."""
    rows = [line.split() for line in read_text(path).splitlines() if line.strip()]
    if all(len(row) == 2 and row[1].isdigit() for row in rows):
        rows = [row[:1] for row in rows if not re.fullmatch(r"#\d+", row[0])]
    if not rows:
        raise CorpusError(f"{path}: holds no phones. Write one on each line.")
    return [normalise_phone(phone) for row in rows for phone in row]


def match_labels_to_phones(labels: Sequence[str], inventory: Inventory) -> dict[str, list[str]]:
    """The phones that each label can stand for, if it is from the inventory or a fold of it."""
    known = {label: find_phones_for_label(label, inventory) for label in dict.fromkeys(labels)}
    if unknown := [label for label, phones in known.items() if not phones]:
        raise AlignmentError(
            f"these are not the model's phones: {', '.join(unknown[:20])}. Use labels such as "
            f"{' '.join(inventory.phones[:8])}, or align words instead."
        )
    return known


def find_phones_for_label(label: str, inventory: Inventory) -> list[str]:
    folds = [name for name in inventory.folds if name != IPA]
    names = [unicodedata.normalize("NFC", label)]
    if uses_arpabet(inventory):
        names += [remove_stress(label.lower()), remove_stress(label.upper())]
    for name in (*names, normalise_phone(label)):
        if inventory.index(name) is not None or inventory.fold(name, inventory.name) is None:
            return [name]
        if name in _OTHER_TOOLS_PAUSES:
            return [inventory.pauses[:2][-1]]
        if finer := [
            p for p in inventory.phones if any(inventory.fold(p, f) == name for f in folds)
        ]:
            return sorted(finer, key=lambda phone: phone != inventory.pauses[0])
    spelt = [
        p
        for p in inventory.phones
        if normalise_phone(inventory.fold(p, IPA) or p) == normalise_phone(label)
    ]
    if spelt or not uses_arpabet(inventory) or len(english := ipa_to_arpabet(label) or ()) != 1:
        return spelt
    return [] if english[0] == label else find_phones_for_label(english[0], inventory)
