"""Labels with times, and reading them from Praat's TextGrids."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from speech.errors import CorpusError
from speech.files import read_text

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
