"""Formats with one line for each phone: plain text, NIST's CTM, TIMIT's .phn and CSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.inference.results import Alignment, Annotation, Segment, Word
from speech.text.spreadsheet import csv_lines

_COLUMNS = "audio channel speaker phone start end confidence word word_start word_end word_score"


def as_text(annotation: Annotation) -> str:
    return "".join(
        f"{s.start:.3f}\t{s.end:.3f}\t{s.phone}\t{s.confidence:.2f}\n" for s in annotation.phones
    )


def ctm_name(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def as_ctm(annotation: Annotation) -> str:
    """NIST's validator takes a label such as h# or ʃ only with a type, to say it is no word."""
    name = annotation.name or ctm_name(Path(annotation.audio).stem)
    lines, source = [], f"{name} {annotation.channel or 1}"
    for s in annotation.phones:
        length = round(s.end, 4) - round(s.start, 4)
        kind = "" if re.fullmatch("[A-Za-z'-]+", s.phone) else " non-lex"
        lines.append(f"{source} {s.start:.4f} {length:.4f} {s.phone} {s.confidence:.2f}{kind}\n")
    return "".join(lines)


def as_phn(annotation: Annotation) -> str:
    return "".join(
        f"{round(s.start * SAMPLE_RATE)} {round(s.end * SAMPLE_RATE)} {s.phone}\n"
        for s in annotation.phones
    )


def as_csv(annotation: Annotation) -> str:
    speakers: Mapping[str, Annotation] = (
        annotation.speakers if isinstance(annotation, Alignment) else {}
    )
    rows = (
        [annotation.audio, annotation.channel, speaker, *cells]
        for speaker, own in (speakers or {"": annotation}).items()
        for cells in _phones_with_words(own.phones, own.words if isinstance(own, Alignment) else [])
    )
    return csv_lines([_COLUMNS.split(), *rows])


def _phones_with_words(phones: Sequence[Segment], words: Sequence[Word]) -> Iterator[list[object]]:
    for phone in phones:
        word = None if phone.word_index is None else words[phone.word_index]
        own = [round(value, 4) for value in (phone.start, phone.end, phone.confidence)]
        of_word = (
            [word.text, *(round(v, 4) for v in (word.start, word.end, word.score))]
            if word
            else [None] * 4
        )
        yield [phone.phone, *own, *of_word]
