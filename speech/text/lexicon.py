"""From written words to pronunciations, for training and alignment alike."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from speech.errors import AlignmentError, setting
from speech.files import write_text
from speech.text import dictionary, g2p
from speech.text.arpabet import ipa_to_arpabet, is_arpabet, remove_stress
from speech.text.dictionary import ModelPhone, Pronunciation, read_dictionary
from speech.text.inventory import Inventory
from speech.text.non_speech import without_notes
from speech.text.normalisation import read_number
from speech.text.phone_sets import NOISE, SILENCE, spell_english_phone
from speech.text.syllables import IPA_STRESS_MARKS, Onsets, is_nucleus, learn_onsets

OOV_DICTIONARY_NAME = "guessed_words.dict"

Entry = tuple[str, list[Pronunciation]]

_CUT_OFF = re.compile(r"\W*([^\W\d_]+)-[,.]?")  # as in "th- the"
_ONE_SOUND = re.compile(r"[cpstw]h|ng|ck|[aeiou]+|(.)\1?")
_SEPARATORS = re.compile(r"[\u2012-\u2015/;:!?\"\u201c\u201d()\[\]<>]+|,(?!\d)|--+|\.\.+")
_SPOKEN_SIGNS = "&%$£€+@"


class Lexicon:
    """The words in `file`. If there is none, or it is in ARPAbet, the language is English.

    Other words then come from CMUdict, or are guessed. In another language they are spoken noise.
    `oov_pronunciations` collects both kinds. `as_arpabet` reads English in IPA for a model that has ARPAbet.
    """

    def __init__(self, file: Path | None = None, as_arpabet: bool = False) -> None:
        self._own = read_dictionary(file) if file else {}
        if as_arpabet:
            self._own = _in_arpabet(self._own)
        self.phones = {p for found in self._own.values() for phones in found for p in phones}
        foreign = sorted(p for p in self.phones - {NOISE, SILENCE} if not is_arpabet(p))
        self.is_english = not foreign
        self.file, self._foreign = file, foreign
        self.oov_pronunciations: dict[str, Pronunciation] = {}
        self._chunks: dict[str, list[Entry]] = {}
        self._spelt: dict[tuple[tuple[str, ...], ...], list[Pronunciation]] = {}
        if file is None:
            dictionary.cmudict()

    def pronounce(self, text: str) -> list[Entry]:
        """For training: each word in lower case, without what the text alone shows to be notes."""
        chunks, words = self._chunks, []
        for chunk in without_notes(text).lower().split():
            if chunk not in chunks:
                chunks[chunk] = [(w, own or [self.guess(w)]) for w, own in self.words_in(chunk)]
            words += chunks[chunk]
        return words

    def pronounce_for(self, text: str, inventory: Inventory) -> list[Entry]:
        """The same, in a model's own phones."""
        return [(word, self.spell(word, found, inventory)) for word, found in self.pronounce(text)]

    @functools.cached_property
    def onsets(self) -> Onsets:
        return learn_onsets(own for found in self._entries.values() for own in found)

    def find_similar_word(self, phones: Sequence[str], likeness: float) -> str | None:
        """The word that sounds most like these phones, if it shares so much of them."""
        said = [remove_stress(phone).upper() for phone in phones] if self.is_english else phones
        scorer = Levenshtein.normalized_similarity
        found = process.extractOne(said, self._sounds, scorer=scorer, score_cutoff=likeness)
        return found[2] if found else None

    @functools.cached_property
    def _sounds(self) -> dict[str, Sequence[str]]:
        if not self.is_english:
            return {word: found[0] for word, found in self._own.items()}
        # Of words that sound alike the first wins. Short ones are the more common.
        entries = sorted(self._entries.items(), key=lambda entry: len(entry[0]))
        return {word: [remove_stress(p).upper() for p in found[0]] for word, found in entries}

    @property
    def _entries(self) -> Mapping[str, Sequence[Sequence[str]]]:
        known = dictionary.cmudict() if self.is_english and dictionary.has_cmudict() else {}
        return {**known, **self._own}

    def lists(self, word: str) -> bool:
        """Whether the user's own file has it, with or without the punctuation around it."""
        return word in self._own or _without_punctuation(word) in self._own

    def say(self, phrase: str, inventory: Inventory) -> list[Pronunciation]:
        """The pronunciations of words that the text does not hold, if the model can spell them."""
        words = phrase.split()
        found = self._find(phrase) if len(words) == 1 else []
        try:
            return self.spell(phrase, found or [sum(map(self._first, words), ())], inventory)
        except AlignmentError:
            return []

    def spell(
        self, word: str, found: list[Pronunciation], inventory: Inventory
    ) -> list[Pronunciation]:
        if (key := (inventory.phones, *found)) not in self._spelt:
            self._spelt[key] = self._spell(word, found, inventory)
        return self._spelt[key]

    def _spell(
        self, word: str, found: list[Pronunciation], inventory: Inventory
    ) -> list[Pronunciation]:
        def own(phone: str) -> str | None:
            if phone in (NOISE, SILENCE):
                return phone if phone in inventory.phones else inventory.pauses[0]
            if self.is_english and (spelling := spell_english_phone(phone, inventory)):
                spelling = ModelPhone(spelling)
                spelling.written = phone
                return spelling
            return phone if inventory.index(phone) is not None else None

        spelt = [[own(phone) for phone in phones] for phones in found]
        if whole := [tuple(filter(None, phones)) for phones in spelt if None not in phones]:
            return list(dict.fromkeys(whole))
        stray = f" {self._foreign[0]!r} is not ARPAbet." if self._foreign else ""
        raise AlignmentError(
            f"{self.file or 'CMUdict'}: the word '{word}' is {' '.join(found[0])}, and the "
            f"model's phones, such as {' '.join(inventory.phones[:6])}, cannot spell that.{stray} "
            f"Give the word in the model's phones with {setting('dictionary', 'FILE')}."
        )

    def words_in(self, chunk: str) -> list[Entry]:
        """An entry may hold punctuation, as and/or does, so the whole is tried before its parts.

        A word that is not known has no pronunciations.
        """
        if (cut := _CUT_OFF.fullmatch(chunk)) and chunk not in self._own:
            return [(f"{cut[1]}-", self._beginnings(cut[1]) or [self.guess(cut[1])])]
        words: list[Entry] = []
        whole = self._look_up(chunk)
        for token in [] if whole[1] else _SEPARATORS.split(chunk):
            word = self._look_up(token)
            words += [word] if word[1] else map(self._look_up, re.split(r"[-._]", token))
        return [(word, found) for word, found in words or [whole] if word]

    def _beginnings(self, letters: str) -> list[Pronunciation]:
        """How the words that begin with these letters most often begin."""
        known = dictionary.cmudict() if self.is_english and dictionary.has_cmudict() else {}
        sounds = len(_ONE_SOUND.findall(letters))
        starts = Counter(
            tuple(entries[word][0][:sounds])
            for entries in (self._own, known)
            for word in entries
            if word.startswith(letters)
        )
        whole = self._find(letters) if len(letters) > 2 else []
        return list(dict.fromkeys([*whole, *(start for start, _ in starts.most_common(4))]))

    def _look_up(self, token: str) -> Entry:
        """An apostrophe or a full stop may belong to the word, as in 'em, or be punctuation."""
        bare = _without_punctuation(token)
        spellings = (bare, token.removesuffix("."), token) if bare else ()
        return bare, list(dict.fromkeys(p for spelling in spellings for p in self._find(spelling)))

    def _find(self, word: str) -> list[Pronunciation]:
        if word in self._own or not self.is_english:
            return self._own.get(word, [])
        decomposed = unicodedata.normalize("NFD", word)
        for spelling in (word, "".join(c for c in decomposed if not unicodedata.combining(c))):
            if spelling in self._own:
                return self._own[spelling]
            if dictionary.has_cmudict() and spelling in dictionary.cmudict():
                return list(map(tuple, dictionary.cmudict()[spelling]))
        if ways := read_number(word):
            return [sum(map(self._first, way), ()) for way in ways]
        stems = self._find(word[:-2]) if word.endswith("'s") else []
        return [(*stem, *_possessive_ending(stem[-1])) for stem in stems]

    def _first(self, word: str) -> Pronunciation:
        return next(iter(self._find(word)), None) or self.guess(word)

    def guess(self, word: str) -> Pronunciation:
        self.oov_pronunciations[word] = (g2p.guess(word) if self.is_english else ()) or (NOISE,)
        return self.oov_pronunciations[word]


