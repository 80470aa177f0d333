"""Aligning a recording to its words or its phones, with one search at any length."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from speech.audio import MAX_HOURS
from speech.audio.recording import Recording
from speech.decoding.forced import Band, expand_to_frames, force_align
from speech.decoding.graph import (
    NO_TOKEN,
    STRICT_COSTS,
    Costs,
    Graph,
    build_phone_graph,
    build_word_graph,
)
from speech.decoding.pruning import list_expected_phones, prune_search
from speech.errors import AlignmentError
from speech.inference.alignment.doubts import (
    DRAWN_OUT,
    POOR_FIT,
    UNANCHORED,
    UNPRONOUNCEABLE,
    doubted_frames,
    doubtful_words,
    drawn_out,
    left_out,
    unanchored,
)
from speech.inference.alignment.emissions import Emissions
from speech.inference.alignment.segments import Segments, measure, without_invented
from speech.inference.alignment.tiers import stressed, syllables
from speech.inference.results import Alignment, Ignored, Segment, Word, to_boundary_times
from speech.inference.windows import Windows
from speech.text.front_end import HESITATION, SPOKEN_NOISE_READINGS, Token, tokenize
from speech.text.inventory import IPA, Inventory, OutputSymbols
from speech.text.lexicon import Lexicon
from speech.text.non_speech import MODEL_LABELLED
from speech.text.phone_sets import NOISE, match_labels_to_phones

BAD_FIT = 1.5  # The mismatch above which a transcript is flagged.
_PART_OF_A_BOOK_SECONDS = 20  # From this length, a recording is looked for in a text of any size.
_SHORT_SECONDS = 60  # A recording of this length is taken to belong to its transcript.


class Aligned(NamedTuple):
    """An alignment, and what it was made from."""

    alignment: Alignment
    emissions: Emissions
    segments: Segments
    shown: list[int]  # the segment of each of its phones
    tokens: list[Token]  # the token of each of its words


@dataclass(frozen=True)
class Aligner:
    windows: Windows
    costs: Costs = field(default_factory=Costs)
    stress: bool = False  # Whether it is written in the labels.
    syllables: bool = False

    def align_words(self, text: str, lexicon: Lexicon, symbols: OutputSymbols) -> Alignment:
        with self.aligned(text, lexicon, symbols) as aligned:
            return aligned.alignment

    @contextmanager
    def aligned(self, text: str, lexicon: Lexicon, symbols: OutputSymbols) -> Iterator[Aligned]:
        inventory, recording = self.windows.model.inventory, self.windows.recording
        _check_size(recording, len(text.split()))
        tokens = tokenize(text, lexicon, inventory)
        # A model may have written words for music, or none at all.
        is_trusted = not MODEL_LABELLED.match(text)
        _check_size(recording, sum(bool(token.readings) for token in tokens) or not is_trusted)
        with closing(Emissions(self.windows, self.costs)) as emissions:
            kept, bands = prune_search(
                emissions, *list_expected_phones(tokens, inventory), len(tokens)
            )
            graph = build_word_graph([tokens[place] for place in kept], inventory, self.costs)
            found = self._search(emissions, graph, kept, bands)
            is_short = recording.duration <= _SHORT_SECONDS and not bands
            if is_trusted and is_short and _found_little(found, emissions, tokens):
                # The model may just be poor at this speech, and then the transcript knows better.
                strict = build_word_graph(tokens, inventory, STRICT_COSTS)
                found = self._search(emissions, strict, np.arange(len(tokens)), []) or found
            assert found is not None, "Every token may be skipped."
            found = found if is_trusted else without_invented(found, emissions)
            labels = _labels(found, inventory, symbols)
            aligned = _result(self.windows, emissions, found, labels, tokens)
            yield aligned._replace(alignment=self._with_prosody(aligned, lexicon, symbols))

    def _with_prosody(
        self, aligned: Aligned, lexicon: Lexicon, symbols: OutputSymbols
    ) -> Alignment:
        origins = [aligned.segments.origins[segment] for segment in aligned.shown]
        phones = [
            stressed(phone, origin, self.stress, symbols.name == IPA)
            for phone, origin in zip(aligned.alignment.phones, origins, strict=True)
        ]
        own = [*syllables(phones, origins, lexicon.onsets)] if self.syllables else None
        # Stress is for tools that measure vowels, and they would take `sil` for one.
        inventory = self.windows.model.inventory
        pauses = [
            symbols.symbol_by_class[at]
            for at in map(inventory.index, inventory.pauses)
            if at is not None
        ]
        return replace(
            aligned.alignment,
            phones=phones,
            syllables=own,
            unlabelled=pauses if self.stress else (),
        )

    def align_phones(self, labels: Sequence[str]) -> Alignment:
        """Exactly these labels come back."""
        inventory, recording = self.windows.model.inventory, self.windows.recording
        _check_size(recording, len(labels))
        known = match_labels_to_phones(labels, inventory)
        tokens = [Token(label, [[[tuple(known[label][:1])]]]) for label in labels]
        with closing(Emissions(self.windows, self.costs)) as emissions:
            _, bands = prune_search(
                emissions, *list_expected_phones(tokens, inventory), len(tokens)
            )
            graph = build_phone_graph(labels, inventory, self.costs)
            found = self._search(emissions, graph, np.arange(len(labels)), bands)
        if found is None:
            raise _cannot_fit(recording)
        own = [None if place == NO_TOKEN else labels[place] for place in found.tokens]
        return _result(self.windows, emissions, found, own, []).alignment

    def _search(
        self, emissions: Emissions, graph: Graph, kept: np.ndarray, bands: Sequence[Band]
    ) -> Segments | None:
        """The graph holds the `kept` tokens. `bands` count all of the transcript's."""
        firsts = np.array([*graph.first_units, len(graph.units)])
        in_units = [Band(end, *firsts[kept.searchsorted(own)]) for end, *own in bands]
        states, durations = emissions.model.head.states, emissions.model.decoder.durations(others=3)
        path = force_align(emissions, graph.units, graph.finals, durations, states, in_units)
        if path is None:
            return None
        tokens = np.append(kept, NO_TOKEN)[np.array(graph.tokens)[path.units]]
        return measure(emissions, graph, path, tokens)


