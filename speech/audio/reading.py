"""Reading audio by its content, as mono float32."""

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speech.audio import SAMPLE_RATE
from speech.audio.ffmpeg import decoded, open_source
from speech.audio.truncation import OPEN_ENDED_LONG_SIZE, check_header, check_log, truncated
from speech.errors import AudioError, explain_os_error

MIN_RATE, MAX_RATE = 1_000, 768_000
AUDIO_SUFFIXES = (
    ".wav", ".sph", ".flac", ".nist", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64", ".wave", ".snd", ".voc", ".mp2", ".m4a", ".aac", ".mp4",
    ".wma", ".webm", ".amr", ".3gp", ".mov", ".mkv", ".mka", ".m4b", ".m4v", ".avi", ".wmv",
    ".mpg", ".mpeg", ".mts", ".flv", ".ogv", ".weba", ".3g2", ".ac3", ".wv", ".ape", ".eac3",
    ".dts", ".dtshd", ".thd", ".mlp", ".tta", ".tak", ".shn", ".mpc", ".spx", ".dsf", ".dff",
    ".adts", ".latm", ".loas", ".m4r", ".3ga", ".3gpp", ".awb", ".gsm", ".g722", ".qcp", ".dss",
    ".mp1", ".mpa", ".m2a", ".oma", ".aa3", ".ra", ".bwf", ".sox", ".ircam", ".ts", ".m2ts",
    ".m2t", ".vob", ".mpe", ".mxf", ".asf", ".wtv", ".rm", ".rmvb", ".f4v", ".f4a", ".nut", ".dv",
    ".qt", ".divx", ".ogm", ".ogx", ".isma", ".ismv", ".ec3",
)  # fmt: skip
_BLOCK, _EXCERPTS = 1 << 18, 16
# libsndfile would stop where the first of joined streams ends, or where it guesses an MP3 does.
_FOR_PYAV = re.compile(rb"OggS|ID3|\xff[\xe0-\xff]")
_FRAME = 1024
_DOMINATES, _AUDIBLE = 10.0, 0.01  # ratios of power


