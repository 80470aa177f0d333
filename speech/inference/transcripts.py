"""The transcript that lies beside a recording."""

import re
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import read_text

_SUFFIXES = {"words": (".txt", ".lab"), "phones": (".phn", ".lab")}
# TIMIT and HTK begin each line with two times, and xlabel with a time and a colour.
_LEADING_TIMES = re.compile(r"^\d[\d.]* \d[\d.]*(?= |$)", re.MULTILINE)
_XLABEL_HEADER = re.compile(r"\A.*?^#$", re.MULTILINE | re.DOTALL)


def find_transcript(audio: Path, kind: str) -> Path:
    """`a.txt` for `a.wav`, in any case, and `SA1.TXT` for `SA1.WAV.wav`."""
    names = [
        stem + suffix for stem in (audio.stem, Path(audio.stem).stem) for suffix in _SUFFIXES[kind]
    ]
    if not audio.stem.lower().endswith((".wav", ".sph")):
        names = names[:2]
    if (exact := audio.with_name(names[0])).is_file():
        return exact
    beside = {path.name.lower(): path for path in audio.parent.iterdir()}
    for name in names:
        if name.lower() in beside:
            return beside[name.lower()]
    raise AlignmentError(f"it has no transcript. Put {names[0]} or {names[1]} beside it.")


def read_transcript(path: Path, kind: str) -> str:
    """Its words or phone labels, without any times."""
    lines = (" ".join(line.split()) for line in read_text(path).splitlines())
    text = _XLABEL_HEADER.sub("", "\n".join(lines))
    if kind == "words":
        timed = all(_LEADING_TIMES.match(line) for line in text.splitlines() if line)
        return _LEADING_TIMES.sub("", text) if timed else text
    fields = text.split()
    return " ".join(field for field in fields if not re.fullmatch(r"[-+]?[\d.][\d.,eE+-]*", field))
