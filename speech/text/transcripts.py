"""The transcript that lies beside a recording."""

import functools
import html
import itertools
import os
import re
import unicodedata
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import read_text

_MAX_BYTES = 8 << 20
_SUBTITLES = (".srt", ".vtt")
_CUE_TIMES = re.compile(r"\s*[\d:.,]+ *--> *[\d:.,]+")
_MARKUP = re.compile(r"<(?:/?[A-Za-z]|\d)[^<>]*>|\{\\[^}]*\}")
_SUFFIXES = {
    "words": (".txt", ".lab", ".TextGrid", *_SUBTITLES),
    "phones": (".phn", ".lab", ".TextGrid"),
}
CHAPTER_SUFFIX = ".trans.txt"
# TIMIT and HTK begin each line with two times, and xlabel with a time and a colour.
_LEADING_TIMES = re.compile(r"^\d[\d.]* \d[\d.]*(?= |$)", re.MULTILINE)
_XLABEL_FIELD = re.compile(r"(signal|type|comment|font|separator|nfields|colou?r)\b")  # in a header


def find_transcript(audio: Path, kind: str, channel: int | None = None) -> Path:
    """`a.txt` for `a.wav`, in any case, and `SA1.TXT` for `SA1.WAV.wav`. Or LibriSpeech's list.

    One channel may have a transcript of its own, such as `a-ch2.txt`.
    """
    stems = [f"{audio.stem}-ch{channel}"] * bool(channel) + [audio.stem]
    stems += [Path(audio.stem).stem] * audio.stem.lower().endswith((".wav", ".sph"))
    beside = _listing(audio.parent.absolute(), audio.parent.stat().st_mtime_ns)
    for name in (stem + suffix for stem in stems for suffix in _SUFFIXES[kind]):
        if (exact := audio.with_name(name)).is_file():
            return exact
        if _loosely(name) in beside:
            return audio.with_name(beside[_loosely(name)])
    chapter = audio.with_name(audio.stem.rpartition("-")[0] + CHAPTER_SUFFIX)
    if kind == "words" and chapter.is_file() and audio.stem in read_chapter(chapter):
        return chapter
    one, other = (audio.stem + suffix for suffix in _SUFFIXES[kind][:2])
    raise AlignmentError(f"it has no transcript. Put {one} or {other} beside it.")


@functools.lru_cache(64)
def _listing(folder: Path, version: int) -> dict[str, str]:
    return {_loosely(entry.name): entry.name for entry in os.scandir(folder)}


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def read_transcript(path: Path, kind: str, name: str = "") -> str:
    """The words or phone labels of the recording `name`, without any times."""
    if path.name.endswith(CHAPTER_SUFFIX):
        return read_chapter(path)[name]
    text = read_text(path, _MAX_BYTES)
    return _spoken_in(text) if path.suffix.lower() in _SUBTITLES else without_times(text, kind)


def _spoken_in(subtitles: str) -> str:
    """Only the text of SRT or WebVTT cues. Their times are for reading by, and too loose to use."""
    lines: list[str] = []
    in_cue, fresh = False, False
    for line, following in itertools.pairwise([*subtitles.splitlines(), ""]):
        if _CUE_TIMES.match(line) or not line:
            in_cue = fresh = bool(line)
        elif in_cue and not (line.strip().isdigit() and _CUE_TIMES.match(following)):
            words = html.unescape(_MARKUP.sub("", line)).strip()
            # Captions that roll up begin each cue with the last line of the one before.
            if words and not (fresh and len(words.split()) > 2 and [words] == lines[-1:]):
                lines.append(words)
            fresh = False
    return "\n".join(lines)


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
