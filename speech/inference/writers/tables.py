"""Formats with a line for each phone or word: plain text, NIST's CTM, TIMIT's .phn and CSV."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.errors import ConfigError, setting
from speech.files import format_csv
from speech.inference.results import Alignment, Annotation, Assessment, ScoredPhone, Segment, Word

_PHONE_COLUMNS = "phone start end confidence word word_start word_end word_score"
_WORD_COLUMNS = "word start end confidence score"


def _words_of(annotation: Annotation) -> list[Word]:
    if not isinstance(annotation, Alignment):
        raise ConfigError(f"{setting('level', 'words')} needs words. Use `align` for them.")
    return annotation.words


def _segments(annotation: Annotation, by_word: bool) -> Sequence[Segment]:
    own = annotation.phones
    if by_word:
        own = [Segment(w.text, w.start, w.end, w.confidence) for w in _words_of(annotation)]
    return [segment for segment in own if segment.end > segment.start]


def as_text(annotation: Annotation, by_word: bool = False) -> str:
    return "".join(
        f"{s.start:.3f}\t{s.end:.3f}\t{s.phone}\t{s.confidence:.2f}\n"
        for s in _segments(annotation, by_word)
    )


def ctm_name(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def as_ctm(annotation: Annotation, by_word: bool = False) -> str:
    """NIST's validator takes a label such as h# or ʃ only with a type, to say it is no word."""
    name = annotation.name or ctm_name(Path(annotation.audio).stem)
    lines, source = [], f"{name} {annotation.channel or 1}"
    for s in _segments(annotation, by_word):
        length = round(s.end, 4) - round(s.start, 4)
        kind = "" if by_word or re.fullmatch("[A-Za-z'-]+", s.phone) else " non-lex"
        lines.append(f"{source} {s.start:.4f} {length:.4f} {s.phone} {s.confidence:.2f}{kind}\n")
    return "".join(lines)


def as_phn(annotation: Annotation) -> str:
    return "".join(
        f"{round(s.start * SAMPLE_RATE)} {round(s.end * SAMPLE_RATE)} {s.phone}\n"
        for s in _segments(annotation, by_word=False)
    )


def as_csv(annotation: Annotation, by_word: bool = False) -> str:
    speakers: Mapping[str, Annotation] = (
        annotation.speakers if isinstance(annotation, Alignment) else {}
    )
    rows = (
        [annotation.audio, annotation.channel, speaker, *cells]
        for speaker, own in (speakers or {"": annotation}).items()
        for cells in (_word_rows if by_word else _phone_rows)(own)
    )
    scored = " expected heard score" * isinstance(annotation, Assessment)
    columns = _WORD_COLUMNS if by_word else _PHONE_COLUMNS + scored
    return format_csv([f"audio channel speaker {columns}".split(), *rows])


def _word_rows(annotation: Annotation) -> Iterator[Sequence[object]]:
    return (_rounded(w.text, w.start, w.end, w.confidence, w.score) for w in _words_of(annotation))


def _phone_rows(annotation: Annotation) -> Iterator[Sequence[object]]:
    for phone in annotation.phones:
        word = None if phone.word_index is None else _words_of(annotation)[phone.word_index]
        of_word = (word.text, word.start, word.end, word.score) if word else [None] * 4
        scored = (
            (phone.expected, phone.heard, phone.score) if isinstance(phone, ScoredPhone) else ()
        )
        yield _rounded(phone.phone, phone.start, phone.end, phone.confidence, *of_word, *scored)


def _rounded(*cells: object) -> list[object]:
    return [round(cell, 4) if isinstance(cell, float) else cell for cell in cells]
