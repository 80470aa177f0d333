"""A transcript as tokens: each piece as it is written, with the ways in which it may be said."""

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from speech.errors import AlignmentError
from speech.text.dictionary import Pronunciation, normalise_typography
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.non_speech import PUNCTUATION, NonSpeechAnnotation, split_asides
from speech.text.normalisation import WHOLE, Form, is_roman, said_for, spelt_out, spoken_forms
from speech.text.phone_sets import NOISE

SpokenForm = list[list[Pronunciation]]  # words in a row, each with its pronunciations

SPOKEN_NOISE_READINGS: list[SpokenForm] = [[[(NOISE,)]]]
HESITATION = re.compile("u+h+m*|u+m+|[ae]+h+|e+r+m*")
_HESITATION_VOWELS = ("AH1", "AA1", "AE1", "EH1", "ER1")  # Speakers hold any open vowel.
_MOST_LETTERS = 1000  # without a space
_TOO_LONG = re.compile(rf"(?<!\S)\S{{{_MOST_LETTERS + 1}}}")


class Token(NamedTuple):
    """`word` is in lower case, and `text` as the transcript has it."""

    word: str
    readings: list[SpokenForm]
    text: str = ""
    punctuated: str = ""
    guess: Pronunciation = ()  # for a word that the dictionary lacks
    non_speech: NonSpeechAnnotation | None = None  # Its tokens may be left out together.
    spaced: bool = True  # Whether a space follows it.
    line: int = 0


def tokenize(text: str, lexicon: Lexicon, inventory: Inventory) -> list[Token]:
    """Nothing of `text` is left out. The readings are in the inventory's phones."""
    if found := _TOO_LONG.search(text):
        raise AlignmentError(
            f"the transcript has over {_MOST_LETTERS:,} characters without a space, from "
            f"{found[0][:20]!r} on. Put spaces between its words."
        )
    # A space keeps 1½ from becoming eleven halves.
    text = normalise_typography(re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text))
    tokens_in = functools.cache(_Reader(lexicon, inventory, text.isupper()).tokens_in)
    tokens: list[Token] = []
    for number, (line, piece, non_speech) in enumerate(split_asides(text)):
        if non_speech and not non_speech.may_be_spoken:
            tokens.append(Token(piece, [], non_speech=non_speech))
            continue
        for column, chunk in enumerate(piece.split()):
            before = tokens[-1].word if tokens else ""
            own = tokens_in(chunk, before if re.search(r"\d", before) else "")
            mark = None
            if not non_speech and not re.search(r"[^\W_]|[&%+@]", chunk):
                mark = NonSpeechAnnotation((-number, -column), chunk, PUNCTUATION)
                if tokens and tokens[-1].line == line and not any(t.readings for t in own):
                    tokens[-1] = tokens[-1]._replace(punctuated=f"{tokens[-1].punctuated} {chunk}")
            tokens += (token._replace(non_speech=non_speech or mark, line=line) for token in own)
    return tokens


class _Reader(NamedTuple):
    lexicon: Lexicon
    inventory: Inventory
    in_capitals: bool

    def tokens_in(self, chunk: str, before: str) -> list[Token]:
        """`chunk` has no space, and `before` is any number before it."""
        spans, tokens = [*self._spans(chunk)] or [(0, len(chunk), [])], []
        edges = [0, *(start for start, *_ in spans[1:]), len(chunk)]
        for index, (start, end, known) in enumerate(spans):
            text, joint = chunk[start:end], chunk[spans[index - 1][1] : start] if index else ""
            readings, guess = self._readings(
                text, known, chunk[:start].lower() if index else before
            )
            if joint and self.lexicon.is_english and (joint != "-" or text[0].isdigit()):
                said = self._spelt([said_for(joint)]) if readings != SPOKEN_NOISE_READINGS else []
                readings = [said + reading for reading in readings]
            own = chunk[edges[index] : edges[index + 1]]
            tokens.append(
                Token(text.lower(), readings, text, own, guess, spaced=index + 1 == len(spans))
            )
        return tokens

    def _spans(self, chunk: str) -> Iterator[tuple[int, int, list[Pronunciation]]]:
        """Where each word lies, and what the dictionary has for it."""
        lower, done = "".join(letter.lower()[0] for letter in chunk), 0
        splits = self.lexicon.is_english and not self.lexicon.lists(lower)
        for whole in [*(WHOLE.finditer(lower) if splits else ()), None]:
            for word, known in self.lexicon.words_in(lower[done : whole and whole.start()]):
                start = max(lower.find(word, done), done)
                yield start, (done := start + len(word)), known
            if whole:
                yield whole.start(), (done := whole.end()), []

    def _readings(
        self, text: str, known: list[Pronunciation], before: str
    ) -> tuple[list[SpokenForm], Pronunciation]:
        word, lexicon = text.lower(), self.lexicon
        is_latin = all(
            "LATIN" in unicodedata.name(c, "") for c in word if c.isalpha() and c != "\u03bc"
        )
        forms = (
            spoken_forms(text, before, self.in_capitals) if lexicon.is_english and is_latin else []
        )
        guess: Pronunciation = ()
        is_expanded = forms and (WHOLE.fullmatch(word) or is_roman(word) or not text.isupper())
        if not (known or is_expanded) and any(map(str.isalnum, word)):
            known = [guess := lexicon.guess(word) if is_latin else (NOISE,)]
            forms += [spelt_out(word)] * (lexicon.is_english and len(word) < 6)
        if lexicon.is_english and HESITATION.fullmatch(word) and not lexicon.lists(word):
            known = [*known, *((vowel, *"M" * word.endswith("m")) for vowel in _HESITATION_VOWELS)]
        if known == [(NOISE,)]:
            return SPOKEN_NOISE_READINGS, guess
        readings = [[lexicon.spell(word, known, self.inventory)]] if known else []
        for form in [] if lexicon.lists(word) and any(map(str.isdigit, word)) else forms:
            # A form of one slot becomes a reading for each phrase, so that its words may vary.
            for own in (
                [[[w] for w in way.split()] for way in form[0]] if len(form) == 1 else [form]
            ):
                reading = self._spelt(own)
                if reading not in readings and all(reading):
                    readings.append(reading)
        return readings, guess

    def _spelt(self, form: Form) -> SpokenForm:
        return [
            list(dict.fromkeys(p for way in slot for p in self.lexicon.say(way, self.inventory)))
            for slot in form
        ]
