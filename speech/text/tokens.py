"""A transcript's tokens."""

from typing import NamedTuple

from speech.text.dictionary import Pronunciation

SpokenForm = list[list[Pronunciation]]  # words in a row, each with its pronunciations


class Token(NamedTuple):
    """`word` is in lower case, and `text` as the transcript has it."""

    word: str
    readings: list[SpokenForm]
    text: str = ""
