"""One self-contained page on which to see and hear a recording's alignment."""

import base64
import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.files import render_page
from speech.inference.results import Alignment, Assessment, Doubt

_HOP, _WINDOW, _FFT_SIZE = 40, 96, 256  # A broad band, which shows formants and bursts.
_TILE = 10 * SAMPLE_RATE  # Browsers limit an image's width.
_RANGE_DB = 55.0
_OVERVIEW_BARS = 600
_CONTEXT_SECONDS = 1.0


class _Check(NamedTuple):
    doubt: Doubt
    text: str
    heard: tuple[float, float]
    length: float


def as_page(found: Alignment, recording: Recording) -> str:
    samples = np.concatenate(list(recording.blocks()))
    samples *= 0.9 / (np.abs(samples).max() or 1)
    sound = io.BytesIO()
    soundfile.write(sound, samples, SAMPLE_RATE, format="FLAC")
    bars = np.array_split(samples, _OVERVIEW_BARS)
    return render_page(
        Path(__file__).with_name("page.html"),
        title=Path(found.audio).name + (f", channel {found.channel}" if found.channel else ""),
        found=found,
        scored=isinstance(found, Assessment),
        speakers=found.speakers or {"": found},
        lasting=lambda items: [item for item in items if item.end > item.start],
        checks=[_check(doubt, found) for doubt in dict.fromkeys(found.doubtful)],
        seconds=[{"start": s, "end": s + 1} for s in range(math.ceil(found.duration))],
        peaks=[round(100 * np.abs(bar).max(initial=0)) for bar in bars],
        tiles=_spectrogram_tiles(samples),
        sound=_base64(sound),
    )


def _check(doubt: Doubt, found: Alignment) -> _Check:
    names = [name for name, own in found.speakers.items() if name and doubt in own.doubtful]
    # Missing words have no sound. Only what is said around them tells whether they are missing.
    context = _CONTEXT_SECONDS if doubt.reason.startswith("not spoken") else 0
    heard = max(doubt.start - context, 0), min(doubt.end + context, found.duration)
    return _Check(doubt, ", ".join([*names, doubt.reason]), heard, doubt.end - doubt.start)


def _spectrogram_tiles(samples: np.ndarray) -> list[tuple[float, float, str]]:
    """The start, the end and the JPEG of each."""
    brightened = np.append(samples[0], samples[1:] - 0.97 * samples[:-1])
    # Column i then stands for the samples from i * _HOP to the next column's.
    padded = np.pad(brightened, ((_WINDOW - _HOP) // 2, _WINDOW))
    frames, starts, parts = sliding_window_view(padded, _WINDOW), range(0, len(samples), _TILE), []
    for start in starts:
        own = frames[start : min(start + _TILE, len(samples)) : _HOP] * np.hanning(_WINDOW)
        parts.append(20 * np.log10(np.abs(np.fft.rfft(own, _FFT_SIZE)).T[::-1] + 1e-9, dtype="f"))
    loudest, tiles = max(-60, *(np.percentile(part, 99.9) for part in parts)), []
    for start, decibels in zip(starts, parts, strict=True):
        grey, file = 255 * ((loudest - decibels) / _RANGE_DB).clip(0, 1), io.BytesIO()
        Image.fromarray(grey.astype(np.uint8)).save(file, "JPEG", quality=80)
        end = start + decibels.shape[1] * _HOP
        tiles.append((start / SAMPLE_RATE, end / SAMPLE_RATE, _base64(file)))
    return tiles


def _base64(file: io.BytesIO) -> str:
    return base64.b64encode(file.getvalue()).decode()
