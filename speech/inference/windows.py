"""Network outputs for a recording of any length, in overlapping windows with pauses cut out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from speech.audio import SAMPLE_RATE
from speech.errors import CheckpointError
from speech.features.extractor import speech_level
from speech.model.model import Model

WINDOW_SECONDS, OVERLAP_SECONDS = 18.0, 3.0

# Training utterances hold neither long pauses nor digital silence, so the network is spared both.
_DIGITAL_SILENCE_SECONDS, _DIGITAL_SILENCE_DB = 0.5, -90.0
_PAUSE_SECONDS, _PAUSE_DB, _PAUSE_MARGIN_SECONDS = 1.5, -30.0, 0.25
# Level normalisation would make speech of a stretch that is both this quiet and this even.
# Under a second, a soft vowel is as even, so the stretch must be quieter still.
_ROOM_NOISE_DBFS, _SHORT_ROOM_NOISE_DBFS, _ROOM_NOISE_RANGE_DB = -50.0, -70.0, 10.0


@dataclass(frozen=True)
class Window:
    """`log_probs` begins at the recording's frame `first`, and answers for its own rows `owned`.

    The network has heard the rows in `spans`. The rest are silence.
    """

    first: int
    owned: slice
    log_probs: np.ndarray
    spans: list[slice]


def windows(model: Model, blocks: Iterable[np.ndarray]) -> Iterator[Window]:
    """Windows begin on whole frames, so times cannot drift."""
    hop = model.grid.hop
    size, margin = (round(s * SAMPLE_RATE / hop) for s in (WINDOW_SECONDS, OVERLAP_SECONDS / 2))
    waiting, first = np.zeros(0, np.float32), 0
    for block in blocks:
        waiting = np.concatenate([waiting, block]) if len(waiting) else block
        while len(waiting) > size * hop:
            owned = slice(margin if first else 0, size - margin)
            yield _window(model, waiting[: size * hop], first, owned)
            waiting, first = waiting[(size - 2 * margin) * hop :], first + size - 2 * margin
    yield _window(model, waiting, first, slice(margin if first else 0, None))


def _window(model: Model, samples: np.ndarray, first: int, owned: slice) -> Window:
    extractor, hop = model.extractor, model.grid.hop
    frames = model.frame_count(len(samples))
    log_probs, spans = np.tile(model.head.silence(), (frames, 1)), []
    for start, end in _speech_spans(samples, hop):
        features = extractor(samples[start * hop : end * hop]).cpu().numpy()
        heard = model.log_probs([features])[0][: max(frames - start, 0)]
        if len(heard):
            spans.append(slice(start, start + len(heard)))
            log_probs[spans[-1]] = heard
    if not np.isfinite(log_probs).all():
        raise CheckpointError("The network's outputs are not finite. Use another checkpoint.")
    return Window(first, owned, log_probs, spans)


def _speech_spans(samples: np.ndarray, hop: int) -> list[tuple[int, int]]:
    """The stretches, in frames, that the network should hear."""
    whole = samples[: len(samples) // hop * hop].reshape(-1, hop).var(1, dtype=np.float64)
    rest = [samples[-hop:].var(dtype=np.float64)] if len(samples) % hop else []
    power = np.maximum(np.concatenate([whole, rest]), 1e-30)
    if power.max() < 1e-18:
        return []
    decibels, per_second = 10 * np.log10(power), SAMPLE_RATE / hop
    relative = decibels - 10 * np.log10(speech_level(torch.from_numpy(power), hop)[0].item())

    heard = np.ones(len(power), bool)
    for start, end in _runs(relative < _DIGITAL_SILENCE_DB):
        heard[start:end] = end - start < _DIGITAL_SILENCE_SECONDS * per_second
    margin = round(_PAUSE_MARGIN_SECONDS * per_second)
    for start, end in _runs(heard & (relative < _PAUSE_DB)):
        if end - start >= _PAUSE_SECONDS * per_second:
            after_speech, before_speech = start and heard[start - 1], heard[end : end + 1].any()
            heard[start + margin * after_speech : end - margin * before_speech] = False

    def is_room_noise(levels: np.ndarray) -> bool:
        low, high = np.percentile(levels, [10, 99])
        ceiling = _ROOM_NOISE_DBFS if len(levels) >= per_second else _SHORT_ROOM_NOISE_DBFS
        return high < ceiling and high - low < _ROOM_NOISE_RANGE_DB

    return [(start, end) for start, end in _runs(heard) if not is_room_noise(decibels[start:end])]


def _runs(flags: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
