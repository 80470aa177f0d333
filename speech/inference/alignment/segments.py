"""A path through the graph as timed segments, with how well each one fits."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from speech.decoding.boundaries import sharpened
from speech.decoding.forced import BestPath, mean_over_runs, per_frame, refine_starts
from speech.decoding.graph import Graph, Origin
from speech.inference.alignment.emissions import Evidence
from speech.text.inventory import Symbols

_BLOCK = 8192  # frames


class Segments(NamedTuple):
    """An entry for each unit of the path, but `fit` has one for each frame."""

    classes: ndarray  # the graph's
    tokens: ndarray
    origins: list[Origin | None]
    starts: ndarray  # the first frame
    refined_starts: ndarray
    confidence: ndarray
    mismatch: ndarray  # summed over the `judged` frames
    judged: ndarray
    fit: ndarray  # A gap counts as silence here, which is what the transcript says of it.


def measure(evidence: Evidence, graph: Graph, path: BestPath, tokens: ndarray) -> Segments:
    """Mismatch is in the scored phones, and leaves out where audio and transcript are silent."""
    inventory, starts, count = graph.inventory, path.starts, len(evidence)
    symbols = Symbols(inventory, inventory.scored_as)
    silence = symbols.labels.index(symbols.silence)
    columns = np.array([symbols.labels.index(s) if s else silence for s in symbols.of_class])
    classes = np.array([graph.units[unit].phone for unit in path.units])
    phones = np.where(classes < len(inventory), classes, inventory.silence)
    class_at, phone_at = (per_frame(own, starts, count) for own in (classes, phones))
    refined, (own, mismatch, fit) = starts.astype(float), np.empty((3, count), np.float32)
    judged = class_at < graph.gap
    for first in range(0, count, _BLOCK):
        frames = slice(before := max(first - 1, 0), first + _BLOCK)
        table = evidence[frames]
        posteriors, rows = table[:, -len(inventory) :], np.arange(len(table))
        folded, said = symbols.merge(posteriors), columns[phone_at[frames]]
        own[frames] = posteriors[rows, phone_at[frames]]
        fit[frames] = table[rows, path.columns[frames]]
        mismatch[frames] = np.log(folded.max(1) / folded[rows, said])
        judged[frames] &= (said != silence) | (folded.argmax(1) != silence)
        low, high = starts.searchsorted([before + 1, frames.stop])
        near = phones[low - 1 : high], starts[low - 1 : high] - before
        refined[low:high] = before + refine_starts(posteriors, *near)[1:]
    if len(evidence.change):
        refined = (refined + sharpened(starts, phones == inventory.silence, evidence.change)) / 2
    fit = np.where(np.isin(class_at, (graph.pause, graph.gap)), evidence.silence, fit)
    total, counted = (np.add.reduceat(v, starts, dtype=float) for v in (mismatch * judged, judged))
    origins, confidence = [*map(graph.origins.get, path.units)], mean_over_runs(own, starts)
    return Segments(classes, tokens, origins, starts, refined, confidence, total, counted, fit)
