"""One JSON object on one line, so that several recordings can share a stream."""

import json
from dataclasses import asdict

from speech.inference.segments import Annotation


def as_json(annotation: Annotation) -> str:
    tiers = {
        name: [{**asdict(item), "confidence": round(item.confidence, 4)} for item in items]
        for name, items in annotation.tiers.items()
    }
    about = {"audio": str(annotation.audio), "duration": annotation.duration, **annotation.details}
    return json.dumps({**about, **tiers}, ensure_ascii=False) + "\n"
