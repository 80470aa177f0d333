"""Network outputs for a recording of any length, in overlapping windows with pauses cut out."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.band import is_wideband
from speech.audio.cleaning import without_clicks, without_hum, without_offset
from speech.audio.levels import Levels
from speech.audio.recording import Recording
from speech.errors import CheckpointError
from speech.model.model import Model

WINDOW_SECONDS, OVERLAP_SECONDS = 18.0, 3.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Window:
    """`log_probs` begins at the recording's frame `first`, and answers for its own rows `owned`.

    The network has heard the rows in `spans`. The rest are silence.
    """

    first: int
    owned: slice
    log_probs: np.ndarray
    spans: list[slice]
    still: np.ndarray  # the rows that hold nothing but background, by their level
    wideband: bool | None  # None too where the model does not need that band


def windows(model: Model, recording: Recording) -> Iterator[Window]:
    """Windows begin on whole frames, so times cannot drift."""
    hop, bands = model.grid.hop, []
    size, margin = (round(s * SAMPLE_RATE / hop) for s in (WINDOW_SECONDS, OVERLAP_SECONDS / 2))
    waiting, first = np.zeros(0, np.float32), 0
    for block in recording.blocks():
        waiting = np.concatenate([waiting, block]) if len(waiting) else block
        while len(waiting) > size * hop:
            owned = slice(margin if first else 0, size - margin)
            yield (window := _window(model, waiting[: size * hop], first, owned))
            bands.append(window.wideband)
            waiting, first = waiting[(size - 2 * margin) * hop :], first + size - 2 * margin
    window = _window(model, waiting, first, slice(margin if first else 0, None))
    bands.append(window.wideband)
    if bands.count(False) > bands.count(True):
        logger.warning(
            "Warning: %s: lacks the band above 4 or 5 kHz, as telephone speech does, and the "
            "model was trained with it. Expect more errors, or train on speech of this band.",
            recording.name,
        )
    yield window


def _window(model: Model, samples: np.ndarray, first: int, owned: slice) -> Window:
    extractor, hop, samples = model.extractor, model.grid.hop, without_hum(without_clicks(samples))
    frames, levels = model.frame_count(len(samples)), Levels(samples, hop)
    log_probs, spans = np.tile(model.head.silence(), (frames, 1)), list[slice]()
    still, wideband = np.ones(frames, bool), None
    for start, end in levels.speech_spans():
        piece = samples[start * hop : end * hop]
        features = extractor(piece if extractor.settings.highpass_hz else without_offset(piece))
        heard = model.log_probs([features.cpu().numpy()])[0][: max(frames - start, 0)]
        if (
            spans and spans[-1].stop > start
        ):  # A span's last frame is centred on the next one's start.
            spans[-1] = slice(spans[-1].start, start)
        if len(heard):
            spans.append(slice(start, start + len(heard)))
            log_probs[spans[-1]] = heard
            still[start:end] = levels.still(start, end)[: frames - start]
        if model.wideband and not wideband and (own := is_wideband(piece)) is not None:
            wideband = own
    if not np.isfinite(log_probs).all():
        raise CheckpointError("The network's outputs are not finite. Use another checkpoint.")
    return Window(first, owned, log_probs, spans, still, wideband)
