"""The places of an alignment that should be checked."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy import ndarray

from speech.audio import SAMPLE_RATE
from speech.decoding.forced import expand_to_frames
from speech.decoding.graph import NO_TOKEN
from speech.decoding.viterbi import viterbi
from speech.inference.alignment.emissions import Emissions
from speech.inference.alignment.segments import Segments
from speech.inference.results import Doubt, Word

LEFT_OUT, UNSPOKEN, POOR_FIT = "not in the transcript", "not spoken", "poor fit"
UNPRONOUNCEABLE, UNANCHORED, DRAWN_OUT = "no pronunciation", "uncertain place", "drawn out"
_USUAL_PHONES = 5  # A phone that is drawn out lasts as long as this many.
_ANCHOR_PHONES, _FALSE_START_SECONDS = 14, 1.2
_BREATH_SECONDS, _PAUSE_SECONDS, _LETTER_SECONDS = 0.15, 0.2, 0.07
_UNSPOKEN_MARGIN = 0.05  # Seconds, so that a doubt between two words has a length.


def doubted_frames(emissions: Emissions, segments: Segments) -> ndarray:
    """Those of any stretch over which the free loop leads the path by enough."""
    costs = emissions.costs
    allowed = emissions.weights * (costs.doubt_frame - costs.gap_frame * emissions.is_sound)
    scores = np.column_stack([segments.fit + allowed, 0 * allowed])
    transitions = np.tile([0.0, -costs.doubt, 0.0], (3, 1))
    return expand_to_frames(*viterbi(scores, transitions, np.ones(2, int), 1), len(scores)).astype(
        bool
    )


def left_out(
    emissions: Emissions, segments: Segments, doubted: ndarray, duration: float
) -> dict[int, Doubt]:
    """The sound between tokens, by segment."""
    doubts, ends = {}, np.append(segments.starts[1:], len(doubted))
    for index in np.flatnonzero(segments.tokens == NO_TOKEN).tolist():
        own = slice(segments.starts[index], ends[index])
        if (frames := own.start + np.flatnonzero(doubted[own] & emissions.is_sound[own])).size:
            bounds = emissions.model.grid.starts(np.array([frames[0], frames[-1] + 1]))
            start, end = np.minimum(bounds / SAMPLE_RATE, duration).tolist()
            if end - start > _BREATH_SECONDS:
                doubts[index] = Doubt(start, end, LEFT_OUT)
    return doubts


def drawn_out(emissions: Emissions, segments: Segments) -> ndarray:
    """The tokens with a phone that is very long, for slow speech too."""
    lengths = np.diff(segments.starts, append=len(emissions)) * emissions.model.grid.hop
    is_phone = (segments.tokens != NO_TOKEN) & (segments.classes < len(emissions.model.inventory))
    is_long = 100 * lengths / SAMPLE_RATE > emissions.costs.doubt_length
    is_long &= lengths > _USUAL_PHONES * np.median(lengths[is_phone] if is_phone.any() else 0)
    return segments.tokens[is_long & is_phone]


def unanchored(segments: Segments, gaps: dict[int, Doubt]) -> set[int]:
    """The tokens that could as well lie in a gap: one beside a short one, or a few by a long."""
    found, edges = set[int](), [-1, *gaps, len(segments.tokens)]
    for before, after in itertools.pairwise(edges):
        phones = [token for token in segments.tokens[before + 1 : after] if token != NO_TOKEN]
        for gap, nearest in ((gaps.get(before), phones[:1]), (gaps.get(after), phones[-1:])):
            if gap and gap.end - gap.start < _FALSE_START_SECONDS:
                found.update(nearest)
            elif gap and len(phones) < _ANCHOR_PHONES:
                found.update(phones)
    return found


def doubtful_words(
    words: Sequence[Word], reasons: Sequence[str | None], duration: float
) -> Iterator[Doubt]:
    def reason(place: int) -> str | None:
        return UNSPOKEN if words[place].start == words[place].end else reasons[place]

    for why, places in itertools.groupby(range(len(words)), reason):
        run = list(places)
        start, end = words[run[0]].start, words[run[-1]].end
        if why == UNSPOKEN:  # Their place is all that lies between their neighbours.
            end = words[run[-1] + 1].start if run[-1] + 1 < len(words) else duration
            margin = _UNSPOKEN_MARGIN
            if end - start < _PAUSE_SECONDS:  # They may lie under those, as when two people talk.
                margin = min(_LETTER_SECONDS * sum(len(words[place].word) for place in run), 1.0)
            start, end = max(start - margin, 0.0), end + margin
        if why:
            texts = [words[place].text for place in run]
            shown = texts if len(texts) <= 12 else [*texts[:6], "...", *texts[-5:]]
            yield Doubt(round(start, 4), min(round(end, 4), duration), f"{why}: {' '.join(shown)}")
