"""A file or an array, as a stream of 16 kHz mono blocks."""

import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from speech.audio.channels import holds_two_talkers
from speech.audio.reading import AudioFile, check_rate, finite, resample, to_mono
from speech.errors import AudioError, require
from speech.files import user_path

Audio = str | os.PathLike[str] | np.ndarray | torch.Tensor | tuple[Any, float]


logger = logging.getLogger(__name__)


class Recording:
    """`channel` counts from 1, and None mixes them."""

    def __init__(
        self, audio: Audio, sample_rate: float | None = None, channel: int | None = None
    ) -> None:
        if isinstance(audio, tuple):
            pair = len(audio) == 2 and np.ndim(audio[1]) == 0
            require(pair, "A tuple must be (samples, sample_rate), in that order.")
            audio, sample_rate = audio
        is_channel = channel is None or (isinstance(channel, int) and channel >= 1)
        require(is_channel, f"Channels count from 1, so there is no channel {channel!r}.")
        self._channel = None if channel is None else channel - 1
        self._source: AudioFile | np.ndarray
        if isinstance(audio, str | os.PathLike):
            path = user_path(audio)
            require(
                not path.is_dir(), f"{path}: a folder. Loop over Recognizer.recordings(folder)."
            )
            self._source, self.name = AudioFile(path), str(path)
            self.duration = self._source.frames / self._source.rate
            self._check_mix(self._source.excerpts if self._source.channels > 1 else None)
        else:
            self.name = "The array"
            require(sample_rate is not None, "An array needs its rate, as in sample_rate=16000.")
            check_rate(sample_rate or 0, self.name)
            samples, rate = _in_columns(audio, self.name), float(sample_rate or 0)
            self._source = resample(to_mono(samples, self.name, self._channel), rate)
            self.duration = len(samples) / rate
            self._check_mix(samples if samples.shape[1] > 1 else None)

    def _check_mix(self, channels: np.ndarray | None) -> None:
        if self._channel is None and channels is not None and holds_two_talkers(channels):
            logger.warning(
                "Warning: %s: its channels seem to hold different talkers, and they were mixed. "
                "Choose one with `channel=1`.",
                self.name,
            )

    def blocks(self) -> Iterator[np.ndarray]:
        source, total = self._source, 0
        for block in source.blocks(self._channel) if isinstance(source, AudioFile) else [source]:
            total += len(block)
            yield block
        if not total:
            raise AudioError(f"{self.name}: empty: it is shorter than one 16 kHz sample.")


def _in_columns(audio: Any, name: str) -> np.ndarray:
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
    return finite(samples.T if len(samples) < samples.shape[1] else samples, name)
