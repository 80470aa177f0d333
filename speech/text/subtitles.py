"""Extract the lines that are spoken from the cues of a subtitle file.

The times of subtitles are too loose to align by, so only the text is aligned. This module removes
its markup, and the repeated lines of roll-up captions. In such captions, as on YouTube, each cue
shows the last line of the previous cue again, above its new line.

subtitle_files.py finds the cues in a file.
"""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from speech.text.subtitle_files import WORD_TIME, FileCue, SubtitleFile

# Nothing can be said within this time. A shorter cue only repeats text, and a shorter gap between
# two cues is no pause.
_INSTANT_SECONDS = 0.05

_LINE_BREAK = re.compile(r"\n|\\N|(?i:<br */?>)")
_HTML_ENTITY = re.compile(r"&#?\w+;")
# YouTube puts a line of only a space below the text of a cue that adds nothing new.
_BLANK_LINE_BELOW_TEXT = re.compile(r"\S\n +\n")

# Only known tags are markup. Other text in angle brackets, such as <i mean it>, may be spoken.
_TAG_NAME = r"(?:[ibusc]|em|strong|font|span|ruby|rt|v|lang)"
_TAG_CLASS = r"(?:\.[^\s<>]+)?"  # as in <c.yellow>
_TAG_ATTRIBUTES = r"""(?:\s+[\w-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+))*"""  # as in <font size=2>
_TAG = rf"< *(?P<slash>/?) *(?P<name>{_TAG_NAME}){_TAG_CLASS}{_TAG_ATTRIBUTES} *>"
_VOICE_TAG = re.compile(rf"<v{_TAG_CLASS}[ \t](?P<speaker>[^<>\n]*)>")  # as in <v Ann Lee>
_LANGUAGE_TAG = rf"<lang{_TAG_CLASS} [^<>\n]*>"
_STYLE_CODE = r"(?P<code>\{(?:\\|[yc]:)[^{}\n]*\})"  # ASS's {\an8}, or MicroDVD's {y:i}
_RUBY_TEXT = r"<rt>[^<>]*"  # It shows how to read the word before it, and is not spoken again.
_MARKUP = re.compile(
    "|".join([_RUBY_TEXT, _TAG, _VOICE_TAG.pattern, _LANGUAGE_TAG, _STYLE_CODE, WORD_TIME.pattern]),
    re.IGNORECASE,
)

# The styles that all three formats have: italics, bold and underlining.
_STYLES = ("i", "b", "u")
_ASS_STYLE_SWITCH = re.compile(r"\\(?P<style>[ibu])(?P<value>\d+)")  # \i1 turns on, \i0 off.
_ASS_BLOCK = re.compile(r"(?<!\\)(\{[^}]*\})")  # It is never shown, whatever it holds.
_ASS_DRAWING_SWITCH = re.compile(r"\\p(\d+)")  # After \p1, the text is a drawing's coordinates.


class SpokenLine(NamedTuple):
    """One line of a cue. `plain` has no markup, and `styled` has only <i>, <b> and <u>."""

    plain: str
    styled: str


class SpokenCue(NamedTuple):
    """A cue, with those of its lines that it does not repeat from the previous cue."""

    cue: FileCue
    lines: list[SpokenLine]

    @property
    def speaker(self) -> str:
        """The name in an ASS event or in the first WebVTT voice tag, or "" if there is none."""
        voice = _VOICE_TAG.search(self.cue.text)
        return html.unescape(voice["speaker"]) if voice else self.cue.speaker


def list_subtitles(file: SubtitleFile) -> list[SpokenCue]:
    """Return a SpokenCue for each cue of the file.

    In roll-up captions, a line belongs only to the first cue that shows it.
    """
    subtitles = []
    for cue in file.cues:
        text = _convert_ass_text(cue.text) if file.suffix == ".ass" else cue.text
        subtitles.append(SpokenCue(cue, split_into_lines(text)))

    indices_with_text = [index for index, subtitle in enumerate(subtitles) if subtitle.lines]
    with_text = [subtitles[index] for index in indices_with_text]
    if _are_roll_up_captions(with_text):
        pairs = itertools.pairwise(with_text)
        for index, (previous, subtitle) in zip(indices_with_text[1:], pairs, strict=True):
            repeated_count = _count_repeated_lines(previous, subtitle)
            subtitles[index] = SpokenCue(subtitle.cue, subtitle.lines[repeated_count:])
    return subtitles


def join_spoken_lines(subtitles: Iterable[SpokenCue]) -> str:
    """Return the subtitles as a transcript, which has one line for each of their lines."""
    return "\n".join(line.plain for subtitle in subtitles for line in subtitle.lines)


# ---- Markup ----


class _Run(NamedTuple):
    """A piece of text without markup, and the names of the styles that apply to it."""

    text: str
    styles: frozenset[str]


