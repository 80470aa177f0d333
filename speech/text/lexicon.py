"""From written words to pronunciations, for training and alignment alike."""

import itertools
import re
import unicodedata
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import write_text
from speech.text import english
from speech.text.arpabet import is_arpabet
from speech.text.dictionary import Pronunciation, normalised, read_dictionary
from speech.text.inventory import Inventory
from speech.text.phone_sets import NOISE, SILENCE, english_spelling

GUESSES_FILE = "guessed_words.dict"

Word = tuple[str, list[Pronunciation]]

_ANNOTATION = re.compile(r"\[[^\]]*\]|\{[^}]*\}|<[^>]*>")  # such as [laughter]
_SEPARATORS = re.compile(r"[\u2012-\u2015/;:!?\"\u201c\u201d()\[\]]+|,(?!\d)|--+|\.\.+")
_SPOKEN_SIGNS = "&%$£€+@"


class Lexicon:
    """The words in `file`. If there is none, or it is in ARPAbet, the language is English.

    Other words then come from CMUdict, or are guessed. In another language they are spoken noise.
    `guesses` collects both kinds.
    """

    def __init__(self, file: Path | None = None) -> None:
        self._own = read_dictionary(file) if file else {}
        self.phones = {p for found in self._own.values() for phones in found for p in phones}
        foreign = sorted(p for p in self.phones - {NOISE, SILENCE} if not is_arpabet(p))
        self.is_english = not foreign
        self._file, self._foreign = file, foreign
        self.guesses: dict[str, Pronunciation] = {}
        self._chunks: dict[str, list[Word]] = {}
        self._spelt: dict[tuple[str, tuple[str, ...]], list[Pronunciation]] = {}
        if file is None:
            english.cmudict()

    def pronounce(self, text: str) -> list[Word]:
        """Each word of `text`, in lower case and without its punctuation."""
        chunks, words = self._chunks, []
        for chunk in _ANNOTATION.sub(" ", normalised(text)).split():
            if chunk not in chunks:
                chunks[chunk] = self._words_in(chunk)
            words += chunks[chunk]
        return words

    def pronounce_for(self, text: str, inventory: Inventory) -> list[Word]:
        """The same, in a model's own phones."""
        words = self.pronounce(text)
        for word, found in words:
            if (word, inventory.phones) not in self._spelt:
                self._spelt[word, inventory.phones] = self._spell(word, found, inventory)
        return [(word, self._spelt[word, inventory.phones]) for word, _ in words]

    def save_guesses(self, folder: Path) -> Path | None:
        """As a dictionary, which the user can correct and give back."""
        if not self.guesses:
            return None
        lines = (f"{word}\t{' '.join(phones)}\n" for word, phones in sorted(self.guesses.items()))
        text, path = "".join(lines), folder / GUESSES_FILE
        for number in itertools.count(2):  # She may have corrected an earlier one in place.
            if not path.exists() or path.read_bytes() == text.encode():
                break
            path = (folder / GUESSES_FILE).with_suffix(f".{number}.dict")
        write_text(path, text)
        return path

    def _spell(
        self, word: str, found: list[Pronunciation], inventory: Inventory
    ) -> list[Pronunciation]:
        def own(phone: str) -> str | None:
            if phone in (NOISE, SILENCE):
                return phone if phone in inventory.phones else inventory.pauses[0]
            if self.is_english:
                return english_spelling(phone, inventory)
            return phone if inventory.index(phone) is not None else None

        spelt = [[own(phone) for phone in phones] for phones in found]
        if whole := [tuple(filter(None, phones)) for phones in spelt if None not in phones]:
            return list(dict.fromkeys(whole))
        stray = f" {self._foreign[0]!r} is not ARPAbet." if self._foreign else ""
        raise AlignmentError(
            f"{self._file or 'CMUdict'}: the word '{word}' is {' '.join(found[0])}, and the "
            f"model's phones, such as {' '.join(inventory.phones[:6])}, cannot spell that.{stray} "
            "Give the word in the model's phones with `dictionary=FILE`."
        )

    def _words_in(self, chunk: str) -> list[Word]:
        """An entry may hold punctuation, as and/or does, so the whole is tried before its parts."""
        words: list[Word] = []
        whole = self._look_up(chunk)
        for token in [] if whole[1] else _SEPARATORS.split(chunk):
            word = self._look_up(token)
            words += [word] if word[1] else map(self._look_up, re.split(r"[-._]", token))
        return [(word, found or [self._guess(word)]) for word, found in words or [whole] if word]

    def _look_up(self, token: str) -> Word:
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
            if english.has_cmudict() and spelling in english.cmudict():
                return list(map(tuple, english.cmudict()[spelling]))
        if ways := english.readings(word):
            return [sum(map(self._first, way), ()) for way in ways]
        stems = self._find(word[:-2]) if word.endswith("'s") else []
        return [(*stem, *_possessive_ending(stem[-1])) for stem in stems]

    def _first(self, word: str) -> Pronunciation:
        return next(iter(self._find(word)), None) or self._guess(word)

    def _guess(self, word: str) -> Pronunciation:
        self.guesses[word] = (english.guess(word) if self.is_english else ()) or (NOISE,)
        return self.guesses[word]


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
