"""The lexicon, which gives the phones of one word.

A word's pronunciations come from the first of these sources that has it:

1. The user's dictionary.
2. In English, CMUdict. The word is also tried without its accents, and without a possessive 's.
3. Otherwise the word is out of vocabulary (OOV). Grapheme-to-phoneme conversion (G2P) predicts its
   phones, in g2p.py. If the language is not English and was not named, the word becomes NOISE
   (spoken noise, `spn`). If it is "ipa", the front end reads the word itself as phones.

`Lexicon.look_up` does steps 1 and 2, and `Lexicon.pronounce_oov_word` does step 3. Commands list
the OOV words in guessed_words.dict, with `save_pronunciations`, so that the user can correct them.

The lexicon's phones are the dictionary's, such as `AA1`. speller.py writes them as a model does.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from speech.files import write_text
from speech.text import dictionary, g2p, ipa
from speech.text.arpabet import arpabet_to_ipa, ipa_to_arpabet, is_arpabet, remove_stress
from speech.text.dictionary import Entries, Pronunciation, PronunciationMapping
from speech.text.inventory import IPA, Inventory, is_other_language
from speech.text.phone_map import read_phone_map
from speech.text.phone_sets import NOISE, SILENCE
from speech.text.syllables import CommonOnsets, Onsets, learn_onsets

OOV_DICTIONARY_NAME = "guessed_words.dict"

# Letters that usually stand for one phone: a digraph, some vowels, or a single or double letter.
_GRAPHEME = re.compile(r"[cpstw]h|ng|ck|[aeiou]+|(.)\1?")
_MAX_FRAGMENT_BEGINNINGS = 4  # How many pronunciations a fragment like "th-" takes from words.
_MIN_LETTERS_OF_WHOLE_WORD = 3  # A shorter fragment is not looked up as a word of its own.
_LANGUAGES_WITH_DOTLESS_I = ("tr", "az")

# The phones that decide how an English possessive 's sounds.
_SIBILANTS = ("S", "Z", "SH", "ZH", "CH", "JH")
_VOICELESS_CONSONANTS = ("P", "T", "K", "F", "TH")


class Lexicon:
    """The pronunciations of words, from dictionaries and from G2P.

    Several threads may share a lexicon. No look-up changes it, and a cached property has the same
    value whichever thread computes it.

    Args:
        source: The user's dictionary, as a file or a mapping. Without one, English needs CMUdict.
        as_arpabet: Whether to convert a dictionary of English in IPA, for a model in ARPAbet.
        inventory: The phones of a trained model. Training gives none, because it takes its phones
            from the dictionary.
        language: A code from `parse_language`. With None, the dictionary's phones show whether the
            language is English.
        phone_map: A file that gives the model's phones for the language's. It needs `inventory`.

    Attributes:
        files: The files that it was read from, if any.
        name: What messages call the user's dictionary.
        user_entries: The entries of `source`.
        phones: The phones that occur in them.
        is_english: Whether all of those, after any conversion, are ARPAbet, silence or spoken
            noise. A phone that the inventory lacks is a mistake in its entry, and does not count.
            Only English has CMUdict and text normalisation.
        maps_phones: Whether the user has named another language. Its phones, which are usually
            IPA, are then mapped to the model's for the search, and results show them unchanged. If
            neither this nor `is_english` holds, the model must have the dictionary's phones.
        user_phone_map: The entries of the file `phone_map`.
        replaced_phones: The English phones that have replaced those of a dictionary in IPA, where
            they are not the same sound.
        oov_pronunciations: The OOV words of a training corpus, which are filled in by
            speech/data/corpora/reference_phones.py. Alignment does not use them.
    """

    def __init__(
        self,
        source: Path | PronunciationMapping | None = None,
        as_arpabet: bool = False,
        inventory: Inventory | None = None,
        language: str | None = None,
        phone_map: Path | None = None,
    ) -> None:
        self.name = str(source) if isinstance(source, Path) else "The dictionary"
        self.language = language
        self.maps_phones = is_other_language(language)
        self.files = [path for path in (source, phone_map) if isinstance(path, Path)]
        self.user_phone_map = (
            read_phone_map(phone_map, inventory) if phone_map and inventory else {}
        )

        user_dictionary = dictionary.UserDictionary()
        if isinstance(source, Path):
            user_dictionary = dictionary.read_dictionary(source)
        elif source:
            user_dictionary = dictionary.parse_mapping(source)
        elif not self.maps_phones:
            dictionary.load_cmudict()  # If it is missing, fail before any slow work.
        self.user_entries: Entries = user_dictionary.entries
        self._line_numbers = user_dictionary.line_numbers

        self.replaced_phones: dict[str, str] = {}
        usable_phones = _collect_usable_phones(self.user_entries, inventory)
        if self.maps_phones:
            self.user_entries = _parse_ipa_entries(self.user_entries)
            self.is_english = False
        elif as_arpabet and all(dictionary.is_english_phone(phone) for phone in usable_phones):
            self.user_entries = dictionary.convert_to_arpabet(self.user_entries)
            self.replaced_phones = _list_replaced_phones(user_dictionary.entries, self.user_entries)
            self.is_english = True
        else:
            self.is_english = all(is_arpabet(phone) for phone in usable_phones)
        self.phones = dictionary.collect_dictionary_phones(self.user_entries)
        self.oov_pronunciations: dict[str, Pronunciation] = {}

    def find_line_number(self, word: str, phones: Pronunciation) -> int | None:
        """Return the line of the user's file that gives a word these phones, if there is one."""
        if word not in self._line_numbers or phones not in self.user_entries[word]:
            return None
        return self._line_numbers[word][self.user_entries[word].index(phones)]

    def to_lower_case(self, word: str) -> str:
        """Return a word in lower case, as its language writes it."""
        if self.language in _LANGUAGES_WITH_DOTLESS_I:
            word = word.replace("I", "ı").replace("İ", "i")  # noqa: RUF001
        return word.lower()

    def look_up(self, word: str) -> list[Pronunciation]:
        """Return the dictionary's pronunciations of a word in lower case, or [] if it is OOV."""
        if word in self.user_entries:
            return self.user_entries[word]
        if self.is_english:
            return self._look_up_english(word)
        return []

    def pronounce_oov_word(self, word: str) -> Pronunciation:
        """Return the phones that G2P predicts, or spoken noise if it predicts none.

        With `maps_phones`, a word that cannot be read raises AlignmentError instead.
        """
        if self.language == IPA:
            return ipa.split_phones(word)
        if self.language and self.maps_phones:
            return g2p.predict_ipa(word, self.language)
        predicted_phones = g2p.predict_pronunciation(word) if self.is_english else ()
        return predicted_phones or (NOISE,)

    def pronounce_phrase(self, phrase: str) -> list[Pronunciation]:
        """Return the pronunciations of words that text normalisation wrote, such as "ninety nine".

        One word has all of its pronunciations. Several words have one, which joins the first of
        each word. The empty phrase has the empty pronunciation.
        """
        pronunciations_by_word = [
            self.look_up(word) or [self.pronounce_oov_word(word)] for word in phrase.split()
        ]
        if len(pronunciations_by_word) == 1:
            return pronunciations_by_word[0]
        phones: Pronunciation = ()
        for pronunciations in pronunciations_by_word:
            phones += pronunciations[0]
        return [phones]

    def pronounce_fragment(self, letters: str) -> list[Pronunciation]:
        """Return the pronunciations of a word that the speaker broke off, as in "th- the".

        They are the most common beginnings of the dictionary's words that start with these letters.
        A beginning has one phone for each grapheme of the fragment.
        """
        phone_count = len(_GRAPHEME.findall(letters))
        beginning_counts = Counter(
            entries[word][0][:phone_count]
            for entries in (self.user_entries, self._built_in_entries)
            for word in entries
            if word.startswith(letters)
        )
        pronunciations = []
        if len(letters) >= _MIN_LETTERS_OF_WHOLE_WORD:
            pronunciations += self.look_up(letters)
        for beginning, _ in beginning_counts.most_common(_MAX_FRAGMENT_BEGINNINGS):
            if beginning not in pronunciations:
                pronunciations.append(beginning)
        return pronunciations or [self.pronounce_oov_word(letters)]

    def find_similar_word(self, phones: Sequence[str], min_similarity: float) -> str | None:
        """Return the word that sounds most like `phones`, or None if no word is similar enough.

        Similarity is 1 minus the edit distance divided by the length of the longer sequence.
        """
        match = process.extractOne(
            _remove_case_and_stress(phones) if self.is_english else phones,
            self._phones_for_matching,
            scorer=Levenshtein.normalized_similarity,
            score_cutoff=min_similarity,
        )
        if match is None:
            return None
        _, _, word = match
        return word

    @functools.cached_property
    def onsets(self) -> Onsets:
        """The consonant clusters that can begin a syllable, learnt from the dictionary's words."""
        if self.maps_phones:  # Its dictionary may hold only a few corrections.
            return CommonOnsets()
        entries = self._merge_entries()
        return learn_onsets(phones for word in entries for phones in entries[word])

    @functools.cached_property
    def _phones_for_matching(self) -> Mapping[str, Sequence[str]]:
        """Each word's first pronunciation, in the form that `find_similar_word` compares."""
        entries = self._merge_entries()
        if not self.is_english:
            return {word: entries[word][0] for word in entries}
        # Of words that sound alike, the first one wins. Short words are the more common ones.
        shortest_first = sorted(entries, key=len)
        return {word: _remove_case_and_stress(entries[word][0]) for word in shortest_first}

    def _merge_entries(self) -> Entries:
        """Return the entries of all dictionaries. The user's replace CMUdict's."""
        return {**self._built_in_entries, **self.user_entries}

    @property
    def _built_in_entries(self) -> Entries:
        """CMUdict, if the language is English and it is installed."""
        if self.is_english and dictionary.has_cmudict():
            return dictionary.load_cmudict()
        return {}

    def _look_up_english(self, word: str) -> list[Pronunciation]:
        """Look a word up as it is written, then without accents, and then as a possessive."""
        for spelling in (word, _remove_accents(word)):
            pronunciations = self.user_entries.get(spelling) or self._built_in_entries.get(spelling)
            if pronunciations:
                return pronunciations
        if word.endswith("'s"):
            return [_add_possessive(stem) for stem in self.look_up(word.removesuffix("'s"))]
        return []


