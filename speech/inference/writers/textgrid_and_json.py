"""The formats that hold all the tiers of a result: Praat's TextGrid, and JSON.

A tier is a list of timed items of one kind, such as one speaker's words.
"""

import json
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from speech.inference.records import (
    AlignmentData,
    AnnotationData,
    AssessmentData,
    Doubt,
    ScoredPhone,
    Segment,
    select_spoken,
    split_by_speaker,
)

# ---- TextGrid ----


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
    """Return the doubts as intervals. Those that overlap are merged, as a tier cannot hold them."""
    intervals: list[_Interval] = []
    for doubt in sorted(doubts):
        if intervals and doubt.start < intervals[-1].end:
            previous = intervals[-1]
            reasons = f"{previous.label}; {doubt.reason}"
            intervals[-1] = _Interval(previous.start, max(previous.end, doubt.end), reasons)
        else:
            intervals.append(_Interval(doubt.start, doubt.end, doubt.reason))
    return intervals


# ---- JSON. The keys of a phone, a word and so on are the field names of its record. ----

_ROUNDED_FIELDS = ("confidence", "score")
_SCORE_DECIMALS = 4
_MISMATCH_DECIMALS = 3
_SUBTITLE_FIELDS = ("punctuated", "spaced", "line")  # A Word has these only for subtitles.


def format_json(annotation: AnnotationData) -> str:
    """Return the result as one JSON object on one line, so that recordings can share a stream."""
    content: dict[str, Any] = {"audio": annotation.audio, "duration": annotation.duration}
    if annotation.channel:
        content["channel"] = annotation.channel
    if annotation.warnings:
        content["warnings"] = annotation.warnings
    if isinstance(annotation, AlignmentData):
        content |= _describe_alignment(annotation)
    else:
        content["phones"] = _to_dicts(annotation.phones, omit=["word_index"])
    return _to_json_line(content)


def format_phone_json_lines(phones: Sequence[Segment]) -> str:
    """Return a line of JSON for each recognised phone, as `speech listen` prints them."""
    return "".join(_to_json_line(phone) for phone in _to_dicts(phones, omit=["word_index"]))


def _describe_alignment(alignment: AlignmentData) -> dict[str, Any]:
    """Return the keys of an alignment: how well it fits, any scores, and then its tiers."""
    content: dict[str, Any] = {
        "mismatch": round(alignment.mismatch, _MISMATCH_DECIMALS),
        "fits_badly": alignment.fits_badly,
        "doubtful": _to_dicts(alignment.doubtful),
        "guessed": alignment.guessed,
        "ignored": _to_dicts(alignment.ignored),
    }
    if isinstance(alignment, AssessmentData):
        content["score"] = round(alignment.score, _SCORE_DECIMALS)
        content["skipped"] = alignment.skipped
        content["added"] = _to_dicts(alignment.added)
    content |= _describe_tiers(alignment)
    has_named_speaker = any(name for name in alignment.speakers)
    if has_named_speaker:
        content["speakers"] = {
            name: _describe_tiers(speaker_alignment)
            for name, speaker_alignment in alignment.speakers.items()
        }
    return content


def _describe_tiers(alignment: AlignmentData) -> dict[str, Any]:
    """Return the words, any syllables, and the phones."""
    tiers = {"words": _to_dicts(alignment.words, omit=_SUBTITLE_FIELDS)}
    if alignment.syllables is not None:
        tiers["syllables"] = _to_dicts(alignment.syllables)
    tiers["phones"] = _to_dicts(alignment.phones)
    return tiers


def _to_dicts(records: Iterable[object], omit: Collection[str] = ()) -> list[dict[str, Any]]:
    """Return each record's fields except those in `omit`. `stress` is left out where it is None."""
    dicts = []
    for record in records:
        fields = {name: value for name, value in vars(record).items() if name not in omit}
        if fields.get("stress") is None:
            fields.pop("stress", None)
        for name in _ROUNDED_FIELDS:
            if fields.get(name) is not None:
                fields[name] = round(fields[name], _SCORE_DECIMALS)
        dicts.append(fields)
    return dicts


def _to_json_line(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False) + "\n"
