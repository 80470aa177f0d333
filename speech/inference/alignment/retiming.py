"""Give the cues of a subtitle file the times of their speech.

The spoken lines of all cues are aligned as one transcript. `retime_subtitles` then does this:

1. A cue whose words were found in the audio gets the times of its first and last word.
2. If too little was found, the text is not what is said, as in a translation. Some of its words
   still match by chance, so no cue is moved at all.
3. Every other cue, such as [music] or a line from a cut scene, moves with the found cues around it.

All times are in seconds.
"""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speech.errors import format_list
from speech.inference.alignment.doubts import NOT_IN_TRANSCRIPT
from speech.inference.records import Cue, RetimedFile, Word, select_spoken
from speech.inference.results import Alignment
from speech.text.subtitle_files import WORD_TIME, FileCue, SubtitleFile, Timestamp
from speech.text.subtitles import Subtitle, split_into_lines

# A cue counts as found if most of its letters are in spoken words, and those words have at most
# this mean mismatch (see AlignmentData in ../records.py).
_MAX_CUE_MISMATCH = 1.5
_MIN_WORD_SCORE = 1e-9  # It lets a score of 0 have a logarithm.
# ASS rounds times to 0.01 s, and a cue must still have a length after that.
_MIN_CUE_SECONDS = 0.02
_MAX_CHARACTERS_SHOWN = 30


class _Span(NamedTuple):
    """The start and the end of a cue."""

    start: float
    end: float


class Retiming(NamedTuple):
    """An alignment with its `cues` and `retimed_file`, and warnings for those who want them."""

    alignment: Alignment
    warnings: list[str]


def retime_subtitles(
    file: SubtitleFile, subtitles: Sequence[Subtitle], alignment: Alignment
) -> Retiming:
    """Add the file's cues, with new times, to the alignment of `join_spoken_lines(subtitles)`."""
    words_by_cue = _group_words_by_cue(subtitles, alignment.words)
    found_words = {
        index: select_spoken(words) for index, words in enumerate(words_by_cue) if _is_found(words)
    }
    spans = [_Span(cue.start.seconds, cue.end.seconds) for cue in file.cues]
    if _is_text_what_is_said(found_words.values(), alignment):
        spans = _compute_new_spans(spans, found_words)
        new_times = [
            new_time
            for index, cue in enumerate(file.cues)
            for new_time in _list_new_times(cue, spans[index], found_words.get(index, []))
        ]
        text = file.replace_times(new_times)
        unspoken_subtitles = [
            subtitle
            for index, subtitle in enumerate(subtitles)
            if words_by_cue[index] and index not in found_words
        ]
        warnings = _describe_unspoken(unspoken_subtitles)
    else:
        found_words = {}
        text = file.content
        warnings = [
            "no cue was moved, because the subtitles are not what is said. "
            "They may be a translation, or belong to another recording."
        ]

    cues = [
        Cue(
            *spans[index],
            text="\n".join(line.styled for line in subtitle.lines),
            words=found_words.get(index, []),
            speaker=subtitle.speaker,
        )
        for index, subtitle in enumerate(subtitles)
        if subtitle.lines
    ]
    retimed_file = RetimedFile(file.suffix, text)
    return Retiming(replace(alignment, cues=cues, retimed_file=retimed_file), warnings)


# ---- Which cues were found ----


def _group_words_by_cue(subtitles: Sequence[Subtitle], words: Iterable[Word]) -> list[list[Word]]:
    """Return the words of each cue, whether they were spoken or not."""
    cue_index_by_line = [index for index, subtitle in enumerate(subtitles) for _ in subtitle.lines]
    words_by_cue: list[list[Word]] = [[] for _ in subtitles]
    for word in words:
        words_by_cue[cue_index_by_line[word.line]].append(word)
    return words_by_cue


def _is_found(words: Sequence[Word]) -> bool:
    """Return whether most of a cue's text was aligned, and fits the audio there."""
    spoken_words = select_spoken(words)
    if _count_word_letters(spoken_words) <= _count_word_letters(words) / 2:
        return False
    mismatches = [-math.log(max(word.score, _MIN_WORD_SCORE)) for word in spoken_words]
    durations = [word.end - word.start for word in spoken_words]
    return bool(np.average(mismatches, weights=durations) <= _MAX_CUE_MISMATCH)


