"""Turn the best path through the graph into segments, and measure how well each one fits.

A segment is one unit (node) of the graph on that path. It is a phone, a pause, a gap for sound that
the transcript lacks, or the speech of an unreadable token, which is a word without a pronunciation.
The segments cover all frames. Those that belong to no token of the transcript, such as a pause
between two words, have the token index NO_TOKEN.

A frame's mismatch is the log ratio of the highest posterior to that of the aligned phone. It is
measured in the model's scoring fold, the phone set in which errors are counted, such as TIMIT's 39.

`remove_invented_words` then corrects the segments of a transcript that a model wrote.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.vad import find_runs
from speech.decoding.boundaries import refine_starts, sharpen_boundaries
from speech.decoding.forced import BestPath, expand_to_frames, mean_over_runs
from speech.decoding.graph import NO_TOKEN, Graph, PhoneOrigin
from speech.inference.alignment.emissions import Emissions, FrameTable
from speech.text.inventory import OutputSymbols

# The tables of the emissions are read in blocks of this size, so that memory stays bounded.
_BLOCK_FRAMES = 8192

# A phone of the free phone loop may end this much later than the words that it belongs to.
_LOOP_DELAY_FRAMES = 3
# The rate of phones is measured over a passage, which ends at a pause longer than this.
_MAX_PAUSE_IN_PASSAGE_SECONDS = 2.0
# A musical note may sound like a phone, but notes follow each other more slowly than this.
_MIN_PHONES_PER_SECOND = 3.0


class PathUnit(NamedTuple):
    """One unit of the graph on the best path.

    Attributes:
        graph_class: A phone of the inventory, or one of the graph's extra classes.
        token_index: An index into the transcript's tokens, or NO_TOKEN.
        origin: The phone of the dictionary that the unit stands for, if any.
        is_other_word: Whether the unit stands for other speech in the place of its token.
        start, end: Its first frame, and the frame after its last.
    """

    graph_class: int
    token_index: int
    origin: PhoneOrigin | None
    is_other_word: bool
    start: int
    end: int


class AlignedPath(NamedTuple):
    """The best path through a graph.

    Attributes:
        graph: The graph that was searched.
        units: The units on the path, in order.
        column_by_frame: For each frame, the column of the emissions that the path uses.
    """

    graph: Graph
    units: list[PathUnit]
    column_by_frame: np.ndarray

    @property
    def token_indices(self) -> np.ndarray:
        """The `token_index` of each unit."""
        return np.array([unit.token_index for unit in self.units])

    @property
    def starts(self) -> np.ndarray:
        """The first frame of each unit."""
        return np.array([unit.start for unit in self.units])


def list_path_units(
    best_path: BestPath, graph: Graph, token_indices: Sequence[int], first_frame: int = 0
) -> list[PathUnit]:
    """Return the units of a path that a search has found in `graph`, from `first_frame` on.

    `token_indices` gives each of the graph's tokens its index in the transcript.
    """
    boundaries = first_frame + np.append(best_path.starts, len(best_path.column_by_frame))
    units = []
    spans = itertools.pairwise(boundaries.tolist())
    for unit, (start, end) in zip(best_path.units.tolist(), spans, strict=True):
        graph_token = graph.token_by_unit[unit]
        units.append(
            PathUnit(
                graph_class=graph.units[unit].phone,
                token_index=NO_TOKEN if graph_token == NO_TOKEN else token_indices[graph_token],
                origin=graph.origin_by_unit.get(unit),
                is_other_word=unit in graph.other_word_units,
                start=start,
                end=end,
            )
        )
    return units


@dataclass(frozen=True)
class Segments:
    """The segments of an alignment. Each field but the last has one entry for each segment.

    Attributes:
        classes: The graph's class: a phone of the inventory, a pause, a gap or an unreadable token.
        token_indices: An index into the transcript's tokens, or NO_TOKEN.
        origins: The phone of the dictionary that the segment stands for, if any.
        starts: The first frame.
        refined_starts: The same boundary, to a fraction of a frame.
        confidences: The mean posterior of the segment's phone, or of silence if it is no phone.
        mismatch_sums: The sum of the mismatch over the segment's compared frames.
        compared_frame_counts: The number of those frames. They exclude gaps, unreadable tokens, and
            frames in which both the aligned phone and the likeliest one are silence.
        frame_scores: For each frame, the emission of the path. Pauses and gaps are scored as
            silence, because that is what the transcript says about them.
    """

    classes: np.ndarray
    token_indices: np.ndarray
    origins: list[PhoneOrigin | None]
    starts: np.ndarray
    refined_starts: np.ndarray
    confidences: np.ndarray
    mismatch_sums: np.ndarray
    compared_frame_counts: np.ndarray
    frame_scores: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def ends(self) -> np.ndarray:
        """The frame after each segment."""
        return np.append(self.starts[1:], len(self.frame_scores))

    def compute_mismatch(self, span: slice = slice(None)) -> float:
        """Return the mean mismatch of a span of segments, or of all, in nats for each frame."""
        frame_count = self.compared_frame_counts[span].sum()
        return float(self.mismatch_sums[span].sum() / max(frame_count, 1))


class _FrameMeasures(NamedTuple):
    """How well the aligned phone fits in each frame. See `_measure_frames`."""

    confidences: np.ndarray
    mismatches: np.ndarray
    is_compared: np.ndarray


def measure_segments(path: AlignedPath, emissions: Emissions) -> Segments:
    """Return the segments of a path, with refined boundaries and with measures of their fit."""
    graph = path.graph
    inventory = emissions.inventory
    starts = path.starts
    frame_count = len(emissions.scores)
    classes = np.array([unit.graph_class for unit in path.units])
    frame_classes = expand_to_frames(classes, starts, frame_count)
    # The graph's extra classes have no posteriors, so they take those of silence.
    phones = np.where(classes < len(inventory), classes, inventory.silence)

    measures = _measure_frames(expand_to_frames(phones, starts, frame_count), emissions)
    has_unknown_content = np.isin(frame_classes, (graph.gap_class, graph.unreadable_class))
    is_compared = measures.is_compared & ~has_unknown_content
    compared_mismatches = np.where(is_compared, measures.mismatches, 0)

    path_scores = _read_path_scores(path.column_by_frame, emissions.scores)
    is_pause_or_gap = np.isin(frame_classes, (graph.pause_class, graph.gap_class))
    return Segments(
        classes=classes,
        token_indices=path.token_indices,
        origins=[unit.origin for unit in path.units],
        starts=starts,
        refined_starts=_refine_boundaries(phones, starts, emissions),
        confidences=mean_over_runs(measures.confidences, starts),
        mismatch_sums=np.add.reduceat(compared_mismatches, starts, dtype=float),
        compared_frame_counts=np.add.reduceat(is_compared, starts, dtype=float),
        frame_scores=np.where(is_pause_or_gap, emissions.silence_scores, path_scores),
    )


def _iterate_blocks(frame_count: int) -> Iterator[slice]:
    """Yield consecutive slices that cover `frame_count` frames."""
    for start in range(0, frame_count, _BLOCK_FRAMES):
        yield slice(start, start + _BLOCK_FRAMES)


def _read_path_scores(columns: np.ndarray, scores: FrameTable) -> np.ndarray:
    """Return each frame's emission in the column that `columns` names for that frame."""
    path_scores = np.empty(len(scores), np.float32)
    for block in _iterate_blocks(len(scores)):
        rows = scores[block]
        path_scores[block] = rows[np.arange(len(rows)), columns[block]]
    return path_scores


