"""Build the inventory of any corpus but TIMIT, and match a user's labels to a model's phones.

One sound has many spellings. `AH0`, `ah`, `ax` and `ə` may all mean the same vowel, and every tool
has its own label for silence. Three functions bridge such differences:

- `normalise_phone` gives a label its standard form, whatever the model.
- `spell_english_phone` writes a phone of an English dictionary as a model's inventory does.
- `find_phones_for_label` finds a model's phones for a label in a user's phone transcript.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from speech.errors import AlignmentError, CorpusError, require
from speech.files import read_text
from speech.text.arpabet import (
    CMUDICT_PHONES,
    SCHWA_BY_UNSTRESSED_VOWEL,
    arpabet_to_ipa,
    ipa_to_arpabet,
    is_arpabet,
    remove_stress,
)
from speech.text.inventory import IPA, Fold, Inventory, Transcription, is_other_language

SILENCE = "sil"
NOISE = "spn"  # Spoken noise: speech whose phones are not known.
MAX_PHONES = 300  # A decoder's trigram table grows with the cube of the number of phones.

_SILENCE_LABELS = frozenset({"", "sil", "sp", "pau", "h#", "<sil>", "<eps>", "<p:>", "!sil"})
# Other aligners write these between words. A model that lacks them takes them as a pause.
_BETWEEN_WORD_LABELS = ("sp", NOISE)
# An ARPAbet inventory may also have these. cl and vcl are the closures among TIMIT's 48 phones.
_EXTRA_ARPABET_LABELS = (SILENCE, NOISE, "cl", "vcl")
_DISAMBIGUATION_SYMBOL = re.compile(r"#\d+")  # Kaldi's symbol tables list #0, #1 and so on.
_MAX_LABELS_IN_MESSAGE = 20
_EXCESS_PHONES_IN_MESSAGE = 5
_MODEL_PHONES_IN_MESSAGE = 8


def normalise_phone(label: str) -> str:
    """Return a label in composed Unicode (NFC), with one spelling for silence and one for noise."""
    label = unicodedata.normalize("NFC", label.strip())
    if label.lower() in _SILENCE_LABELS:
        return SILENCE
    if label.lower() == NOISE:
        return NOISE
    return label


# Building an inventory.


def read_phone_list(path: Path) -> list[str]:
    """Read phones that are separated by white space, or the phones of a Kaldi symbol table."""
    rows = [line.split() for line in read_text(path).splitlines() if line.strip()]
    is_symbol_table = all(len(row) == 2 and row[1].isdigit() for row in rows)
    if is_symbol_table:
        labels = [symbol for symbol, _ in rows if not _DISAMBIGUATION_SYMBOL.fullmatch(symbol)]
    else:
        labels = [label for row in rows for label in row]
    if not labels:
        raise CorpusError(f"{path}: holds no phones. Write one on each line.")
    return [normalise_phone(label) for label in labels]


def build_inventory(phones: Iterable[str], language: str | None = None) -> Inventory:
    """Return an inventory of these phones and silence, in sorted order.

    Its IPA fold converts the phones if they are all ARPAbet, and otherwise leaves them as they are.
    It keeps the code in `language`, unless that is English.
    """
    sorted_phones = tuple(sorted({*phones, SILENCE}))
    if len(sorted_phones) > MAX_PHONES:
        examples = " ".join(sorted_phones[-_EXCESS_PHONES_IN_MESSAGE:])
        raise CorpusError(
            f"There are {len(sorted_phones):,} different phones, such as {examples}, and "
            f"the limit is {MAX_PHONES}. If they are words, give them as transcripts without times."
        )
    ipa_fold: Fold = {}
    if _are_all_arpabet(sorted_phones):
        ipa_fold = {phone: arpabet_to_ipa(phone) for phone in sorted_phones}
    language = language if is_other_language(language) else None
    return Inventory(sorted_phones, pauses=(SILENCE,), folds={IPA: ipa_fold}, language=language)


def add_schwa(inventory: Inventory) -> Inventory:
    """Return an English inventory with the classes AX and AXR added, for unstressed AH and ER.

    They are scored as AH and ER, through a fold called "cmudict". In alignment, a dictionary's AH0
    is AX, its AH1 and AH2 are AH, and an AH without a stress digit may be either. The same holds
    for ER and AXR.
    """
    has_full_vowels = {"AH", "ER"} <= set(inventory.phones)
    require(has_full_vowels, "data.schwa needs English phones, such as AH and ER.")
    cmudict_fold: Fold = {}
    variants: dict[str, tuple[str, ...]] = {}
    for unstressed_vowel, schwa in SCHWA_BY_UNSTRESSED_VOWEL.items():
        full_vowel = remove_stress(unstressed_vowel)
        cmudict_fold[schwa] = full_vowel
        variants[unstressed_vowel] = (schwa,)
        variants[f"{full_vowel}1"] = (full_vowel,)
        variants[f"{full_vowel}2"] = (full_vowel,)
        variants[full_vowel] = (full_vowel, schwa)
    extended = build_inventory([*inventory.phones, *SCHWA_BY_UNSTRESSED_VOWEL.values()])
    return replace(
        extended,
        scored_as="cmudict",
        folds={**extended.folds, "cmudict": cmudict_fold},
        transcription=Transcription(variants),
    )


# Finding a model's phones for other spellings.


def uses_arpabet(inventory: Inventory) -> bool:
    """Return whether the inventory has only ARPAbet phones, or at least all of CMUdict's."""
    if _are_all_arpabet(inventory.phones):
        return True
    upper_case_phones = {phone.upper() for phone in inventory.phones}
    return upper_case_phones.issuperset(CMUDICT_PHONES)


