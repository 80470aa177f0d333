"""Decode compressed audio, and the audio of videos, with FFmpeg through PyAV.

reading.py comes here for the files that libsndfile cannot read, or would read only in part. These
formats declare their length unreliably, and seeking in them is inexact. So `decode_with_ffmpeg`
decodes a whole file once, into a temporary file at 16 kHz, and every later read comes from there.

In FFmpeg's terms, a file is a container with streams, such as one of audio and one of video. A
stream is a sequence of packets, and a packet decodes to frames, which are short blocks of samples.

The functions import `av` themselves, so that reading a WAV or FLAC file does not load FFmpeg.
"""

import contextlib
import functools
import io
import itertools
import math
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from speech.audio import MAX_HOURS, SAMPLE_RATE
from speech.audio.timeline import Block, PlaybackClock, make_continuous
from speech.audio.tracks import AudioTrack, choose_track, list_tracks
from speech.errors import AudioError, format_count

# FFmpeg's names for samples without a header, such as s16le. It would have to guess their rate.
_HEADERLESS_FORMAT = re.compile(r"[suf]\d+([lb]e)?|alaw|mulaw")
# These formats declare their duration. For most others, FFmpeg estimates it from the file's size.
_FORMATS_THAT_DECLARE_DURATION = ("mov", "matroska", "flac", "tta", "wv")
_MATROSKA_END_TAG = re.compile(r"(\d+):(\d+):(\d+\.\d+)")
_MICROSECONDS_PER_SECOND = 1e6
# An MP3 file declares it only if its first frame is a Xing header. This many bytes are searched.
_XING_SEARCH_BYTES = 2048
# A file gets a warning if its audio is shorter than it declares by more than this.
_MAX_SHORTFALL_SECONDS = 0.3
# In these broadcast formats, the clock may jump ahead. As in FFmpeg, a gap of more than this counts
# as such a jump, and is not filled with silence.
_MAX_GAP_SECONDS_BY_FORMAT = {"mpegts": 10.0, "mpeg": 10.0}
# The utterances of a long recording are read one by one, so the latest files stay decoded.
_CACHED_FILE_COUNT = 4


