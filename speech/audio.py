"""Reading audio by its content, as mono float32, and noticing the damage libsndfile does not."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from speech.errors import AudioError

SAMPLE_RATE = 16_000
MIN_RATE, MAX_RATE = 1_000, 768_000
AUDIO_SUFFIXES = (
    ".wav", ".sph", ".flac", ".nist", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64", ".wave", ".snd", ".voc", ".mp2",
    # libsndfile cannot read these. They are listed so that they are reported, not passed over.
    ".m4a", ".aac", ".mp4", ".wma", ".webm", ".amr", ".3gp",
)  # fmt: skip

_BLOCK = 1 << 18
_COPY_AGAIN = "Copy it again from its source."
# Recorders that stream to a pipe cannot go back to fill in the size.
_OPEN_ENDED_SIZE = 0x7FFF_0000
# How libsndfile's log notes missing data in AIFF and AU files.
_LOGGED_SHORTFALL = re.compile(r"(?:SSND|Data Size) *: (\d+) \(should be (\d+)\)")


class AudioFile:
    """A recording whose header has been checked. `frames` counts samples at its own `rate`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as stream:
                promised = self._check_header(stream)
            with self._open() as sound:
                self.rate: int = sound.samplerate
                self.frames: int = sound.frames
                shortfall = _LOGGED_SHORTFALL.search(sound.extra_info)
        except OSError as error:
            raise AudioError(f"{path}: {error.strerror}. Check the path and its rights.") from error
        if shortfall and int(shortfall[2]) < int(shortfall[1]) < _OPEN_ENDED_SIZE:
            raise self._truncated(f"{int(shortfall[2]):,} of {int(shortfall[1]):,} bytes")
        if self.frames >= 1 << 62:
            raise AudioError(f"{path}: its header gives no length. Convert it again, to a file.")
        if promised is not None:
            if self.frames < promised:
                raise self._truncated(f"{self.frames:,} of {promised:,} samples")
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
                    raise self._truncated(f"damaged data ({error})") from error
                if not len(block):
                    if sound.format == "MP3":  # Its length is only an estimate.
                        return
                    raise self._truncated(f"{self.frames - remaining:,} of {self.frames:,} samples")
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

    def _open(self) -> soundfile.SoundFile:
        try:
            return soundfile.SoundFile(os.fsencode(self.path) if os.name == "posix" else self.path)
        except (soundfile.SoundFileError, TypeError) as error:
            reason = getattr(error, "error_string", "no header").rstrip(".")
            raise AudioError(
                f"{self.path}: not audio that libsndfile reads ({reason}). "
                "Convert it to WAV or FLAC, for example with ffmpeg."
            ) from error

    def _check_header(self, stream: BinaryIO) -> int | None:
        """Refuse what cannot be whole, and return a SPHERE header's sample count."""
        head, size = stream.read(1024), os.fstat(stream.fileno()).st_size
        if not head:
            raise AudioError(f"{self.path}: an empty file. {_COPY_AGAIN}")
        if head.startswith(b"NIST_1A"):
            if re.search(rb"sample_coding[^\n]*shorten", head):
                raise AudioError(
                    f"{self.path}: shorten-compressed SPHERE. Convert it with sph2pipe -f wav."
                )
            if size < 1024:
                raise self._truncated("part of a header")
            count = re.search(rb"sample_count -i (\d+)", head)
            return int(count[1]) if count else None
        if head[:4] in (b"RIFF", b"RIFX") and head[8:12] == b"WAVE":
            stream.seek(12)
            while len(chunk := stream.read(8)) == 8:
                name, length = struct.unpack("<4sI" if head[:4] == b"RIFF" else ">4sI", chunk)
                if name == b"data":
                    if size - stream.tell() < length < _OPEN_ENDED_SIZE:
                        raise self._truncated(f"{size - stream.tell():,} of {length:,} bytes")
                    break
                stream.seek(length + length % 2, os.SEEK_CUR)
        return None

    def _truncated(self, content: str) -> AudioError:
        return AudioError(f"{self.path}: truncated: it holds {content}. {_COPY_AGAIN}")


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