def _measure_frames(frame_phones: np.ndarray, emissions: Emissions) -> _FrameMeasures:
    """Compare the aligned phone of each frame with the posteriors.

    The confidence is the aligned phone's posterior. A frame is not compared if both that phone and
    the likeliest one are silence, because long pauses would make any transcript seem to fit.
    """
    inventory = emissions.inventory
    fold = OutputSymbols(inventory, inventory.scored_as)
    silence_column = fold.labels.index(fold.silence)
    column_by_phone = np.array(
        [fold.labels.index(label) if label else silence_column for label in fold.symbol_by_class]
    )

    frame_count = len(frame_phones)
    confidences = np.empty(frame_count, np.float32)
    mismatches = np.empty(frame_count, np.float32)
    is_compared = np.empty(frame_count, bool)
    for block in _iterate_blocks(frame_count):
        posteriors = emissions.posteriors[block]
        rows = np.arange(len(posteriors))
        confidences[block] = posteriors[rows, frame_phones[block]]

        fold_posteriors = fold.merge(posteriors)
        aligned_columns = column_by_phone[frame_phones[block]]
        likeliest_columns = fold_posteriors.argmax(axis=1)
        ratios = fold_posteriors[rows, likeliest_columns] / fold_posteriors[rows, aligned_columns]
        mismatches[block] = np.log(ratios)
        both_silent = (aligned_columns == silence_column) & (likeliest_columns == silence_column)
        is_compared[block] = ~both_silent
    return _FrameMeasures(confidences, mismatches, is_compared)