class DecodedAudio:
    """One audio track of a file, decoded into a temporary file.

    `track` counts from 1, and None is the default track. `is_unfinished_wav` marks a WAV file whose
    writer never closed it. Such a file is read past the end that its header declares.

    Attributes:
        rate: The sample rate of the decoded audio, which is always 16 kHz.
        is_seekable: Always true, as any part of the temporary file can be read.
        recorded_rate: The sample rate in the original file.
        sample_count: The number of decoded samples in each channel.
        channels: The number of channels.
        tracks: All audio tracks of the file.
        warnings: What the user should know about the file, such as that it is damaged.
    """

    rate = SAMPLE_RATE
    is_seekable = True
    recorded_rate: int
    channels: int
    tracks: Sequence[AudioTrack]

    def __init__(
        self, source: Path | bytes, name: str, track: int | None, is_unfinished_wav: bool
    ) -> None:
        self._name = name
        self.sample_count = 0
        self.warnings: list[str] = []
        # `_decode` sets these two.
        self._declared_seconds = 0.0
        self._damage_count = 0
        try:
            # The file has no name, so even a process that is killed does not leave it behind.
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            # `self._file.close` would flush, and so raise a second error if the disk is full.
            weakref.finalize(self, self._file.raw.close)
            self._store(self._decode(source, track, is_unfinished_wav))
        except OSError as error:
            # A full disk is not the recording's fault, so this does not become an AudioError.
            folder = tempfile.tempdir or "TMPDIR"
            advice = "set TMPDIR to use another folder"
            cause = f"{error.strerror}, for decoded sound in {folder}; {advice}"
            raise OSError(error.errno, cause) from error
        self._warn_of_missing_audio()

    def read_ranges(self, ranges: Iterable[range]) -> Iterator[np.ndarray]:
        """Yield a (samples, channels) array for each range of sample indices."""
        shape = (self.sample_count, self.channels)
        for indices in ranges:
            # The file is mapped again for each range, so that its pages do not stay in memory.
            all_samples = np.memmap(self._file, np.float32, "r", shape=shape)
            yield np.array(all_samples[indices.start : indices.stop])

    def _decode(
        self, source: Path | bytes, track: int | None, is_unfinished_wav: bool
    ) -> Iterator[Block]:
        """Yield the audio without gaps or overlaps. Raise AudioError if it is unreadable."""
        import av

        try:
            with _open_container(source, is_unfinished_wav) as container:
                self.tracks = list_tracks(container)
                stream = _choose_stream(container, track, self._name)
                _check_audio_stream(container, stream, self._name)
                self._declared_seconds = _read_declared_seconds(container, stream, source)
                _check_duration(self._declared_seconds, self._name)
                decoder = _StreamDecoder(container, stream, self._name)
                other_streams_start = _find_start_of_other_streams(container, stream)
                yield from make_continuous(decoder.decode(other_streams_start), other_streams_start)
                self._damage_count = decoder.damage_count
        except (av.FFmpegError, OSError) as error:
            cause = "not audio"
            if self.sample_count > 0:
                cause = f"could be read for only {self.sample_count / SAMPLE_RATE:.1f} s"
            raise _build_unreadable_error(self._name, f"{cause} ({error.strerror})") from error

    def _store(self, blocks: Iterator[Block]) -> None:
        """Resample the blocks to 16 kHz, and write them to the temporary file.

        In a file that was joined from several, the rate and the number of channels may change. The
        first block sets the number of channels.
        """
        first_block = next(blocks, None)
        if first_block is None:
            raise AudioError(f"{self._name}: empty, with no samples. Record or copy it again.")
        self.recorded_rate = first_block.rate
        self.channels = first_block.samples.shape[1]

        all_blocks = itertools.chain([first_block], blocks)
        for rate, blocks_at_rate in itertools.groupby(all_blocks, lambda block: block.rate):
            resampler = soxr.ResampleStream(rate, SAMPLE_RATE, self.channels)
            for block in blocks_at_rate:
                samples = block.samples
                if samples.shape[1] != self.channels:
                    samples = samples.mean(axis=1, keepdims=True).repeat(self.channels, axis=1)
                self._append(samples if rate == SAMPLE_RATE else resampler.resample_chunk(samples))
            no_samples = np.zeros((0, self.channels), np.float32)
            self._append(resampler.resample_chunk(no_samples, last=True))
        self._file.flush()

    def _append(self, samples: np.ndarray) -> None:
        self._file.write(samples.tobytes())
        self.sample_count += len(samples)

    def _warn_of_missing_audio(self) -> None:
        seconds = self.sample_count / SAMPLE_RATE
        if seconds < self._declared_seconds - _MAX_SHORTFALL_SECONDS:
            self.warnings.append(
                f"cut short. {seconds:.1f} s of its {self._declared_seconds:.1f} s were read."
            )
        elif self._damage_count > 0:
            places = format_count(self._damage_count, "place")
            self.warnings.append(f"damaged in {places}. {seconds:.1f} s were read.")


