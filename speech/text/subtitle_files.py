r"""Find the cues of an SRT, WebVTT or ASS file, and give them new times.

A cue is a text that is shown from a start to an end time. SubRip (SRT) and WebVTT give each cue a
timing line, with the text below it:

    2
    00:00:03,000 --> 00:00:05,500
    <i>She had your dark suit</i>

Advanced SubStation Alpha (ASS) gives each cue one line:

    Dialogue: 0,0:00:03.00,0:00:05.50,Default,Ann,0,0,0,,{\i1}She had your dark suit

The parser records where each time stands in the file. `SubtitleFile.replace_times` changes only
those characters, so all styles, positions, identifiers and comments stay as they are. A subtitle
library would write the file again from what it understood of it.

subtitles.py extracts the spoken words from the cues.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from speech.errors import AlignmentError

SUBTITLE_SUFFIXES = (".srt", ".vtt", ".ass")

_MAX_CHARACTERS_SHOWN = 60

_LINE = re.compile(r"(?P<text>[^\r\n]*)(?:\r*\n|\r|\Z)")
# The hours and the fraction may be missing. Shifting subtitles can leave negative times.
_TIME = r"-?(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[.,]\d{1,6})?"
# WebVTT's settings, such as "align:start", may follow the end time.
_TIMING_LINE = re.compile(rf"\s*(?P<start>{_TIME})\s*-+ ?>\s*(?P<end>{_TIME})(?:\s+\D.*|\s*)")
WORD_TIME = re.compile(rf"<(?P<time>{_TIME})>")  # WebVTT's time of a word within its cue

# Parts of a timing line that may be left in a damaged one.
_ARROW = re.compile(r"[-–—] ?>|→")
_TIME_WITH_SECONDS = re.compile(r"\d[:.]\d\d[:.,]\d")  # Spoken text seldom has seconds.

_WEBVTT_METADATA = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?!\S)")
# The fields of an ASS event, unless the file has a `Format:` line that lists others.
_ASS_FIELDS = "layer start end style name marginl marginr marginv effect text".split()


class Timestamp(NamedTuple):
    """A time in seconds, with the range of the file's characters that spell it."""

    seconds: float
    character_range: tuple[int, int]


@dataclass
class FileCue:
    """A cue as its file has it.

    Attributes:
        line_number: The line of the file that has its times, counted from 1.
        text: Its text, with all markup.
        word_times: The WebVTT timestamps within its text.
        speaker: The name that an ASS event gives.
    """

    start: Timestamp
    end: Timestamp
    line_number: int
    text: str = ""
    word_times: list[Timestamp] = field(default_factory=list)
    speaker: str = ""


@dataclass(frozen=True)
class SubtitleFile:
    """The whole text of a subtitle file, and its cues. Those of ASS are sorted by their start."""

    suffix: str
    content: str
    cues: list[FileCue]

    def replace_times(self, new_times: Iterable[tuple[Timestamp, float]]) -> str:
        """Return the file's text, with each of these timestamps set to its new time in seconds."""
        pieces = []
        copied_until = 0
        for timestamp, seconds in sorted(new_times, key=lambda pair: pair[0].character_range):
            first_character, end_character = timestamp.character_range
            pieces.append(self.content[copied_until:first_character])
            pieces.append(format_timestamp(seconds, self.suffix))
            copied_until = end_character
        return "".join(pieces) + self.content[copied_until:]


def format_timestamp(seconds: float, suffix: str) -> str:
    """Return a time as the format of this suffix writes it, such as 01:02:03,450 for ".srt"."""
    ticks_per_second = 100 if suffix == ".ass" else 1000
    whole_seconds, ticks = divmod(round(seconds * ticks_per_second), ticks_per_second)
    whole_minutes, second = divmod(whole_seconds, 60)
    hour, minute = divmod(whole_minutes, 60)
    if suffix == ".ass":
        return f"{hour}:{minute:02}:{second:02}.{ticks:02}"
    decimal_sign = "," if suffix == ".srt" else "."
    return f"{hour:02}:{minute:02}:{second:02}{decimal_sign}{ticks:03}"


def parse_subtitle_file(content: str, path: Path) -> SubtitleFile:
    """Find the cues in the text of a file. The suffix of `path` names the format.

    Raise AlignmentError if a cue's times cannot be read, or if there are no cues.
    """
    suffix = path.suffix.lower()
    lines = [
        _Line(match["text"], number, match.start())
        for number, match in enumerate(_LINE.finditer(content), start=1)
    ]
    if suffix == ".ass":
        # The events of one style often stand together, so their order says nothing about the time.
        cues = sorted(_parse_ass_events(lines, path), key=lambda cue: cue.start.seconds)
    else:
        cues = _parse_timed_blocks(lines, path)
    if not cues:
        raise AlignmentError(
            f"{path}: holds no subtitles with times. If it is plain text, name it {path.stem}.txt."
        )
    return SubtitleFile(suffix, content, cues)


class _Line(NamedTuple):
    """A line without its ending. `offset` is the index of its first character in the file."""

    text: str
    number: int
    offset: int

    def read_timestamp(self, character_range: tuple[int, int]) -> Timestamp:
        """Return the time that stands in this range of the line's characters."""
        first_character, end_character = character_range
        text = self.text[first_character:end_character]
        seconds = 0.0
        for number in text.removeprefix("-").replace(",", ".").split(":"):
            seconds = 60 * seconds + float(number)
        if text.startswith("-"):
            seconds = -seconds
        return Timestamp(seconds, (self.offset + first_character, self.offset + end_character))

    def build_error(self, path: Path, example: str) -> AlignmentError:
        """Return the error for a line that should have a cue's times."""
        return AlignmentError(
            f"{path}: line {self.number} should have a cue's times, but is "
            f"{self.text.strip()[:_MAX_CHARACTERS_SHOWN]!r}. Write it like {example}"
        )


