"""Putting decoded sound at the times at which a player plays it."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

_RESTART = 0.1  # Seconds by which a stamp may lie before the last one, on the same clock.
_ROUNDING = 0.005  # seconds
_LOOKAHEAD = 8  # blocks


class Block(NamedTuple):
    time: float
    rate: int
    samples: np.ndarray  # (samples, channels)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class _Track(NamedTuple):
    offset: float  # from its stamps to the clock's times
    start: float  # of its last packet
    end: float


class Clock:
    """One steady time for a file's streams, whose own clock may start again or jump ahead.

    The clock has jumped where no stream has anything for more than `longest_gap` seconds.
    """

    def __init__(self, longest_gap: float) -> None:
        self._longest_gap, self._offset, self._tracks = longest_gap, 0.0, dict[int, _Track]()

    def time(self, stream: int, stamp: float | None, seconds: float) -> float:
        """When this stream's next packet, which lasts `seconds`, is played."""
        latest = max((track.end for track in self._tracks.values()), default=stamp or 0.0)
        offset, start, end = self._tracks.get(stream, (self._offset, -math.inf, latest))

        def fits(time: float) -> bool:
            return start - _RESTART <= time <= latest + self._longest_gap

        if stamp is not None and not fits(stamp + offset):
            # The first stream to cross a jump measures it, and the others keep in step with it.
            offset = self._offset = self._offset if fits(stamp + self._offset) else end - stamp
        time = end if stamp is None else stamp + offset
        self._tracks[stream] = _Track(offset, time, time + seconds)
        return time


def played(blocks: Iterable[Block], start: float) -> Iterator[Block]:
    """Unbroken sound from `start`, or from the first block if that is earlier.

    Gaps become silence, and where blocks overlap the earlier one keeps the time. Stamps jitter, so
    only a shift that the next blocks share is believed.
    """
    now = None
    for ahead in _windows(blocks):
        time, rate, samples = ahead[0]
        now = min(start, time) if now is None else now
        unbroken = itertools.accumulate((block.seconds for block in ahead), initial=now)
        shifts = [block.time - due for block, due in zip(ahead, unbroken, strict=False)]
        if (gap := min(shifts)) > _ROUNDING:
            missing = round(gap * rate)
            for done in range(0, missing, rate):
                silence = np.zeros((min(rate, missing - done), samples.shape[1]), np.float32)
                yield Block(now + done / rate, rate, silence)
            now += missing / rate
        elif (overlap := -max(shifts)) > _ROUNDING:
            samples = samples[round(overlap * rate) :]
        yield Block(now, rate, samples)
        now += len(samples) / rate


def _windows(blocks: Iterable[Block]) -> Iterator[deque[Block]]:
    """Each block, followed by the next few."""
    rest = iter(blocks)
    window = deque(itertools.islice(rest, _LOOKAHEAD))
    while window:
        yield window
        window.popleft()
        window.extend(itertools.islice(rest, 1))
