"""The cues of SRT and WebVTT subtitles. Their times are too loose to align by."""

import html
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

_TIMING = re.compile(r"\s*[\d:.,]+ *-+ ?> *[\d:.,]+")
_WORD_TIME = re.compile(r"<\d+:[\d:.]+>")
_ATTRIBUTE = r"""\s+[\w-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s<>]+)"""
_MARKUP = re.compile(
    rf"< */? *(?:[ibusc]|em|strong|font|span|ruby|rt|v|lang)(?:\.[^\s<>]+)?(?:{_ATTRIBUTE})* *>"
    r"|<(?:v|lang)(?:\.[^\s<>]+)? [^<>\n]*>"  # a speaker's name, or a language
    r"|\{(?:\\|[yc]:)[^{}\n]*\}"  # the styles of SubStation and MicroDVD
    rf"|{_WORD_TIME.pattern}",
    re.IGNORECASE,
)
_STYLE = re.compile(r"</?[ibu]>|<v [^<>\n]*>")
_LINE_BREAK = re.compile(r"\n|(?i:<br */?>)")
# WebVTT's notes and styles, and the names of its cues.
_WEBVTT_BLOCK = re.compile(
    r"\n[ \t]*\n(?:(?:WEBVTT|NOTE|STYLE|REGION)(?!\S).*(?:\n.+)*|(?!.*-->).+(?=\n.*-->))"
)
_SHIELD = "\ufffe"  # no character of any text
_FLASH = 0.05  # Seconds in which nothing can be said.


class _Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    text: str  # with its markup


class Subtitle(NamedTuple):
    start: float
    end: float
    lines: list[str]
    styled: list[str]  # the same in WebVTT's markup, with any italics, bold, underlines and voices


def read_subtitles(subtitles: str, kind: str) -> list[Subtitle]:
    """Of captions that roll up, each line comes once. `kind` is srt or vtt."""
    cues = [cue for cue in _cues(subtitles, kind) if cue.lines]
    pairs = list(itertools.pairwise(cues))
    rolling, found = _roll_up(pairs), []
    for cue, old in zip(cues, [0, *(rolling * _carried(*pair) for pair in pairs)], strict=False):
        if lines := cue.lines[old:]:
            found.append(Subtitle(cue.start, cue.end, lines, _styled(cue)[old:]))
    return found


def extract_spoken_text(subtitles: str, kind: str) -> str:
    """A line for each line of a cue."""
    return "\n".join(line for cue in read_subtitles(subtitles, kind) for line in cue.lines)


def _cues(subtitles: str, kind: str) -> Iterator[_Cue]:
    import pysubs2

    text = re.sub(r"\r*\n|\r", "\n", subtitles)
    lines = (_WEBVTT_BLOCK.sub("\n", text) if kind == "vtt" else text).split("\n")
    for index, (line, following) in enumerate(itertools.pairwise([*lines, ""])):
        # The library would take spoken digits for a cue's number or times, and strip blank lines.
        if not _TIMING.match(line) and not (line.strip().isdigit() and _TIMING.match(following)):
            lines[index] = re.sub(r"\d|^ ", rf"\g<0>{_SHIELD}", line)
    for cue in pysubs2.SSAFile.from_string("\n".join(lines), kind, keep_html_tags=True):
        text = cue.text.replace(_SHIELD, "").replace(r"\N", "\n") + "\n"
        yield _Cue(cue.start / 1000, cue.end / 1000, _lines(text), text)


def _lines(text: str) -> list[str]:
    plain = _MARKUP.sub("", text).replace(r"\h", " ")
    plain = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), plain)
    return [line for part in _LINE_BREAK.split(plain) if (line := " ".join(part.split()))]


def _styled(cue: _Cue) -> list[str]:
    tags, lines = iter(_STYLE.findall(cue.text)), _lines(_STYLE.sub(_SHIELD, cue.text))
    if len(lines) != len(cue.lines):  # A tag has a line to itself.
        lines = cue.lines
    return [re.sub(_SHIELD, lambda _: next(tags), html.escape(line, False)) for line in lines]


def _carried(before: _Cue, cue: _Cue) -> int:
    """How many of a cue's first lines could be the last ones of the cue before, rolled up."""
    adds_nothing = cue.end - cue.start < _FLASH or bool(re.search(r"\S\n +\n", cue.text))
    most = min(len(before.lines), len(cue.lines) - (not adds_nothing))
    return next((n for n in range(most, 0, -1) if cue.lines[:n] == before.lines[-n:]), 0)


def _roll_up(pairs: list[tuple[_Cue, _Cue]]) -> bool:
    """Whether lines are shown again as a rule, and not because they are said again."""
    carrying = [(before, cue) for before, cue in pairs if _carried(before, cue)]
    for _, cue in carrying:  # YouTube flashes the old line alone, and times only the new one.
        old, _, new = cue.text.strip().partition("\n")
        if cue.end - cue.start < _FLASH or (_WORD_TIME.search(new) and not _WORD_TIME.search(old)):
            return True
    unbroken = sum(cue.start - before.end < _FLASH for before, cue in carrying)
    return unbroken > max(len(pairs) / 2, 1)
