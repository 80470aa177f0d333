"""CSV with a row for each phone, for R and pandas."""

import bisect
from collections.abc import Iterator, Sequence

from speech.inference.results import Annotation, Segment, Word
from speech.text.spreadsheet import csv_lines

_COLUMNS = "audio channel speaker phone start end confidence word word_start word_end word_score"


def as_csv(annotation: Annotation) -> str:
    found = annotation.alignment
    tiers = [(name, own.phones, own.words) for name, own in annotation.speakers.items()]
    rows = (
        [str(annotation.audio), annotation.channel, speaker, *cells]
        for speaker, phones, words in tiers
        or [("", list(annotation.phones), found.words if found else [])]
        for cells in _phones_with_words(phones, words)
    )
    return csv_lines([_COLUMNS.split(), *rows])


def _phones_with_words(phones: Sequence[Segment], words: Sequence[Word]) -> Iterator[list[object]]:
    for phone in phones:
        place = bisect.bisect_right(words, phone.start, key=lambda word: word.end)
        word = words[place] if place < len(words) and words[place].start <= phone.start else None
        own = [round(value, 4) for value in (phone.start, phone.end, phone.confidence)]
        of_word = (
            [word.text, *(round(v, 4) for v in (word.start, word.end, word.score))]
            if word
            else [None] * 4
        )
        yield [phone.phone, *own, *of_word]
