"""Parse SRT and WebVTT subtitles into the lines that are spoken.

A cue is one or more lines of text that are shown from a start to an end time:

    2
    00:00:03,000 --> 00:00:05,500
    <i>She had your dark suit</i>

Those times are too loose to align by, so only the text is aligned. pysubs2 splits a file into cues.
This module removes their markup, and the repeated lines of roll-up captions. In such captions, as
on YouTube, each cue shows the last line of the previous cue again, above its new line.
"""

import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

# Nothing can be said within this time. A shorter cue only repeats text, and a shorter gap between
# two cues is no pause.
_INSTANT_SECONDS = 0.05
# A Unicode noncharacter, which no text has. `_protect_text_lines` and `_extract_styled_lines` each
# insert it for one step, after which it is removed.
_MARKER = "\ufffe"

# A cue's times, as in "00:00:03,000 --> 00:00:05,500".
_TIMING_LINE = re.compile(r"\s*[\d:.,]+ *-+ ?> *[\d:.,]+")
_LINE_BREAK = re.compile(r"\n|<br */?>", re.IGNORECASE)
_HTML_ENTITY = re.compile(r"&#?\w+;")
# YouTube puts a line of only a space below the text of a cue that adds nothing new.
_BLANK_LINE_BELOW_TEXT = re.compile(r"\S\n +\n")

# The parts of a WebVTT file that are not cues. Each follows an empty line.
_WEBVTT_METADATA = re.compile(
    r"""
    \n [ \t]* \n
    (?: (?:WEBVTT|NOTE|STYLE|REGION) (?!\S) .* (?:\n.+)*  # A block, up to the next empty line
      | (?!.*-->) .+ (?=\n.*-->)                          # A cue's name, above its times
    )
    """,
    re.VERBOSE,
)

# Only known tags are markup. Other text in angle brackets, such as <i mean it>, may be spoken.
_TAG_NAME = r"(?:[ibusc]|em|strong|font|span|ruby|rt|v|lang)"
_TAG_CLASS = r"(?:\.[^\s<>]+)?"  # as in <c.yellow>
_TAG_ATTRIBUTES = r"""(?:\s+[\w-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+))*"""  # as in <font size=2>
_TAG = rf"< */? *{_TAG_NAME}{_TAG_CLASS}{_TAG_ATTRIBUTES} *>"
_VOICE_OR_LANGUAGE_TAG = rf"<(?:v|lang){_TAG_CLASS} [^<>\n]*>"  # as in <v Ann Lee>
_STYLE_CODE = r"\{(?:\\|[yc]:)[^{}\n]*\}"  # SubStation's {\an8}, or MicroDVD's {y:i}
_WORD_TIME = re.compile(r"<\d+:[\d:.]+>")  # as in <00:00:03.500>
_MARKUP = re.compile(
    "|".join([_TAG, _VOICE_OR_LANGUAGE_TAG, _STYLE_CODE, _WORD_TIME.pattern]), re.IGNORECASE
)
# The markup that stays when subtitles are written again with aligned times: italics, bold,
# underlines and WebVTT's voices.
_KEPT_TAG = re.compile(r"</?[ibu]>|<v [^<>\n]*>")


class Subtitle(NamedTuple):
    """A cue without any lines that it repeats from the previous one. Its times are in seconds.

    Attributes:
        lines: The lines as plain text.
        styled_lines: The same lines in WebVTT's markup, with any italics, bold, underlines and
            voices.
    """

    start: float
    end: float
    lines: list[str]
    styled_lines: list[str]


class _Cue(NamedTuple):
    """A cue as the file has it. `text` has its markup, and `lines` are plain and not empty."""

    start: float
    end: float
    text: str
    lines: list[str]

    @property
    def is_instant(self) -> bool:
        """Whether the cue is too short for anything to be said in it."""
        return self.end - self.start < _INSTANT_SECONDS


def parse_subtitles(content: str, format_name: str) -> list[Subtitle]:
    """Return the cues that have spoken text. `format_name` is "srt" or "vtt".

    In roll-up captions, a line belongs only to the first cue that shows it.
    """
    cues = [cue for cue in _parse_cues(content, format_name) if cue.lines]
    is_roll_up = _are_roll_up_captions(cues)
    subtitles = []
    for index, cue in enumerate(cues):
        repeated_count = 0
        if is_roll_up and index > 0:
            repeated_count = _count_repeated_lines(cues[index - 1], cue)
        new_lines = cue.lines[repeated_count:]
        if new_lines:
            styled_lines = _extract_styled_lines(cue)[repeated_count:]
            subtitles.append(Subtitle(cue.start, cue.end, new_lines, styled_lines))
    return subtitles