def _refine_boundaries(phones: np.ndarray, starts: np.ndarray, emissions: Emissions) -> np.ndarray:
    """Return the start of each segment to a fraction of a frame.

    One estimate comes from the posteriors on both sides of the boundary. If the emissions have the
    spectral change, a second estimate comes from that, and the result is the mean of the two.
    """
    refined_starts = starts.astype(float)
    for block in _iterate_blocks(len(emissions.posteriors)):
        # A boundary at the start of the block also needs the frame and the segment before it.
        first_frame = max(block.start - 1, 0)
        posteriors = emissions.posteriors[first_frame : block.stop]
        first_segment, end_segment = starts.searchsorted([first_frame + 1, block.stop])
        with_previous = slice(first_segment - 1, end_segment)
        block_starts = refine_starts(
            posteriors, phones[with_previous], starts[with_previous] - first_frame
        )
        refined_starts[first_segment:end_segment] = first_frame + block_starts[1:]

    if emissions.spectral_change is None:
        return refined_starts
    is_silence = phones == emissions.inventory.silence
    sharpened_starts = sharpen_boundaries(starts, is_silence, emissions.spectral_change)
    return (refined_starts + sharpened_starts) / 2


def remove_invented_words(segments: Segments, emissions: Emissions) -> Segments:
    """Replace words with silence where the free phone loop finds no speech.

    A model such as Whisper writes words for silence and for music, and the search can place such
    words on musical notes. Adjacent segments without a token become one, which keeps the measures
    of the first. `frame_scores` stays as it is, so a removed word's only doubt is "not spoken".
    """
    is_invented = _find_invented_segments(segments, emissions)
    token_indices = np.where(is_invented, NO_TOKEN, segments.token_indices)
    classes = np.where(is_invented, emissions.inventory.silence, segments.classes)

    has_no_token = token_indices == NO_TOKEN
    previous_has_no_token = np.append(False, has_no_token[:-1])
    kept = np.flatnonzero(~(has_no_token & previous_has_no_token))
    return Segments(
        classes=classes[kept],
        token_indices=token_indices[kept],
        origins=[None if has_no_token[index] else segments.origins[index] for index in kept],
        starts=segments.starts[kept],
        refined_starts=segments.refined_starts[kept],
        confidences=segments.confidences[kept],
        mismatch_sums=segments.mismatch_sums[kept],
        compared_frame_counts=segments.compared_frame_counts[kept],
        frame_scores=segments.frame_scores,
    )


def _find_invented_segments(segments: Segments, emissions: Emissions) -> np.ndarray:
    """Return, for each segment, whether it belongs to words that were not really spoken.

    A phrase is a run of words without a pause, and a passage is a run of phrases without a long
    pause. A phrase is invented if the loop has no phone in it, or too few phones in its passage.
    The rate is measured over the passage, because one word of a slow speaker is as slow as music.
    """
    is_invented = np.zeros(len(segments), bool)
    # Each row holds a phrase's first segment and the segment after its last.
    phrases = np.array(find_runs(segments.token_indices != NO_TOKEN), int)
    if not len(phrases):
        return is_invented
    start_frames = segments.starts[phrases[:, 0]]
    end_frames = segments.ends[phrases[:, 1] - 1]

    loop_ends = emissions.phone_loop.end_frames
    phones_before_start = loop_ends.searchsorted(start_frames + _LOOP_DELAY_FRAMES)
    phones_before_end = loop_ends.searchsorted(end_frames + _LOOP_DELAY_FRAMES)
    phone_counts = phones_before_end - phones_before_start

    start_times = start_frames * emissions.grid.hop / SAMPLE_RATE
    end_times = end_frames * emissions.grid.hop / SAMPLE_RATE
    follows_long_pause = start_times[1:] - end_times[:-1] > _MAX_PAUSE_IN_PASSAGE_SECONDS
    passage_by_phrase = np.append(0, np.cumsum(follows_long_pause))

    # A passage must exceed the minimum rate by a whole phone, as a single phone is no speech.
    surplus_phones = phone_counts - _MIN_PHONES_PER_SECOND * (end_times - start_times)
    is_passage_too_slow = np.bincount(passage_by_phrase, weights=surplus_phones) < 1
    is_phrase_invented = (phone_counts == 0) | is_passage_too_slow[passage_by_phrase]

    for first_segment, end_segment in phrases[is_phrase_invented]:
        is_invented[first_segment:end_segment] = True
    return is_invented
