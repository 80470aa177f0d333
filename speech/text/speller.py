"""Write a lexicon's pronunciations in the phones of one model.

The lexicon's phones are the dictionary's, such as `AA1`. A model may write that as `aa` or `ɑ`.
For the phones of another language, phone_map.py chooses the model's.
"""

import itertools
from collections.abc import Sequence

from speech.errors import AlignmentError, format_list, setting
from speech.text import dictionary, ipa
from speech.text.arpabet import CMUDICT_PHONES
from speech.text.dictionary import Pronunciation
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_map import map_phone
from speech.text.phone_sets import NOISE, SILENCE, spell_english_phone

_MIN_ENGLISH_PHONE_SHARE = 0.9  # A model with fewer of CMUdict's phones is for another language.
_MAX_PHONES_IN_MESSAGE = 6


class ModelPhone(str):
    """A phone as a model spells it, such as `aa`.

    Attributes:
        dictionary_phone: The dictionary's spelling, such as `AA1`. Alignment takes the stress from
            it, and for another language also the label.
        continues: Whether it stands for a later part of that phone, as the S in T S does for ts.
    """

    dictionary_phone: str
    continues: bool


class PhoneSpeller:
    """Writes a lexicon's pronunciations with the phone symbols of one model's inventory."""

    def __init__(self, lexicon: Lexicon, inventory: Inventory) -> None:
        self._lexicon = lexicon
        self._inventory = inventory
        self._spelling_by_phone: dict[str, Pronunciation] = {}

    def spell(self, pronunciations: Sequence[Pronunciation]) -> list[Pronunciation]:
        """Return the distinct pronunciations in the model's phones.

        A pronunciation is left out if the model lacks one of its phones.
        """
        spelt_pronunciations = []
        for phones in pronunciations:
            spellings = [self._spell_phone(phone) for phone in phones]
            if all(spellings):
                spelt_pronunciations.append(tuple(itertools.chain(*spellings)))
        return list(dict.fromkeys(spelt_pronunciations))

    def spell_word(self, word: str, pronunciations: Sequence[Pronunciation]) -> list[Pronunciation]:
        """Do as `spell` does, but raise AlignmentError if none of the pronunciations is left."""
        spelt_pronunciations = self.spell(pronunciations)
        if spelt_pronunciations:
            return spelt_pronunciations
        phones = pronunciations[0]
        phone = self._find_missing_phone(phones)
        line_number = self._find_line_with_phone(phone, word)
        place = "CMUdict" if self._lexicon.is_english else "the transcript"
        if phone in self._lexicon.phones:
            place = self._lexicon.name
        if line_number is not None:
            place += f":{line_number}"
        model_phones = " ".join(self._inventory.phones[:_MAX_PHONES_IN_MESSAGE])
        if self._lexicon.maps_phones:
            advice = (
                f"Only phones in IPA are matched by themselves. Map it to the model's phones, such "
                f"as {model_phones}, with {setting('phone_map', 'FILE')}."
            )
        else:
            advice = (
                f"Give the word in the model's phones, such as {model_phones}, with "
                f"{setting('dictionary', 'FILE')}. For another language, give "
                f"{setting('language', 'CODE')}."
            )
        raise AlignmentError(
            f"{place}: the word '{word}' is {' '.join(phones)}, and the model has no phone "
            f"'{phone}'. {advice}"
        )

    def describe_unusable_entries(self) -> list[str]:
        """Return at most one warning, for the user's entries that the model cannot spell."""
        lexicon = self._lexicon
        missing_phones = {phone for phone in lexicon.phones if not self._spell_phone(phone)}
        descriptions = []
        for word, pronunciations in lexicon.user_entries.items():
            for phones in pronunciations:
                if not missing_phones.isdisjoint(phones):
                    line_number = lexicon.find_line_number(word, phones)
                    line = f" in line {line_number}" if line_number else ""
                    descriptions.append(f"'{self._find_missing_phone(phones)}' of '{word}'{line}")
        if not descriptions:
            return []
        listing = format_list(descriptions)
        return [f"the model lacks these phones, so their entries cannot be used: {listing}"]

    def describe_signs_of_other_language(self) -> list[str]:
        """Return at most one notice, if English is assumed although something speaks against it."""
        lexicon = self._lexicon
        if lexicon.language or not lexicon.is_english:
            return []
        advice = (
            f"For another language, give {setting('language', 'CODE')} or "
            f"{setting('language', 'ipa')}. For English, {setting('language', 'en')} ends this "
            "notice."
        )
        if lexicon.replaced_phones:
            changes = [f"{old} by {new}" for old, new in lexicon.replaced_phones.items()]
            listing = format_list(changes)
            return [f"{lexicon.name} is taken as English, which replaces {listing}. {advice}"]
        english_phone_count = sum(bool(self._spell_phone(phone)) for phone in CMUDICT_PHONES)
        if english_phone_count < _MIN_ENGLISH_PHONE_SHARE * len(CMUDICT_PHONES):
            return [f"Words are pronounced as English, but the model's phones are not. {advice}"]
        return []

    def _find_missing_phone(self, phones: Pronunciation) -> str:
        """Return the phone to correct in a pronunciation that the model cannot spell.

        One foreign phone keeps a whole entry from being converted from IPA, so it comes first.
        """
        missing_phones = [phone for phone in phones if not self._spell_phone(phone)]
        foreign_phones = [
            phone for phone in missing_phones if not dictionary.is_english_phone(phone)
        ]
        return (foreign_phones or missing_phones)[0]

    def _find_line_with_phone(self, phone: str, word: str) -> int | None:
        """Return a line of the user's file with this phone, if possible that of the word.

        The phone may come from another entry, as that of "cat" in "cat's" or of "two" in "2".
        """
        entries = self._lexicon.user_entries
        for entry_word in (word, *entries):
            for phones in entries.get(entry_word, []):
                if phone in phones:
                    return self._lexicon.find_line_number(entry_word, phones)
        return None

    def _spell_phone(self, phone: str) -> Pronunciation:
        """Return the model's phones for one of the lexicon's, or () if it has none."""
        if phone not in self._spelling_by_phone:
            user_phone = self._apply_learnt_spelling(phone)
            spelling = [ModelPhone(symbol) for symbol in self._choose_symbols(user_phone)]
            for index, model_phone in enumerate(spelling):
                model_phone.dictionary_phone = user_phone
                model_phone.continues = index > 0
            self._spelling_by_phone[phone] = tuple(spelling)
        return self._spelling_by_phone[phone]

    def _apply_learnt_spelling(self, phone: str) -> str:
        """Return a phone of the model's language as the user wrote it in her corrections."""
        spellings = self._inventory.transcription.spellings
        if not spellings or self._lexicon.language != self._inventory.language:
            return phone
        bare_phone = ipa.remove_prosody(phone)
        spelling = spellings.get(bare_phone, bare_phone)
        return phone.replace(bare_phone, spelling)  # Its stress stays.

    def _choose_symbols(self, phone: str) -> Pronunciation:
        inventory = self._inventory
        if phone in (NOISE, SILENCE):  # A model that lacks the label uses its own silence.
            return (phone if phone in inventory.phones else inventory.pauses[0],)
        if self._lexicon.maps_phones:
            return map_phone(phone, inventory, self._lexicon.user_phone_map)
        spelling = spell_english_phone(phone, inventory) if self._lexicon.is_english else None
        if spelling:
            return (spelling,)
        return (phone,) if inventory.index(phone) is not None else ()
