"""A path through the graph as timed segments, with how well each one fits.

Words that a model wrote for silence or music.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.audio import SAMPLE_RATE
from speech.audio.vad import find_runs
from speech.decoding.boundaries import refine_starts, sharpen_boundaries
from speech.decoding.forced import BestPath, expand_to_frames, mean_over_runs
from speech.decoding.graph import NO_TOKEN, Graph, PhoneOrigin
from speech.inference.alignment.emissions import Emissions
from speech.text.inventory import OutputSymbols

_BLOCK = 8192  # frames


class Segments(NamedTuple):
    """An entry for each unit of the path, but `fit` has one for each frame."""

    classes: ndarray  # the graph's
    tokens: ndarray
    origins: list[PhoneOrigin | None]
    starts: ndarray  # the first frame
    refined_starts: ndarray
    confidence: ndarray
    mismatch: ndarray  # summed over the `judged` frames
    judged: ndarray
    fit: ndarray  # A gap counts as silence here, which is what the transcript says of it.


def measure(emissions: Emissions, graph: Graph, path: BestPath, tokens: ndarray) -> Segments:
    """Mismatch is in the scored phones, and leaves out where audio and transcript are silent."""
    inventory, starts, count = graph.inventory, path.starts, len(emissions)
    symbols = OutputSymbols(inventory, inventory.scored_as)
    silence = symbols.labels.index(symbols.silence)
    columns = np.array([symbols.labels.index(s) if s else silence for s in symbols.symbol_by_class])
    classes = np.array([graph.units[unit].phone for unit in path.units])
    phones = np.where(classes < len(inventory), classes, inventory.silence)
    class_at, phone_at = (expand_to_frames(own, starts, count) for own in (classes, phones))
    refined, (own, mismatch, fit) = starts.astype(float), np.empty((3, count), np.float32)
    judged = class_at < graph.gap
    for first in range(0, count, _BLOCK):
        frames = slice(before := max(first - 1, 0), first + _BLOCK)
        table = emissions[frames]
        posteriors, rows = table[:, -len(inventory) :], np.arange(len(table))
        folded, said = symbols.merge(posteriors), columns[phone_at[frames]]
        own[frames] = posteriors[rows, phone_at[frames]]
        fit[frames] = table[rows, path.columns[frames]]
        mismatch[frames] = np.log(folded.max(1) / folded[rows, said])
        judged[frames] &= (said != silence) | (folded.argmax(1) != silence)
        low, high = starts.searchsorted([before + 1, frames.stop])
        near = phones[low - 1 : high], starts[low - 1 : high] - before
        refined[low:high] = before + refine_starts(posteriors, *near)[1:]
    if len(emissions.change):
        refined = (
            refined + sharpen_boundaries(starts, phones == inventory.silence, emissions.change)
        ) / 2
    fit = np.where(np.isin(class_at, (graph.pause, graph.gap)), emissions.silence, fit)
    total, counted = (np.add.reduceat(v, starts, dtype=float) for v in (mismatch * judged, judged))
    origins, confidence = [*map(graph.origins.get, path.units)], mean_over_runs(own, starts)
    return Segments(classes, tokens, origins, starts, refined, confidence, total, counted, fit)


_SLACK = 3  # Frames by which the loop's phones may end after the words.
_PASSAGE_SECONDS = 2.0  # A longer pause ends a passage.
_SLOWEST_SPEECH = 3.0  # Phones a second. A note may sound like a phone, but it lasts longer.


def without_invented(found: Segments, emissions: Emissions) -> Segments:
    """Words between two pauses become a gap, unless the free loop hears speech there."""
    tokens, runs = found.tokens.copy(), np.reshape(find_runs(found.tokens != NO_TOKEN), (-1, 2))
    frames = np.append(found.starts, len(emissions))[runs.astype(int)]
    heard = np.diff(emissions.ends.searchsorted(frames + _SLACK))[:, 0]
    starts, ends = frames.T * emissions.model.grid.hop / SAMPLE_RATE
    # A slow speaker's single word is as slow as music, so the rate is that of its whole passage.
    passages = np.cumsum(starts - np.roll(ends, 1) > _PASSAGE_SECONDS)
    surplus = np.bincount(passages, heard - _SLOWEST_SPEECH * (ends - starts))[passages]
    for first, end in runs[(heard == 0) | (surplus < 1)]:  # One phone alone is no speech.
        tokens[first:end] = NO_TOKEN
    is_gap = tokens == NO_TOKEN
    kept = np.flatnonzero(~(is_gap & np.append(False, is_gap[:-1])))
    return Segments(
        np.where(tokens == found.tokens, found.classes, emissions.model.inventory.silence)[kept],
        tokens[kept],
        [None if is_gap[at] else found.origins[at] for at in kept],
        found.starts[kept],
        found.refined_starts[kept],
        found.confidence[kept],
        found.mismatch[kept],
        found.judged[kept],
        found.fit,
    )
