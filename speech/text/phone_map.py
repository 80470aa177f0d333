"""Map the phones of any language to a model's: by articulatory features, or by a user's file.

    map_phone("ʂ", english_inventory)    ("SH",)
    map_phone("aɪ", english_inventory)   ("AY",)
    map_phone("ⁿd", english_inventory)   ("N", "D")

A phone consists of one or more *sounds*, each an IPA letter with its diacritics. The features of a
sound, such as voicing and place, are from PanPhon (Mortensen et al., COLING 2016). The distance of
two sounds is the weighted sum of the differences of their features.
"""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speech.errors import AlignmentError, import_extra
from speech.files import read_text
from speech.text import ipa
from speech.text.dictionary import Pronunciation
from speech.text.inventory import IPA, Inventory
from speech.text.phone_sets import NOISE, find_phones_for_label, spell_english_phone, uses_arpabet

PHONE_MAP_NAME = "phone_map.txt"

PhoneMap = Mapping[str, Pronunciation]  # The model's phones for each of the user's.

# The weights that PanPhon gives its features.
_FEATURE_WEIGHTS = {
    "syl": 1.0, "son": 1.0, "cons": 1.0, "cont": 0.5, "delrel": 0.25, "lat": 0.25, "nas": 0.25,
    "strid": 0.125, "voi": 0.125, "sg": 0.125, "cg": 0.125, "ant": 0.25, "cor": 0.25,
    "distr": 0.125, "lab": 0.25, "hi": 0.25, "lo": 0.25, "back": 0.25, "round": 0.25,
    "velaric": 0.25, "tense": 0.25, "long": 0.125,
}  # fmt: skip
# Some letters have equal features, as r and ɾ do. This small distance between any two decides then.
_OTHER_LETTER_DISTANCE = 0.01
# What each further phone of the model adds to the distance, so that ai is one phone and not two.
_EXTRA_PHONE_DISTANCE = 0.75
# An English model's phones also stand for these. Features alone would choose phones that sound
# different, such as L for r. The frequent ones were checked on the benchmark's dev languages.
_ENGLISH_SUBSTITUTES = {
    "e": "EY", "o": "OW", "ɐ": "AH", "ɜ": "AH", "ɒ": "AA", "ø": "UH",
    "au": "AW", "ou": "OW", "oi": "OY",
    "r": "R", "ʀ": "R", "ʁ": "R", "ɻ": "R", "ɾ": "T", "ʔ": "HH", "x": "HH", "χ": "HH", "ʕ": "HH",
    "ɣ": "G", "ʋ": "V", "ɲ": "N Y", "ts": "T S", "dz": "D Z",
}  # fmt: skip
# PanPhon lacks these letters, so they get the features of the most similar one.
_SIMILAR_LETTERS = str.maketrans("ʜʢʡⱱ", "ħʕʔʋ")
_FIELD = re.compile(r'[^\s,;"]+')  # A spreadsheet may write commas, semicolons and quotes.
_MAX_SOUNDS_IN_PHONE = 8  # The search for the nearest phones would be slow with very many.
_CACHED_PHONE_COUNT = 4096
_MAX_PHONES_IN_MESSAGE = 8


class _Candidate(NamedTuple):
    """Some sounds, and the model's phone or phones for them."""

    sounds: tuple[str, ...]
    phones: Pronunciation


def map_phone(phone: str, inventory: Inventory, phone_map: PhoneMap | None = None) -> Pronunciation:
    """Return the model's phones for a phone of another language, from the first of three sources.

    They are the user's `phone_map`, the model's class for that same phone, and its nearest phones.
    The last needs a phone in IPA, and a model in IPA or ARPAbet. The result is otherwise ().
    """
    forms = (phone, ipa.remove_stress(phone), ipa.remove_prosody(phone))
    if phone_map:
        # A line also applies to another way to write its phone, such as one without a tie bar.
        synonyms = [listed for listed in phone_map if _is_same_toneless_phone(listed, phone)]
        for form in (*forms, *synonyms):
            if form in phone_map:
                return phone_map[form]
    if not uses_arpabet(inventory):  # ARPAbet's `y` and `q` are not those of IPA.
        for form in forms:
            if inventory.index(form) is not None:
                return (form,)

    if not ipa.is_ipa(phone) or len(ipa.list_sounds(phone)) > _MAX_SOUNDS_IN_PHONE:
        return ()
    _, nearest_phones = _find_nearest(ipa.list_sounds(phone), _list_candidates(inventory))
    return nearest_phones


def _is_same_toneless_phone(listed_phone: str, phone: str) -> bool:
    """Return whether a phone map's phone has no tone, and has the sounds of `phone`."""
    if not ipa.is_ipa(listed_phone) or not ipa.is_ipa(phone):
        return False
    has_tone = listed_phone != ipa.remove_prosody(listed_phone)
    return not has_tone and ipa.list_sounds(listed_phone) == ipa.list_sounds(phone)


