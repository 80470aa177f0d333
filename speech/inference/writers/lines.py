"""Formats with one line for each phone: plain text, NIST's CTM and TIMIT's .phn."""

import re

from speech.audio import SAMPLE_RATE
from speech.inference.results import Annotation


def as_text(annotation: Annotation) -> str:
    return "".join(
        f"{s.start:.3f}\t{s.end:.3f}\t{s.phone}\t{s.confidence:.2f}\n" for s in annotation.phones
    )


def as_ctm(annotation: Annotation) -> str:
    """NIST's validator takes a label such as h# or ʃ only with a type, to say it is no word."""
    lines, source = [], f"{annotation.name} {annotation.channel or 1}"
    for s in annotation.phones:
        length = round(s.end, 4) - round(s.start, 4)
        kind = "" if re.fullmatch("[A-Za-z'-]+", s.phone) else " non-lex"
        lines.append(f"{source} {s.start:.4f} {length:.4f} {s.phone} {s.confidence:.2f}{kind}\n")
    return "".join(lines)


def as_phn(annotation: Annotation) -> str:
    return "".join(
        f"{round(s.start * SAMPLE_RATE)} {round(s.end * SAMPLE_RATE)} {s.phone}\n"
        for s in annotation.phones
    )
