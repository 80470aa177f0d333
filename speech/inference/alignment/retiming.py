"""Give the cues of a subtitle file the times of their speech.

The spoken lines of all cues are aligned as one transcript. `retime_subtitles` then does this:

1. A cue is *matched* if its words are in the audio. It gets the times of its first and last word.
2. If too little is matched, the text is not what is said, as in a translation. Some of its words
   still match by chance, so no cue is moved at all.
3. Every other cue, such as [music] or a line from a cut scene, moves with the matched cues around
   it.

All times are in seconds.
"""

import bisect
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speech.errors import format_count, format_list
from speech.inference.alignment.doubts import NOT_IN_TRANSCRIPT
from speech.inference.records import Cue, RetimedFile, Word, select_spoken
from speech.inference.results import Alignment
from speech.text.phone_sets import NOISE
from speech.text.subtitle_files import WORD_TIME, FileCue, SubtitleFile, Timestamp
from speech.text.subtitles import SpokenCue, split_into_lines

# A text is matched if most of its letters are in spoken words, and those words have at most this
# mean mismatch (see AlignmentData in ../records.py).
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
    """An alignment with its `cues` and `retimed_file`, and warnings about those two."""

    alignment: Alignment
    warnings: list[str]


def retime_subtitles(
    file: SubtitleFile, subtitles: Sequence[SpokenCue], alignment: Alignment
) -> Retiming:
    """Add the file's cues, with new times, to the alignment of `join_spoken_lines(subtitles)`."""
    words_by_cue = _group_words_by_cue(subtitles, alignment.words)
    # A word without a pronunciation, as in another script, is aligned as noise and fits anything.
    noise_words = {word for word, phones in alignment.guessed.items() if phones == NOISE}
    matched_words = {}
    for index, words in enumerate(words_by_cue):
        cue_matched_words = _select_matched_words(words, noise_words)
        if cue_matched_words:
            matched_words[index] = cue_matched_words
    spans = [_Span(cue.start.seconds, cue.end.seconds) for cue in file.cues]
    if _is_text_what_is_said(matched_words.values(), alignment):
        # A cue that is shown together with a matched one is its translation, or its second layer.
        matched_old_spans = {spans[index] for index in matched_words}
        missing_subtitles = [
            subtitle
            for index, subtitle in enumerate(subtitles)
            if words_by_cue[index] and spans[index] not in matched_old_spans
        ]
        warnings = _describe_missing(missing_subtitles)
        spans = _compute_new_spans(spans, matched_words)
        new_times = [
            new_time
            for index, cue in enumerate(file.cues)
            for new_time in _list_new_times(cue, spans[index], matched_words.get(index, []))
        ]
        text = file.replace_times(new_times)
    else:
        matched_words = {}
        text = file.content
        warnings = [
            "no cue was moved, because the subtitles are not what is said. "
            "They may be a translation, or belong to another recording."
        ]

    cues = [
        Cue(
            *spans[index],
            text="\n".join(line.styled for line in subtitle.lines),
            words=matched_words.get(index, []),
            speaker=subtitle.speaker,
        )
        for index, subtitle in enumerate(subtitles)
        if subtitle.lines
    ]
    retimed_file = RetimedFile(file.suffix, text)
    return Retiming(replace(alignment, cues=cues, retimed_file=retimed_file), warnings)


# ---- Which cues are matched ----


def _group_words_by_cue(subtitles: Sequence[SpokenCue], words: Iterable[Word]) -> list[list[Word]]:
    """Return the words of each cue, whether they were spoken or not."""
    cue_index_by_line = [index for index, subtitle in enumerate(subtitles) for _ in subtitle.lines]
    words_by_cue: list[list[Word]] = [[] for _ in subtitles]
    for word in words:
        words_by_cue[cue_index_by_line[word.line]].append(word)
    return words_by_cue


def _select_matched_words(words: Sequence[Word], noise_words: Collection[str]) -> list[Word]:
    """Return the words that give a cue its times, or [] if it is not matched.

    If the whole cue is not matched, some of its lines may be, as when it has two languages.
    """
    if _is_matched(words, noise_words):
        return select_spoken(words)
    matched_words = []
    for _, line in itertools.groupby(words, key=lambda word: word.line):
        line_words = list(line)
        if _is_matched(line_words, noise_words):
            matched_words += select_spoken(line_words)
    return matched_words


