"""What a transcript may hold beside speech: notes, speakers' labels and times.

These are only candidates. The search takes each one or leaves it, by the audio.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from speech.text.notes import UNCLOSED_NOTE

PUNCTUATION = "punctuation"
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


def split_asides(text: str) -> Iterator[tuple[str, Aside | None]]:
    """All of `text`, in pieces. None spans a line break."""
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    starts = [_LINE_START.match(line) for line in lines]
    timed = len(lines) > _MOST_TIMED_LINES and all(" " in ((s and s["time"]) or "") for s in starts)
    for number, (line, start) in enumerate(zip(lines, starts, strict=True)):
        assert start, "Its parts are all optional."
        done = 0
        for match in (start, *_ANYWHERE.finditer(line, start.end())):
            for kind in filter(match.group, match.groupdict()):
                first, end = match.span(kind)
                is_certain = timed and match is start and kind == "time"
                yield line[done:first], None
                yield (
                    match[kind],
                    Aside((number, first), match[kind], _REASONS[kind], not is_certain),
                )
                done = end
        yield line[done:], None
