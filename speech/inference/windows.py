"""A model's scores for a recording of any length, in overlapping windows with pauses cut out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.cleaning import remove_clicks, remove_dc_offset, remove_hum
from speech.audio.levels import is_wideband
from speech.audio.recording import Recording
from speech.audio.vad import VoiceActivity
from speech.errors import CheckpointError
from speech.inference.acoustic_model import AcousticModel

WINDOW_SECONDS, OVERLAP_SECONDS = 18.0, 3.0
_NARROW_BAND = (
    "lacks the band above 4 or 5 kHz, as telephone speech does, and the model was trained with "
    "it. Expect more errors, or train on speech of this band."
)


@dataclass(frozen=True)
class Window:
    """`log_probs` begins at the recording's frame `first`, and answers for its own rows `owned`.

    The model has scored the rows in `spans`. The rest are silence.
    """

    first: int
    owned: slice
    log_probs: np.ndarray
    spans: list[slice]
    loudness: np.ndarray
    samples: np.ndarray


class Windows:
    def __init__(self, model: AcousticModel, recording: Recording, cleaning: bool = True) -> None:
        self.model, self.recording, self.cleaning = model, recording, cleaning
        self._bands: list[bool | None] = []

    def __iter__(self) -> Iterator[Window]:
        """They begin on whole frames, so times cannot drift."""
        hop = self.model.grid.hop
        size, margin = (round(s * SAMPLE_RATE / hop) for s in (WINDOW_SECONDS, OVERLAP_SECONDS / 2))
        waiting, first = np.zeros(0, np.float32), 0
        for block in self.recording.blocks():
            waiting = np.concatenate([waiting, block]) if len(waiting) else block
            while len(waiting) > size * hop:
                owned = slice(margin if first else 0, size - margin)
                yield Window(first, owned, *self._score(waiting[: size * hop]))
                waiting, first = waiting[(size - 2 * margin) * hop :], first + size - 2 * margin
        yield Window(first, slice(margin if first else 0, None), *self._score(waiting))

    def about(self) -> dict[str, Any]:
        """What every result says of its recording, once all windows have been read."""
        recording, is_narrow = self.recording, self._bands.count(False) > self._bands.count(True)
        return {
            "audio": recording.name,
            "channel": recording.channel,
            "duration": recording.duration,
            "warnings": [*recording.warnings, *[_NARROW_BAND] * is_narrow],
        }

    def _score(self, samples: np.ndarray) -> tuple[np.ndarray, list[slice], np.ndarray, np.ndarray]:
        model, hop, wideband = self.model, self.model.grid.hop, None
        samples = remove_hum(remove_clicks(samples)) if self.cleaning else samples
        frames, spans = model.frame_count(len(samples)), list[slice]()
        log_probs = np.tile(model.head.silence(), (frames, 1))
        levels, loudness = (
            VoiceActivity(samples, hop),
            np.zeros(frames + len(samples) // hop, np.float32),
        )
        for start, end in levels.speech_segments():
            loudness[start:end] = levels.loudness(start, end)
            piece = samples[start * hop : end * hop]
            own = model.compute_log_probs(remove_dc_offset(piece) if self.cleaning else piece)
            own = own[: max(frames - start, 0)]
            if spans and spans[-1].stop > start:  # Its last frame is centred on this one's start.
                spans[-1] = slice(spans[-1].start, start)
            if len(own):
                spans.append(slice(start, start + len(own)))
                log_probs[spans[-1]] = own
            if model.wideband and not wideband and (band := is_wideband(piece)) is not None:
                wideband = band
        if not np.isfinite(log_probs).all():
            raise CheckpointError("The network's outputs are not finite. Use another checkpoint.")
        self._bands.append(wideband)
        return log_probs, spans, loudness[:frames], samples
