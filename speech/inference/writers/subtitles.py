"""SubRip and WebVTT.

An alignment's words as subtitle cues: new ones, or the ones that its transcript had.
"""

import html
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from speech.errors import require
from speech.inference.results import Alignment, Annotation, Cue, Word
from speech.text.subtitles import Subtitle

_LINE, _MOST_SECONDS = 42, 7.0  # A cue has one or two lines of so many characters.
_LEAST_SECONDS, _LETTERS_A_SECOND = 1.0, 17  # to read it in, if the next one leaves the time
_PAUSE_SECONDS = 0.7
_SENTENCE_END = re.compile(r"(?!\W*(?:[A-HJ-Z]|Mrs?|Ms|Dr|St)\.$).*[.!?…]\W*")
_CLAUSE_END = re.compile(r"[,;:—–.!?]\W*$")


def make_cues(found: Alignment) -> list[Cue]:
    if found.cues is not None:
        return found.cues
    cues = []
    for speaker, own in (found.speakers or {"": found}).items():
        groups = [part for run in _sentences(own.words) for part in _fitting(run)]
        limits = [*(group[0].start for group in groups[1:]), found.duration]
        for words, limit in zip(groups, limits, strict=False):
            text, start = "\n".join(_lines(_text(words))), words[0].start
            read = start + max(_LEAST_SECONDS, len(text) / _LETTERS_A_SECOND)
            end = max(words[-1].end, min(read, limit))
            cues.append(Cue(start, end, html.escape(text, quote=False), words, speaker))
    return sorted(cues, key=lambda cue: cue.start)


def _sentences(words: Sequence[Word]) -> Iterator[list[Word]]:
    run: list[Word] = []
    for word, following in itertools.pairwise([*(w for w in words if w.end > w.start), None]):
        assert word is not None
        run.append(word)
        is_last = following is None or following.start - word.end >= _PAUSE_SECONDS
        if is_last or (word.spaced and _SENTENCE_END.fullmatch(word.punctuated)):
            yield run
            run = []


def _fitting(words: list[Word]) -> list[list[Word]]:
    """Cut in two until the parts fit: near the middle, and at a comma or a pause if one is near."""
    places = [at for at in range(1, len(words)) if words[at - 1].spaced]
    is_short = max(map(len, _lines(_text(words)))) <= _LINE
    if not places or (is_short and words[-1].end - words[0].start <= _MOST_SECONDS):
        return [words]

    def cost(at: int) -> float:
        is_clause, pause = (
            _CLAUSE_END.search(words[at - 1].punctuated),
            words[at].start - words[at - 1].end,
        )
        return abs(at / len(words) - 0.5) - 0.25 * bool(is_clause) - 0.5 * pause

    cut = min(places, key=cost)
    return _fitting(words[:cut]) + _fitting(words[cut:])


def _text(words: Sequence[Word]) -> str:
    return "".join((word.punctuated or word.text) + " " * word.spaced for word in words).strip()


def _lines(text: str) -> list[str]:
    """One, or the two that are most alike in length."""
    spaces = [match.start() for match in re.finditer(" ", text)]
    if len(text) <= _LINE or not spaces:
        return [text]
    cut = min(spaces, key=lambda at: abs(2 * at + 1 - len(text)))
    return [text[:cut], text[cut + 1 :]]


def retime_cues(found: Alignment, subtitles: Sequence[Subtitle]) -> Alignment:
    """`found` is of their lines. A cue without speech, such as [music], moves with the others."""
    owners = np.arange(len(subtitles)).repeat([len(own.lines) for own in subtitles])
    spoken = defaultdict(list)
    for word in (word for word in found.words if word.end > word.start):
        spoken[owners[word.line]].append(word)
    anchors = [(subtitles[at].start, words[0].start) for at, words in spoken.items()]
    old, new = np.array(sorted(anchors) or [(0.0, 0.0)]).T
    cues = []
    for at, given in enumerate(subtitles):
        times = np.array(given[:2]) + np.interp(given[:2], old, new - old)
        words = spoken.get(at, [])
        start, end = (words[0].start, words[-1].end) if words else times.clip(min=0).tolist()
        cues.append(Cue(start, end, "\n".join(given.styled), words))
    return replace(found, cues=cues)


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
    return make_cues(annotation)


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
