"""Decoding with PyAV what libsndfile cannot read, or would read short.

These formats state their length badly and seek inexactly. So a file is decoded once, into a
temporary file at 16 kHz, which then serves every reader.
"""

import contextlib
import functools
import io
import itertools
import math
import re
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from speech.audio import MAX_HOURS, SAMPLE_RATE
from speech.audio.timeline import Block, Clock, played
from speech.errors import AudioError

_BARE_SAMPLES = re.compile(r"[suf]\d+([lb]e)?|alaw|mulaw")  # FFmpeg would guess their rate.
_STATE_THEIR_LENGTH = ("mov", "matroska", "flac", "tta", "wv")
# A broadcast's clock may jump ahead. Players, like FFmpeg, take a longer gap for such a jump.
_LONGEST_GAP = {"mpegts": 10.0, "mpeg": 10.0}
_SHORTFALL = 0.3  # seconds


class Decoded:
    """`rate` is the original's. `open_ended` reads a WAV file past the end that it states."""

    def __init__(self, source: Path | bytes, name: str, open_ended: bool) -> None:
        self._name, self._faults, self.frames, self.warnings = name, 0, 0, list[str]()
        try:
            # It has no name, so not even a killed process leaves it behind.
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)  # A full disk would fail another flush.
            self._write(self._read_source(source, open_ended))
        except OSError as error:  # No AudioError, or the recording would count as damaged.
            place = f"for decoded sound in {tempfile.tempdir or 'TMPDIR'}"
            cause = f"{error.strerror}, {place}; set TMPDIR to use another folder"
            raise OSError(error.errno, cause) from error
        if (seconds := self._seconds) < self._promised - _SHORTFALL:
            self.warnings += [
                f"cut short. {seconds:.1f} s of its {self._promised:.1f} s were read."
            ]
        elif self._faults:
            self.warnings += [f"damaged in {self._faults} places. {seconds:.1f} s were read."]

    @property
    def _seconds(self) -> float:
        return self.frames / SAMPLE_RATE

    def read(self, first: int, count: int) -> np.ndarray:
        """(count, channels)"""
        whole = np.memmap(self._file, np.float32, "r", shape=(self.frames, self.channels))
        return np.array(whole[first : first + count])

    def _read_source(self, source: Path | bytes, open_ended: bool) -> Iterator[Block]:
        import av

        try:
            with _opened(source, open_ended) as container:
                self._check_streams(container)
                self._promised = _promised_seconds(container, source)
                self._check_length(self._promised)
                yield from played(self._decode(container), _start_of_the_rest(container))
        except (av.FFmpegError, OSError) as error:
            cause = f"could be read for only {self._seconds:.1f} s" if self.frames else "not audio"
            raise self._unreadable(f"{cause} ({error.strerror})") from error

    def _unreadable(self, cause: str) -> AudioError:
        return AudioError(
            f"{self._name}: {cause}. Copy it again from its source, or save it as WAV or FLAC."
        )

    def _check_streams(self, container: Any) -> None:
        if not container.streams.audio:
            raise AudioError(f"{self._name}: holds no sound. Export it again with its audio.")
        if container.streams.audio[0].codec_context is None:
            raise self._unreadable("its sound has a codec that FFmpeg cannot decode")
        if _BARE_SAMPLES.fullmatch(container.format.name):
            raise self._unreadable("has no header that gives its sample rate")
        if len(container.streams.audio) > 1:
            self.warnings.append("only the first of its audio tracks is read.")

    def _check_length(self, seconds: float) -> None:
        if seconds > 3600 * MAX_HOURS:
            raise AudioError(f"{self._name}: longer than {MAX_HOURS} hours. Cut it into parts.")

    def _packets(self, container: Any) -> Iterator[Any]:
        import av

        try:
            yield from container.demux(container.streams.audio[0], *container.streams.video)
        except av.InvalidDataError:  # Some formats end so when they are cut.
            self._faults += 1

    def _decode(self, container: Any) -> Iterator[Block]:
        import av

        sound, converters = container.streams.audio[0], dict[tuple[object, ...], Any]()
        clock, first = Clock(_LONGEST_GAP.get(container.format.name, math.inf)), None
        skipped = 0.0  # at the starts of joined Opus streams, which players join without a gap
        for packet in self._packets(container):
            if (index := packet.stream.index) != sound.index:
                if packet.dts is not None:  # A picture that goes on shows that a gap is real.
                    tick = float(packet.time_base)
                    clock.time(index, packet.dts * tick, (packet.duration or 0) * tick)
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                self._faults += bool(packet.size)  # An encoder may end with an empty packet.
                continue
            if frames and first is not None and None not in (frames[0].pts, packet.pts):
                skipped += max(float((frames[0].pts - packet.pts) * packet.time_base), 0.0)
            for frame in frames:
                rate, channels = frame.sample_rate, frame.layout.nb_channels
                stamp = None if frame.time is None else frame.time - skipped
                time = clock.time(index, stamp, frame.samples / rate)
                first = time if first is None else first
                self._check_length(time - first)
                if (kind := (rate, frame.layout.name, frame.format.name)) not in converters:
                    converters[kind] = av.AudioResampler("flt")
                for plain in converters[kind].resample(frame):
                    yield Block(time, rate, plain.to_ndarray().reshape(-1, channels))

    def _write(self, blocks: Iterator[Block]) -> None:
        """Joined streams may differ in rate and channels. The first one sets the channels."""
        if (first := next(blocks, None)) is None:
            raise AudioError(f"{self._name}: empty, with no samples. Record or copy it again.")
        self.rate, self.channels = first.rate, first.samples.shape[1]
        for rate, run in itertools.groupby(itertools.chain([first], blocks), lambda own: own.rate):
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, self.channels)
            for _, _, block in run:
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