def _are_all_arpabet(phones: Iterable[str]) -> bool:
    """Return whether each phone is ARPAbet, silence, noise or a closure."""
    return all(is_arpabet(phone) or phone in _EXTRA_ARPABET_LABELS for phone in phones)


def spell_english_phone(phone: str, inventory: Inventory) -> str | None:
    """Return an ARPAbet phone as the inventory spells it, or None if the inventory lacks it.

    The spelling may differ in case, or be IPA. It keeps the stress digit if the inventory tells
    stresses apart, in its phones or in its variants: AH0 is `ah0` for TIMIT, but AA1 is `aa`.
    """
    bare_phone = remove_stress(phone)
    if uses_arpabet(inventory):
        spellings = [phone, phone.lower(), phone.upper(), bare_phone.lower(), bare_phone.upper()]
    else:
        spellings = [normalise_phone(arpabet_to_ipa(form)) for form in (phone, bare_phone)]
    for spelling in spellings:
        if (
            inventory.index(spelling) is not None
            or spelling in inventory.folds.get(inventory.name, {})  # The fold may delete it.
            or spelling in inventory.transcription.variants
        ):
            return spelling
    return None


def match_labels_to_phones(labels: Sequence[str], inventory: Inventory) -> dict[str, list[str]]:
    """Return the phones that each label may stand for. Raise AlignmentError if one has none."""
    phones_by_label = {
        label: find_phones_for_label(label, inventory) for label in dict.fromkeys(labels)
    }
    unknown_labels = [label for label, phones in phones_by_label.items() if not phones]
    if unknown_labels:
        shown_labels = ", ".join(unknown_labels[:_MAX_LABELS_IN_MESSAGE])
        raise AlignmentError(
            f"these are not the model's phones: {shown_labels}. Use labels such as "
            f"{' '.join(inventory.phones[:_MODEL_PHONES_IN_MESSAGE])}, or align words instead."
        )
    return phones_by_label


def find_phones_for_label(label: str, inventory: Inventory) -> list[str]:
    """Return the phones that a user's label may stand for. There may be none.

    The label is looked for in the inventory and its folds, then among the IPA symbols of its
    phones, and then among all IPA symbols of English. A label that the inventory itself folds is
    returned unfolded, as `ux` is for TIMIT's 48 phones. `Inventory.index` gives its class, if any.
    """
    is_english = uses_arpabet(inventory)
    spellings = [unicodedata.normalize("NFC", label)]
    if is_english:
        spellings += [remove_stress(label.lower()), remove_stress(label.upper())]
    spellings.append(normalise_phone(label))
    for spelling in spellings:
        phones = _find_phones_for_spelling(spelling, inventory)
        if phones:
            return phones

    phones = _find_phones_with_ipa_symbol(normalise_phone(label), inventory)
    if phones or not is_english:
        return phones

    arpabet_phones = ipa_to_arpabet(label) or ()
    if len(arpabet_phones) == 1 and arpabet_phones[0] != label:
        return find_phones_for_label(arpabet_phones[0], inventory)
    return []


def _find_phones_for_spelling(spelling: str, inventory: Inventory) -> list[str]:
    """Return the phones for exactly this spelling, if the inventory or one of its folds has it."""
    is_deleted = inventory.fold(spelling, inventory.name) is None  # As q is in TIMIT's 48 phones.
    if inventory.index(spelling) is not None or is_deleted:
        return [spelling]

    if spelling in _BETWEEN_WORD_LABELS:
        has_inner_pause = len(inventory.pauses) > 1
        return [inventory.pauses[1] if has_inner_pause else inventory.pauses[0]]

    # A symbol of a smaller set stands for each phone that folds to it, as cl does for pcl and tcl.
    fold_names = [name for name in inventory.folds if name != IPA]
    phones = [
        phone
        for phone in inventory.phones
        if any(inventory.fold(phone, name) == spelling for name in fold_names)
    ]
    # Silence comes first, because callers look at the first phone to see if a label is a pause.
    return sorted(phones, key=lambda phone: phone != inventory.pauses[0])


def _find_phones_with_ipa_symbol(symbol: str, inventory: Inventory) -> list[str]:
    """Return the phones that the inventory's IPA fold writes as `symbol`."""
    return [
        phone
        for phone in inventory.phones
        if normalise_phone(inventory.fold(phone, IPA) or phone) == symbol
    ]
