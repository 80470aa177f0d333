"""An alignment's words as subtitle cues: new ones, or the ones that its transcript had."""

import html
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from speech.inference.results import Alignment, Cue, Word
from speech.text.subtitles import Subtitle

_LINE, _MOST_SECONDS = 42, 7.0  # A cue has one or two lines of so many characters.
_LEAST_SECONDS, _LETTERS_A_SECOND = 1.0, 17  # to read it in, if the next one leaves the time
_PAUSE_SECONDS = 0.7
_SENTENCE_END = re.compile(r"(?!\W*(?:[A-HJ-Z]|Mrs?|Ms|Dr|St)\.$).*[.!?…]\W*")
_CLAUSE_END = re.compile(r"[,;:—–.!?]\W*$")


def cues_of(found: Alignment) -> list[Cue]:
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


def retimed(found: Alignment, subtitles: Sequence[Subtitle]) -> Alignment:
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