def _list_candidates(inventory: Inventory) -> tuple[_Candidate, ...]:
    """Return each of a model's speech phones that is in IPA, and any English substitutes."""
    phones_by_symbol: dict[str, Pronunciation] = {}
    for phone, is_silent in zip(inventory.phones, inventory.is_silent, strict=True):
        if not is_silent and phone != NOISE:
            phones_by_symbol.setdefault(inventory.fold(phone, IPA) or phone, (phone,))
    if uses_arpabet(inventory):
        for symbol, substitute in _ENGLISH_SUBSTITUTES.items():
            phones = tuple(
                spell_english_phone(each, inventory) or "" for each in substitute.split()
            )
            if all(phones):
                phones_by_symbol.setdefault(symbol, phones)
    return tuple(
        _Candidate(ipa.list_sounds(symbol), phones)
        for symbol, phones in phones_by_symbol.items()
        if ipa.is_ipa(symbol)
    )


@functools.lru_cache(_CACHED_PHONE_COUNT)
def _find_nearest(
    sounds: tuple[str, ...], candidates: tuple[_Candidate, ...]
) -> tuple[float, Pronunciation]:
    """Return the lowest distance with its phones, over all ways to divide the sounds among them."""
    choices = [(_measure_distance(sounds, each.sounds), each.phones) for each in candidates]
    for split in range(1, len(sounds)):
        first_distance, first_phones = _find_nearest(sounds[:split], candidates)
        last_distance, last_phones = _find_nearest(sounds[split:], candidates)
        distance = first_distance + last_distance + _EXTRA_PHONE_DISTANCE
        choices.append((distance, first_phones + last_phones))
    return min(choices, default=(math.inf, ()))


def _measure_distance(sounds: Sequence[str], other_sounds: Sequence[str]) -> float:
    """Return the distance of two phones. The one with fewer sounds holds its last sound longer."""
    weights = np.array(list(_FEATURE_WEIGHTS.values()))
    distance = 0.0
    for index in range(max(len(sounds), len(other_sounds))):
        sound = sounds[min(index, len(sounds) - 1)]
        other_sound = other_sounds[min(index, len(other_sounds) - 1)]
        distance += float(weights @ np.abs(_get_features(sound) - _get_features(other_sound)))
        if sound[0] != other_sound[0]:
            distance += _OTHER_LETTER_DISTANCE
    return distance


@functools.cache
def _get_features(sound: str) -> np.ndarray:
    """Return a sound's features, each -1, 0 or 1. A diacritic that PanPhon lacks is ignored."""
    table = _load_feature_table()
    known_part = sound[0].translate(_SIMILAR_LETTERS)
    for diacritic in sound[1:]:
        if table.seg_known(known_part + diacritic):
            known_part += diacritic
    features = table.fts(known_part)
    return np.array([features[name] for name in _FEATURE_WEIGHTS])


@functools.cache
def _load_feature_table() -> Any:
    return import_extra("panphon", "languages", "Matching a phone to the model's").FeatureTable()


def merge_tones(phone_map: PhoneMap) -> PhoneMap:
    """Return a phone map with one entry for a phone whose tones all have the same model phones."""
    merged: dict[str, Pronunciation] = {}
    for phone, model_phones in sorted(phone_map.items()):
        toneless_phone = ipa.remove_prosody(phone)
        usual_phones = merged.setdefault(
            toneless_phone, phone_map.get(toneless_phone, model_phones)
        )
        if model_phones != usual_phones:
            merged[phone] = model_phones
    return merged


def read_phone_map(path: Path, inventory: Inventory) -> PhoneMap:
    """Read a file with a line for each phone: the user's phone, and then the model's phones."""
    phone_map: dict[str, Pronunciation] = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        fields = _FIELD.findall(unicodedata.normalize("NFC", line).partition("#")[0])
        if not fields:
            continue
        phone, *labels = fields
        place = f"{path}:{line_number}"
        if not labels:
            raise AlignmentError(
                f"{place}: {phone!r} is alone. Write your phone, a space, and the model's phone or "
                "phones, as in 'ts T S'."
            )
        model_phones = tuple(_find_model_phone(label, inventory, place) for label in labels)
        if phone_map.setdefault(ipa.remove_stress(phone), model_phones) != model_phones:
            raise AlignmentError(f"{place}: an earlier line maps {phone!r} too. Remove one.")
    return phone_map


def _find_model_phone(label: str, inventory: Inventory, place: str) -> str:
    """Return the phone that a phone map names by its label or its IPA symbol."""
    for phone in find_phones_for_label(label, inventory):
        if inventory.index(phone) is not None:
            return phone
    examples = " ".join(inventory.phones[:_MAX_PHONES_IN_MESSAGE])
    raise AlignmentError(
        f"{place}: the model has no phone {label!r}. Use the model's phones, such as {examples}."
    )
