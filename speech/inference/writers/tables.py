"""The formats with a row for each phone or word: plain text, NIST's CTM, TIMIT's .phn and CSV.

Of these, only CSV lists the words that were not spoken, and the phones that scoring expected there.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from speech.audio import SAMPLE_RATE
from speech.files import format_csv
from speech.inference.records import (
    AlignmentData,
    AnnotationData,
    AssessmentData,
    ScoredPhone,
    ScoredWord,
    Segment,
    Syllable,
    Word,
    select_spoken,
    split_by_speaker,
)

# ---- Plain text ----


def format_phone_text(annotation: AnnotationData) -> str:
    """Return a line for each phone, with its start, end, label and confidence."""
    phones = select_spoken(annotation.phones)
    return "".join(_format_text_line(phone, phone.phone) for phone in phones)


def format_word_text(alignment: AlignmentData) -> str:
    """Return a line for each word, with its start, end, text and confidence."""
    words = select_spoken(alignment.words)
    return "".join(_format_text_line(word, word.text) for word in words)


def _format_text_line(item: Segment | Word, label: str) -> str:
    return f"{item.start:.3f}\t{item.end:.3f}\t{label}\t{item.confidence:.2f}\n"


# ---- CTM (time-marked conversation), the input of NIST's scoring tools ----

# The labels that NIST's validator accepts as words. Any other, such as h# or ʃ, must be followed by
# the type `non-lex`.
_CTM_LEXICAL_LABEL = re.compile("[A-Za-z'-]+")
_CTM_TIME_DECIMALS = 4


def format_phone_ctm(annotation: AnnotationData) -> str:
    """Return a line for each phone: recording, channel, start, duration, label and confidence."""
    prefix = _format_ctm_prefix(annotation)
    lines = []
    for phone in select_spoken(annotation.phones):
        label_type = "" if _CTM_LEXICAL_LABEL.fullmatch(phone.phone) else " non-lex"
        lines.append(f"{prefix} {_format_ctm_token(phone, phone.phone)}{label_type}\n")
    return "".join(lines)


def format_word_ctm(alignment: AlignmentData) -> str:
    """Return a line for each word: recording, channel, start, duration, text and confidence."""
    prefix = _format_ctm_prefix(alignment)
    words = select_spoken(alignment.words)
    return "".join(f"{prefix} {_format_ctm_token(word, word.text)}\n" for word in words)


def to_ctm_name(name: str) -> str:
    """Return a recording's name with `_` for each character that NIST's validator refuses."""
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _format_ctm_prefix(annotation: AnnotationData) -> str:
    """Return the recording's name and channel, with which each line begins."""
    name = annotation.name or to_ctm_name(Path(annotation.audio).stem)
    return f"{name} {annotation.channel or 1}"


def _format_ctm_token(item: Segment | Word, label: str) -> str:
    """Return the start, duration, label and confidence of a phone or a word."""
    # The times are rounded first, so that the start plus the duration is the next line's start.
    duration = round(item.end, _CTM_TIME_DECIMALS) - round(item.start, _CTM_TIME_DECIMALS)
    times = f"{item.start:.{_CTM_TIME_DECIMALS}f} {duration:.{_CTM_TIME_DECIMALS}f}"
    return f"{times} {label} {item.confidence:.2f}"


# ---- TIMIT's .phn ----


def format_phn(annotation: AnnotationData) -> str:
    """Return a line for each phone, with its start and end in 16 kHz samples, and its label."""
    return "".join(
        f"{round(phone.start * SAMPLE_RATE)} {round(phone.end * SAMPLE_RATE)} {phone.phone}\n"
        for phone in select_spoken(annotation.phones)
    )


# ---- CSV ----