def _check_size(recording: Recording, tokens: int) -> None:
    if recording.duration > 3600 * MAX_HOURS:
        raise AlignmentError(
            f"the recording lasts {recording.duration / 3600:.1f} hours, and alignment takes up "
            f"to {MAX_HOURS}. Cut it and its transcript into parts."
        )
    if not tokens:
        raise AlignmentError("the transcript is empty. Write in it what is said.")
    if tokens > 20 + 100 * recording.duration and recording.duration < _PART_OF_A_BOOK_SECONDS:
        raise _cannot_fit(recording)


def _cannot_fit(recording: Recording) -> AlignmentError:
    return AlignmentError(
        f"the transcript cannot fit {recording.duration:.2f} s of audio: it has more phones than "
        "there are frames. Check that the two belong together."
    )


def _found_little(found: Segments | None, emissions: Emissions, tokens: Sequence[Token]) -> bool:
    """Whether most of the transcript and most of the sound are both left over."""
    assert found is not None
    in_gaps = expand_to_frames(found.tokens == NO_TOKEN, found.starts, len(emissions))[
        emissions.is_sound
    ]
    placed, words = len({*found.tokens} - {NO_TOKEN}), sum(not token.non_speech for token in tokens)
    return 2 * in_gaps.sum() > len(in_gaps) and 2 * placed < words


def _labels(found: Segments, inventory: Inventory, symbols: OutputSymbols) -> list[str | None]:
    pause = inventory.index(inventory.pauses[:2][-1])
    between = symbols.symbol_by_class[inventory.silence if pause is None else pause]
    names = [*symbols.symbol_by_class, between, between, NOISE]
    labels = [names[own] for own in found.classes]
    for edge in {0, len(labels) - 1}:
        labels[edge] = symbols.silence if found.tokens[edge] == NO_TOKEN else labels[edge]
    return labels


def _result(
    windows: Windows,
    emissions: Emissions,
    found: Segments,
    labels: Sequence[str | None],
    tokens: Sequence[Token],
) -> Aligned:
    duration, doubted = windows.recording.duration, doubted_frames(emissions, found)
    edges = to_boundary_times(emissions.model.grid.starts(found.refined_starts), duration)
    gaps = left_out(emissions, found, doubted, duration)
    spoken = {tokens[place].non_speech for place in found.tokens if tokens and place != NO_TOKEN}
    unsaid = dict.fromkeys(
        t.non_speech for t in tokens if t.non_speech and t.non_speech not in spoken
    )
    kept = {p: t for p, t in enumerate(tokens) if t.non_speech not in unsaid and t.readings}
    words, numbers = list(_words(kept, found, edges)), {place: n for n, place in enumerate(kept)}
    phones = {
        at: Segment(
            label, edges[at], edges[at + 1], float(found.confidence[at]), numbers.get(token)
        )
        for at, (label, token) in enumerate(zip(labels, found.tokens, strict=True))
        if label and at not in gaps
    }
    held = (place for place in drawn_out(emissions, found) if place in kept)
    why = {place: DRAWN_OUT for place in held if not HESITATION.fullmatch(kept[place].word)}
    why |= dict.fromkeys(unanchored(found, gaps), UNANCHORED)
    why |= dict.fromkeys(found.tokens[np.logical_or.reduceat(doubted, found.starts)], POOR_FIT)
    reasons = [
        UNPRONOUNCEABLE if t.readings == SPOKEN_NOISE_READINGS else why.get(p)
        for p, t in kept.items()
    ]
    mismatch, unspoken = _mismatch(found, slice(None)), sum(w.start == w.end for w in words)
    alignment = Alignment(
        **windows.about(),
        words=words,
        phones=[*phones.values()],
        mismatch=mismatch,
        fits_badly=mismatch > BAD_FIT or 2 * unspoken > len(words),
        doubtful=sorted([*gaps.values(), *doubtful_words(words, reasons, duration)]),
        guessed={token.word: " ".join(token.guess) for token in kept.values() if token.guess},
        ignored=[Ignored(non_speech.text, non_speech.reason) for non_speech in unsaid],
    )
    return Aligned(alignment, emissions, found, [*phones], [*kept.values()])


def _words(tokens: dict[int, Token], found: Segments, edges: Sequence[float]) -> Iterator[Word]:
    spans, now = {}, 0.0
    for place, run in itertools.groupby(range(len(found.tokens)), found.tokens.__getitem__):
        members = list(run)
        spans[place] = slice(members[0], members[-1] + 1)
    for place, token in tokens.items():
        written = token.text, token.punctuated, token.spaced, token.line
        if (own := spans.get(place)) is None:
            yield Word(token.word, now, now, 0.0, 0.0, *written)
        else:
            confidence, score = found.confidence[own].mean(), math.exp(-_mismatch(found, own))
            start, now = edges[own.start], edges[own.stop]
            yield Word(token.word, start, now, float(confidence), score, *written)


def _mismatch(found: Segments, segments: slice) -> float:
    return float(found.mismatch[segments].sum() / max(found.judged[segments].sum(), 1))