def split_into_lines(text: str) -> list[SpokenLine]:
    """Return the lines of an SRT or WebVTT cue that are not empty, without extra spaces."""
    lines = []
    styles: frozenset[str] = frozenset()  # A style goes on in the next line.
    for line in _LINE_BREAK.split(text):
        runs = []
        position = 0
        for markup in _MARKUP.finditer(line):
            runs.append(_Run(_decode_entities(line[position : markup.start()]), styles))
            styles = _apply_markup(markup, styles)
            position = markup.end()
        runs.append(_Run(_decode_entities(line[position:]), styles))
        plain = " ".join("".join(run.text for run in runs).split())
        if plain:
            lines.append(SpokenLine(plain, _format_runs(runs)))
    return lines


def _decode_entities(text: str) -> str:
    text = text.replace(r"\h", " ")  # It is ASS's non-breaking space.
    # Only entities with a semicolon are decoded. `html.unescape` would turn "cut&copy" into "cut©".
    return _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _apply_markup(markup: re.Match[str], styles: frozenset[str]) -> frozenset[str]:
    """Return the styles that apply after a match of `_MARKUP`."""
    is_on_by_style = {
        switch["style"]: int(switch["value"]) > 0
        for switch in _ASS_STYLE_SWITCH.finditer(markup["code"] or "")
    }
    if markup["name"]:
        is_on_by_style[markup["name"].lower()] = not markup["slash"]
    return frozenset(style for style in _STYLES if is_on_by_style.get(style, style in styles))


def _format_runs(runs: Iterable[_Run]) -> str:
    """Return a line in WebVTT's markup. Every tag that it opens is also closed."""
    pieces = []
    runs_with_text = (run for run in runs if run.text)
    for styles, equal_runs in itertools.groupby(runs_with_text, key=lambda run: run.styles):
        piece = html.escape("".join(run.text for run in equal_runs), quote=False)
        for style in sorted(styles):
            piece = f"<{style}>{piece}</{style}>"
        pieces.append(piece)
    return " ".join("".join(pieces).split())


def _convert_ass_text(text: str) -> str:
    """Return the text of an ASS event as SRT would have it, without comments and drawings."""
    pieces = []
    is_drawing = False
    for piece in _ASS_BLOCK.split(text):
        if _ASS_BLOCK.fullmatch(piece):
            for scale in _ASS_DRAWING_SWITCH.findall(piece):
                is_drawing = int(scale) > 0
            pieces += [f"{{{switch[0]}}}" for switch in _ASS_STYLE_SWITCH.finditer(piece)]
        elif not is_drawing:
            piece = piece.replace(r"\n", " ").replace(r"\{", "{").replace(r"\}", "}")
            pieces.append(html.escape(piece, quote=False))
    return "".join(pieces)


# ---- Roll-up captions ----


def _are_roll_up_captions(subtitles: Sequence[SpokenCue]) -> bool:
    """Return whether the cues repeat lines because they roll up, and not because the speaker does.

    That is so if a repeat has YouTube's form, or if most cues, and at least two, repeat a line
    without a pause before them.
    """
    pairs = list(itertools.pairwise(subtitles))
    repeats_without_pause = 0
    for previous, subtitle in pairs:
        if _count_repeated_lines(previous, subtitle) == 0:
            continue
        if _is_youtube_repeat(subtitle.cue):
            return True
        if subtitle.cue.start.seconds - previous.cue.end.seconds < _INSTANT_SECONDS:
            repeats_without_pause += 1
    return repeats_without_pause >= 2 and repeats_without_pause > len(pairs) / 2


def _is_youtube_repeat(cue: FileCue) -> bool:
    """Return whether a cue that repeats a line does so in one of YouTube's two ways.

    YouTube shows the repeated line alone for an instant. In the next cue, only the new line has
    times for its words.
    """
    if _is_instant(cue):
        return True
    first_line, _, later_lines = cue.text.strip().partition("\n")
    return bool(WORD_TIME.search(later_lines)) and not WORD_TIME.search(first_line)


def _count_repeated_lines(previous: SpokenCue, subtitle: SpokenCue) -> int:
    """Return how many of a cue's first lines could be the previous cue's last lines, rolled up."""
    previous_lines = [line.plain for line in previous.lines]
    lines = [line.plain for line in subtitle.lines]
    # The last line is new even if it equals the one before it, unless the cue adds nothing.
    adds_nothing = _is_instant(subtitle.cue) or _BLANK_LINE_BELOW_TEXT.search(subtitle.cue.text)
    candidate_count = len(lines) if adds_nothing else len(lines) - 1
    for count in range(min(candidate_count, len(previous_lines)), 0, -1):
        if lines[:count] == previous_lines[-count:]:
            return count
    return 0


def _is_instant(cue: FileCue) -> bool:
    """Return whether the cue is too short for anything to be said in it."""
    return cue.end.seconds - cue.start.seconds < _INSTANT_SECONDS
