"""The transcript that lies beside a recording."""

import re
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import read_text

_SUFFIXES = {"words": (".txt", ".lab", ".TextGrid"), "phones": (".phn", ".lab", ".TextGrid")}
CHAPTER_SUFFIX = ".trans.txt"
# TIMIT and HTK begin each line with two times, and xlabel with a time and a colour.
_LEADING_TIMES = re.compile(r"^\d[\d.]* \d[\d.]*(?= |$)", re.MULTILINE)
_XLABEL_FIELD = re.compile(r"(signal|type|comment|font|separator|nfields|colou?r)\b")  # in a header


def find_transcript(audio: Path, kind: str) -> Path:
    """`a.txt` for `a.wav`, in any case, and `SA1.TXT` for `SA1.WAV.wav`. Or LibriSpeech's list."""
    names = [
        stem + suffix for stem in (audio.stem, Path(audio.stem).stem) for suffix in _SUFFIXES[kind]
    ]
    if not audio.stem.lower().endswith((".wav", ".sph")):
        names = names[:3]
    if (exact := audio.with_name(names[0])).is_file():
        return exact
    chapter = audio.with_name(audio.stem.rpartition("-")[0] + CHAPTER_SUFFIX)
    if kind == "words" and chapter.is_file() and audio.stem in read_chapter(chapter):
        return chapter
    beside = {path.name.lower(): path for path in audio.parent.iterdir()}
    for name in names:
        if name.lower() in beside:
            return beside[name.lower()]
    raise AlignmentError(f"it has no transcript. Put {names[0]} or {names[1]} beside it.")


def read_transcript(path: Path, kind: str, name: str = "") -> str:
    """The words or phone labels of the recording `name`, without any times."""
    if path.name.endswith(CHAPTER_SUFFIX):
        return read_chapter(path)[name]
    return without_times(read_text(path), kind)


def read_chapter(path: Path) -> dict[str, str]:
    """LibriSpeech's transcript of several recordings: a name and its words on each line."""
    rows = (line.split(None, 1) for line in read_text(path).splitlines())
    return {row[0]: "".join(row[1:]) for row in rows if row}


def without_times(text: str, kind: str) -> str:
    lines = [" ".join(fields) for fields in map(str.split, text.splitlines()) if fields]
    if "#" in lines:
        header, rows = lines[: lines.index("#")], lines[lines.index("#") + 1 :]
        if _all_timed(rows) and all(map(_XLABEL_FIELD.match, header[:1])):
            lines = rows
    lines = [line for line in lines if line != "#"]
    text = "\n".join(lines)
    if kind == "words":
        return _LEADING_TIMES.sub("", text) if _all_timed(lines) else text
    if _all_timed(lines):  # The label may be a digit, as in X-SAMPA, and more columns may follow.
        return " ".join(label for line in lines for label in line.split()[2:3])
    return " ".join(
        field for field in text.split() if not re.fullmatch(r"[-+]?[\d.][\d.,eE+-]+|0", field)
    )


def _all_timed(lines: list[str]) -> bool:
    return bool(lines) and all(map(_LEADING_TIMES.match, lines))