class _StreamDecoder:
    """Decodes one audio stream of an open container.

    It skips a packet that cannot be decoded, and stops at one that cannot be read.
    """

    def __init__(self, container: Any, audio_stream: Any, name: str) -> None:
        self._container = container
        self._name = name
        self._audio_stream = audio_stream
        self._clock = PlaybackClock(_MAX_GAP_SECONDS_BY_FORMAT.get(container.format.name, math.inf))
        # One for each (rate, channel layout, sample format), as each accepts only its first format.
        self._float_converters: dict[tuple[int, str, str], Any] = {}
        # The number of packets that could not be read or decoded.
        self.damage_count = 0

    def decode(self, other_streams_start: float) -> Iterator[Block]:
        """Yield the audio in blocks with their playback times, which may leave gaps or overlap.

        The limit on the duration counts from `other_streams_start`, if the audio starts later.
        """
        first_time = None
        # The decoder drops the first samples of each Opus stream. Where several streams were
        # joined, that leaves gaps in the timestamps, but players play them without a gap.
        dropped_seconds = 0.0
        for packet in self._read_audio_packets():
            frames = self._decode_packet(packet)
            if frames and first_time is not None:
                dropped_seconds += _measure_dropped_seconds(packet, frames[0])
            for frame in frames:
                timestamp = None if frame.time is None else frame.time - dropped_seconds
                duration = frame.samples / frame.sample_rate
                time = self._clock.schedule_packet(self._audio_stream.index, timestamp, duration)
                if first_time is None:
                    first_time = min(time, other_streams_start)
                # This comes before a gap is filled, as days of silence could fill the disk.
                _check_duration(time - first_time, self._name)
                for samples in self._convert_to_float(frame):
                    yield Block(time, frame.sample_rate, samples)

    def _read_audio_packets(self) -> Iterator[Any]:
        """Yield the packets of the audio stream, and record the times of the video in the clock.

        A gap in the audio during which the video continues is real, and not a jump of the clock.
        """
        import av

        try:
            for packet in self._container.demux(self._audio_stream, *self._container.streams.video):
                if packet.stream.index == self._audio_stream.index:
                    yield packet
                elif packet.dts is not None:  # The decoding timestamp, in ticks of `time_base`.
                    tick_seconds = float(packet.time_base)
                    timestamp = packet.dts * tick_seconds
                    duration = (packet.duration or 0) * tick_seconds
                    self._clock.schedule_packet(packet.stream.index, timestamp, duration)
        except av.InvalidDataError:  # A truncated file of some formats ends with this error.
            self.damage_count += 1

    def _decode_packet(self, packet: Any) -> list[Any]:
        """Return the frames of a packet, or no frames if it is damaged."""
        import av

        try:
            return packet.decode()
        except av.FFmpegError:
            if packet.size > 0:  # An encoder may end a stream with an empty packet.
                self.damage_count += 1
            return []

    def _convert_to_float(self, frame: Any) -> list[np.ndarray]:
        """Return a frame's samples as float32 arrays of shape (samples, channels)."""
        import av

        layout = frame.layout
        frame_format = (frame.sample_rate, layout.name, frame.format.name)
        if frame_format not in self._float_converters:
            # "flt" is float32 with interleaved channels. The rate stays as it is.
            self._float_converters[frame_format] = av.AudioResampler("flt")
        float_frames = self._float_converters[frame_format].resample(frame)
        return [part.to_ndarray().reshape(-1, layout.nb_channels) for part in float_frames]


def decode_with_ffmpeg(
    source: Path | bytes, name: str, track: int | None, is_unfinished_wav: bool
) -> DecodedAudio:
    """Decode a file or its content. A recent file that has not changed is not decoded again."""
    if isinstance(source, bytes):
        return DecodedAudio(source, name, track, is_unfinished_wav)
    stat = source.stat()
    file_state = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
    return _decode_file(source, track, is_unfinished_wav, file_state)


@functools.lru_cache(_CACHED_FILE_COUNT)
def _decode_file(
    path: Path, track: int | None, is_unfinished_wav: bool, file_state: object
) -> DecodedAudio:
    """Decode a file. `file_state` is only part of the cache's key."""
    return DecodedAudio(path, str(path), track, is_unfinished_wav)


def measure_audio_delay(path: Path, track: int | None = None) -> float:
    """Return how many seconds of a video have played when an audio track starts.

    A file that is unreadable or lacks the track gives 0. Reading its samples reports that error.
    """
    import av

    with (
        contextlib.suppress(av.FFmpegError, OSError, AudioError),
        _open_container(path) as container,
    ):
        stream = _choose_stream(container, track, str(path))
        audio_start = _get_start_seconds(stream)
        other_streams_start = _find_start_of_other_streams(container, stream)
        if other_streams_start < audio_start < math.inf:
            return audio_start - other_streams_start
    return 0.0


def open_binary(source: Path | bytes) -> io.BufferedReader | io.BytesIO:
    """Return a binary file object for a path or for a file's content."""
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


