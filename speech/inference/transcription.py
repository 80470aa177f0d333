"""Decoding window by window, and joining the results."""

from typing import NamedTuple

import numpy as np

from speech.audio.recording import Recording
from speech.inference.results import (
    Segment,
    edges_in_seconds,
    mean_over_segments,
    per_frame,
)
from speech.inference.windows import Window, windows
from speech.model.model import Model
from speech.search.forced import refine_starts
from speech.text.inventory import Symbols


class _Found(NamedTuple):
    phone: int
    frame: int
    refined_frame: float
    confidence: float


def transcribe(model: Model, recording: Recording, symbols: Symbols) -> list[Segment]:
    found: list[_Found] = []
    # A deleted class has no confidence to report, so any column will do for it.
    columns = np.array([symbols.labels.index(s) if s else 0 for s in symbols.of_class])
    earlier, earlier_first = np.zeros(0, np.int64), 0
    for window in windows(model, recording):
        posteriors = model.head.posteriors(window.log_probs)
        phones, starts = _decode(model, window)
        frames = per_frame(phones, starts, len(posteriors))
        own = symbols.merge(posteriors)[np.arange(len(frames)), columns[frames]]
        refined = window.first + refine_starts(posteriors, phones, starts)
        new = map(_Found, phones, window.first + starts, refined, mean_over_segments(own, starts))
        seam = _seam(earlier[window.first - earlier_first :], frames, window) if found else -1
        while found and found[-1].frame > seam:
            found.pop()
        found.extend(phone for phone in new if phone.frame > seam)
        earlier, earlier_first = frames, window.first

    starts = model.grid.starts(np.array([phone.refined_frame for phone in found]))
    edges = edges_in_seconds(starts, recording.duration)
    segments: list[Segment] = []
    for phone, end in zip(found, edges[1:], strict=True):
        if symbol := symbols.of_class[phone.phone]:  # A deleted phone's time goes to the next.
            start = segments[-1].end if segments else 0.0
            segments.append(Segment(symbol, start, end, min(float(phone.confidence), 1.0)))
    last = segments.pop() if segments else Segment(symbols.silence, 0.0, 0.0, 0.0)
    return [*segments, Segment(last.phone, last.start, recording.duration, last.confidence)]


def _decode(model: Model, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Each span is decoded as an utterance of its own, and silence fills the rest."""
    silence, done = model.inventory.silence, 0
    path: list[tuple[int, int]] = []

    def extend(more: list[tuple[int, int]]) -> None:
        continues = bool(path) and path[-1][0] == more[0][0] == silence
        path.extend(more[1:] if continues else more)

    for span in window.spans:
        if span.start > done:
            extend([(silence, done)])
        phones, starts = model.decoder.decode(window.log_probs[span])
        extend(list(zip(phones, starts + span.start, strict=True)))
        done = span.stop
    if done < len(window.log_probs):
        extend([(silence, done)])
    phones, starts = np.array(path).T
    return phones, starts


def _seam(earlier: np.ndarray, later: np.ndarray, window: Window) -> int:
    """The frame nearest the middle of the overlap at which both windows have the same phone."""
    overlap, middle = min(len(earlier), len(later)), window.owned.start
    agreed = np.flatnonzero(earlier[:overlap] == later[:overlap])
    return window.first + (agreed[np.abs(agreed - middle).argmin()] if len(agreed) else middle)
