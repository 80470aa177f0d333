"""Labels with times."""

import itertools
import re
from typing import NamedTuple

# A recording of more than _WHOLE seconds is cut at every long pause, and at a short one after
# _ENOUGH seconds. Each piece keeps up to _MARGIN of the pauses around it.
_WHOLE, _ENOUGH, _LONG_PAUSE, _MARGIN, _NO_GAP = 30.0, 10.0, 0.5, 0.2, 0.001


class Interval(NamedTuple):
    start: float
    end: float
    label: str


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
