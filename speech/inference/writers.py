"""One writer for each output format."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.files import atomic_path
from speech.inference.segments import Posteriorgram, Segment, Word


@dataclass(frozen=True)
class Annotation:
    """`words` is None for a transcription. `details` go into JSON only."""

    audio: Path
    name: str
    duration: float
    phones: Sequence[Segment]
    words: Sequence[Word] | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def tiers(self) -> dict[str, Sequence[Segment | Word]]:
        words = {} if self.words is None else {"words": self.words}
        return {**words, "phones": self.phones}


def as_text(annotation: Annotation) -> str:
    return "".join(
        f"{s.start:.3f}\t{s.end:.3f}\t{s.phone}\t{s.confidence:.2f}\n" for s in annotation.phones
    )


def as_json(annotation: Annotation) -> str:
    tiers = {
        name: [{**asdict(item), "confidence": round(item.confidence, 4)} for item in items]
        for name, items in annotation.tiers.items()
    }
    about = {"audio": str(annotation.audio), "duration": annotation.duration, **annotation.details}
    return json.dumps({**about, **tiers}, ensure_ascii=False) + "\n"


def as_ctm(annotation: Annotation) -> str:
    name = re.sub(r"\s|^;", "_", annotation.name)  # A semicolon would start a comment.
    lines = []
    for s in annotation.phones:
        length = round(s.end, 4) - round(s.start, 4)
        lines.append(f"{name} 1 {s.start:.4f} {length:.4f} {s.phone} {s.confidence:.2f}\n")
    return "".join(lines)


def as_phn(annotation: Annotation) -> str:
    return "".join(
        f"{round(s.start * SAMPLE_RATE)} {round(s.end * SAMPLE_RATE)} {s.phone}\n"
        for s in annotation.phones
    )


def as_textgrid(annotation: Annotation) -> str:
    from praatio import textgrid

    grid = textgrid.Textgrid(0, annotation.duration)
    for name, items in annotation.tiers.items():
        intervals = [(start, end, label) for label, start, end, _ in map(astuple, items)]
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, annotation.duration))
    with tempfile.TemporaryDirectory() as folder:  # praatio writes only to files.
        path = Path(folder, "grid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
        return path.read_text(encoding="utf-8")


FORMATS: dict[str, tuple[str, Callable[[Annotation], str]]] = {
    "text": (".txt", as_text),
    "json": (".json", as_json),
    "ctm": (".ctm", as_ctm),
    "phn": (".phn", as_phn),
    "textgrid": (".TextGrid", as_textgrid),
}


def write_posteriorgram(path: Path, posteriorgram: Posteriorgram) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **posteriorgram._asdict())
