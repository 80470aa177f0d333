"""Giving every utterance its reference phones, and the corpus its inventory."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError
from speech.files import expand_path
from speech.text.arpabet import CMUDICT_PHONES, SCHWAS, unstressed
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import (
    NOISE,
    SILENCE,
    canonical,
    english_spelling,
    own_inventory,
    read_phone_list,
    with_schwa,
)


class Phonetics:
    """`lexicon` is None for a corpus whose labels are all phones."""

    def __init__(self, utterances: Sequence[Utterance], reading: ReaderContext) -> None:
        settings, self._reading = reading.settings, reading
        self._listed = None
        if settings.phones:
            self._listed = own_inventory(read_phone_list(expand_path(settings.phones)))
        texts = [u.words for u in utterances if u.words is not None and not u.phones]
        # With a list of phones and no dictionary, transcripts may well be written in those phones.
        are_phones = self._listed and not settings.dictionary and _mostly_in(texts, self._listed)
        self.lexicon = None
        if texts and not are_phones:
            self.lexicon = Lexicon(
                expand_path(settings.dictionary) if settings.dictionary else None
            )
        labels = {phone for utterance in utterances for phone in utterance.phones}
        self._spelling = self._listed or (own_inventory(labels) if labels else None)
        self._spell = functools.cache(self._spell_phone)
        self._firsts: dict[str, tuple[str, ...]] = {}

    def _spell_phone(self, phone: str) -> str:
        """English loses its stress, unless the listed phones or the other labels have it."""
        if not (self.lexicon and self.lexicon.is_english) or phone in (NOISE, SILENCE):
            return phone
        if self._reading.settings.schwa and phone.upper() in SCHWAS:
            return SCHWAS[phone.upper()]
        own = self._spelling and english_spelling(phone, self._spelling)
        return own or unstressed(phone).upper()

    def labelled(self, utterance: Utterance) -> Utterance:
        if not utterance.phones and self.lexicon is None:
            phones = tuple(map(canonical, (utterance.words or "").split()))
            utterance = replace(utterance, phones=phones)
        elif not utterance.phones and self.lexicon is not None:
            words, firsts = self.lexicon.pronounce(utterance.words or ""), self._firsts
            for word, found in words:
                if word not in firsts:
                    firsts[word] = tuple(map(self._spell, found[0]))
            utterance = replace(
                utterance,
                phones=tuple(itertools.chain.from_iterable([firsts[word] for word, _ in words])),
                from_dictionary=True,
                guessed_words=sum([word in self.lexicon.guesses for word, _ in words]),
            )
        return utterance

    def inventory(self, training: Sequence[Utterance]) -> Inventory:
        plain = self._plain_inventory(training)
        return with_schwa(plain) if self._reading.settings.schwa else plain

    def _plain_inventory(self, training: Sequence[Utterance]) -> Inventory:
        heard: set[str] = set()
        for utterance in training:
            heard.update(utterance.phones)
        if self._listed is not None:
            if unlisted := sorted(heard - {NOISE, *self._listed.phones}):
                example = next(u for u in training if unlisted[0] in u.phones)
                raise CorpusError(
                    f"{self._reading.settings.phones}: lacks phones of the training set: "
                    f"{' '.join(unlisted[:20])}. {example.place} has the first. Add them."
                )
            return own_inventory([*self._listed.phones, *heard])
        if self.lexicon is not None:
            known = [*self.lexicon.phones, *(CMUDICT_PHONES if self.lexicon.is_english else ())]
            heard.update(self._spell(phone) for phone in known if phone != NOISE)
        return own_inventory(heard)


def _mostly_in(texts: Sequence[str], inventory: Inventory) -> bool:
    tokens = [canonical(token) for text in texts[:200] for token in text.split()]
    return sum(token in inventory.phones for token in tokens) > 0.9 * len(tokens)
