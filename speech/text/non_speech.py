"""What a transcript may hold beside speech: notes, speakers' labels and times.

These are only candidates. The search takes each one or leaves it, by the audio.

Taking speakers' names, notes and markup out of a training transcript, by the text alone.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from speech.text.dictionary import normalise_typography

_EVENT = (
    r"(?:laugh|chuckl|giggl|cough|sigh|sneez|sniff|gasp|groan|sob|breath|whisper|mumbl|clap|cheer"
    r"|clear|paus|cr(?=y|ie))(?:e|es|s|ed|ing|bing|ping|ter|y|ying|ies)?"
    r"|applause|inaudible|unintelligible|indistinct|unclear|crosstalk|silence|noise|music|static"
)
UNCLOSED_NOTE = rf"[\[{{<](?:{_EVENT})\b"
_NOTE_IN_TRAINING = re.compile(
    r"\[[^\[\]\n]*\]|\{[^{}\n]*\}"
    # Angle and round brackets are also put around words that were said.
    r"|<[^\s<>]+(?: [^\s<>]+)?>|<\w+(?: [\w-]+=[^<>\n]*)>"
    rf"|[(<*](?:\w+ ){{0,2}}(?:{_EVENT})(?: [\w:]+){{0,2}}[.!]?[)>*]"
    rf"|{UNCLOSED_NOTE}",
    re.IGNORECASE,
)
_LINE_LABEL = re.compile(
    r"^[ \t>-]*(\w[\w.'-]{0,30}(?: [\w.'-]{1,30}){0,2}) ?:(?=\s|$)", re.MULTILINE
)
_CAPITALS_LABEL = re.compile(r"(?<!\S)[A-Z]{2,30}(?: ?\d+)?:(?=\s|$)")


def without_notes(text: str) -> str:
    text = normalise_typography(text)
    if any(bracket in text for bracket in "[{<(*"):
        text = _NOTE_IN_TRAINING.sub(" ", text)
    return _without_speakers(text) if ":" in text else text


def _without_speakers(text: str) -> str:
    """A lone "Listen:" at the start of a line was said. "HOST:" was not, nor "Ann:" with "Bo:"."""

    def is_name(label: str) -> bool:
        return not any(word[0].islower() for word in label.split())

    several = sum(map(is_name, _LINE_LABEL.findall(text))) > 1

    def without(match: re.Match[str]) -> str:
        marked = match[1].isupper() or match[1][-1].isdigit()
        return " " if is_name(match[1]) and (several or marked) else match[0]

    text = _LINE_LABEL.sub(without, text)
    return text if text.isupper() else _CAPITALS_LABEL.sub(" ", text)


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


class NonSpeechAnnotation(NamedTuple):
    place: tuple[int, int]  # its line and column, which tell it from another with the same text
    text: str
    reason: str
    may_be_spoken: bool = True


def mark_as_model_labelled(lines: Iterable[str], model: str) -> str:
    """A transcript whose first line says that no person wrote it."""
    return "".join(f"{line.strip()}\n" for line in [f"[model-labelled by {model}]", *lines])


def split_asides(text: str) -> Iterator[tuple[int, str, NonSpeechAnnotation | None]]:
    """All of `text`, in pieces, each with the number of its line."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    starts = [_LINE_START.match(line) for line in lines]
    times = [start["time"] or "" for start in starts if start and start.string]
    timed = len(times) > _MOST_TIMED_LINES and all(" " in time for time in times)
    for number, (line, start) in enumerate(zip(lines, starts, strict=True)):
        assert start, "Its parts are all optional."
        if MODEL_LABELLED.fullmatch(line):
            yield number, line, NonSpeechAnnotation((number, 0), line, _REASONS["note"], False)
            continue
        done = 0
        for match in (start, *_ANYWHERE.finditer(line, start.end())):
            for kind in filter(match.group, match.groupdict()):
                first, end = match.span(kind)
                is_certain = timed and match is start and kind == "time"
                non_speech = NonSpeechAnnotation(
                    (number, first), match[kind], _REASONS[kind], not is_certain
                )
                yield from [(number, line[done:first], None), (number, match[kind], non_speech)]
                done = end
        yield number, line[done:], None