class AudioFile:
    """A file, or its content, whose header has been checked. `frames` counts samples at `rate`.

    Channels count from 0, and None mixes them.
    """

    rate: int
    frames: int
    channels: int

    def __init__(self, source: Path | bytes) -> None:
        self._source, self._decoded, self._seekable = source, None, True
        self.name = name = "The recording" if isinstance(source, bytes) else str(source)
        try:
            with open_source(source) as stream:
                header = check_header(name, stream)
                stream.seek(0)
                plain = not (header.open_ended or _FOR_PYAV.match(stream.read(4)))
                plain = plain and self._read_header()
        except OSError as error:
            raise AudioError(f"{name}: {explain_os_error(error)}") from error
        if not plain:
            self._decoded = own = decoded(source, name, header.open_ended)
            self.rate, self.frames, self.channels = SAMPLE_RATE, own.frames, own.channels
        if header.samples is not None:
            if self.frames < header.samples:
                raise truncated(name, f"{self.frames:,} of {header.samples:,} samples")
            self.frames = header.samples  # Bytes after SPHERE data are not samples.
        if self.frames == 0:
            raise AudioError(f"{name}: empty, with no samples. Record or copy it again.")
        self.recorded_rate = self._decoded.rate if self._decoded else self.rate
        self.warnings = self._decoded.warnings if self._decoded else []
        check_sample_rate(self.recorded_rate, name)

    def _read_header(self) -> bool:
        """Whether libsndfile knows the format and the length."""
        try:
            with self._open() as sound:
                self.rate, self.frames = sound.samplerate, sound.frames
                self.channels, self._seekable = sound.channels, sound.seekable()
                check_log(self.name, sound.extra_info)
                return self.frames < OPEN_ENDED_LONG_SIZE and sound.format != "MP3"
        except (soundfile.SoundFileError, TypeError):
            return False

    @functools.cached_property
    def excerpts(self) -> np.ndarray:
        """(samples, channels): all of it, or enough from all over it to judge its channels by."""
        size, spread = _EXCERPTS * _BLOCK, np.linspace(0, self.frames - _BLOCK, _EXCERPTS)
        starts = spread if self.frames > size and self._seekable else range(0, size, _BLOCK)
        return np.concatenate([*self._read(int(at) for at in starts if at < self.frames)])

    def blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        """Mono blocks at 16 kHz."""
        weights = mixing_weights(self.excerpts) if channel is None and self.channels > 1 else None
        resampler = soxr.ResampleStream(self.rate, SAMPLE_RATE, 1)
        starts = range(0, self.frames, _BLOCK)
        for first, block in zip(starts, self._read(starts), strict=True):
            block, last = to_mono(block, self.name, channel, weights), first == starts[-1]
            yield block if self.rate == SAMPLE_RATE else resampler.resample_chunk(block, last)

    def span(self, start: float, end: float | None, channel: int | None) -> np.ndarray:
        """These seconds at 16 kHz. Nothing before them is decoded."""
        first = min(round(start * self.rate), self.frames)
        last = self.frames if end is None else round(end * self.rate)
        (block,) = self._read([first], max(last - first, 0))
        return resample(to_mono(block, self.name, channel), self.rate)

    def _read(self, starts: Iterable[int], most: int = _BLOCK) -> Iterator[np.ndarray]:
        parts = ((first, min(self.frames - first, most)) for first in starts)
        if self._decoded:
            yield from (finite(self._decoded.read(*part), self.name) for part in parts)
            return
        with self._open() as sound:
            for first, count in parts:
                try:
                    if sound.seekable() and first != sound.tell():
                        sound.seek(first)
                    block = sound.read(count, dtype="float32", always_2d=True)
                except soundfile.SoundFileError as error:
                    whole = f"{first / self.rate:.1f} of {self.frames / self.rate:.1f} s"
                    raise truncated(self.name, f"damaged data after {whole} ({error})") from error
                if len(block) < count:
                    raise truncated(self.name, f"{first + len(block):,} of {self.frames:,} samples")
                yield finite(block, self.name)

    def _open(self) -> soundfile.SoundFile:
        if isinstance(source := self._source, bytes):
            return soundfile.SoundFile(open_source(source))
        return soundfile.SoundFile(os.fsencode(source) if os.name == "posix" else source)


def check_sample_rate(rate: float, name: str) -> None:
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


def read_audio(source: Path | bytes) -> np.ndarray:
    """The whole recording, mono at 16 kHz."""
    return np.concatenate(list(AudioFile(source).blocks()))


def digest_samples(samples: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()[:32]


def mixing_weights(samples: np.ndarray) -> np.ndarray:
    """For the mean of (samples, channels), with any that is wired the wrong way round turned."""
    centred = samples - samples.mean(0, dtype=np.float64)
    products = np.einsum("tc,td->cd", centred, centred)
    energies, loudest = products.diagonal(), products.diagonal().argmax()
    inverted = products[loudest] < -0.3 * np.sqrt(energies * energies[loudest])
    return np.where(inverted, -1, 1).astype(np.float32) / np.float32(len(energies))


def holds_two_talkers(samples: np.ndarray) -> bool:
    """Whether each of two channels has times at which it is much the louder."""
    if not (frames := len(samples) // _FRAME):
        return False
    power = samples[: frames * _FRAME].reshape(frames, _FRAME, -1).var(1).T
    peaks, floors = np.percentile(power, [95, 10], axis=1)
    speaks = (peaks > 1e-3 * peaks.max()) & (peaks > _DOMINATES * floors)
    relative = power[speaks] / peaks[speaks, None]

    def leads(one: np.ndarray, other: np.ndarray) -> bool:
        return bool(np.mean((one > _DOMINATES * other) & (one > _AUDIBLE)) > 0.05)

    return any(leads(a, b) and leads(b, a) for a, b in itertools.combinations(relative, 2))