def extract_spoken_text(content: str, format_name: str) -> str:
    """Return subtitles as a transcript, which has one line for each line of `parse_subtitles`."""
    subtitles = parse_subtitles(content, format_name)
    return "\n".join(line for subtitle in subtitles for line in subtitle.lines)


def _parse_cues(content: str, format_name: str) -> Iterator[_Cue]:
    import pysubs2  # Most transcripts are not subtitles, so it is not imported at start-up.

    content = re.sub(r"\r*\n|\r", "\n", content)
    if format_name == "vtt":
        content = _WEBVTT_METADATA.sub("\n", content)
    content = _protect_text_lines(content)
    for event in pysubs2.SSAFile.from_string(content, format_name, keep_html_tags=True):
        # pysubs2 writes a line break as \N, and gives times in milliseconds.
        text = event.text.replace(_MARKER, "").replace(r"\N", "\n")
        text += "\n"  # `_BLANK_LINE_BELOW_TEXT` needs the end of the last line.
        yield _Cue(event.start / 1000, event.end / 1000, text, _extract_plain_lines(text))


def _protect_text_lines(content: str) -> str:
    """Put a marker after each digit and leading space in the text of the cues.

    Without it, pysubs2 would take spoken digits for a cue's number or times, and would drop a line
    that is only a space.
    """
    protected_lines = []
    for line, next_line in itertools.pairwise([*content.split("\n"), ""]):
        is_cue_number = line.strip().isdigit() and _TIMING_LINE.match(next_line)
        if is_cue_number or _TIMING_LINE.match(line):
            protected_lines.append(line)
        else:
            protected_lines.append(re.sub(r"\d|^ ", rf"\g<0>{_MARKER}", line))
    return "\n".join(protected_lines)


def _extract_plain_lines(text: str) -> list[str]:
    """Return the lines of a cue's text that are not empty, without markup or extra spaces."""
    text = _MARKUP.sub("", text).replace(r"\h", " ")  # \h is SubStation's non-breaking space.
    # Only entities with a semicolon are decoded. `html.unescape` would turn "cut&copy" into "cut©".
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    lines = (" ".join(line.split()) for line in _LINE_BREAK.split(text))
    return [line for line in lines if line]


def _extract_styled_lines(cue: _Cue) -> list[str]:
    """Return each of `cue.lines` in WebVTT's markup, with the tags that are kept."""
    # A marker stands for each kept tag while other markup is removed and the text is escaped.
    tags = iter(_KEPT_TAG.findall(cue.text))
    lines = _extract_plain_lines(_KEPT_TAG.sub(_MARKER, cue.text))
    if len(lines) != len(cue.lines):  # A tag has a line to itself. The cue then loses its tags.
        lines = cue.lines
    escaped_lines = (html.escape(line, quote=False) for line in lines)
    return [re.sub(_MARKER, lambda _: next(tags), line) for line in escaped_lines]


def _are_roll_up_captions(cues: list[_Cue]) -> bool:
    """Return whether the cues repeat lines because they roll up, and not because the speaker does.

    That is so if a repeat has YouTube's form, or if most cues, and at least two, repeat a line
    without a pause before them.
    """
    cue_pairs = list(itertools.pairwise(cues))
    repeats_without_pause = 0
    for previous_cue, cue in cue_pairs:
        if _count_repeated_lines(previous_cue, cue) == 0:
            continue
        if _is_youtube_repeat(cue):
            return True
        if cue.start - previous_cue.end < _INSTANT_SECONDS:
            repeats_without_pause += 1
    return repeats_without_pause >= 2 and repeats_without_pause > len(cue_pairs) / 2


def _is_youtube_repeat(cue: _Cue) -> bool:
    """Return whether a cue that repeats a line does so in one of YouTube's two ways.

    YouTube shows the repeated line alone for an instant. In the next cue, only the new line has
    times for its words.
    """
    if cue.is_instant:
        return True
    first_line, _, later_lines = cue.text.strip().partition("\n")
    return bool(_WORD_TIME.search(later_lines)) and not _WORD_TIME.search(first_line)


def _count_repeated_lines(previous_cue: _Cue, cue: _Cue) -> int:
    """Return how many of a cue's first lines could be the previous cue's last lines, rolled up."""
    # The last line is new even if it equals the one before it, unless the cue adds nothing.
    adds_nothing = cue.is_instant or _BLANK_LINE_BELOW_TEXT.search(cue.text)
    candidate_count = len(cue.lines) if adds_nothing else len(cue.lines) - 1
    for count in range(min(candidate_count, len(previous_cue.lines)), 0, -1):
        if cue.lines[:count] == previous_cue.lines[-count:]:
            return count
    return 0
