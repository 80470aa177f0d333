"""Reading audio by its content, as mono float32."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speech.audio import SAMPLE_RATE
from speech.audio.containers import (
    OPEN_ENDED_LONG_SIZE,
    check_header,
    check_log,
    no_length,
    truncated,
)
from speech.errors import AudioError

MIN_RATE, MAX_RATE = 1_000, 768_000
AUDIO_SUFFIXES = (
    ".wav", ".sph", ".flac", ".nist", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64", ".wave", ".snd", ".voc", ".mp2",
    # libsndfile cannot read these. They are listed so that they are reported, not passed over.
    ".m4a", ".aac", ".mp4", ".wma", ".webm", ".amr", ".3gp",
)  # fmt: skip

_BLOCK = 1 << 18


class AudioFile:
    """A recording whose header has been checked. `frames` counts samples at its own `rate`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as stream:
                promised = check_header(path, stream)
            with self._open() as sound:
                self.rate: int = sound.samplerate
                self.frames: int = sound.frames
                check_log(path, sound.extra_info)
        except OSError as error:
            raise AudioError(f"{path}: {error.strerror}. Check the path and its rights.") from error
        if self.frames >= OPEN_ENDED_LONG_SIZE:
            raise no_length(path)
        if promised is not None:
            if self.frames < promised:
                raise truncated(path, f"{self.frames:,} of {promised:,} samples")
            self.frames = promised  # Bytes after SPHERE data are not samples.
        if self.frames == 0:
            raise AudioError(f"{path}: empty, with no samples. Record or copy it again.")
        check_rate(self.rate, str(path))

    def blocks(self) -> Iterator[np.ndarray]:
        """Mono blocks at the file's own rate."""
        remaining = self.frames
        with self._open() as sound:
            while remaining:
                try:
                    block = sound.read(min(remaining, _BLOCK), dtype="float32", always_2d=True)
                except soundfile.SoundFileError as error:
                    raise truncated(self.path, f"damaged data ({error})") from error
                if not len(block):
                    if sound.format == "MP3":  # Its length is only an estimate.
                        return
                    raise truncated(
                        self.path, f"{self.frames - remaining:,} of {self.frames:,} samples"
                    )
                remaining -= len(block)
                yield to_mono(block, str(self.path))

    def resampled_blocks(self) -> Iterator[np.ndarray]:
        """Mono blocks at 16 kHz."""
        if self.rate == SAMPLE_RATE:
            yield from self.blocks()
            return
        resampler = soxr.ResampleStream(self.rate, SAMPLE_RATE, 1)
        yield from map(resampler.resample_chunk, self.blocks())
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)

    def span(self, start: float, end: float | None, channel: int | None) -> np.ndarray:
        """These seconds of one channel or the mix, at 16 kHz. Nothing before them is decoded."""
        first = round(start * self.rate)
        last = self.frames if end is None else min(round(end * self.rate), self.frames)
        with self._open() as sound:
            if channel is not None and channel >= sound.channels:
                raise AudioError(f"{self.path}: has no channel {channel + 1}. Name another.")
            try:
                if first:  # Some formats cannot seek at all.
                    sound.seek(first)
                block = sound.read(max(last - first, 0), dtype="float32", always_2d=True)
            except soundfile.SoundFileError as error:
                raise truncated(self.path, f"damaged data ({error})") from error
            if len(block) < last - first and sound.format != "MP3":
                raise truncated(self.path, f"{first + len(block):,} of {self.frames:,} samples")
        block = block if channel is None else block[:, [channel]]
        return resample(np.ascontiguousarray(to_mono(block, str(self.path))), self.rate)

    def _open(self) -> soundfile.SoundFile:
        try:
            return soundfile.SoundFile(os.fsencode(self.path) if os.name == "posix" else self.path)
        except (soundfile.SoundFileError, TypeError) as error:
            reason = getattr(error, "error_string", "no header").rstrip(".")
            raise AudioError(
                f"{self.path}: not audio that libsndfile reads ({reason}). "
                "Convert it to WAV or FLAC, for example with ffmpeg."
            ) from error


def check_rate(rate: float, name: str) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(
            f"{name}: a sample rate of {rate} Hz is outside {MIN_RATE:,} to {MAX_RATE:,} Hz."
        )


def to_mono(samples: np.ndarray, name: str) -> np.ndarray:
    """(samples, channels) -> (samples,)"""
    if not np.isfinite(samples).all():
        raise AudioError(f"{name}: holds non-finite samples (NaN or infinity). Export it again.")
    if samples.shape[1] == 1:
        return samples[:, 0]
    mix, energies = samples.mean(axis=1), np.square(samples).sum(axis=0)
    cancels = np.square(mix).sum() < 0.01 * energies.mean() / len(energies)  # One is inverted.
    return samples[:, energies.argmax()] if cancels else mix


def resample(samples: np.ndarray, rate: float) -> np.ndarray:
    """Samples at `rate` -> samples at 16 kHz"""
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def read_audio(path: Path) -> np.ndarray:
    """The whole recording, mono at 16 kHz."""
    return np.concatenate(list(AudioFile(path).resampled_blocks()))


def digest_samples(samples: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()[:32]