def _collect_usable_phones(entries: Entries, inventory: Inventory | None) -> set[str]:
    """Return the entries' speech phones that the inventory has, or all if there is no inventory."""
    phones = dictionary.collect_dictionary_phones(entries) - {NOISE, SILENCE}
    return {phone for phone in phones if inventory is None or inventory.index(phone) is not None}


def _parse_ipa_entries(entries: Entries) -> Entries:
    """Return the entries with the marks of stress and tone attached as `split_phones` does it."""

    def parse(phones: Pronunciation) -> Pronunciation:
        text = " ".join(phones)
        # A digit alone is a vowel of X-SAMPA, and not a tone.
        has_other_label = any(phone in (NOISE, SILENCE) or phone.isdigit() for phone in phones)
        if has_other_label or not ipa.is_ipa(text):
            return phones
        is_spaced = len(phones) > 1 or ipa.could_be_one_phone(text)
        return ipa.split_phones(text, is_spaced)

    return {word: [parse(phones) for phones in entries[word]] for word in entries}


def _list_replaced_phones(entries: Entries, arpabet_entries: Entries) -> dict[str, str]:
    """Return each IPA phone that is written differently after its conversion, with the new form."""
    converted_phones = dictionary.collect_dictionary_phones(entries)
    converted_phones -= dictionary.collect_dictionary_phones(arpabet_entries)
    replaced_phones = {}
    for phone in sorted(map(ipa.remove_stress, converted_phones)):
        new_form = " ".join(map(arpabet_to_ipa, ipa_to_arpabet(phone) or ()))
        if new_form and ipa.list_sounds(new_form) != ipa.list_sounds(phone):
            replaced_phones[phone] = new_form
    return replaced_phones