# ---- SRT and WebVTT ----


def _parse_timed_blocks(lines: list[_Line], path: Path) -> list[FileCue]:
    """Return a cue for each timing line. Its text is all that follows, up to the next cue.

    A cue's number or identifier is not text. An empty line should end a cue, but people also put
    empty lines into the text and leave them out between cues.
    """
    is_webvtt = path.suffix.lower() == ".vtt"
    if is_webvtt:
        lines = list(_drop_webvtt_metadata(lines))
    texts = ["", "", *(line.text for line in lines), ""]  # So every line has its neighbours.

    cues: list[FileCue] = []
    for index, line in enumerate(lines):
        second_previous, previous, _, following = texts[index : index + 4]
        timing = _TIMING_LINE.fullmatch(line.text)
        if timing:
            start = line.read_timestamp(timing.span("start"))
            end = line.read_timestamp(timing.span("end"))
            cues.append(FileCue(start, end, line.number))
            continue
        may_be_identifier = line.text.strip().isdecimal() or (is_webvtt and not previous.strip())
        if may_be_identifier and _TIMING_LINE.fullmatch(following) and not _ARROW.search(line.text):
            continue
        if _is_damaged_timing_line(line.text, previous, second_previous):
            start_text, end_text = (
                format_timestamp(time, path.suffix.lower()) for time in (3, 5.5)
            )
            raise line.build_error(path, f"{start_text} --> {end_text}.")
        if cues:
            cues[-1].text += line.text + "\n"
            for word_time in WORD_TIME.finditer(line.text):
                cues[-1].word_times.append(line.read_timestamp(word_time.span("time")))
    return cues


def _drop_webvtt_metadata(lines: Iterable[_Line]) -> Iterator[_Line]:
    """Yield the lines outside WebVTT's header, comments, styles and regions.

    Each of those is a block that ends at an empty line. People also begin a cue right below one,
    so a timing line ends it too.
    """
    is_in_metadata = False
    starts_block = True
    for line in lines:
        is_empty = not line.text.strip()
        if starts_block and _WEBVTT_METADATA.match(line.text):
            is_in_metadata = True
        elif is_empty or _has_arrow_and_time(line.text):
            is_in_metadata = False
        if not is_in_metadata:
            yield line
        starts_block = is_empty


def _is_damaged_timing_line(text: str, previous: str, second_previous: str) -> bool:
    """Return whether a line that is no valid timing line was meant to be one.

    `previous` and `second_previous` are the two lines above it. Below a cue's number, any line was.
    Below an empty line, an arrow or a time shows it, as in "00:00:03,000 00:00:05,500". Within a
    cue's text it takes both, because "9:00:00" or "a --> b" may be spoken.
    """
    if not text.strip():
        return False
    follows_cue_number = not second_previous and previous.strip().isdecimal()
    if follows_cue_number:
        return True
    starts_block = not previous
    if starts_block:
        return bool(_ARROW.search(text)) or _has_time(text)
    return _has_arrow_and_time(text)


def _has_time(text: str) -> bool:
    return bool(_TIME_WITH_SECONDS.search(WORD_TIME.sub("", text)))


def _has_arrow_and_time(text: str) -> bool:
    return bool(_ARROW.search(text)) and _has_time(text)


# ---- ASS ----


def _parse_ass_events(lines: Iterable[_Line], path: Path) -> Iterator[FileCue]:
    """Yield a cue for each `Dialogue:` line. A `Comment:` line is never shown, and is no cue."""
    field_names = _ASS_FIELDS
    for line in lines:
        kind, colon, values = line.text.partition(":")
        listed_names = [name.strip() for name in values.lower().split(",")]
        if kind.strip().lower() == "format" and {"start", "end", "text"} <= set(listed_names):
            field_names = listed_names
        elif kind.strip().lower() == "dialogue":
            yield _parse_ass_dialogue(line, len(kind + colon), field_names, path)


def _parse_ass_dialogue(line: _Line, position: int, field_names: list[str], path: Path) -> FileCue:
    """Return the cue of a line whose fields begin at `position`. The last one may have commas."""
    pattern_by_name = {
        "start": rf"\s*(?P<start>{_TIME})\s*",
        "end": rf"\s*(?P<end>{_TIME})\s*",
        "name": "(?P<speaker>[^,]*)",
        "text": "(?P<text>.*)",
    }
    # A pattern is used only once, in case the file lists a field twice.
    pattern = ",".join(pattern_by_name.pop(name, "[^,]*") for name in field_names)
    fields = re.compile(pattern).fullmatch(line.text, position)
    if fields is None:
        raise line.build_error(path, "Dialogue: 0,0:00:03.00,0:00:05.50,Default,,0,0,0,,The text.")
    return FileCue(
        start=line.read_timestamp(fields.span("start")),
        end=line.read_timestamp(fields.span("end")),
        line_number=line.number,
        text=fields["text"],
        speaker=fields.groupdict().get("speaker", "").strip(),
    )
