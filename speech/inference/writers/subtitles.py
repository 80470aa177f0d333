"""SubRip and WebVTT."""

import html
import re

from speech.errors import require
from speech.inference.cues import cues_of
from speech.inference.results import Alignment, Annotation, Cue

_TAG = re.compile(r"(<[^<>]*>)")
_JOINER = "\u2060"  # SubRip has no escapes. This takes no room, and keeps text from being a tag.


def as_srt(annotation: Annotation) -> str:
    def plain(piece: str) -> str:
        if _TAG.fullmatch(piece):
            return "" if piece.startswith("<v") else piece
        return re.sub(r"<(?=[\w/])|\{(?=[\\\w])|--(?=>)", rf"\g<0>{_JOINER}", html.unescape(piece))

    return "".join(
        f"{number}\n{_span(cue).replace('.', ',')}\n{''.join(map(plain, _TAG.split(cue.text)))}\n\n"
        for number, cue in enumerate(_cues(annotation), 1)
    )


def as_vtt(annotation: Annotation) -> str:
    def voice(cue: Cue) -> str:
        return f"<v {html.escape(' '.join(cue.speaker.split()), False)}>" if cue.speaker else ""

    cues = (f"\n{_span(cue)}\n{voice(cue)}{_with_word_times(cue)}\n" for cue in _cues(annotation))
    return "WEBVTT\n" + "".join(cues)


def _cues(annotation: Annotation) -> list[Cue]:
    require(isinstance(annotation, Alignment), "Subtitles need words. Use `align` for them.")
    assert isinstance(annotation, Alignment)
    return cues_of(annotation)


def _with_word_times(cue: Cue) -> str:
    # Of the same length, so that a word is never found inside a tag or an entity.
    bare = re.sub(rf"{_TAG.pattern}|&\w+;", lambda match: "\0" * len(match[0]), cue.text)
    text, searched, copied = "", 0, 0
    for word in cue.words:
        letters = r"\W+".join(re.findall(r"\w+", word.text))
        # The time goes before any marks that open the word.
        pattern = re.compile(rf"(?:(?<!\S)[^\w\s\0]+)?\b{letters}")
        if letters and (match := pattern.search(bare, searched)):
            if word.start > cue.start:
                text += f"{cue.text[copied : match.start()]}<{_time(word.start)}>"
                copied = match.start()
            searched = match.end()
    return text + cue.text[copied:]


def _span(cue: Cue) -> str:
    return f"{_time(cue.start)} --> {_time(cue.end)}"


def _time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
