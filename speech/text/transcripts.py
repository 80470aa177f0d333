"""The transcript that lies beside a recording."""

import functools
import os
import unicodedata
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import read_text
from speech.text.subtitles import spoken_in
from speech.text.timed_lines import without_times

_MAX_BYTES = 8 << 20
_SUBTITLES = (".srt", ".vtt")
_SUFFIXES = {
    "words": (".txt", ".lab", ".TextGrid", *_SUBTITLES),
    "phones": (".phn", ".lab", ".TextGrid"),
}
CHAPTER_SUFFIX = ".trans.txt"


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
    suffix = path.suffix.lower()
    return spoken_in(text, suffix[1:]) if suffix in _SUBTITLES else without_times(text, kind)


def read_chapter(path: Path) -> dict[str, str]:
    """LibriSpeech's transcript of several recordings: a name and its words on each line."""
    rows = (line.split(None, 1) for line in read_text(path).splitlines())
    return {row[0]: "".join(row[1:]) for row in rows if row}
