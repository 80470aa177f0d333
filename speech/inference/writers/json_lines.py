"""Write a result as one line of JSON, so that several recordings can share standard output.

The keys of a phone, a word and so on are the field names of its class in ../records.py.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from speech.inference.records import (
    AlignmentData,
    AnnotationData,
    AssessmentData,
    Segment,
)

_ROUNDED_FIELDS = ("confidence", "score")
_DECIMALS = 4  # of confidences and scores
_MISMATCH_DECIMALS = 3
_SUBTITLE_FIELDS = ("punctuated", "spaced", "line")  # A Word has these only for subtitles.


def format_json(annotation: AnnotationData) -> str:
    """Return the result as one JSON object on one line."""
    return _to_json_line(describe_result(annotation))


def describe_result(annotation: AnnotationData) -> dict[str, Any]:
    """Return the content of the JSON object. Changing it does not change the result."""
    content: dict[str, Any] = {"audio": annotation.audio, "duration": annotation.duration}
    if annotation.channel:
        content["channel"] = annotation.channel
    if annotation.warnings:
        content["warnings"] = list(annotation.warnings)
    if isinstance(annotation, AlignmentData):
        content |= _describe_alignment(annotation)
    else:
        content["phones"] = _to_dicts(annotation.phones, omit=["word_index"])
    return content


def format_phone_json_lines(phones: Sequence[Segment]) -> str:
    """Return a line of JSON for each recognised phone, as `speech listen` prints them."""
    return "".join(_to_json_line(phone) for phone in _to_dicts(phones, omit=["word_index"]))


def _describe_alignment(alignment: AlignmentData) -> dict[str, Any]:
    """Return the keys of an alignment: how well it fits, any scores, its words and phones."""
    content: dict[str, Any] = {
        "mismatch": round(alignment.mismatch, _MISMATCH_DECIMALS),
        "fits_badly": alignment.fits_badly,
        "doubtful": _to_dicts(alignment.doubtful),
        "guessed": dict(alignment.guessed),
        "ignored": _to_dicts(alignment.ignored, omit=["next_word_index"]),
    }
    if alignment.phone_map:
        content["phone_map"] = dict(alignment.phone_map)
    if isinstance(alignment, AssessmentData):
        content["score"] = round(alignment.score, _DECIMALS)
        content["skipped"] = alignment.skipped
        content["added"] = _to_dicts(alignment.added)
    content |= _describe_words_and_phones(alignment)
    has_named_speaker = any(name for name in alignment.speakers)
    if has_named_speaker:
        content["speakers"] = {
            name: _describe_words_and_phones(speaker_alignment)
            for name, speaker_alignment in alignment.speakers.items()
        }
    return content


def _describe_words_and_phones(alignment: AlignmentData) -> dict[str, Any]:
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
                fields[name] = round(fields[name], _DECIMALS)
        dicts.append(fields)
    return dicts


def _to_json_line(content: dict[str, Any]) -> str:
    return json.dumps(content, ensure_ascii=False) + "\n"
