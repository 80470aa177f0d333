"""Find the non-speech annotations in a transcript: text that may not have been spoken.

There are four kinds. When an alignment skips an annotation, it reports the kind as the `reason`.

    note           [laughter]   (to be clear)   <unk>   *sighs*
    speaker label  HOST:        Dr. Bo Li:      Listen:
    time           0 46797      00:01:02        Any number that begins a line
    punctuation    -            ...             Marks with white space on both sides

An annotation is only a candidate. Forced alignment may align it or skip it, so the audio decides
whether it was spoken.

Training also needs one phone sequence for each transcript, from the text alone. So each piece of a
transcript says whether it is *presumed spoken*. Everything is presumed spoken, except for these:

- Anything in square or curly brackets, a tag such as <unk>, and a sound event such as (laughs).
- A speaker label in capitals or with a number, and one like "Ann:" if several lines begin with one.
- A time stamp, and a number before such a speaker label.
- Punctuation.

So "(to be clear)", "Listen:" and the number in "1984 was cold" are presumed spoken.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

NOTE = "note"
SPEAKER_LABEL = "speaker label"
TIME = "time"
PUNCTUATION = "punctuation"

MODEL_LABELLED = re.compile(r"\[model-labelled by .*\]")  # See `mark_as_model_labelled`.

# A text is a label file if it has this many lines or more, and each begins with two numbers. Those
# are then certainly times.
_MIN_LABEL_FILE_LINES = 51

# The English words for sound events: the stem of a verb with any ending ("cr" is that of "cry" and
# "cries"), or a word of the last line. The other patterns work by punctuation and capitals.
_SOUND_EVENT = (
    r"(?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|gasp|groan|sob|breath|whisper|mumbl|clap|cheer"
    r"|clear|paus|cr(?=y|ie))(?:e|es|s|ed|ing|bing|ping|ter|y|ying|ies)?"
    r"|applause|inaudible|unintelligible|indistinct|unclear|crosstalk|silence|noise|music|static"
)

# Patterns that find annotations.

_SQUARE_BRACKETS = r"\[[^][]*\]"
_CURLY_BRACKETS = r"\{[^{}]*\}"
_ANGLE_BRACKETS = r"<[^<>]*>"
_ROUND_BRACKETS = r"\([^()]*\)"
_ASTERISKS = r"\*\w[^*]*\*"
_UNCLOSED_NOTE = rf"(?i:[\[{{<](?:{_SOUND_EVENT})\b)"  # "[laughs", without its closing bracket
_NOTE = "|".join(
    [
        _SQUARE_BRACKETS,
        _CURLY_BRACKETS,
        _ANGLE_BRACKETS,
        _ROUND_BRACKETS,
        _ASTERISKS,
        _UNCLOSED_NOTE,
    ]
)
_NUMBER = r"\d[\d.,:]{0,30}(?:[eE][-+]?\d+)?"
_NAME = r"\w[\w.'#-]{0,30}"
_CLOCK_TIME = r"\d+:\d\d:\d\d[\d.,]*"

# Every part is optional, so this matches any line.
_LINE_START = re.compile(
    rf"""
    (?P<time> {_NUMBER} (?: (?: [ ]?-+>?[ ]? | [ ] ) {_NUMBER} )? \)? (?=[ ]|$) )?  # 0.5 --> 1.2
    [ ]?
    (?:
        [>*-]{{0,3}} [ ]?                                                           # >>
        (?: (?P<note> {_SQUARE_BRACKETS} ) [ ]? )?                                  # [00:01]
        (?P<label> {_NAME} (?: [ ]{_NAME} ){{0,2}} [ ]?: ) (?= [ ] | $ | [^\W\d] )  # Dr. Bo Li:
    )?
    """,
    re.VERBOSE,
)
_WITHIN_LINE = re.compile(
    rf"""
      (?P<note> (?:{_NOTE}) [.,;:!?"'\u201d]* )                       # (laughs),
    | (?<!\S) (?P<label> [A-Z][\w'-]{{0,30}} (?:[ ]\d+)? : ) (?!\S)   # Guest 2:
    | (?<!\S) (?P<time> {_CLOCK_TIME} ) (?!\S)                        # 00:01:02
    """,
    re.VERBOSE,
)
_REASON_BY_GROUP = {"note": NOTE, "label": SPEAKER_LABEL, "time": TIME}
# The two patterns above are slow, and find nothing in a text without one of these characters.
_ANNOTATION_CHARACTER = re.compile(r"[\[{<(*:\d]")
# The signs & % + and @ stand for words, so they are not punctuation.
_PUNCTUATION_MARKS = re.compile(r"(?<!\S)(?:[^\w\s&%+@]|_)+(?!\S)")

# Patterns for what is presumed not to be spoken.

_UNSPOKEN_NOTE = re.compile(
    rf"""
      {_SQUARE_BRACKETS} | {_CURLY_BRACKETS}
    # Angle brackets, round brackets and asterisks are also put around words that were said.
    | < [^\s<>]+ (?:[ ][^\s<>]+)? >                         # <unk>
    | < \w+ [ ] [\w-]+ = [^<>]* >                           # <font color="red">
    | [(<*] (?:\w+[ ]){{0,2}}                               # (clears throat) or *both laugh*,
      (?! clear[.!]?[)>*] ) (?:{_SOUND_EVENT})              # but not (to be clear)
      (?:[ ][\w:]+){{0,2}} [.!]? [)>*]
    | {_UNCLOSED_NOTE}
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LABEL_IN_CAPITALS = re.compile(r"(?<!\S)[A-Z]{2,30}(?: ?\d+)?:(?!\S)")  # GUEST 2:
_UNSPOKEN_NUMBER = re.compile(rf"{_CLOCK_TIME}|->|^\d+:$")  # A time stamp, or the speaker "2:".


class NonSpeechAnnotation(NamedTuple):
    """A part of a transcript that may not have been spoken.

    `line` and `column` count from 0, and tell two annotations with the same text apart. `reason` is
    its kind, such as `NOTE`. `may_be_spoken` is False if it was certainly not spoken, like the
    times of a label file. Alignment then always skips it.
    """

    line: int
    column: int
    text: str
    reason: str
    may_be_spoken: bool = True


class Piece(NamedTuple):
    """A part of one line, which is either ordinary text or belongs to one annotation.

    An annotation has several pieces if only some of its words are presumed spoken, as in
    "(he said [laughs] no)".
    """

    text: str
    line: int
    annotation: NonSpeechAnnotation | None = None
    is_presumed_spoken: bool = True


def mark_as_model_labelled(lines: Iterable[str], model: str) -> str:
    """Return the lines as a transcript whose first line says that a model wrote it."""
    return "".join(f"{line.strip()}\n" for line in [f"[model-labelled by {model}]", *lines])


def is_sound_event(text: str) -> bool:
    """Return whether `text` is a tag like <unk>, or one word in brackets like [laughter]."""
    return re.fullmatch(rf"(<\w+>|[\[({{*](?:{_SOUND_EVENT})[])}}*])\W*", text, re.I) is not None


def has_digit_or_annotation_character(text: str) -> bool:
    """Return whether `text` has a character that a note, a speaker label or a time needs."""
    return _ANNOTATION_CHARACTER.search(text) is not None


def split_at_annotations(text: str) -> list[Piece]:
    """Return all of `text` as pieces, in order. Only white space is changed."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    if has_digit_or_annotation_character(text):
        return list(_AnnotatedText(lines).split())
    pieces: list[Piece] = []
    for line_number, line in enumerate(lines):
        pieces += _split_at_punctuation(line, line_number, column=0)
    return pieces


def _split_at_punctuation(text: str, line_number: int, column: int) -> Iterator[Piece]:
    """Yield the pieces of text that starts at `column`, and has no annotations but punctuation."""
    position = 0
    for marks in _PUNCTUATION_MARKS.finditer(text):
        annotation = NonSpeechAnnotation(line_number, column + marks.start(), marks[0], PUNCTUATION)
        yield Piece(text[position : marks.start()], line_number)
        yield Piece(marks[0], line_number, annotation, is_presumed_spoken=False)
        position = marks.end()
    yield Piece(text[position:], line_number)


class _AnnotatedText:
    """A transcript's lines, with the facts about all of them that help to judge one annotation."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self._line_starts = [_match_line_start(line) for line in lines]

        times = [
            start["time"] or ""
            for line, start in zip(lines, self._line_starts, strict=True)
            if line
        ]
        all_have_two_numbers = all(" " in time for time in times)
        self._is_label_file = all_have_two_numbers and len(times) >= _MIN_LABEL_FILE_LINES

        # A note may come before a line's speaker label, as in "(laughs) HOST:".
        lines_without_notes = [" ".join(_UNSPOKEN_NOTE.sub(" ", line).split()) for line in lines]
        self._speaker_labels = [_match_line_start(line)["label"] for line in lines_without_notes]
        name_count = sum(_looks_like_name(label) for label in self._speaker_labels if label)
        self._is_dialogue = name_count > 1
        self._is_in_capitals = " ".join(lines_without_notes).isupper()

    def split(self) -> Iterator[Piece]:
        """Yield the pieces of all lines."""
        for line_number, line in enumerate(self._lines):
            column = 0
            for annotation in self._find_annotations(line_number):
                ordinary_text = line[column : annotation.column]
                yield from _split_at_punctuation(ordinary_text, line_number, column)
                yield from self._split_annotation(annotation)
                column = annotation.column + len(annotation.text)
            yield from _split_at_punctuation(line[column:], line_number, column)

    def _find_annotations(self, line_number: int) -> Iterator[NonSpeechAnnotation]:
        """Yield the notes, speaker labels and times of one line, from left to right."""
        line = self._lines[line_number]
        if MODEL_LABELLED.fullmatch(line):
            yield NonSpeechAnnotation(line_number, 0, line, NOTE, may_be_spoken=False)
            return
        line_start = self._line_starts[line_number]
        for match in [line_start, *_WITHIN_LINE.finditer(line, line_start.end())]:
            for group, text in match.groupdict().items():
                if text:
                    column = match.start(group)
                    reason = _REASON_BY_GROUP[group]
                    is_label_file_time = self._is_label_file and reason == TIME and column == 0
                    yield NonSpeechAnnotation(
                        line_number, column, text, reason, may_be_spoken=not is_label_file_time
                    )

    def _split_annotation(self, annotation: NonSpeechAnnotation) -> Iterator[Piece]:
        """Yield an annotation's runs of words that are presumed spoken, and those that are not."""
        if self._is_wholly_unspoken(annotation):
            yield Piece(annotation.text, annotation.line, annotation, is_presumed_spoken=False)
            return

        # What is presumed unspoken becomes full stops, so that one test finds it and punctuation.
        masked_text = _UNSPOKEN_NOTE.sub(_mask_as_punctuation, annotation.text)
        if not self._is_in_capitals:
            masked_text = _LABEL_IN_CAPITALS.sub(_mask_as_punctuation, masked_text)
        chunks = annotation.text.split()
        spoken_flags = [not _PUNCTUATION_MARKS.fullmatch(chunk) for chunk in masked_text.split()]
        start = 0
        for is_spoken, run in itertools.groupby(spoken_flags):
            end = start + len(list(run))
            yield Piece(" ".join(chunks[start:end]), annotation.line, annotation, is_spoken)
            start = end

    def _is_wholly_unspoken(self, annotation: NonSpeechAnnotation) -> bool:
        """Return whether it is presumed to be a real time or a real speaker's name."""
        if not annotation.may_be_spoken:
            return True
        if annotation.reason == TIME and _UNSPOKEN_NUMBER.search(annotation.text):
            return True
        label = self._speaker_labels[annotation.line]
        if not label or not self._names_speaker(label):
            return False
        # The label itself is unspoken, and so is any number or note in front of it.
        is_in_line_start = annotation.column < self._line_starts[annotation.line].end()
        is_label = label.endswith(annotation.text)  # It may follow a note, as in "(laughs) HOST:".
        return is_in_line_start or is_label

    def _names_speaker(self, label: str) -> bool:
        """Return whether a line's label is a name like "HOST:", and not speech like "Listen:"."""
        has_number = label.rstrip(" :")[-1].isdigit()
        return _looks_like_name(label) and (self._is_dialogue or label.isupper() or has_number)


def _match_line_start(line: str) -> re.Match[str]:
    match = _LINE_START.match(line)
    assert match is not None, "Every part of the pattern is optional."
    return match


def _looks_like_name(label: str) -> bool:
    return not any(word[0].islower() for word in label.split())


def _mask_as_punctuation(match: re.Match[str]) -> str:
    """Return the matched text with a full stop for each character except white space."""
    return re.sub(r"\S", ".", match[0])
