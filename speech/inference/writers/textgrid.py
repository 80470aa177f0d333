"""Write a result as a Praat TextGrid, with all its tiers.

A tier is a list of timed items of one kind, such as one speaker's words.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from speech.inference.records import (
    AlignmentData,
    AnnotationData,
    Doubt,
    ScoredPhone,
    Segment,
    select_spoken,
    split_by_speaker,
)
from speech.text.label_files import Interval
from speech.text.textgrid import Tier, Tiers, match_speaker

# Programs read tiers with these names as the result, so a copied tier is renamed if it has one.
_RESERVED_TIER_NAME = "(?:words?|phones?|doubtful)"


def format_textgrid(annotation: AnnotationData) -> str:
    """Return a TextGrid in Praat's long form. The gaps in a tier become empty intervals."""
    # Every command imports the writers, and few need this library.
    from praatio.utilities.textgrid_io import getTextgridAsStr

    if isinstance(annotation, AlignmentData):
        tiers = [
            Tier(name, is_interval_tier=True, entries=intervals)
            for name, intervals in _make_alignment_tiers(annotation).items()
        ]
        tiers += _rename_copies(annotation.other_tiers, [tier.name for tier in tiers])
    else:
        phones = _make_phone_intervals(annotation.phones)
        tiers = [Tier("phones", is_interval_tier=True, entries=phones)]

    # A copied tier may reach beyond the recording.
    entries = [entry for tier in tiers for entry in tier.entries]
    time_range = {
        "xmin": min([0, *(entry.start for entry in entries)]),
        "xmax": float(max([annotation.duration, *(entry.end for entry in entries)])),
    }
    grid = {**time_range, "tiers": [time_range | _to_praatio_tier(tier) for tier in tiers]}
    return getTextgridAsStr(grid, "long_textgrid", includeBlankSpaces=True)


def _to_praatio_tier(tier: Tier) -> dict[str, Any]:
    if tier.is_interval_tier:
        # praatio writes a time's repr, which for a NumPy number is not a number.
        intervals = [(float(start), float(end), label) for start, end, label in tier.entries]
        return {"class": "IntervalTier", "name": tier.name, "entries": intervals}
    points = [(point.start, point.label) for point in tier.entries]
    return {"class": "TextTier", "name": tier.name, "entries": points}


def _rename_copies(copies: Sequence[Tier], result_names: Collection[str]) -> Iterator[Tier]:
    """Yield the tiers from the transcript. A name that is taken becomes "phones (original)"."""
    used_names = set(result_names)
    original_names = {tier.name for tier in copies}
    for tier in copies:
        name = tier.name
        if name in used_names or match_speaker(tier.shown_name, _RESERVED_TIER_NAME) is not None:
            numbered_names = (f"{tier.name} (original {number})" for number in itertools.count(2))
            new_names = itertools.chain([f"{tier.name} (original)"], numbered_names)
            name = next(new for new in new_names if new not in used_names | original_names)
        used_names.add(name)
        yield tier._replace(name=name)


def _make_alignment_tiers(alignment: AlignmentData) -> Tiers:
    """Return the tiers of an alignment, in the order in which they are written.

    Other tools pair word tiers with phone tiers by their order. So the words and phones of all
    speakers come first, and any other tiers after them.
    """
    paired_tiers: Tiers = {}
    extra_tiers: Tiers = {}
    for speaker, speaker_alignment in split_by_speaker(alignment).items():
        prefix = f"{speaker} - " if speaker else ""  # as Montreal Forced Aligner names its tiers
        words = select_spoken(speaker_alignment.words)
        phones = [
            phone
            for phone in select_spoken(speaker_alignment.phones)
            if phone.phone not in speaker_alignment.unlabelled
        ]
        paired_tiers[f"{prefix}words"] = [
            Interval(word.start, word.end, word.text) for word in words
        ]
        paired_tiers[f"{prefix}phones"] = _make_phone_intervals(phones)
        if speaker_alignment.syllables is not None:
            extra_tiers[f"{prefix}syllables"] = [
                Interval(syllable.start, syllable.end, syllable.phones)
                for syllable in speaker_alignment.syllables
            ]
        extra_tiers |= _make_score_tiers(phones, prefix)
    if alignment.doubtful:
        extra_tiers["doubtful"] = _merge_doubts(alignment.doubtful)
    return paired_tiers | extra_tiers


def _make_phone_intervals(phones: Iterable[Segment]) -> list[Interval]:
    return [Interval(phone.start, phone.end, phone.phone) for phone in phones]


def _make_score_tiers(phones: Iterable[Segment], prefix: str) -> Tiers:
    """Return the tiers `heard` and `scores`, or no tiers if no phone has a pronunciation score."""
    heard_intervals = []
    score_intervals = []
    for phone in phones:
        if isinstance(phone, ScoredPhone) and phone.score is not None:
            heard_intervals.append(Interval(phone.start, phone.end, phone.heard or ""))
            score_intervals.append(Interval(phone.start, phone.end, f"{phone.score:.2f}"))
    if not score_intervals:
        return {}
    return {f"{prefix}heard": heard_intervals, f"{prefix}scores": score_intervals}


def _merge_doubts(doubts: Iterable[Doubt]) -> list[Interval]:
    """Return the doubts as intervals. A tier allows no overlap, so any that overlap are merged."""
    intervals: list[Interval] = []
    for doubt in sorted(doubts):
        if intervals and doubt.start < intervals[-1].end:
            previous = intervals[-1]
            reasons = f"{previous.label}; {doubt.reason}"
            intervals[-1] = Interval(previous.start, max(previous.end, doubt.end), reasons)
        else:
            intervals.append(Interval(doubt.start, doubt.end, doubt.reason))
    return intervals
