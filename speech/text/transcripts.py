"""The transcript that lies beside a recording."""

import functools
import json
import os
import unicodedata
from pathlib import Path

from speech.errors import AlignmentError
from speech.files import is_file, read_text
from speech.text.label_files import find_tiers_by_speaker, parse_lines, remove_times
from speech.text.non_speech import mark_as_model_labelled
from speech.text.subtitles import Subtitle, extract_spoken_text, read_subtitles
from speech.text.textgrid import read_textgrid

_MAX_BYTES = 8 << 20
_SUBTITLES = (".srt", ".vtt")
_SUFFIXES = {
    "words": (".txt", ".lab", ".TextGrid", *_SUBTITLES),
    "phones": (".phn", ".lab", ".TextGrid"),
}
CHAPTER_SUFFIX = ".trans.txt"


class NoTranscriptError(AlignmentError):
    pass


def find_transcripts(audio: Path, kind: str, channel: int | None = None) -> list[Path]:
    """`a.txt` for `a.wav`, in any case, and `SA1.TXT` for `SA1.WAV.wav`. Or LibriSpeech's list.

    The one to use is first. One channel may have its own, such as `a-ch2.txt`.
    """
    stems = [f"{audio.stem}-ch{channel}"] * bool(channel) + [audio.stem]
    stems += [Path(audio.stem).stem] * audio.stem.lower().endswith((".wav", ".sph"))
    beside = _listing(audio.parent.absolute(), audio.parent.stat().st_mtime_ns)

    def find(name: str) -> Path | None:
        known = name if is_file(audio.with_name(name)) else beside.get(_loosely(name))
        return audio.with_name(known) if known else None

    for stem in stems:
        names = (stem + suffix for suffix in _SUFFIXES[kind])
        if found := [*filter(None, map(find, names))]:
            return found[1:] + found[:1] if found[1:] and is_alignment(found[0]) else found
    chapter = audio.with_name(audio.stem.rpartition("-")[0] + CHAPTER_SUFFIX)
    if kind == "words" and is_file(chapter) and audio.stem in read_chapter(chapter):
        return [chapter]
    for file in filter(None, (find(f"{stem}.json") for stem in stems if kind == "words")):
        if b'"segments"' in file.read_bytes():  # Other tools leave JSON beside recordings too.
            return [file]
    one, other = (audio.stem + suffix for suffix in _SUFFIXES[kind][:2])
    raise NoTranscriptError(f"it has no transcript. Put {one} or {other} beside it.")


def is_alignment(path: Path) -> bool:
    """Whether it is a TextGrid with words and phones, as an aligner writes them."""
    tiers = read_textgrid(path) if path.suffix.lower() == ".textgrid" else {}
    return all(find_tiers_by_speaker(tiers, kind) for kind in ("words", "phones"))


@functools.lru_cache(64)
def _listing(folder: Path, version: int) -> dict[str, str]:
    return {_loosely(entry.name): entry.name for entry in os.scandir(folder)}


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()


def read_transcript(path: Path, kind: str, name: str = "") -> str:
    """The words or the phone labels of the recording `name`. Words keep any times."""
    if path.name.endswith(CHAPTER_SUFFIX):
        return read_chapter(path)[name]
    if path.suffix.lower() == ".json":
        return _whispers_words(path)
    text = read_text(path, _MAX_BYTES)
    if (suffix := path.suffix.lower()) in _SUBTITLES:
        return extract_spoken_text(text, suffix[1:])
    if kind == "phones":
        return remove_times(text, kind)
    return "\n".join(" ".join(line.fields) for line in parse_lines(text))


def read_subtitle_file(path: Path) -> list[Subtitle] | None:
    suffix = path.suffix.lower()
    return read_subtitles(read_text(path, _MAX_BYTES), suffix[1:]) if suffix in _SUBTITLES else None


def _whispers_words(path: Path) -> str:
    try:
        segments = json.loads(read_text(path, 8 * _MAX_BYTES))["segments"]
        return mark_as_model_labelled((segment["text"] for segment in segments), "Whisper")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise AlignmentError(
            f"{path}: not whole JSON from Whisper or WhisperX, with a text in each of its segments "
            f"({error!r:.100}). Make it again, or put the words in a .txt file."
        ) from error


def read_chapter(path: Path) -> dict[str, str]:
    """LibriSpeech's transcript of several recordings: a name and its words on each line."""
    rows = (line.split(None, 1) for line in read_text(path).splitlines())
    return {row[0]: "".join(row[1:]) for row in rows if row}