def _is_matched(words: Sequence[Word], noise_words: Collection[str]) -> bool:
    """Return whether most of a text was aligned, and fits the audio there."""
    spoken_words = [word for word in select_spoken(words) if word.word not in noise_words]
    if _count_word_letters(spoken_words) <= _count_word_letters(words) / 2:
        return False
    mismatches = [-math.log(max(word.score, _MIN_WORD_SCORE)) for word in spoken_words]
    durations = [word.end - word.start for word in spoken_words]
    return bool(np.average(mismatches, weights=durations) <= _MAX_CUE_MISMATCH)


def _is_text_what_is_said(words_by_cue: Iterable[Sequence[Word]], alignment: Alignment) -> bool:
    """Return whether the words of the matched cues are most of the text, or most of the sound.

    The first is so for a film with long scenes that have no subtitles. The second is so for a clip
    with the subtitles of a whole film.
    """
    matched_words = [word for words in words_by_cue for word in words]
    if _count_word_letters(matched_words) > _count_word_letters(alignment.words) / 2:
        return True
    other_sounds = [doubt for doubt in alignment.doubtful if doubt.reason == NOT_IN_TRANSCRIPT]
    sound_seconds = sum(word.end - word.start for word in alignment.words)
    sound_seconds += sum(sound.end - sound.start for sound in other_sounds)
    return sum(word.end - word.start for word in matched_words) > sound_seconds / 2


def _count_word_letters(words: Iterable[Word]) -> int:
    return sum(_count_letters(word.text) for word in words)


def _count_letters(text: str) -> int:
    return sum(character.isalnum() for character in text)


def _describe_missing(subtitles: Sequence[SpokenCue]) -> list[str]:
    """Return at most one warning, which names these cues by their line and first words."""
    if not subtitles:
        return []
    names = [
        f"line {subtitle.cue.line_number} ({subtitle.lines[0].plain[:_MAX_CHARACTERS_SHOWN]})"
        for subtitle in subtitles
    ]
    count = format_count(len(names), "cue")
    listing = format_list(names)
    return [f"could not find {count} in the audio, which only moved with the others: {listing}."]


# ---- The new times ----


def _compute_new_spans(old_spans: list[_Span], matched_words: dict[int, list[Word]]) -> list[_Span]:
    """Return the new span of every cue. At least one has `matched_words`, by its index."""
    matched_indices = sorted(matched_words)
    matched_spans = {
        index: _Span(words[0].start, words[-1].end) for index, words in matched_words.items()
    }
    earliest_old_start = min(span.start for span in old_spans[: matched_indices[0] + 1])

    new_spans = []
    for index, old_span in enumerate(old_spans):
        if index in matched_spans:
            span = matched_spans[index]
        else:
            position = bisect.bisect(matched_indices, index)
            neighbours = matched_indices[max(position - 1, 0) : position + 1]
            moves = [(old_spans[neighbour], matched_spans[neighbour]) for neighbour in neighbours]
            span = _move_with_neighbours(old_span, moves, earliest_old_start)
        start = max(span.start, 0.0)
        new_spans.append(_Span(start, max(span.end, start + _MIN_CUE_SECONDS)))
    return new_spans


def _move_with_neighbours(
    old_span: _Span, moves: Sequence[tuple[_Span, _Span]], earliest_old_start: float
) -> _Span:
    """Return the new span of a cue that is not matched.

    `moves` has the old and the new span of the nearest matched cue on each side. The shift is
    interpolated between their starts and ends. For example, if the previous cue's end moves by
    -30 s and the next cue's start by -32 s, a time half-way between those two moves by -31 s.
    """
    shifts = []  # pairs of an old time, and how far it moves
    for neighbours_old_span, neighbours_new_span in moves:
        if neighbours_old_span == old_span:  # They are shown together, as in two languages.
            return neighbours_new_span
        for old_time, new_time in zip(neighbours_old_span, neighbours_new_span, strict=True):
            shifts.append((old_time, new_time - old_time))
    shifts.sort(key=lambda pair: pair[0])

    # Cues that would move to before the recording share the time up to the first matched cue.
    _, first_shift = shifts[0]
    if earliest_old_start + first_shift < 0:
        shifts.insert(0, (earliest_old_start, -earliest_old_start))
    old_times, shift_seconds = zip(*shifts, strict=True)
    return _Span(*(time + float(np.interp(time, old_times, shift_seconds)) for time in old_span))


def _list_new_times(
    cue: FileCue, span: _Span, words: Sequence[Word]
) -> Iterator[tuple[Timestamp, float]]:
    """Yield each timestamp of a cue with its new time. `words` is empty if it is not matched."""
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
