"""Praat's long TextGrid form."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from speech.inference.results import Alignment, Annotation, Doubt, ScoredPhone

Intervals = list[tuple[float, float, str]]


def as_textgrid(annotation: Annotation) -> str:
    from praatio import textgrid

    grid = textgrid.Textgrid(0, annotation.duration)
    for name, intervals in _tiers(annotation).items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, annotation.duration))
    with tempfile.TemporaryDirectory() as folder:  # praatio writes only to files.
        path = Path(folder, "grid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
        return path.read_text(encoding="utf-8")


def _tiers(annotation: Annotation) -> dict[str, Intervals]:
    if not isinstance(found := annotation, Alignment):
        return {"phones": [(s.start, s.end, s.phone) for s in annotation.phones]}
    pairs, others = (
        dict[str, Intervals](),
        dict[str, Intervals](),
    )  # Tools pair tiers by their order.
    for speaker, own in (found.speakers or {"": found}).items():
        prefix = f"{speaker} - " if speaker else ""  # as Montreal Forced Aligner names them
        phones = [s for s in own.phones if s.end > s.start and s.phone not in own.unlabelled]
        pairs[f"{prefix}words"] = [(w.start, w.end, w.text) for w in own.words if w.end > w.start]
        pairs[f"{prefix}phones"] = [(s.start, s.end, s.phone) for s in phones]
        if own.syllables is not None:
            others[f"{prefix}syllables"] = [(s.start, s.end, s.phones) for s in own.syllables]
        if scored := [s for s in phones if isinstance(s, ScoredPhone) and s.score is not None]:
            others[f"{prefix}heard"] = [(s.start, s.end, s.heard or "") for s in scored]
            others[f"{prefix}scores"] = [(s.start, s.end, f"{s.score:.2f}") for s in scored]
    return pairs | others | ({"doubtful": _apart(found.doubtful)} if found.doubtful else {})


def _apart(doubts: Sequence[Doubt]) -> Intervals:
    """A tier's intervals cannot overlap, so those that do are joined."""
    intervals: Intervals = []
    for doubt in sorted(doubts):
        if intervals and doubt.start < intervals[-1][1]:
            start, end, reason = intervals.pop()
            intervals.append((start, max(end, doubt.end), f"{reason}; {doubt.reason}"))
        else:
            intervals.append((doubt.start, doubt.end, doubt.reason))
    return intervals
