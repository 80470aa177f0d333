"""One JSON object on one line, so that several recordings can share a stream."""

import json
from collections.abc import Sequence
from typing import Any

from speech.inference.results import Alignment, Annotation, Assessment, Segment


def as_json(annotation: Annotation) -> str:
    content: dict[str, Any] = {"audio": annotation.audio, "duration": annotation.duration}
    if annotation.channel:
        content["channel"] = annotation.channel
    if annotation.warnings:
        content["warnings"] = annotation.warnings
    if isinstance(found := annotation, Alignment):
        content |= {"mismatch": round(found.mismatch, 3), "fits_badly": found.fits_badly}
        content |= {"doubtful": _plain(found.doubtful), "guessed": found.guessed}
        content["ignored"] = _plain(found.ignored)
    if isinstance(found, Assessment):
        content |= {"score": round(found.score, 4), "skipped": found.skipped}
        content["added"] = _plain(found.added)
    content |= _tiers(annotation)
    if isinstance(annotation, Alignment) and any(annotation.speakers):
        content["speakers"] = {name: _tiers(own) for name, own in annotation.speakers.items()}
    return json.dumps(content, ensure_ascii=False) + "\n"


def as_json_lines(phones: Sequence[Segment]) -> str:
    return "".join(
        json.dumps(own, ensure_ascii=False) + "\n" for own in _plain(phones, "word_index")
    )


def _tiers(annotation: Annotation) -> dict[str, Any]:
    if not isinstance(found := annotation, Alignment):
        return {"phones": _plain(annotation.phones, "word_index")}
    syllables = {} if found.syllables is None else {"syllables": _plain(found.syllables)}
    return {
        "words": _plain(found.words, "punctuated", "spaced", "line"),
        **syllables,
        "phones": _plain(found.phones),
    }


def _plain(items: Sequence[object], *hidden: str) -> list[dict[str, Any]]:
    return [
        {
            key: round(value, 4) if value and key in ("confidence", "score") else value
            for key, value in vars(item).items()
            if key not in hidden and (key, value) != ("stress", None)
        }
        for item in items
    ]