def _is_text_what_is_said(found_cues: Iterable[Sequence[Word]], alignment: Alignment) -> bool:
    """Return whether the words of the found cues are most of the text, or most of the sound.

    The first is so for a film with long scenes that have no subtitles. The second is so for a clip
    with the subtitles of a whole film.
    """
    found_words = [word for words in found_cues for word in words]
    if _count_word_letters(found_words) > _count_word_letters(alignment.words) / 2:
        return True
    other_sounds = [doubt for doubt in alignment.doubtful if doubt.reason == NOT_IN_TRANSCRIPT]
    sound_seconds = sum(item.end - item.start for item in alignment.words)
    sound_seconds += sum(sound.end - sound.start for sound in other_sounds)
    return sum(word.end - word.start for word in found_words) > sound_seconds / 2


def _count_word_letters(words: Iterable[Word]) -> int:
    return sum(_count_letters(word.text) for word in words)


def _count_letters(text: str) -> int:
    return sum(character.isalnum() for character in text)


def _describe_unspoken(subtitles: Sequence[Subtitle]) -> list[str]:
    """Return a warning that names these cues by their line and their first words, if any."""
    if not subtitles:
        return []
    names = [
        f"line {subtitle.cue.line_number} ({subtitle.lines[0].plain[:_MAX_CHARACTERS_SHOWN]})"
        for subtitle in subtitles
    ]
    count = "1 cue was" if len(names) == 1 else f"{len(names):,} cues were"
    return [f"{count} not spoken, and only moved with the others: {format_list(names)}."]


# ---- The new times ----


def _compute_new_spans(old_spans: list[_Span], found_words: dict[int, list[Word]]) -> list[_Span]:
    """Return the new span of every cue. `found_words` has the words of at least one, by index."""
    found_indices = sorted(found_words)
    found_spans = {
        index: _Span(words[0].start, words[-1].end) for index, words in found_words.items()
    }
    earliest_old_start = min(span.start for span in old_spans[: found_indices[0] + 1])

    new_spans = []
    for index, old_span in enumerate(old_spans):
        if index in found_spans:
            span = found_spans[index]
        else:
            position = bisect.bisect(found_indices, index)
            neighbours = found_indices[max(position - 1, 0) : position + 1]
            moves = [(old_spans[neighbour], found_spans[neighbour]) for neighbour in neighbours]
            span = _move_with_neighbours(old_span, moves, earliest_old_start)
        start = max(span.start, 0.0)
        new_spans.append(_Span(start, max(span.end, start + _MIN_CUE_SECONDS)))
    return new_spans


def _move_with_neighbours(
    old_span: _Span, moves: Sequence[tuple[_Span, _Span]], earliest_old_start: float
) -> _Span:
    """Return the new span of a cue that was not found.

    `moves` has the old and the new span of the nearest found cue on each side. The shift is
    interpolated between their starts and ends.
    """
    shifts = []  # pairs of an old time, and how far it moves
    for neighbours_old_span, neighbours_new_span in moves:
        if neighbours_old_span == old_span:  # They are shown together, as in two languages.
            return neighbours_new_span
        for old_time, new_time in zip(neighbours_old_span, neighbours_new_span, strict=True):
            shifts.append((old_time, new_time - old_time))
    shifts.sort(key=lambda pair: pair[0])

    # Cues that would move to before the recording share the time up to the first found cue.
    _, first_shift = shifts[0]
    if earliest_old_start + first_shift < 0:
        shifts.insert(0, (earliest_old_start, -earliest_old_start))
    old_times, amounts = zip(*shifts, strict=True)
    return _Span(*(time + float(np.interp(time, old_times, amounts)) for time in old_span))


def _list_new_times(
    cue: FileCue, span: _Span, words: Sequence[Word]
) -> Iterator[tuple[Timestamp, float]]:
    """Yield each timestamp of a cue with its new time. `words` is empty if it was not found."""
    yield cue.start, span.start
    yield cue.end, span.end
    if not cue.word_times:
        return
    # A WebVTT timestamp gets the start of the word that follows it. That word is found by counting
    # letters from the cue's end, because a roll-up caption begins with words of the previous cue.
    word_starts = [*(word.start for word in words), span.end]
    letters_from_word = [_count_word_letters(words[index:]) for index in range(len(word_starts))]
    for timestamp, markup in zip(cue.word_times, WORD_TIME.finditer(cue.text), strict=True):
        if words:
            later_lines = split_into_lines(cue.text[markup.end() :])
            later_letters = sum(_count_letters(line.plain) for line in later_lines)
            nearest_word = np.abs(np.subtract(letters_from_word, later_letters)).argmin()
            yield timestamp, word_starts[nearest_word]
        else:
            old_span = (cue.start.seconds, cue.end.seconds)
            yield timestamp, float(np.interp(timestamp.seconds, old_span, span))
