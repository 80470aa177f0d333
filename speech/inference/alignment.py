"""Forced alignment of a recording to a lattice."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from speech.audio.recording import Recording
from speech.decoders.forced import refine_starts
from speech.decoders.lattice import NO_WORD, Lattice
from speech.errors import AlignmentError
from speech.inference.segments import (
    Alignment,
    Segment,
    Symbols,
    Word,
    edges_in_seconds,
    mean_over_segments,
    per_frame,
)
from speech.inference.windows import windows
from speech.model.model import Model

MAX_SECONDS = 300
BAD_FIT = 1.5  # The mismatch above which a transcript is flagged.


def check_alignable(recording: Recording, items: int) -> None:
    """Refuse what is hopeless before any work. `items` counts words or phones."""
    if recording.duration > MAX_SECONDS:
        raise AlignmentError(
            f"the recording lasts {recording.duration:.0f} s, and alignment takes up to "
            f"{MAX_SECONDS} s. Cut it and its transcript into parts."
        )
    if not items:
        raise AlignmentError("the transcript is empty. Write in it what is said.")
    if items > 1 + 1000 * recording.duration:
        raise _cannot_fit(recording)


def align(model: Model, recording: Recording, lattice: Lattice, words: Sequence[str]) -> Alignment:
    log_probs = np.concatenate([w.log_probs[w.owned] for w in windows(model, recording.blocks())])
    if (path := model.decoder.align(log_probs, lattice.units, lattice.finals)) is None:
        raise _cannot_fit(recording)
    units, starts = path
    phones = np.array([lattice.units[unit].phone for unit in units])
    posteriors = model.head.posteriors(log_probs)
    frames = per_frame(phones, starts, len(posteriors))
    confidences = mean_over_segments(posteriors[np.arange(len(frames)), frames], starts).tolist()
    samples = model.grid.starts(refine_starts(posteriors, phones, starts))
    edges = edges_in_seconds(samples, recording.duration)
    segments = list(map(Segment, [lattice.labels[u] for u in units], edges, edges[1:], confidences))

    spoken = []
    for word, members in groupby(range(len(units)), lambda i: lattice.words[units[i]]):
        if word != NO_WORD:
            own = [segments[index] for index in members]
            confidence = sum(segment.confidence for segment in own) / len(own)
            spoken.append(Word(words[word], own[0].start, own[-1].end, confidence))
    mismatch = _mismatch(model, posteriors, frames)
    labelled = [segment for segment in segments if segment.phone]
    return Alignment(spoken, labelled, recording.duration, mismatch, mismatch > BAD_FIT)


def _mismatch(model: Model, posteriors: np.ndarray, frames: np.ndarray) -> float:
    """In the scored phones, and without the frames where audio and transcript agree on silence."""
    symbols = Symbols(model.inventory, model.inventory.scored_as)
    folded, silence = symbols.merge(posteriors), symbols.labels.index(symbols.silence)
    said = np.array([symbols.labels.index(s) if s else silence for s in symbols.of_class])[frames]
    gaps = np.log(folded.max(1) / folded[np.arange(len(said)), said])
    counted = (said != silence) | (folded.argmax(1) != silence)
    return float(gaps[counted].mean()) if counted.any() else 0.0


def _cannot_fit(recording: Recording) -> AlignmentError:
    return AlignmentError(
        f"the transcript cannot fit {recording.duration:.2f} s of audio: it has more phones than "
        "there are frames. Check that the two belong together."
    )
