"""Praat's long TextGrid form."""

import tempfile
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

from speech.inference.segments import Annotation, Segment, Word


def as_textgrid(annotation: Annotation) -> str:
    from praatio import textgrid

    grid = textgrid.Textgrid(0, annotation.duration)
    tiers: dict[str, Sequence[Segment | Word]] = {}
    for speaker, own in annotation.speakers.items():  # named as by Montreal Forced Aligner
        prefix = f"{speaker} - " if speaker else ""
        tiers |= {f"{prefix}words": own.words, f"{prefix}phones": own.phones}
    for name, items in (tiers or annotation.tiers).items():
        intervals = [(start, end, label) for label, start, end, _ in map(astuple, items)]
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, annotation.duration))
    with tempfile.TemporaryDirectory() as folder:  # praatio writes only to files.
        path = Path(folder, "grid")
        grid.save(str(path), "long_textgrid", includeBlankSpaces=True)
        return path.read_text(encoding="utf-8")
