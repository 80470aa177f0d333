"""Decoding with PyAV what libsndfile cannot read, or would read short.

These formats state their length badly and seek inexactly. So a file is decoded once, into a
temporary file at 16 kHz, which then serves every reader.
"""

import functools
import itertools
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from speech.audio import MAX_HOURS, SAMPLE_RATE
from speech.errors import AudioError

# No playlists: they would have FFmpeg open other files, or the network.
_FORMATS = "aac,ac3,aiff,amr,ape,asf,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav,wv"
_GAP, _SHORTFALL = 0.1, 0.3  # seconds

logger = logging.getLogger(__name__)


class Decoded:
    """`path` lasts as long as this object does. `rate` is the original's."""

    def __init__(self, source: Path, open_ended: bool) -> None:
        import av

        self._source, self._folder = source, tempfile.TemporaryDirectory(prefix="speech-")
        self.path, self.rate = Path(self._folder.name, "decoded.w64"), SAMPLE_RATE
        self._seconds, self._faults = 0.0, 0
        options = {"format_whitelist": _FORMATS, "ignore_length": str(int(open_ended))}
        try:
            with av.open(f"file:{source}", options=options, metadata_errors="ignore") as container:
                promised = self._promised_seconds(container)
                self._check_length(promised)
                self._write(self._blocks(container))
        except av.FFmpegError as error:
            cause = (
                f"could be read for only {self._seconds:.1f} s" if self._seconds else "not audio"
            )
            raise AudioError(
                f"{source}: {cause} ({error.strerror}). Copy it again from its source, or save "
                "it as WAV or FLAC."
            ) from error
        except soundfile.SoundFileError as error:
            raise AudioError(
                f"{source}: cannot be decoded into {self._folder.name}. Make room there, or set "
                "TMPDIR to another folder."
            ) from error
        if self._seconds < promised - _SHORTFALL:
            message = "Warning: %s: cut short. %.1f s of its %.1f s were read."
            logger.warning(message, source, self._seconds, promised)
        elif self._faults:
            message = "Warning: %s: damaged in %d places. %.1f s were read."
            logger.warning(message, source, self._faults, self._seconds)

    def _promised_seconds(self, container: Any) -> float:
        """0 where the length is only a guess from the size."""
        if not container.streams.audio:
            raise AudioError(f"{self._source}: holds no sound. Export it again with its audio.")
        stream, kind = container.streams.audio[0], container.format.name.split(",")[0]
        if len(container.streams.audio) > 1:
            logger.warning("Warning: %s: only the first of its audio tracks is read.", self._source)
        with self._source.open("rb") as file:  # FFmpeg skips the frame that states an MP3's length.
            states_it = kind in ("mov", "matroska", "flac") or (kind == "mp3" and stream.start_time)
            states_it = states_it or (kind == "mp3" and b"Xing" in file.read(2048))
        if states_it and stream.duration:
            return float(stream.duration * stream.time_base)
        return (container.duration or 0) / 1e6 if states_it and len(container.streams) == 1 else 0.0

    def _check_length(self, seconds: float) -> None:
        if seconds > 3600 * MAX_HOURS:
            raise AudioError(f"{self._source}: longer than {MAX_HOURS} hours. Cut it into parts.")

    def _blocks(self, container: Any) -> Iterator[tuple[int, np.ndarray]]:
        """Rates and (samples, channels). What is missing becomes silence, so times stay true."""
        import av

        expected, converters = None, dict[tuple[object, ...], Any]()
        for packet in container.demux(container.streams.audio[0]):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                self._faults += 1
                continue
            for frame in frames:
                rate, channels = frame.sample_rate, frame.layout.nb_channels
                gap = 0.0 if None in (frame.time, expected) else frame.time - expected
                self._check_length(self._seconds + gap)
                if gap > _GAP:
                    second = np.zeros((rate, channels), np.float32)
                    yield from itertools.repeat((rate, second), int(gap))
                    yield rate, second[: round(gap % 1 * rate)]
                expected = None if frame.time is None else frame.time + frame.samples / rate
                if (kind := (rate, channels, frame.format.name)) not in converters:
                    converters[kind] = av.AudioResampler("flt")
                for plain in converters[kind].resample(frame):
                    yield rate, plain.to_ndarray().reshape(-1, channels)

    def _write(self, blocks: Iterator[tuple[int, np.ndarray]]) -> None:
        """Joined streams may differ in rate and channels. The first one sets the channels."""
        if (first := next(blocks, None)) is None:
            raise AudioError(f"{self._source}: empty, with no samples. Record or copy it again.")
        self.rate, channels = first[0], first[1].shape[1]
        with soundfile.SoundFile(self.path, "w", SAMPLE_RATE, channels, "FLOAT") as file:
            for rate, run in itertools.groupby(itertools.chain([first], blocks), lambda b: b[0]):
                resampler = soxr.ResampleStream(rate, SAMPLE_RATE, channels)
                for _, block in run:
                    if block.shape[1] != channels:
                        block = block.mean(1, keepdims=True).repeat(channels, axis=1)
                    file.write(block if rate == SAMPLE_RATE else resampler.resample_chunk(block))
                    self._seconds += len(block) / rate
                file.write(resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True))


def decoded(path: Path, open_ended: bool) -> Decoded:
    """`open_ended` reads a WAV file to its end, whatever its header says."""
    stat = path.stat()
    return _recent(path, open_ended, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@functools.lru_cache(4)
def _recent(path: Path, open_ended: bool, version: object) -> Decoded:
    return Decoded(path, open_ended)
