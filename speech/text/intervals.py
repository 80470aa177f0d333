"""Labels with times, from Praat's TextGrids and from HTK, xlabel, Audacity and .phn files."""

import itertools
import math
import re
from pathlib import Path
from typing import NamedTuple

from speech.audio import SAMPLE_RATE
from speech.errors import CorpusError
from speech.files import read_text

_TIME = re.compile(r"\d+[.,]?\d*(e[-+]?\d+)?", re.IGNORECASE)
_HTK_UNITS = 10_000_000
# A recording of more than _WHOLE seconds is cut at every long pause, and at a short one after
# _ENOUGH seconds. Each piece keeps up to _MARGIN of the pauses around it.
_WHOLE, _ENOUGH, _LONG_PAUSE, _MARGIN, _NO_GAP = 30.0, 10.0, 0.5, 0.2, 0.001


class Interval(NamedTuple):
    start: float
    end: float
    label: str


def read_textgrid(path: Path) -> dict[str, list[Interval]]:
    """The interval tiers by name, with their empty intervals."""
    from praatio.utilities.textgrid_io import parseTextgridStr

    text = "\n".join(read_text(path, max_bytes=64 << 20).splitlines()) + "\n"
    tiers: dict[str, list[Interval]] = {}
    try:
        for tier in parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]:
            if tier["class"] == "IntervalTier":
                own = [
                    Interval(float(a), float(b), label.strip()) for a, b, label in tier["entries"]
                ]
                tiers.setdefault(tier["name"].strip(), []).extend(own)
    except Exception as error:  # Its parser raises whatever the text leads to.
        raise CorpusError(
            f"{path}: not a whole TextGrid. Save it from Praat as a text file."
        ) from error
    promised = sum(map(int, re.findall(r"^\s*intervals: size = (\d+)", text, re.MULTILINE)))
    if not tiers or sum(map(len, tiers.values())) < promised:
        raise CorpusError(
            f"{path}: cut short, or without an interval tier. Save it from Praat again."
        )
    return {name: sorted(intervals) for name, intervals in tiers.items()}


def tiers_by_speaker(tiers: dict[str, list[Interval]], kind: str) -> dict[str, list[Interval]]:
    """Those that match `kind`, bare or as Montreal Forced Aligner's `NAME - kind`."""
    matches = {name: re.fullmatch(rf"(?:(.+) - )?{kind}", name, re.IGNORECASE) for name in tiers}
    return {match[1] or "": tiers[name] for name, match in matches.items() if match}


def parse_timed_lines(
    text: str, source: Path, rate: int = SAMPLE_RATE, seconds: float | None = None
) -> list[Interval] | None:
    """None for a text without times. Columns after the label are passed over.

    Whole numbers count samples or HTK's 100 ns, whichever fits a recording of these `seconds`.
    """
    rows = [(n, fields) for n, line in enumerate(text.splitlines(), 1) if (fields := line.split())]
    marks = [index for index, (_, fields) in enumerate(rows) if fields == ["#"]]
    is_xlabel = bool(marks) and _has_times(rows[marks[0] + 1 :][:1])
    rows = rows[marks[0] + 1 :] if is_xlabel else [row for row in rows if row[1] != ["."]]
    if not _has_times(rows[:1]):
        return None
    intervals: list[Interval] = []
    for number, fields in rows:
        if not _has_times([(number, fields)]):
            raise CorpusError(f"{source}:{number}: expected 'start end label'. Correct the line.")
        start, end = (float(field.replace(",", ".")) for field in fields[:2])
        if is_xlabel:  # Its lines are an end, a colour and a label.
            start, end = intervals[-1].end if intervals else 0.0, start
        intervals.append(Interval(start, end, "".join(fields[2:3])))
    last, unit = max(intervals[-1].end, 1e-9), 1
    if all(interval.end.is_integer() for interval in intervals):
        units = (SAMPLE_RATE, rate, _HTK_UNITS, 1000, 1)
        unit = (
            min(units, key=lambda unit: abs(math.log(last / unit / seconds))) if seconds else rate
        )
    return [Interval(start / unit, end / unit, label) for start, end, label in intervals]


def _has_times(rows: list[tuple[int, list[str]]]) -> bool:
    return bool(rows) and all(len(f) > 1 and all(map(_TIME.fullmatch, f[:2])) for _, f in rows)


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