# Scripts may read a column by its position, so a new one goes at the end of the row.
_RECORDING_COLUMNS = ("audio", "channel")
_PHONE_COLUMNS = ("phone", "start", "end", "confidence")
_WORD_OF_PHONE_COLUMNS = ("word", "word_start", "word_end", "word_score")
_SCORED_PHONE_COLUMNS = ("expected", "heard", "score")
_WORD_COLUMNS = ("word", "start", "end", "confidence", "score")
_POSITION_COLUMNS = ("duration", "word_index", "syllable")
_SYLLABLE_SEPARATOR = " . "  # as in IPA
_CSV_DECIMALS = 4


def format_phone_csv(annotation: AnnotationData) -> str:
    """Return a heading, and a row for each phone with its recording, speaker, word and syllable."""
    heading = [*_RECORDING_COLUMNS, "speaker", *_PHONE_COLUMNS, *_WORD_OF_PHONE_COLUMNS]
    if isinstance(annotation, AssessmentData):
        heading += [*_SCORED_PHONE_COLUMNS, *_POSITION_COLUMNS, "error"]
    else:
        heading += _POSITION_COLUMNS
    rows: list[Sequence[object]] = [heading]
    recording_cells = [annotation.audio, annotation.channel]
    if isinstance(annotation, AlignmentData):
        for speaker, alignment in split_by_speaker(annotation).items():
            syllables_by_word = _group_syllables_by_word(alignment)
            for phone in alignment.phones:
                cells = _list_phone_cells(
                    phone, alignment.words, syllables_by_word[phone.word_index]
                )
                rows.append([*recording_cells, speaker, *cells])
    else:
        for phone in annotation.phones:
            rows.append([*recording_cells, "", *_list_phone_cells(phone, words=[], syllables=[])])
    return _format_rounded_csv(rows)


def format_word_csv(alignment: AlignmentData) -> str:
    """Return a heading, and a row for each word with its recording, speaker and syllables."""
    heading = [*_RECORDING_COLUMNS, "speaker", *_WORD_COLUMNS, *_POSITION_COLUMNS]
    if isinstance(alignment, AssessmentData):
        heading.append("correct")
    rows: list[Sequence[object]] = [heading]
    recording_cells = [alignment.audio, alignment.channel]
    for speaker, speaker_alignment in split_by_speaker(alignment).items():
        syllables_by_word = _group_syllables_by_word(speaker_alignment)
        for index, word in enumerate(speaker_alignment.words):
            word_cells = [word.text, word.start, word.end, word.confidence, word.score]
            syllables = [syllable.phones for syllable in syllables_by_word[index]]
            last_cells = [word.end - word.start, index, _SYLLABLE_SEPARATOR.join(syllables)]
            if isinstance(word, ScoredWord):
                last_cells.append("true" if word.correct else "false")
            rows.append([*recording_cells, speaker, *word_cells, *last_cells])
    return _format_rounded_csv(rows)


def _group_syllables_by_word(alignment: AlignmentData) -> defaultdict[int | None, list[Syllable]]:
    syllables_by_word = defaultdict(list)
    for syllable in alignment.syllables or []:
        syllables_by_word[syllable.word_index].append(syllable)
    return syllables_by_word


def _list_phone_cells(phone: Segment, words: list[Word], syllables: list[Syllable]) -> list[object]:
    """Return the cells of a phone's row after the speaker.

    `phone.word_index` refers to `words`, and `syllables` are those of the phone's word.
    """
    cells: list[object] = [phone.phone, phone.start, phone.end, phone.confidence]
    if phone.word_index is None:
        cells += [None] * len(_WORD_OF_PHONE_COLUMNS)
    else:
        word = words[phone.word_index]
        cells += [word.text, word.start, word.end, word.score]
    if isinstance(phone, ScoredPhone):
        cells += [phone.expected, phone.heard, phone.score]
    enclosing = (
        syllable.phones for syllable in syllables if syllable.start <= phone.start < syllable.end
    )
    cells += [phone.end - phone.start, phone.word_index, next(enclosing, "")]
    if isinstance(phone, ScoredPhone):
        cells.append(phone.error)
    return cells


def _format_rounded_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return the rows as CSV, with each float rounded."""
    return format_csv(
        [round(cell, _CSV_DECIMALS) if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
