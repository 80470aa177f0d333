"""A recording's phones, decoded window by window, and its posteriorgram."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.decoding.boundaries import refine_starts
from speech.decoding.forced import expand_to_frames, mean_over_runs
from speech.errors import require
from speech.inference.acoustic_model import AcousticModel
from speech.inference.results import Annotation, Posteriorgram, Segment, to_boundary_times
from speech.inference.windows import Window, Windows
from speech.text.inventory import OutputSymbols


class _Found(NamedTuple):
    phone: int
    frame: int
    refined_frame: float
    confidence: float


def transcribe(windows: Windows, symbols: OutputSymbols) -> Annotation:
    model, duration = windows.model, windows.recording.duration
    found: list[_Found] = []
    earlier, earlier_first = np.zeros(0, np.int64), 0
    for window in windows:
        new, frames = decode(model, window, symbols)
        seam = _seam(earlier[window.first - earlier_first :], frames, window) if found else -1
        while found and found[-1].frame > seam:
            found.pop()
        found.extend(phone for phone in new if phone.frame > seam)
        earlier, earlier_first = frames, window.first

    starts = model.grid.starts(np.array([phone.refined_frame for phone in found]))
    edges = to_boundary_times(starts, duration)
    segments: list[Segment] = []
    for phone, end in zip(found, edges[1:], strict=True):
        if symbol := symbols.symbol_by_class[
            phone.phone
        ]:  # A deleted phone's time goes to the next.
            start = segments[-1].end if segments else 0.0
            segments.append(Segment(symbol, start, end, phone.confidence))
    last = segments.pop() if segments else Segment(symbols.silence, 0.0, 0.0, 0.0)
    return Annotation(**windows.about(), phones=[*segments, replace(last, end=duration)])


def decode(
    model: AcousticModel, window: Window, symbols: OutputSymbols
) -> tuple[list[_Found], np.ndarray]:
    """With the class of each frame."""
    # A deleted class has no confidence to report, so any column will do for it.
    columns = np.array([symbols.labels.index(s) if s else 0 for s in symbols.symbol_by_class])
    posteriors = model.head.posteriors(window.log_probs)
    phones, starts = _best_path(model, window)
    frames = expand_to_frames(phones, starts, len(posteriors))
    own = symbols.merge(posteriors)[np.arange(len(frames)), columns[frames]]
    refined = window.first + refine_starts(posteriors, phones, starts)
    confidences = mean_over_runs(own, starts).clip(max=1).tolist()
    return [*map(_Found, phones, window.first + starts, refined, confidences)], frames


def _best_path(model: AcousticModel, window: Window) -> tuple[np.ndarray, np.ndarray]:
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


def check_options(temperature: float, hop: float | None) -> None:
    require(0 < temperature < math.inf, f"The temperature must be above 0, not {temperature}.")
    require(hop is None or 0.001 <= hop <= 1, f"The hop is in seconds, from 0.001 to 1, not {hop}.")


def posteriorgram(
    windows: Windows, symbols: OutputSymbols, temperature: float, hop: float | None
) -> Posteriorgram:
    check_options(temperature, hop)
    model, parts = windows.model, []
    for window in windows:
        part = symbols.merge(model.head.posteriors(window.log_probs[window.owned]))
        part = (part / part.max(1, keepdims=True)) ** (1 / temperature)
        parts.append(part / part.sum(1, keepdims=True))
    probabilities = np.concatenate(parts)
    times = model.grid.centres(len(probabilities)) / SAMPLE_RATE
    if hop is not None:
        wanted = hop * np.arange(1 + int(windows.recording.duration / hop + 1e-9))
        columns = [np.interp(wanted, times, c).astype(np.float32) for c in probabilities.T]
        probabilities, times = np.stack(columns, axis=1), wanted
    result = Posteriorgram(probabilities, symbols.labels, times)
    result.warnings = windows.about()["warnings"]
    return result
