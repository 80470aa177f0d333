"""Parse the label files that have one label on each line, such as .phn, .wrd and .lab files.

    3200 4800 sh                TIMIT: start and end in samples
    2000000 3000000 sh -31.5    HTK: start and end in units of 100 ns, and perhaps more columns
    0.2 0.3 sh                  Audacity: start and end in seconds
    0.3 121 sh                  xlabel: the end in seconds and a display colour, below a header

A file does not say which of these it is, or whether it has times at all. `parse_lines` splits any
of them into fields. `parse_timed_labels` then gives the labels with times in seconds, and
`remove_times` gives the labels alone. textgrid.py reads Praat's label files.
"""

import math
import re
from pathlib import Path
from typing import NamedTuple

from speech.audio import SAMPLE_RATE
from speech.errors import CorpusError

_HTK_UNITS_PER_SECOND = 10_000_000
_MILLISECONDS_PER_SECOND = 1000

# Such as 3200, 0.2, .2, 2e-1, or 0,2 with a decimal comma.
_TIME = re.compile(r"(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A time or a score among phones: 0, or a number of several characters. A digit from 1 to 9 alone
# may be a phone, as in X-SAMPA.
_NUMBER_AMONG_PHONES = re.compile(r"(?<!\S)([-+]?[\d.][\d.,eE+-]+|0)(?!\S)")

# The fields of the lines that end HTK's labels and xlabel's header.
_HTK_END = ["."]
_XLABEL_HEADER_END = ["#"]
# The words with which an xlabel file can start.
_XLABEL_FIRST_WORD = re.compile(r"#|signal|type|comment|font|separator|nfields|colou?r")


class Interval(NamedTuple):
    """A label with its start and end in seconds."""

    start: float
    end: float
    label: str


class Line(NamedTuple):
    """A line of a label file.

    Attributes:
        number: Its position in the file, counted from 1.
        fields: Its text, split at white space.
        times: Its start and end in the file's own unit, or None unless it starts with two numbers.
    """

    number: int
    fields: list[str]
    times: tuple[float, float] | None


def parse_lines(text: str) -> list[Line]:
    """Return a label file's lines, without blank ones, xlabel's header and HTK's final "."."""
    lines: list[Line] = []
    header_line_count = None
    for number, line_text in enumerate(text.splitlines(), start=1):
        fields = line_text.split()
        if fields == _XLABEL_HEADER_END:
            if header_line_count is None:
                header_line_count = len(lines)
        elif fields and fields != _HTK_END:
            lines.append(Line(number, fields, _parse_times(fields)))

    if header_line_count is None:
        return lines
    header = lines[:header_line_count]
    body = lines[header_line_count:]
    return _convert_xlabel_times(body) if _is_xlabel(header, body) else lines


def _parse_times(fields: list[str]) -> tuple[float, float] | None:
    """Return the first two fields as numbers, or None if they are not both numbers."""
    if len(fields) < 2 or not _TIME.fullmatch(fields[0]) or not _TIME.fullmatch(fields[1]):
        return None
    return float(fields[0].replace(",", ".")), float(fields[1].replace(",", "."))


def _is_xlabel(header: list[Line], body: list[Line]) -> bool:
    """Return whether the lines before and after the first "#" are those of an xlabel file."""
    if header and not _XLABEL_FIRST_WORD.fullmatch(header[0].fields[0]):
        return False
    return bool(body) and body[0].times is not None


def _convert_xlabel_times(lines: list[Line]) -> list[Line]:
    """Replace each line's end and colour by its start, which is the previous end, and its end."""
    converted_lines = []
    start = 0.0
    for line in lines:
        if line.times is None:
            converted_lines.append(line)
            start = 0.0
        else:
            end, _colour = line.times
            converted_lines.append(line._replace(times=(start, end)))
            start = end
    return converted_lines


def parse_timed_labels(
    text: str, path: Path, sample_rate: int = SAMPLE_RATE, duration: float | None = None
) -> list[Interval] | None:
    """Return a file's labels with times in seconds, or None if its first line has no times.

    `sample_rate` and `duration`, in seconds, are those of the recording. They show the unit of the
    times. `path` is for error messages. Any columns after the label are ignored.
    """
    lines = parse_lines(text)
    if not lines or lines[0].times is None:
        return None
    intervals = []
    for line in lines:
        if line.times is None:
            raise CorpusError(
                f"{path}:{line.number}: expected 'start end label'. Correct the line."
            )
        label = line.fields[2] if len(line.fields) > 2 else ""
        intervals.append(Interval(*line.times, label))

    units_per_second = _infer_units_per_second(
        [end for _, end, _ in intervals], sample_rate, duration
    )
    return [
        Interval(start / units_per_second, end / units_per_second, label)
        for start, end, label in intervals
    ]


def _infer_units_per_second(end_times: list[float], rate: int, duration: float | None) -> int:
    """Return how many of a label file's time units make one second.

    Times with a fraction are seconds. Whole numbers have the unit that brings the last label's end
    closest to the end of the recording: samples at 16 kHz or at `rate`, 100 ns, milliseconds or
    seconds. If the recording's `duration` in seconds is unknown, they are samples at `rate`.
    """
    if not all(time.is_integer() for time in end_times):
        return 1
    if not duration:
        return rate
    last_end = max(end_times[-1], 1e-9)  # 0 has no logarithm.
    candidates = (SAMPLE_RATE, rate, _HTK_UNITS_PER_SECOND, _MILLISECONDS_PER_SECOND, 1)
    return min(candidates, key=lambda units: abs(math.log(last_end / units / duration)))


def remove_times(text: str, kind: str) -> str:
    """Return a label file's text without times or scores. `kind` is "words" or "phones".

    Numbers among words may be spoken, so they stay unless every line starts with two times.
    """
    lines = parse_lines(text)
    if all(line.times for line in lines):
        # A line may have several words, but only one phone. Any further columns are not phones.
        label_columns = slice(2, None) if kind == "words" else slice(2, 3)
        return "\n".join(" ".join(line.fields[label_columns]) for line in lines)
    text = "\n".join(" ".join(line.fields) for line in lines)
    return text if kind == "words" else _NUMBER_AMONG_PHONES.sub("", text)