def save_oov_dictionary(
    oov_pronunciations: Mapping[str, Sequence[str]], folder: Path
) -> Path | None:
    """As a dictionary, which the user can correct and give back."""
    if not oov_pronunciations:
        return None
    lines = (f"{word}\t{' '.join(phones)}\n" for word, phones in sorted(oov_pronunciations.items()))
    text, path = "".join(lines), folder / OOV_DICTIONARY_NAME
    for number in itertools.count(2):  # She may have corrected an earlier one in place.
        if not path.exists() or path.read_bytes() == text.encode():
            break
        path = (folder / OOV_DICTIONARY_NAME).with_suffix(f".{number}.dict")
    write_text(path, text)
    return path


def _in_arpabet(entries: dict[str, list[Pronunciation]]) -> dict[str, list[Pronunciation]]:
    """Unchanged, unless they are English IPA. Corrected guesses among them are ARPAbet already."""
    phones = {phone for found in entries.values() for own in found for phone in own}
    kept = {p for p in phones if p in (NOISE, SILENCE) or (p.isupper() and is_arpabet(p))}
    spelt = {phone: (phone,) if phone in kept else ipa_to_arpabet(phone) for phone in phones}
    spelt |= dict.fromkeys(IPA_STRESS_MARKS, ())
    if all(map(is_arpabet, phones - kept)) or None in spelt.values():
        return entries
    is_marked = any(phone[0] in IPA_STRESS_MARKS for phone in phones)

    def converted(own: Pronunciation) -> Iterator[str]:
        stress = 0  # A mark may stand before the syllable, and ARPAbet has it on the vowel.
        for phone in own:
            stress = IPA_STRESS_MARKS.get(phone[0], stress)
            for part in spelt[phone] or ():
                if is_marked and phone not in kept and is_nucleus(part):
                    part, stress = f"{remove_stress(part)}{stress}", 0
                yield part

    return {
        word: [tuple(converted(own)) or (NOISE,) for own in found]
        for word, found in entries.items()
    }


def _without_punctuation(token: str) -> str:
    """Combining marks stay, as many scripts end a word with one."""
    kept = [
        i for i, c in enumerate(token) if unicodedata.category(c)[0] in "LMN" or c in _SPOKEN_SIGNS
    ]
    return token[kept[0] : kept[-1] + 1] if kept else ""


def _possessive_ending(last: str) -> Pronunciation:
    if last.upper() in ("S", "Z", "SH", "ZH", "CH", "JH"):
        return "IH0", "Z"
    return ("S",) if last.upper() in ("P", "T", "K", "F", "TH") else ("Z",)
