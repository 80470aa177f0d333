"""Formats with one line for each phone: plain text, NIST's CTM and TIMIT's .phn."""

import re

from speech.audio import SAMPLE_RATE
from speech.inference.segments import Annotation


def as_text(annotation: Annotation) -> str:
    return "".join(
        f"{s.start:.3f}\t{s.end:.3f}\t{s.phone}\t{s.confidence:.2f}\n" for s in annotation.phones
    )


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
