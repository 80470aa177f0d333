"""What a transcript may hold beside speech: notes, speakers' labels and times.

These are only candidates. The search takes each one or leaves it, by the audio.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from speech.text.notes import UNCLOSED_NOTE

PUNCTUATION = "punctuation"
MODEL_LABELLED = re.compile(r"\[model-labelled by .*\]")
_MOST_TIMED_LINES = 50  # A text with times on each of more lines is a label file.

_NUMBER = r"\d[\d.,:]{0,30}(?:[eE][-+]?\d+)?"
_NAME = r"\w[\w.'#-]{0,30}"
_LINE_START = re.compile(
    rf"(?P<time>{_NUMBER}(?:(?: ?-+>? ?| ){_NUMBER})?\)?(?= |$))? ?"
    rf"(?:[>*-]{{0,3}} ?(?:(?P<note>\[[^][]*\]) ?)?"
    rf"(?P<label>{_NAME}(?: {_NAME}){{0,2}} ?:)(?= |$|[^\W\d]))?"
)
_NOTE = rf"\[[^][]*\]|\{{[^{{}}]*\}}|<[^<>]*>|\([^()]*\)|\*\w[^*]*\*|(?i:{UNCLOSED_NOTE})"
_ANYWHERE = re.compile(
    rf"(?P<note>(?:{_NOTE})[.,;:!?\"'\u201d]*)"
    r"|(?<!\S)(?:(?P<label>[A-Z][\w'-]{0,30}(?: \d+)?:)|(?P<time>\d+:\d\d:\d\d[\d.,]*))(?!\S)"
)
_REASONS = {"note": "note", "label": "speaker label", "time": "time"}


class Aside(NamedTuple):
    place: tuple[int, int]  # its line and column, which tell it from another with the same text
    text: str
    reason: str
    may_be_spoken: bool = True


def model_labelled(lines: Iterable[str], model: str) -> str:
    """A transcript whose first line says that no person wrote it."""
    return "".join(f"{line.strip()}\n" for line in [f"[model-labelled by {model}]", *lines])


def split_asides(text: str) -> Iterator[tuple[int, str, Aside | None]]:
    """All of `text`, in pieces, each with the number of its line."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    starts = [_LINE_START.match(line) for line in lines]
    times = [start["time"] or "" for start in starts if start and start.string]
    timed = len(times) > _MOST_TIMED_LINES and all(" " in time for time in times)
    for number, (line, start) in enumerate(zip(lines, starts, strict=True)):
        assert start, "Its parts are all optional."
        if MODEL_LABELLED.fullmatch(line):
            yield number, line, Aside((number, 0), line, _REASONS["note"], False)
            continue
        done = 0
        for match in (start, *_ANYWHERE.finditer(line, start.end())):
            for kind in filter(match.group, match.groupdict()):
                first, end = match.span(kind)
                is_certain = timed and match is start and kind == "time"
                aside = Aside((number, first), match[kind], _REASONS[kind], not is_certain)
                yield from [(number, line[done:first], None), (number, match[kind], aside)]
                done = end
        yield number, line[done:], None