@contextlib.contextmanager
def _opened(source: Path | bytes, open_ended: bool = False) -> Iterator[Any]:
    """FFmpeg gets an open file and no protocol, so no playlist can open a file or the network."""
    import av

    options = {"protocol_whitelist": "none", "ignore_length": str(int(open_ended))}
    with (
        open_source(source) as file,
        av.open(file, "r", container_options=options, metadata_errors="ignore") as container,
    ):
        yield container


def _promised_seconds(container: Any, source: Path | bytes) -> float:
    """0 where the length is only a guess from the size."""
    stream, kind = container.streams.audio[0], container.format.name.split(",")[0]
    with open_source(source) as file:  # FFmpeg skips the frame that states an MP3's length.
        states_it = kind in _STATE_THEIR_LENGTH or (kind == "mp3" and stream.start_time)
        states_it = states_it or (kind == "mp3" and b"Xing" in file.read(2048))
    if states_it and stream.duration:
        return float(stream.duration * stream.time_base)
    if states_it and len(container.streams) == 1:  # Matroska states when it ends.
        return ((container.duration or 0) - (container.start_time or 0)) / 1e6
    return 0.0


def _start(stream: Any) -> float:
    return math.inf if stream.start_time is None else float(stream.start_time * stream.time_base)


def _start_of_the_rest(container: Any) -> float:
    """Of the picture and other sound tracks. A player counts from whichever stream starts first."""
    from av.stream import Disposition

    rest = (*container.streams.video, *container.streams.audio[1:])
    timed = (stream for stream in rest if not stream.disposition & Disposition.attached_pic)
    return min(map(_start, timed), default=math.inf)


def measure_audio_delay(path: Path) -> float:
    """How long a video has played when its sound starts."""
    import av

    # Reading the file will say what is wrong with it.
    with contextlib.suppress(av.FFmpegError, OSError, IndexError), _opened(path) as container:
        sound, rest = _start(container.streams.audio[0]), _start_of_the_rest(container)
        if rest < sound < math.inf:
            return sound - rest
    return 0.0


def decoded(source: Path | bytes, name: str, open_ended: bool) -> Decoded:
    if isinstance(source, bytes):
        return Decoded(source, name, open_ended)
    stat = source.stat()
    return _recent(source, open_ended, (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@functools.lru_cache(4)
def _recent(path: Path, open_ended: bool, version: object) -> Decoded:
    return Decoded(path, str(path), open_ended)
