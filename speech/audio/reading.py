"""Reading audio by its content, as mono float32."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speech.audio import SAMPLE_RATE
from speech.audio.channels import mixing_weights
from speech.audio.containers import OPEN_ENDED_LONG_SIZE, check_header, check_log, truncated
from speech.audio.decoding import decoded
from speech.errors import AudioError

MIN_RATE, MAX_RATE = 1_000, 768_000
AUDIO_SUFFIXES = (
    ".wav", ".sph", ".flac", ".nist", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64", ".wave", ".snd", ".voc", ".mp2", ".m4a", ".aac", ".mp4",
    ".wma", ".webm", ".amr", ".3gp", ".mov", ".mkv", ".mka", ".m4b", ".m4v", ".avi", ".wmv",
    ".mpg", ".mpeg", ".mts", ".flv", ".ogv", ".weba", ".3g2", ".ac3", ".wv", ".ape",
)  # fmt: skip
_BLOCK, _EXCERPTS = 1 << 18, 16
# libsndfile would stop where the first of joined streams ends, or where it guesses an MP3 does.
_FOR_PYAV = re.compile(rb"OggS|ID3|\xff[\xe0-\xff]")


class AudioFile:
    """A recording whose header has been checked. `frames` counts samples at `rate`.

    Channels count from 0, and None mixes them.
    """

    rate: int
    frames: int
    channels: int

    def __init__(self, path: Path) -> None:
        self.path, self._decoded = path, None
        try:
            with path.open("rb") as stream:
                header = check_header(path, stream)
                stream.seek(0)
                if header.open_ended or _FOR_PYAV.match(stream.read(4)) or not self._read_header():
                    self._decoded = decoded(path, header.open_ended)
                    self._read_header()
        except OSError as error:
            raise AudioError(f"{path}: {error.strerror}. Check the path and its rights.") from error
        if header.samples is not None:
            if self.frames < header.samples:
                raise truncated(path, f"{self.frames:,} of {header.samples:,} samples")
            self.frames = header.samples  # Bytes after SPHERE data are not samples.
        if self.frames == 0:
            raise AudioError(f"{path}: empty, with no samples. Record or copy it again.")
        self.recorded_rate = self._decoded.rate if self._decoded else self.rate
        check_rate(self.recorded_rate, str(path))

    def _read_header(self) -> bool:
        """Whether libsndfile knows the format and the length."""
        try:
            with self._open() as sound:
                self.rate, self.frames, self.channels = (
                    sound.samplerate,
                    sound.frames,
                    sound.channels,
                )
                check_log(self.path, sound.extra_info)
                return self.frames < OPEN_ENDED_LONG_SIZE and sound.format != "MP3"
        except (soundfile.SoundFileError, TypeError):
            return False

    @functools.cached_property
    def excerpts(self) -> np.ndarray:
        """(samples, channels): all of it, or enough from all over it to judge its channels by."""
        with self._open() as sound:
            if self.frames <= _EXCERPTS * _BLOCK or not sound.seekable():
                return self._read(sound, 0, min(self.frames, _EXCERPTS * _BLOCK))
            starts = np.linspace(0, self.frames - _BLOCK, _EXCERPTS).astype(int).tolist()
            return np.concatenate([self._read(sound, start, _BLOCK) for start in starts])

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        """Mono blocks at 16 kHz."""
        mixed = channel is None and self.channels > 1
        weights = mixing_weights(self.excerpts) if mixed else None
        resampler = soxr.ResampleStream(self.rate, SAMPLE_RATE, 1)
        with self._open() as sound:
            for first in range(0, self.frames, _BLOCK):
                block = self._read(sound, first, min(self.frames - first, _BLOCK))
                block = to_mono(block, str(self.path), channel, weights)
                last = first + _BLOCK >= self.frames
                yield block if self.rate == SAMPLE_RATE else resampler.resample_chunk(block, last)

    def span(self, start: float, end: float | None, channel: int | None) -> np.ndarray:
        """These seconds at 16 kHz. Nothing before them is decoded."""
        first = round(start * self.rate)
        last = self.frames if end is None else min(round(end * self.rate), self.frames)
        with self._open() as sound:
            block = self._read(sound, first, max(last - first, 0))
        return resample(to_mono(block, str(self.path), channel), self.rate)

    def _read(self, sound: soundfile.SoundFile, first: int, count: int) -> np.ndarray:
        try:
            if sound.seekable() and first != sound.tell():
                sound.seek(first)
            block = sound.read(count, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            whole = f"{first / self.rate:.1f} of {self.frames / self.rate:.1f} s"
            raise truncated(self.path, f"damaged data after {whole} ({error})") from error
        if len(block) < count:
            raise truncated(self.path, f"{first + len(block):,} of {self.frames:,} samples")
        return finite(block, str(self.path))

    def _open(self) -> soundfile.SoundFile:
        path = self._decoded.path if self._decoded else self.path
        return soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)


def check_rate(rate: float, name: str) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(
            f"{name}: a sample rate of {rate} Hz is outside {MIN_RATE:,} to {MAX_RATE:,} Hz."
        )


def finite(samples: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(samples).all():
        raise AudioError(f"{name}: holds non-finite samples (NaN or infinity). Export it again.")
    return samples


def to_mono(
    samples: np.ndarray, name: str, channel: int | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """(samples, channels) -> (samples,)"""
    if channel is not None and channel >= samples.shape[1]:
        raise AudioError(
            f"{name}: has no channel {channel + 1}, only {samples.shape[1]}. Name another."
        )
    if channel is not None or samples.shape[1] == 1 or not len(samples):
        return np.ascontiguousarray(samples[:, channel or 0])
    return np.einsum("tc,c->t", samples, mixing_weights(samples) if weights is None else weights)


def resample(samples: np.ndarray, rate: float) -> np.ndarray:
    """Samples at `rate` -> samples at 16 kHz"""
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def read_audio(path: Path) -> np.ndarray:
    """The whole recording, mono at 16 kHz."""
    return np.concatenate(list(AudioFile(path).blocks()))


def digest_samples(samples: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()[:32]
