"""Find the transcript that lies beside a recording, and read it.

    talk.wav    talk.txt    talk.TextGrid

Every command finds it in the same two steps. `group_files_by_recording` decides which files of a
folder belong together, and `choose_files` puts those in the order of the suffixes that the command
prefers:

- Training prefers labels that have times. Its order is in speech/data/corpora/formats/folder.py.
- Alignment prefers plain text. `find_transcripts` adds the rules that only alignment has.

`kind` says what a transcript is written in: "words" or "phones".
"""

import functools
import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from speech.audio.reading import AUDIO_SUFFIXES
from speech.errors import AlignmentError
from speech.files import is_file, read_text
from speech.text.inventory import is_other_language
from speech.text.label_files import parse_lines, remove_times
from speech.text.languages import list_iso_codes
from speech.text.non_speech import mark_as_model_labelled
from speech.text.subtitle_files import SUBTITLE_SUFFIXES, SubtitleFile, parse_subtitle_file
from speech.text.textgrid import find_tiers_by_speaker, read_textgrid

# LibriSpeech has one transcript file for all recordings of a chapter: 19-198.trans.txt.
CHAPTER_SUFFIX = ".trans.txt"

# The transcripts that can be aligned, by kind, with the preferred one first.
_SUFFIXES_TO_ALIGN = {
    "words": (".txt", ".lab", ".textgrid", *SUBTITLE_SUFFIXES),
    "phones": (".phn", ".lab", ".textgrid"),
}
# Subtitles may name their language, as any two or three letters, and their kind: a.en-GB.sdh.srt.
_NAME_WITH_LANGUAGE = re.compile(
    r"(?P<recording>.+?)\.(?P<language>[a-z]{2,3}|english)(?:[-_]\w{2,8})*(?:\.(?:sdh|cc|forced))?"
)
_NAMES_OF_ENGLISH = ("en", "eng", "english")
_MAX_TRANSCRIPT_BYTES = 8 * 2**20
_MAX_WHISPER_JSON_BYTES = 64 * 2**20
_MAX_ERROR_CHARACTERS_SHOWN = 100
# A folder may hold many thousands of recordings, so it is not listed again for each of them.
_CACHED_FOLDER_COUNT = 64


class NoTranscriptError(AlignmentError):
    """A recording has no transcript beside it."""


# Which files belong to a recording.


def normalise_file_name(name: str) -> str:
    """Return a name in lower case and in Unicode NFC, because file systems differ in both."""
    return unicodedata.normalize("NFC", name).lower()


def group_files_by_recording(file_names: Iterable[str]) -> dict[str, list[str]]:
    """Group the file names of one folder by the name of the recording that they belong to.

    That name is a file's normalised stem without any audio suffix. For example, SA1.WAV,
    SA1.WAV.wav, sa1.txt and SA1.wav.lab all belong to "sa1".
    """
    names_by_recording = defaultdict(list)
    for name in file_names:
        names_by_recording[_derive_recording_name(_remove_suffix(name))].append(name)
    return dict(names_by_recording)


def choose_files(folder: Path, file_names: Iterable[str], suffixes: Sequence[str]) -> list[Path]:
    """Return those of one recording's files that have one of the suffixes, in the suffixes' order.

    The suffixes must be in lower case. Of two files with the same suffix, such as a.txt and a.TXT,
    only the one that comes first in `file_names` is returned.
    """
    name_by_suffix: dict[str, str] = {}
    for name in file_names:
        _, dot, extension = name.rpartition(".")
        suffix = dot + extension.lower()
        if suffix in suffixes:
            name_by_suffix.setdefault(suffix, name)
    return [
        folder / name_by_suffix[suffix] for suffix in sorted(name_by_suffix, key=suffixes.index)
    ]


