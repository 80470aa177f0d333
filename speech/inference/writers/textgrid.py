"""Write a result as a Praat TextGrid, with all its tiers.

A tier is a list of timed items of one kind, such as one speaker's words.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from speech.inference.records import (
    AlignmentData,
    AnnotationData,
    Doubt,
    ScoredPhone,
    Segment,
    select_spoken,
    split_by_speaker,
)


class _Interval(NamedTuple):
    """One labelled span of a tier, in seconds."""

    start: float
    end: float
    label: str


_Tiers = dict[str, list[_Interval]]  # by the tier's name


def format_textgrid(annotation: AnnotationData) -> str:
    """Return a TextGrid in Praat's long form. The gaps in a tier become empty intervals."""
    from praatio import textgrid  # Every command imports the writers, and few need this library.

    if isinstance(annotation, AlignmentData):
        tiers = _make_alignment_tiers(annotation)
    else:
        tiers = {"phones": _make_phone_intervals(annotation.phones)}
    grid = textgrid.Textgrid(0, annotation.duration)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, annotation.duration))
    with tempfile.TemporaryDirectory() as folder:  # praatio writes only to files.
        path = Path(folder, "grid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
        return path.read_text(encoding="utf-8")


def _make_alignment_tiers(alignment: AlignmentData) -> _Tiers:
    """Return the tiers of an alignment, in the order in which they are written.

    Other tools pair word tiers with phone tiers by their order. So the words and phones of all
    speakers come first, and any other tiers after them.
    """
    paired_tiers: _Tiers = {}
    other_tiers: _Tiers = {}
    for speaker, speaker_alignment in split_by_speaker(alignment).items():
        prefix = f"{speaker} - " if speaker else ""  # as Montreal Forced Aligner names its tiers
        words = select_spoken(speaker_alignment.words)
        phones = [
            phone
            for phone in select_spoken(speaker_alignment.phones)
            if phone.phone not in speaker_alignment.unlabelled
        ]
        paired_tiers[f"{prefix}words"] = [
            _Interval(word.start, word.end, word.text) for word in words
        ]
        paired_tiers[f"{prefix}phones"] = _make_phone_intervals(phones)
        if speaker_alignment.syllables is not None:
            other_tiers[f"{prefix}syllables"] = [
                _Interval(syllable.start, syllable.end, syllable.phones)
                for syllable in speaker_alignment.syllables
            ]
        other_tiers |= _make_score_tiers(phones, prefix)
    if alignment.doubtful:
        other_tiers["doubtful"] = _merge_doubts(alignment.doubtful)
    return paired_tiers | other_tiers


def _make_phone_intervals(phones: Iterable[Segment]) -> list[_Interval]:
    return [_Interval(phone.start, phone.end, phone.phone) for phone in phones]


def _make_score_tiers(phones: Iterable[Segment], prefix: str) -> _Tiers:
    """Return the tiers `heard` and `scores`, or no tiers if no phone has a pronunciation score."""
    heard_intervals = []
    score_intervals = []
    for phone in phones:
        if isinstance(phone, ScoredPhone) and phone.score is not None:
            heard_intervals.append(_Interval(phone.start, phone.end, phone.heard or ""))
            score_intervals.append(_Interval(phone.start, phone.end, f"{phone.score:.2f}"))
    if not score_intervals:
        return {}
    return {f"{prefix}heard": heard_intervals, f"{prefix}scores": score_intervals}


def _merge_doubts(doubts: Iterable[Doubt]) -> list[_Interval]:
    """Return the doubts as intervals. A tier allows no overlap, so any that overlap are merged."""
    intervals: list[_Interval] = []
    for doubt in sorted(doubts):
        if intervals and doubt.start < intervals[-1].end:
            previous = intervals[-1]
            reasons = f"{previous.label}; {doubt.reason}"
            intervals[-1] = _Interval(previous.start, max(previous.end, doubt.end), reasons)
        else:
            intervals.append(_Interval(doubt.start, doubt.end, doubt.reason))
    return intervals
