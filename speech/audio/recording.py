"""A file or an array, as a stream of 16 kHz mono blocks."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile, check_rate, resample, to_mono
from speech.errors import AudioError, require
from speech.files import user_path

Audio = str | os.PathLike[str] | np.ndarray | torch.Tensor | tuple[Any, float]


class Recording:
    def __init__(self, audio: Audio, sample_rate: float | None = None) -> None:
        if isinstance(audio, tuple):
            pair = len(audio) == 2 and np.ndim(audio[1]) == 0
            require(pair, "A tuple must be (samples, sample_rate), in that order.")
            audio, sample_rate = audio
        self._source: AudioFile | np.ndarray
        if isinstance(audio, str | os.PathLike):
            path = user_path(audio)
            require(
                not path.is_dir(), f"{path}: a folder. Loop over Recognizer.recordings(folder)."
            )
            self._source, self.name = AudioFile(path), str(path)
            self.duration = self._source.frames / self._source.rate
        else:
            self.name = "The array"
            require(sample_rate is not None, "An array needs its rate, as in sample_rate=16000.")
            check_rate(sample_rate or 0, self.name)
            samples, rate = _mono(audio, self.name), float(sample_rate or 0)
            self._source, self.duration = resample(samples, rate), len(samples) / rate

    def blocks(self) -> Iterator[np.ndarray]:
        source, total = self._source, 0
        for block in source.resampled_blocks() if isinstance(source, AudioFile) else [source]:
            total += len(block)
            yield block
        if not total:
            raise AudioError(f"{self.name}: empty: it is shorter than one 16 kHz sample.")
        self.duration = min(self.duration, (total + 1) / SAMPLE_RATE)  # MP3 headers only estimate.


def _mono(audio: Any, name: str) -> np.ndarray:
    if isinstance(audio, torch.Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu().numpy()
    samples = np.asarray(audio)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise AudioError(f"{name}: must hold real numbers, over samples and perhaps channels.")
    if not samples.size:
        raise AudioError(f"{name}: empty, with no samples.")
    if samples.dtype.kind != "f" and samples.itemsize < 8:  # No audio fills 64 bits.
        half = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    samples = np.atleast_2d(samples).astype(np.float32, copy=False)
    return to_mono(samples.T if len(samples) < samples.shape[1] else samples, name)