def _remove_accents(word: str) -> str:
    if word.isascii():
        return word
    decomposed = unicodedata.normalize("NFD", word)
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def _add_possessive(stem: Pronunciation) -> Pronunciation:
    """Return an English pronunciation with the ending of "ox's", "cat's" or "dog's"."""
    last_phone = stem[-1].upper()
    if last_phone in _SIBILANTS:
        return (*stem, "IH0", "Z")
    if last_phone in _VOICELESS_CONSONANTS:
        return (*stem, "S")
    return (*stem, "Z")


def _remove_case_and_stress(phones: Sequence[str]) -> list[str]:
    return [remove_stress(phone).upper() for phone in phones]


def save_pronunciations(
    phones_by_name: Mapping[str, Sequence[str]], first_path: Path
) -> Path | None:
    """Write a dictionary or a phone map. Return its path, or None if it would be empty.

    The user may have corrected such a file in place, so one with other contents is never replaced.
    The new file then gets a number, as in guessed_words.2.dict.
    """
    if not phones_by_name:
        return None
    entries = sorted(phones_by_name.items())
    text = "".join(f"{word}\t{' '.join(phones)}\n" for word, phones in entries)

    path = first_path
    number = 1
    while path.exists() and path.read_bytes() != text.encode():
        number += 1
        path = first_path.with_suffix(f".{number}{first_path.suffix}")
    write_text(path, text)
    return path
