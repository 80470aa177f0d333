"""The transcript that lies beside a recording."""

import re
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import read_text

_SUFFIXES = {"words": (".txt", ".lab"), "phones": (".phn", ".lab")}
# TIMIT and HTK begin each line with two times, and xlabel with a time and a colour.
_LEADING_TIMES = re.compile(r"^\d[\d.]* \d[\d.]*(?= |$)", re.MULTILINE)
_XLABEL_FIELD = re.compile(r"(signal|type|comment|font|separator|nfields|colou?r)\b")  # in a header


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
    lines = [" ".join(fields) for fields in map(str.split, read_text(path).splitlines()) if fields]
    if "#" in lines:
        header, rows = lines[: lines.index("#")], lines[lines.index("#") + 1 :]
        if _all_timed(rows) and all(map(_XLABEL_FIELD.match, header[:1])):
            lines = rows
    lines = [line for line in lines if line != "#"]
    text = "\n".join(lines)
    if kind == "words":
        return _LEADING_TIMES.sub("", text) if _all_timed(lines) else text
    fields = text.split()
    return " ".join(field for field in fields if not re.fullmatch(r"[-+]?[\d.][\d.,eE+-]*", field))


def _all_timed(lines: list[str]) -> bool:
    return bool(lines) and all(map(_LEADING_TIMES.match, lines))
