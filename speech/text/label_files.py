"""Label files with a line for each label: TIMIT's, HTK's, xlabel's and Audacity's."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from speech.audio import SAMPLE_RATE
from speech.errors import CorpusError
from speech.text.intervals import Interval

_TIME = re.compile(r"(\d+([.,]\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_XLABEL_FIELD = re.compile(r"#|signal|type|comment|font|separator|nfields|colou?r")
_HTK_UNITS = 10_000_000


class Line(NamedTuple):
    number: int
    fields: list[str]
    times: tuple[float, float] | None  # if the first two fields are numbers


def parse_lines(text: str) -> list[Line]:
    """Without blank lines, xlabel's header and HTK's closing full stop."""
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        if (fields := line.split()) not in ([], ["."]):
            times = [float(f.replace(",", ".")) for f in fields[:2] if _TIME.fullmatch(f)]
            lines.append(Line(number, fields, (times[0], times[1]) if times[1:] else None))
    mark = next((index for index, line in enumerate(lines) if line.fields == ["#"]), len(lines))
    body = [line for line in lines[mark:] if line.fields != ["#"]]
    if not (body and body[0].times and _XLABEL_FIELD.fullmatch(lines[0].fields[0])):
        return lines[:mark] + body
    ends = [0.0, *(line.times[0] if line.times else 0.0 for line in body)]  # then comes a colour
    return [
        line._replace(times=line.times and (start, line.times[0]))
        for line, start in zip(body, ends, strict=False)
    ]


def timed_labels(
    text: str, source: Path, rate: int = SAMPLE_RATE, seconds: float | None = None
) -> list[Interval] | None:
    """None for a text without times. Columns after the label are passed over.

    Whole numbers count samples or HTK's 100 ns, whichever fits a recording of these `seconds`.
    """
    if not (lines := parse_lines(text)) or not lines[0].times:
        return None
    intervals = []
    for number, fields, times in lines:
        if times is None:
            raise CorpusError(f"{source}:{number}: expected 'start end label'. Correct the line.")
        intervals.append(Interval(*times, "".join(fields[2:3])))
    last, unit = max(intervals[-1].end, 1e-9), 1
    if all(interval.end.is_integer() for interval in intervals):
        units = (SAMPLE_RATE, rate, _HTK_UNITS, 1000, 1) if seconds else (rate,)
        unit = min(units, key=lambda unit: abs(math.log(last / unit / (seconds or 1))))
    return [Interval(start / unit, end / unit, label) for start, end, label in intervals]


def without_times(text: str, kind: str) -> str:
    """`kind` is words or phones. A phone may be a digit, as in X-SAMPA."""
    lines = parse_lines(text)
    if all(line.times for line in lines):
        return "\n".join(" ".join(own.fields[2 : None if kind == "words" else 3]) for own in lines)
    text = "\n".join(" ".join(line.fields) for line in lines)
    return text if kind == "words" else re.sub(r"(?<!\S)([-+]?[\d.][\d.,eE+-]+|0)(?!\S)", "", text)
