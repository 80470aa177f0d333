"""A file, its content or an array, as a stream of 16 kHz mono blocks."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from speech.audio.reading import (
    AudioFile,
    check_sample_rate,
    finite,
    holds_two_talkers,
    resample,
    to_mono,
)
from speech.errors import AudioError, require
from speech.files import expand_path

Audio = os.PathLike[str] | BinaryIO | ArrayLike | tuple[Any, float]

TWO_TALKERS_WARNING = (
    "its channels seem to hold different talkers, and they were mixed. Choose one with `channel=1`."
)


class Recording:
    """`channel` counts from 1, and None mixes them."""

    def __init__(
        self, audio: Audio, sample_rate: float | None = None, channel: int | None = None
    ) -> None:
        source: Any = audio
        source = source.read() if hasattr(source, "read") else source
        if isinstance(source, tuple):
            pair = len(source) == 2 and np.ndim(source[1]) == 0
            require(pair, "A tuple must be (samples, sample_rate), in that order.")
            source, sample_rate = source
        is_channel = channel is None or (isinstance(channel, int) and channel >= 1)
        require(is_channel, f"Channels count from 1, so there is no channel {channel!r}.")
        self.channel, self._channel = channel, None if channel is None else channel - 1
        self._source: AudioFile | np.ndarray
        if isinstance(source, str | os.PathLike):
            path = expand_path(source)
            require(
                not path.is_dir(), f"{path}: a folder. Loop over Recognizer.recordings(folder)."
            )
            samples = self._open(AudioFile(path))
        elif isinstance(source, bytes | bytearray):
            samples = self._open(AudioFile(bytes(source)))
        else:
            self.name, self.warnings = "The array", list[str]()
            require(sample_rate is not None, "An array needs its rate, as in sample_rate=16000.")
            check_sample_rate(rate := sample_rate or 0, self.name)
            samples = _in_columns(source, self.name)
            self._source = resample(to_mono(samples, self.name, self._channel), float(rate))
            self.duration = len(samples) / float(rate)
        if channel is None and samples.shape[1] > 1 and holds_two_talkers(samples):
            self.warnings.append(TWO_TALKERS_WARNING)

    def _open(self, file: AudioFile) -> np.ndarray:
        """Returns samples to judge its channels by."""
        self._source, self.name, self.warnings = file, file.name, [*file.warnings]
        self.duration = file.frames / file.rate
        return file.excerpts if file.channels > 1 else np.zeros((0, 1))

    def blocks(self) -> Iterator[np.ndarray]:
        source, total = self._source, 0
        for block in source.blocks(self._channel) if isinstance(source, AudioFile) else [source]:
            total += len(block)
            yield block
        if not total:
            raise AudioError(f"{self.name}: empty: it is shorter than one 16 kHz sample.")


def to_float_samples(audio: Any, name: str) -> np.ndarray:
    if hasattr(audio, "detach"):  # a torch tensor
        audio = (audio.float() if audio.is_floating_point() else audio).detach().cpu().numpy()
    samples = np.asarray(audio)
    if samples.ndim not in (1, 2) or samples.dtype.kind not in "fiu":
        raise AudioError(f"{name}: must hold real numbers, over samples and perhaps channels.")
    if samples.dtype.kind != "f" and samples.itemsize < 8:  # No audio fills 64 bits.
        half = 2.0 ** (8 * samples.itemsize - 1)
        samples = samples / half - (samples.dtype.kind == "u")
    return finite(samples.astype(np.float32, copy=False), name)


def _in_columns(audio: Any, name: str) -> np.ndarray:
    if not (samples := np.atleast_2d(to_float_samples(audio, name))).size:
        raise AudioError(f"{name}: empty, with no samples.")
    return samples.T if len(samples) < samples.shape[1] else samples