@contextlib.contextmanager
def _open_container(source: Path | bytes, is_unfinished_wav: bool = False) -> Iterator[Any]:
    """Open a file with FFmpeg.

    FFmpeg gets a file object and is allowed no protocol. A playlist therefore cannot make it open
    another file or a network connection.
    """
    import av

    options = {"protocol_whitelist": "none", "ignore_length": "1" if is_unfinished_wav else "0"}
    with (
        open_binary(source) as file,
        av.open(file, "r", container_options=options, metadata_errors="ignore") as container,
    ):
        yield container


def _choose_stream(container: Any, track: int | None, name: str) -> Any:
    """Return the stream of an audio track. Raise AudioError if there is no such track."""
    number = choose_track(list_tracks(container), track, name).number
    return container.streams.audio[number - 1]


def _check_audio_stream(container: Any, stream: Any, name: str) -> None:
    """Raise AudioError unless FFmpeg can decode the stream without guessing."""
    if stream.codec_context is None:
        raise _build_unreadable_error(name, "its sound has a codec that FFmpeg cannot decode")
    if _HEADERLESS_FORMAT.fullmatch(container.format.name):
        raise _build_unreadable_error(name, "has no header that gives its sample rate")


def _check_duration(seconds: float, name: str) -> None:
    if seconds > 3600 * MAX_HOURS:
        raise AudioError(f"{name}: longer than {MAX_HOURS} hours. Cut it into parts.")


def _build_unreadable_error(name: str, cause: str) -> AudioError:
    return AudioError(f"{name}: {cause}. Copy it again from its source, or save it as WAV or FLAC.")


def _read_declared_seconds(container: Any, stream: Any, source: Path | bytes) -> float:
    """Return the duration that a file declares for a stream, or 0 if it declares none."""
    if not _declares_duration(container, source):
        return 0.0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    # Matroska declares when the whole file ends, and most writers add a tag for each stream's end.
    start_seconds = (container.start_time or 0) / _MICROSECONDS_PER_SECOND
    if len(container.streams) == 1:
        return (container.duration or 0) / _MICROSECONDS_PER_SECOND - start_seconds
    if end := _MATROSKA_END_TAG.fullmatch(stream.metadata.get("DURATION", "")):
        hours, minutes, seconds = map(float, end.groups())
        return 3600 * hours + 60 * minutes + seconds - start_seconds
    return 0.0


def _declares_duration(container: Any, source: Path | bytes) -> bool:
    """Return whether FFmpeg's duration comes from the file, and is not an estimate."""
    format_name = container.format.name.split(",")[0]  # such as "mov,mp4,m4a"
    if format_name != "mp3":
        return format_name in _FORMATS_THAT_DECLARE_DURATION
    # Either of two things shows an MP3's Xing header: its name, or a start after time 0. FFmpeg
    # takes that start from the encoder's delay, which only this header gives.
    if container.streams.audio[0].start_time:
        return True
    with open_binary(source) as file:
        return b"Xing" in file.read(_XING_SEARCH_BYTES)


def _measure_dropped_seconds(packet: Any, first_frame: Any) -> float:
    """Return how much the decoder has dropped from the start of a packet."""
    if packet.pts is None or first_frame.pts is None:  # pts is the presentation timestamp.
        return 0.0
    return max(float((first_frame.pts - packet.pts) * packet.time_base), 0.0)


def _find_start_of_other_streams(container: Any, audio_stream: Any) -> float:
    """Return when the video or another audio stream starts, in seconds, or infinity if none does.

    A player counts time from the stream that starts first. Cover art does not count as video.
    """
    from av.stream import Disposition

    start_times = [
        _get_start_seconds(stream)
        for stream in (*container.streams.video, *container.streams.audio)
        if stream.index != audio_stream.index and not stream.disposition & Disposition.attached_pic
    ]
    return min(start_times, default=math.inf)


def _get_start_seconds(stream: Any) -> float:
    """Return a stream's first timestamp, or infinity if it is unknown."""
    return math.inf if stream.start_time is None else float(stream.start_time * stream.time_base)
