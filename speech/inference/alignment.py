"""A recording's words and phones with their times, and the places that should be checked."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from speech.audio import MAX_HOURS, SAMPLE_RATE
from speech.audio.levels import runs_of
from speech.audio.recording import Recording
from speech.errors import AlignmentError
from speech.inference.following import Follower, Stretch, Transcript, cannot_fit
from speech.inference.results import (
    Alignment,
    Doubt,
    Segment,
    Word,
    edges_in_seconds,
    per_frame,
)
from speech.model.model import Model
from speech.search.forced import refine_starts
from speech.search.graph import NO_WORD
from speech.text.inventory import Symbols

BAD_FIT = 1.5  # The mismatch above which a transcript is flagged.
POOR_SCORE = 0.003  # A word under it is doubtful,
_PHRASE, _POOR_PHRASE_SCORE = (
    5,
    0.1,
)  # and so are this many in a row with a geometric mean under this.
LEFT_OUT, UNSPOKEN, POOR_FIT = "not in the transcript", "not spoken", "poor fit"
_LEAST_LEFT_OUT, _UNSPOKEN_MARGIN = 0.15, 0.05  # seconds


class _Piece(NamedTuple):
    """One segment. `mismatch` is summed over its `frames` that are not plainly silent."""

    start: float  # in samples
    label: str
    word: int
    confidence: float
    mismatch: float
    frames: int
    sound: tuple[float, float] | None  # In seconds, where it holds a sound that is left out.


def check_alignable(recording: Recording, items: int) -> None:
    """Refuse what is hopeless before any work. `items` counts words or phones."""
    if recording.duration > 3600 * MAX_HOURS:
        raise AlignmentError(
            f"the recording lasts {recording.duration / 3600:.1f} hours, and alignment takes up "
            f"to {MAX_HOURS}. Cut it and its transcript into parts."
        )
    if not items:
        raise AlignmentError("the transcript is empty. Write in it what is said.")
    if items > 20 + 100 * recording.duration:
        raise cannot_fit(recording)


def align(
    model: Model, recording: Recording, transcript: Transcript, words: Sequence[tuple[str, str]]
) -> Alignment:
    """`words` holds each one as it was looked up and as it was written. Phones have none."""
    symbols = Symbols(model.inventory, model.inventory.scored_as)
    stretches = Follower(model, recording, transcript).stretches()
    pieces = [piece for stretch in stretches for piece in _pieces(model, symbols, stretch)]
    edges = edges_in_seconds(np.array([piece.start for piece in pieces]), recording.duration)
    placed = {}
    for place, members in itertools.groupby(range(len(pieces)), lambda i: pieces[i].word):
        own = list(members)
        confidence = sum(pieces[index].confidence for index in own) / len(own)
        score = math.exp(-_mismatch([pieces[index] for index in own]))
        placed[place] = edges[own[0]], edges[own[-1] + 1], confidence, score
    placed.pop(NO_WORD, None)
    if not words and len(placed) < transcript.count:
        raise cannot_fit(recording)

    found: list[Word] = []
    for place, (word, text) in enumerate(words):
        now = found[-1].end if found else 0.0
        found.append(Word(word, *placed.get(place, (now, now, 0.0, 0.0)), text))
    phones = [
        Segment(piece.label, start, end, piece.confidence)
        for piece, start, end in zip(pieces, edges, edges[1:], strict=False)
        if piece.label
    ]
    doubts = sorted([*_left_out(pieces, recording), *_doubtful_words(found, recording)])
    mismatch = _mismatch(pieces)
    fits_badly = mismatch > BAD_FIT or len(placed) < transcript.count / 2
    return Alignment(found, phones, recording.duration, mismatch, fits_badly, doubtful=doubts)


def _pieces(model: Model, symbols: Symbols, stretch: Stretch) -> Iterator[_Piece]:
    """Mismatch is in the scored phones, and leaves out where audio and transcript are silent."""
    posteriors, starts = model.head.posteriors(stretch.log_probs), stretch.starts
    is_left_out, rows = stretch.phones == len(model.inventory), np.arange(len(posteriors))
    phones = np.where(is_left_out, model.inventory.silence, stretch.phones)
    frames, folded = per_frame(phones, starts, len(rows)), symbols.merge(posteriors)
    silence = symbols.labels.index(symbols.silence)
    said = np.array([symbols.labels.index(s) if s else silence for s in symbols.of_class])[frames]
    gaps, sounds = (
        np.log(folded.max(1) / folded[rows, said]),
        (folded.argmax(1) != silence) & ~stretch.still,
    )
    counted, own = (said != silence) | sounds, posteriors[rows, frames]
    samples = model.grid.starts(stretch.first + refine_starts(posteriors, phones, starts))
    for index, span in enumerate(map(slice, starts, [*starts[1:], len(rows)])):
        sound, judged = None, gaps[span][counted[span] & ~is_left_out[index]]
        if is_left_out[index]:
            least = _LEAST_LEFT_OUT * SAMPLE_RATE / model.grid.hop
            if heard := [run for run in runs_of(sounds[span]) if run[1] - run[0] >= least]:
                bounds = stretch.first + span.start + np.array([heard[0][0], heard[-1][1]])
                sound = tuple((model.grid.starts(bounds) / SAMPLE_RATE).tolist())
        yield _Piece(
            samples[index],
            stretch.labels[index],
            int(stretch.words[index]),
            float(own[span].mean()),
            float(judged.sum()),
            len(judged),
            sound,
        )


def _mismatch(pieces: Sequence[_Piece]) -> float:
    return sum(piece.mismatch for piece in pieces) / max(sum(piece.frames for piece in pieces), 1)


def _left_out(pieces: Sequence[_Piece], recording: Recording) -> Iterator[Doubt]:
    for between_words, run in itertools.groupby(pieces, lambda piece: piece.word == NO_WORD):
        if between_words and (sounds := [piece.sound for piece in run if piece.sound]):
            yield Doubt(sounds[0][0], min(sounds[-1][1], recording.duration), LEFT_OUT)


def _doubtful_words(words: Sequence[Word], recording: Recording) -> Iterator[Doubt]:
    poor = np.array([word.score < POOR_SCORE for word in words])
    for first in range(len(words) - _PHRASE + 1):
        scores = [word.score for word in words[first : first + _PHRASE]]
        poor[first : first + _PHRASE] |= 0 < math.prod(scores) < _POOR_PHRASE_SCORE**_PHRASE

    def reason(place: int) -> str | None:
        word = words[place]
        return UNSPOKEN if word.start == word.end else POOR_FIT if poor[place] else None

    for why, places in itertools.groupby(range(len(words)), reason):
        run = list(places)
        start, end = words[run[0]].start, words[run[-1]].end
        if why == UNSPOKEN:  # Their place is the whole gap between their neighbours.
            end = words[run[-1] + 1].start if run[-1] + 1 < len(words) else recording.duration
            start = max(start - _UNSPOKEN_MARGIN, 0.0)
            end = min(end + _UNSPOKEN_MARGIN, recording.duration)
        if why:
            texts = [words[place].text for place in run]
            shown = texts if len(texts) <= 12 else [*texts[:6], "...", *texts[-5:]]
            yield Doubt(
                round(start, 4), min(round(end, 4), recording.duration), f"{why}: {' '.join(shown)}"
            )
