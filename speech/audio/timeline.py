"""Put decoded audio at the times at which a media player plays it.

A container such as MP4 or MPEG-TS stores audio and video as streams of packets, each with a
timestamp. If the decoded samples were simply joined, every gap between two packets would shift all
later labels against the video. ffmpeg.py therefore takes two steps:

1. `PlaybackClock` turns timestamps, which may restart or jump ahead, into times without such jumps.
2. `make_continuous` fills the gaps between those times with silence, and trims the overlaps.

All times are in seconds.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

# A timestamp that lies more than this before the previous one means that the clock has restarted.
_MAX_BACKWARD_STEP_SECONDS = 0.1
# A gap or an overlap of up to this length is only the rounding of timestamps.
_MAX_ROUNDING_SECONDS = 0.005
# Timestamps jitter, so a gap or an overlap counts only if this many blocks in a row show it.
_WINDOW_BLOCKS = 8


class Block(NamedTuple):
    """A short piece of decoded audio that starts to play at `time`."""

    time: float
    rate: int  # Hz
    samples: np.ndarray  # (samples, channels)

    @property
    def duration(self) -> float:
        """The block's length in seconds."""
        return len(self.samples) / self.rate


class _LastPacket(NamedTuple):
    """The playback times of a stream's latest packet, and what was added to its timestamp."""

    start: float
    end: float
    offset: float


class PlaybackClock:
    """Converts the timestamps of all streams of one file to playback times, which never jump.

    Timestamps jump where two files were joined, or where a broadcast's clock was reset. A step
    backwards is a jump. So is a gap of more than `max_gap_seconds` in which no stream has a packet.
    """

    def __init__(self, max_gap_seconds: float) -> None:
        self._max_gap_seconds = max_gap_seconds
        # What is added to a timestamp after the latest jump. A stream that has not reached that
        # jump keeps the offset of its own last packet.
        self._newest_offset = 0.0
        self._last_packet_by_stream: dict[int, _LastPacket] = {}

    def schedule_packet(self, stream_index: int, timestamp: float | None, duration: float) -> float:
        """Record a stream's next packet, and return the time at which it is played.

        A packet without a timestamp follows the previous one directly.
        """
        last_packets = self._last_packet_by_stream
        stream_ends = (packet.end for packet in last_packets.values())
        end_of_all_streams = max(stream_ends, default=timestamp or 0.0)
        previous = last_packets.get(stream_index)
        if previous is None:
            previous = _LastPacket(
                start=-math.inf, end=end_of_all_streams, offset=self._newest_offset
            )

        offset = previous.offset
        if timestamp is None:
            time = previous.end
        else:
            min_time = previous.start - _MAX_BACKWARD_STEP_SECONDS
            max_time = end_of_all_streams + self._max_gap_seconds
            if not min_time <= timestamp + offset <= max_time:
                # The first stream to cross a jump measures it. The others take the same offset,
                # so that audio and video stay synchronised.
                if not min_time <= timestamp + self._newest_offset <= max_time:
                    self._newest_offset = previous.end - timestamp
                offset = self._newest_offset
            time = timestamp + offset
        last_packets[stream_index] = _LastPacket(time, time + duration, offset)
        return time


def make_continuous(blocks: Iterable[Block], start: float) -> Iterator[Block]:
    """Yield blocks without gaps or overlaps, from `start` or the first block, whichever is earlier.

    A gap becomes silence. Of two blocks that overlap, the later one loses its first samples. With
    a `start` of infinity, the audio begins at the first block.
    """
    next_time = None  # The end of the audio that has been yielded.
    for window in _slide_window(blocks):
        block = window[0]
        if next_time is None:
            next_time = min(start, block.time)

        delays = _measure_delays(window, next_time)
        # The gap, like the overlap, is the smallest that any block of the window shows.
        gap = min(delays)
        overlap = -max(delays)
        samples = block.samples
        if gap > _MAX_ROUNDING_SECONDS:
            silent_count = round(gap * block.rate)
            yield from _make_silence(next_time, silent_count, block.rate, samples.shape[1])
            next_time += silent_count / block.rate
        elif overlap > _MAX_ROUNDING_SECONDS:
            samples = samples[round(overlap * block.rate) :]
        yield Block(next_time, block.rate, samples)
        next_time += len(samples) / block.rate


def _slide_window(blocks: Iterable[Block]) -> Iterator[deque[Block]]:
    """Yield a window for each block, which holds that block and the next few."""
    remaining_blocks = iter(blocks)
    window = deque(itertools.islice(remaining_blocks, _WINDOW_BLOCKS))
    while window:
        yield window
        window.popleft()
        window.extend(itertools.islice(remaining_blocks, 1))


def _measure_delays(blocks: Iterable[Block], start: float) -> list[float]:
    """Return each block's time minus the time it would have if all were joined from `start`."""
    delays = []
    expected_time = start
    for block in blocks:
        delays.append(block.time - expected_time)
        expected_time += block.duration
    return delays


def _make_silence(start: float, sample_count: int, rate: int, channels: int) -> Iterator[Block]:
    """Yield silence in blocks of up to one second, so that a long gap needs little memory."""
    for first_sample in range(0, sample_count, rate):
        block_length = min(rate, sample_count - first_sample)
        samples = np.zeros((block_length, channels), np.float32)
        yield Block(start + first_sample / rate, rate, samples)
