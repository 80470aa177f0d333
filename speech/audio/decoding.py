"""Decoding with PyAV what libsndfile cannot read, or would read short.

These formats state their length badly and seek inexactly. So a file is decoded once, into a
temporary file at 16 kHz, which then serves every reader.
"""

import functools
import io
import itertools
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from speech.audio import MAX_HOURS, SAMPLE_RATE
from speech.errors import AudioError

# No playlists: they would have FFmpeg open other files, or the network.
_FORMATS = "aac,ac3,aiff,amr,ape,asf,avi,caf,flac,flv,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav,wv"
_GAP, _SHORTFALL = 0.1, 0.3  # seconds


class Decoded:
    """`rate` is the original's. `open_ended` reads a WAV file past the end that it states."""

    def __init__(self, source: Path | bytes, name: str, open_ended: bool) -> None:
        import av

        self._name, self._faults, self.frames, self.warnings = name, 0, 0, list[str]()
        options = {"format_whitelist": _FORMATS, "ignore_length": str(int(open_ended))}
        place = io.BytesIO(source) if isinstance(source, bytes) else f"file:{source}"
        try:
            # It has no name, so not even a killed process leaves it behind.
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            with av.open(place, "r", options=options, metadata_errors="ignore") as container:
                promised = self._promised_seconds(container, source)
                self._check_length(promised)
                self._write(self._blocks(container))
        except av.FFmpegError as error:
            cause = f"could be read for only {self._seconds:.1f} s" if self.frames else "not audio"
            raise AudioError(
                f"{name}: {cause} ({error.strerror}). Copy it again from its source, or save it "
                "as WAV or FLAC."
            ) from error
        except OSError as error:
            raise AudioError(
                f"{name}: cannot be decoded into {tempfile.gettempdir()} ({error.strerror}). Make "
                "room there, or set TMPDIR to another folder."
            ) from error
        if (seconds := self._seconds) < promised - _SHORTFALL:
            self.warnings += [f"cut short. {seconds:.1f} s of its {promised:.1f} s were read."]
        elif self._faults:
            self.warnings += [f"damaged in {self._faults} places. {seconds:.1f} s were read."]

    @property
    def _seconds(self) -> float:
        return self.frames / SAMPLE_RATE

    def read(self, first: int, count: int) -> np.ndarray:
        """(count, channels)"""
        whole = np.memmap(self._file, np.float32, "r", shape=(self.frames, self.channels))
        return np.array(whole[first : first + count])

    def _promised_seconds(self, container: Any, source: Path | bytes) -> float:
        """0 where the length is only a guess from the size."""
        if not container.streams.audio:
            raise AudioError(f"{self._name}: holds no sound. Export it again with its audio.")
        stream, kind = container.streams.audio[0], container.format.name.split(",")[0]
        if len(container.streams.audio) > 1:
            self.warnings.append("only the first of its audio tracks is read.")
        with open_source(source) as file:  # FFmpeg skips the frame that states an MP3's length.
            states_it = kind in ("mov", "matroska", "flac") or (kind == "mp3" and stream.start_time)
            states_it = states_it or (kind == "mp3" and b"Xing" in file.read(2048))
        if states_it and stream.duration:
            return float(stream.duration * stream.time_base)
        return (container.duration or 0) / 1e6 if states_it and len(container.streams) == 1 else 0.0

    def _check_length(self, seconds: float) -> None:
        if seconds > 3600 * MAX_HOURS:
            raise AudioError(f"{self._name}: longer than {MAX_HOURS} hours. Cut it into parts.")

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
            raise AudioError(f"{self._name}: empty, with no samples. Record or copy it again.")
        self.rate, self.channels = first[0], first[1].shape[1]
        for rate, run in itertools.groupby(itertools.chain([first], blocks), lambda own: own[0]):
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, self.channels)
            for _, block in run:
                if block.shape[1] != self.channels:
                    block = block.mean(1, keepdims=True).repeat(self.channels, axis=1)
                self._append(block if rate == SAMPLE_RATE else resampler.resample_chunk(block))
            self._append(resampler.resample_chunk(block[:0], last=True))
        self._file.flush()

    def _append(self, block: np.ndarray) -> None:
        self._file.write(block.tobytes())
        self.frames += len(block)


def open_source(source: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def decoded(source: Path | bytes, name: str, open_ended: bool) -> Decoded:
    if isinstance(source, bytes):
        return Decoded(source, name, open_ended)
    stat = source.stat()
    return _recent(source, open_ended, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@functools.lru_cache(4)
def _recent(path: Path, open_ended: bool, version: object) -> Decoded:
    return Decoded(path, str(path), open_ended)
