"""Label files with a line for each label: TIMIT's, HTK's, xlabel's and Audacity's.

Labels with times.
"""

import itertools
import math
import re
from pathlib import Path
from typing import NamedTuple

from speech.audio import SAMPLE_RATE
from speech.errors import CorpusError

# A recording of more than _WHOLE seconds is cut at every long pause, and at a short one after
# _ENOUGH seconds. Each piece keeps up to _MARGIN of the pauses around it.
_WHOLE, _ENOUGH, _LONG_PAUSE, _MARGIN, _NO_GAP = 30.0, 10.0, 0.5, 0.2, 0.001


class Interval(NamedTuple):
    start: float
    end: float
    label: str


def find_tiers_by_speaker(tiers: dict[str, list[Interval]], kind: str) -> dict[str, list[Interval]]:
    """Those that match `kind`, bare or as Montreal Forced Aligner's `NAME - kind`."""
    matches = {name: re.fullmatch(rf"(?:(.+) - )?{kind}", name, re.IGNORECASE) for name in tiers}
    return {match[1] or "": tiers[name] for name, match in matches.items() if match}


def cut_at_pauses(spoken: list[Interval], seconds: float, shared: bool) -> list[list[Interval]]:
    """Pieces short enough to train on, with empty intervals for their pauses.

    A recording that is `shared` is always cut, as one speaker's pause may hold another's speech.
    """
    cut, runs = shared or seconds > _WHOLE, [spoken[:1]] if spoken else []
    for before, interval in itertools.pairwise(spoken):
        gap, length = interval.start - before.end, before.end - runs[-1][0].start
        if cut and (gap >= _LONG_PAUSE or (gap > _NO_GAP and length > _ENOUGH)):
            runs.append([interval])
        else:
            runs[-1] += [*_pause(before.end, interval.start), interval]
    margin = _MARGIN if cut else seconds
    middles = [(one[-1].end + other[0].start) / 2 for one, other in itertools.pairwise(runs)]
    return [
        [
            *_pause(max(run[0].start - margin, earliest), run[0].start),
            *run,
            *_pause(run[-1].end, min(run[-1].end + margin, latest)),
        ]
        for run, earliest, latest in zip(runs, [0.0, *middles], [*middles, seconds], strict=False)
    ]


def _pause(start: float, end: float) -> list[Interval]:
    return [Interval(start, end, "")] if end - start > _NO_GAP else []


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


def parse_timed_labels(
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


def remove_times(text: str, kind: str) -> str:
    """`kind` is words or phones. A phone may be a digit, as in X-SAMPA."""
    lines = parse_lines(text)
    if all(line.times for line in lines):
        return "\n".join(" ".join(own.fields[2 : None if kind == "words" else 3]) for own in lines)
    text = "\n".join(" ".join(line.fields) for line in lines)
    return text if kind == "words" else re.sub(r"(?<!\S)([-+]?[\d.][\d.,eE+-]+|0)(?!\S)", "", text)
