"""One self-contained page on which to see and hear a recording's alignment."""

import base64
import io
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.files import write_text
from speech.inference.results import Annotation
from speech.pages import render_page

MAX_MINUTES = 10
_HOP, _WINDOW, _FFT_SIZE = 40, 96, 256  # A broad band, which shows formants and bursts.
_TILE = 10 * SAMPLE_RATE  # Browsers limit an image's width.
_RANGE_DB = 55.0


def write_page(path: Path, annotation: Annotation, recording: Recording) -> None:
    samples, found = np.concatenate(list(recording.blocks())), annotation.alignment
    samples *= 0.9 / (np.abs(samples).max() or 1)
    sound = io.BytesIO()
    soundfile.write(sound, samples, SAMPLE_RATE, format="FLAC")
    page = render_page(
        Path(__file__).with_name("template.html"),
        title=annotation.audio.name
        + (f", channel {annotation.channel}" if annotation.channel else ""),
        found=found,
        speakers=annotation.speakers or {"": found},
        tiles=_spectrogram_tiles(samples),
        sound=_base64(sound),
    )
    write_text(path, page)


def _spectrogram_tiles(samples: np.ndarray) -> list[tuple[float, float, str]]:
    """The start, the end and the JPEG of each."""
    brightened = np.append(samples[0], samples[1:] - 0.97 * samples[:-1])
    # Column i then stands for the samples from i * _HOP to the next column's.
    padded = torch.from_numpy(np.pad(brightened, ((_FFT_SIZE - _HOP) // 2, _FFT_SIZE)))
    window, starts, parts = torch.hann_window(_WINDOW), range(0, len(samples), _TILE), []
    for start in starts:
        columns = -(-min(len(samples) - start, _TILE) // _HOP)
        own = padded[start:][: _FFT_SIZE + (columns - 1) * _HOP]
        spectrum = own.stft(_FFT_SIZE, _HOP, _WINDOW, window, center=False, return_complex=True)
        parts.append(20 * spectrum.abs().add(1e-9).log10().flip(0).numpy())
    loudest, tiles = max(-60, *(np.percentile(part, 99.9) for part in parts)), []
    for start, decibels in zip(starts, parts, strict=True):
        grey, file = 255 * ((loudest - decibels) / _RANGE_DB).clip(0, 1), io.BytesIO()
        Image.fromarray(grey.astype(np.uint8)).save(file, "JPEG", quality=80)
        end = start + decibels.shape[1] * _HOP
        tiles.append((start / SAMPLE_RATE, end / SAMPLE_RATE, _base64(file)))
    return tiles


def _base64(file: io.BytesIO) -> str:
    return base64.b64encode(file.getvalue()).decode()