def find_recording_files(audio: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files beside a recording that belong to it, as `choose_files` chooses them."""
    return choose_files(audio.parent, _list_recording_files(audio.parent, audio.stem), suffixes)


def _derive_recording_name(stem: str) -> str:
    """Return a stem without its audio suffixes, and normalised: "SA1.WAV" gives "sa1"."""
    while stem.lower().endswith(AUDIO_SUFFIXES):
        stem = _remove_suffix(stem)
    return normalise_file_name(stem)


def _remove_suffix(name: str) -> str:
    """Return the name up to its last dot. This is much faster than `Path(name).stem`."""
    return name.rpartition(".")[0]


# The transcript to align.


def find_transcripts(
    audio: Path,
    kind: str,
    channel: int | None = None,
    preferred_suffixes: Sequence[str] = (),
    language: str | None = None,
) -> list[Path]:
    """Return the transcripts of a recording, with the one to align first.

    1. The files with the recording's name, such as a.txt and a.TextGrid for a.wav.
    2. The transcript of a LibriSpeech chapter that has a line for the recording.
    3. The output of Whisper, a.json.
    4. If there is none of those, any other files that belong to the recording, such as a.wav.txt.
    5. Subtitles that are named with `language`, by default English, such as a.en.srt.
    6. Subtitles that are named with another language.

    Among 1 to 5, the files with the `preferred_suffixes` come first. `channel` counts from 1, and
    finds a-ch2.txt. NoTranscriptError is raised if there is no transcript.
    """
    folder = audio.parent
    suffixes = _SUFFIXES_TO_ALIGN[kind]
    stems = _list_stems(audio, channel)
    # A folder may hold a.wav and a.mp3.wav as different recordings, so the closest name wins.
    transcripts: list[Path] = []
    subtitles_by_language: dict[str, list[Path]] = {}
    for stem in stems:
        transcripts = _put_aligner_output_last(_find_files_with_stem(folder, stem, suffixes))
        if kind == "words":
            subtitles_by_language = _find_subtitles_by_language(folder, stem)
        if transcripts or subtitles_by_language:
            break
    if kind == "words":
        transcripts += filter(None, [_find_chapter(audio), _find_whisper_json(folder, stems)])
    if not transcripts:
        transcripts = _put_aligner_output_last(find_recording_files(audio, suffixes))

    language_names: Sequence[str] = _NAMES_OF_ENGLISH
    if subtitles_by_language and language and is_other_language(language):
        language_names = list_iso_codes(language)
    for name in language_names:
        transcripts += subtitles_by_language.pop(name, [])
    for suffix in reversed(preferred_suffixes):
        preferred = [path for path in transcripts if path.suffix.lower() == suffix]
        transcripts = preferred + [path for path in transcripts if path not in preferred]
    for subtitles in subtitles_by_language.values():
        transcripts += subtitles
    if not transcripts:
        examples = " or ".join(audio.stem + suffix for suffix in suffixes[:2])
        raise NoTranscriptError(f"it has no transcript. Put {examples} beside it.")
    return transcripts


def is_aligner_output(path: Path) -> bool:
    """Return whether a file is a TextGrid with words and phones, as an aligner writes it."""
    if path.suffix.lower() != ".textgrid":
        return False
    tiers = read_textgrid(path)
    return all(find_tiers_by_speaker(tiers, tier_name) for tier_name in ("words", "phones"))


def _put_aligner_output_last(transcripts: list[Path]) -> list[Path]:
    """If the first file is the result of an earlier alignment, prefer the others to it."""
    if len(transcripts) > 1 and is_aligner_output(transcripts[0]):
        return [*transcripts[1:], transcripts[0]]
    return transcripts


def _list_stems(audio: Path, channel: int | None) -> list[str]:
    """Return the stems that a recording's transcript may have, with the most specific first."""
    stems = []
    if channel is not None:
        stems.append(f"{audio.stem}-ch{channel}")  # The channel is counted from 1.
    stems.append(audio.stem)
    if audio.stem.lower().endswith((".wav", ".sph")):  # Copies of TIMIT have SA1.WAV.wav.
        stems.append(_remove_suffix(audio.stem))
    return stems


def _find_files_with_stem(folder: Path, stem: str, suffixes: Sequence[str]) -> list[Path]:
    """Return the files with this stem in any letter case, in the order of the suffixes."""
    # Exact names are preferred. They are looked up on the disk, as the listing may be outdated.
    # Only Praat's suffix is usually not in lower case.
    exact_names = [stem + suffix.replace("textgrid", "TextGrid") for suffix in suffixes]
    names = [name for name in exact_names if is_file(folder / name)]
    for name in _list_recording_files(folder, stem):
        if normalise_file_name(_remove_suffix(name)) == normalise_file_name(stem):
            names.append(name)
    return choose_files(folder, names, suffixes)


def _list_recording_files(folder: Path, stem: str) -> list[str]:
    """Return the names of the files that belong to the recording with this stem."""
    return _list_folder(folder).names_by_recording.get(_derive_recording_name(stem), [])


def _find_subtitles_by_language(folder: Path, stem: str) -> dict[str, list[Path]]:
    """Return the subtitles that are named with this stem and a language, such as a.en.srt."""
    subtitles_by_language: dict[str, list[Path]] = defaultdict(list)
    for language, names in _list_folder(folder).subtitles_with_language.get(
        normalise_file_name(stem), []
    ):
        subtitles_by_language[language] += choose_files(folder, names, SUBTITLE_SUFFIXES)
    return dict(subtitles_by_language)


class _Listing(NamedTuple):
    """The file names of a folder, by the name of the recording that they belong to.

    `subtitles_with_language` has the subtitles whose names add a language, as (language, names).
    """

    names_by_recording: dict[str, list[str]]
    subtitles_with_language: dict[str, list[tuple[str, list[str]]]]


def _list_folder(folder: Path) -> _Listing:
    return _read_listing(folder.absolute(), folder.stat().st_mtime_ns)


@functools.lru_cache(_CACHED_FOLDER_COUNT)
def _read_listing(folder: Path, modification_time: int) -> _Listing:
    """List a folder. `modification_time` is only a key for the cache."""
    names_by_recording = group_files_by_recording(sorted(file.name for file in os.scandir(folder)))
    subtitles_with_language = defaultdict(list)
    for recording_name, names in names_by_recording.items():
        match = _NAME_WITH_LANGUAGE.fullmatch(recording_name)
        # If a.en.wav exists, then a.en.srt is its transcript, and not that of a.wav.
        if not match or any(name.lower().endswith(AUDIO_SUFFIXES) for name in names):
            continue
        if any(name.lower().endswith(SUBTITLE_SUFFIXES) for name in names):
            subtitles_with_language[match["recording"]].append((match["language"], names))
    return _Listing(names_by_recording, dict(subtitles_with_language))


def _find_chapter(audio: Path) -> Path | None:
    """Return 19-198.trans.txt for 19-198-0000.flac, if that file has a line for the recording."""
    chapter_name = audio.stem.rpartition("-")[0]
    path = audio.with_name(chapter_name + CHAPTER_SUFFIX)
    return path if is_file(path) and audio.stem in read_chapter(path) else None


def _find_whisper_json(folder: Path, stems: Sequence[str]) -> Path | None:
    """Return the first JSON file that has Whisper's key "segments".

    The suffix is not enough, as other tools put JSON beside recordings too.
    """
    for stem in stems:
        for path in _find_files_with_stem(folder, stem, [".json"]):
            if b'"segments"' in path.read_bytes():
                return path
    return None


# Reading a transcript.


def read_transcript(path: Path, kind: str, name: str = "") -> str:
    """Return the words or the phones in a transcript of any format but TextGrid and subtitles.

    `name` is the recording's stem, which selects its line in a LibriSpeech chapter. Phones lose
    their times. Words keep any numbers that may be times, as the aligner finds out from the audio
    whether those were spoken.
    """
    if path.name.endswith(CHAPTER_SUFFIX):
        return read_chapter(path)[name]
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _read_whisper_json(path)
    text = read_text(path, _MAX_TRANSCRIPT_BYTES)
    if kind == "phones":
        return remove_times(text, kind)
    return "\n".join(" ".join(line.fields) for line in parse_lines(text))


def read_subtitle_file(path: Path) -> SubtitleFile:
    """Return the text and the cues of an SRT, WebVTT or ASS file."""
    return parse_subtitle_file(read_text(path, _MAX_TRANSCRIPT_BYTES), path)


def read_chapter(path: Path) -> dict[str, str]:
    """Return the words by utterance id, from lines such as "19-198-0000 NORTHANGER ABBEY"."""
    words_by_id = {}
    for line in read_text(path).splitlines():
        fields = line.split(maxsplit=1)
        if fields:
            words_by_id[fields[0]] = fields[1] if len(fields) > 1 else ""
    return words_by_id


def _read_whisper_json(path: Path) -> str:
    """Return the words from Whisper or WhisperX, below the line "[model-labelled by Whisper]"."""
    try:
        segments = json.loads(read_text(path, _MAX_WHISPER_JSON_BYTES))["segments"]
        return mark_as_model_labelled((segment["text"] for segment in segments), "Whisper")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = repr(error)[:_MAX_ERROR_CHARACTERS_SHOWN]
        raise AlignmentError(
            f"{path}: not whole JSON from Whisper or WhisperX, with a text in each of its segments "
            f"({cause}). Make it again, or put the words in a .txt file."
        ) from error
