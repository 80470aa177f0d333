"""Following a recording's level: its pauses, and where it turns louder or softer.

A network has learnt from utterances at one level each, with no long pause or digital silence in
them. So it is given the recording in such pieces.
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.audio.levels import EVENT_SAMPLES, apply_high_pass
from speech.jit import compiled

_CUTOFF_HZ, _NOTHING_DBFS = 80.0, -180.0
_DIGITAL_SILENCE_SECONDS, _DIGITAL_SILENCE_DB = 0.5, -90.0
_PAUSE_SECONDS, _PAUSE_DB, _PAUSE_MARGIN_SECONDS = 1.5, -30.0, 0.25
# Level normalisation would make speech of a stretch that is both this quiet and this even.
# Under a second, a soft vowel is as even, so the stretch must be quieter still.
_ROOM_NOISE_DBFS, _SHORT_ROOM_NOISE_DBFS, _ROOM_NOISE_RANGE_DB = -50.0, -70.0, 10.0
_LEAST_RANGE_DB, _MOST_RANGE_DB = 20.0, 40.0  # from the background to the speech
_STEP_DB = 12.0  # A smaller change of level is left to the network.
_STEP_COST = 0.6  # The seconds of voice that must disagree with a level to change it.


class VoiceActivity:
    """The loudness of each frame of `hop` samples, and what follows from it."""

    def __init__(self, samples: np.ndarray, hop: int) -> None:
        self.hop, self.per_second = hop, SAMPLE_RATE / hop
        self._filtered = apply_high_pass(samples, _CUTOFF_HZ)
        # The filter rings on into digital silence.
        power = np.minimum(_frame_power(samples, hop), _frame_power(self._filtered, hop))
        self.decibels = 10 * np.log10(np.maximum(power, 1e-30))

    def speech_segments(self) -> list[tuple[int, int]]:
        """The stretches, in frames, that the network should score, each on its own."""
        if self.decibels.max() < _NOTHING_DBFS:
            return []
        sounding = np.ones(len(self.decibels), bool)
        for start, end in find_runs(self._relative(0, len(sounding)) < _DIGITAL_SILENCE_DB):
            sounding[start:end] = end - start < _DIGITAL_SILENCE_SECONDS * self.per_second
        steps = self._steps(sounding)
        even = (
            piece
            for start, end in find_runs(sounding)
            for piece in itertools.pairwise([start, *(s for s in steps if start < s < end), end])
        )
        spans = (span for piece in even for span in self._without_pauses(*piece))
        return [span for span in spans if not self._is_room_noise(*span)]

    def is_silent(self) -> bool:
        return self.decibels.max() < _NOTHING_DBFS or self._is_room_noise(0, len(self.decibels))

    def loudness(self, start: int, end: int) -> np.ndarray:
        """For each frame, from 0 at these frames' background to 1 at the level of their speech."""
        relative = self._relative(start, end)
        background = max(np.percentile(relative, 5), -_MOST_RANGE_DB)
        return ((relative - background) / max(-background, _LEAST_RANGE_DB)).clip(0, 1)

    def _level(self, start: int, end: int) -> float:
        """The speech's, as `features.extractor.measure_speech_level` has it."""
        ranked = np.sort(self.decibels[start:end].clip(min=-200))[::-1]
        background = max(ranked[len(ranked) * 9 // 10], ranked[0] - 80)
        loudest = min((ranked > background + 15).sum() // 3, EVENT_SAMPLES // self.hop)
        capped = ranked.clip(max=ranked[loudest])
        return float(np.average(capped, weights=10 ** (capped / 20)))

    def _relative(self, start: int, end: int) -> np.ndarray:
        return self.decibels[start:end] - self._level(start, end)

    def _around(self, values: np.ndarray, seconds: float) -> np.ndarray:
        reach = round(seconds * self.per_second)
        return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)

    def _without_pauses(self, start: int, end: int) -> list[tuple[int, int]]:
        heard, margin = np.ones(end - start, bool), round(_PAUSE_MARGIN_SECONDS * self.per_second)
        for first, last in find_runs(self._relative(start, end) < _PAUSE_DB):
            if last - first >= _PAUSE_SECONDS * self.per_second:
                heard[first + margin * (first > 0) : last - margin * (last < len(heard))] = False
        return [(start + first, start + last) for first, last in find_runs(heard)]

    def _is_room_noise(self, start: int, end: int) -> bool:
        low, high = np.percentile(self.decibels[start:end], [10, 99])
        ceiling = _ROOM_NOISE_DBFS if end - start >= self.per_second else _SHORT_ROOM_NOISE_DBFS
        return high < ceiling and high - low < _ROOM_NOISE_RANGE_DB

    def _steps(self, sounding: np.ndarray) -> list[int]:
        """The frames at which the level changes. Only a voice, not a breath, can lower it."""
        decibels = self.decibels
        background = self._around(np.where(sounding, decibels, np.inf), 0.75).min(1)
        voiced = decibels > background + 12
        if voiced.any():
            voiced[voiced] = self._periodicity(np.flatnonzero(voiced)) > 0.6
        levels = decibels.max() - np.arange(0, 75, 3.0)
        over = decibels[:, None] - levels
        costs = np.square((over - 6).clip(0, 6) / 3)
        costs += voiced[:, None] * np.square((-over - 6).clip(0, 10) / 8)
        path = levels[_cheapest_path(costs / self.per_second, _STEP_COST)]
        smooth, cuts = self._around(decibels, 0.03).max(1), [0]
        changes = (1 + np.flatnonzero(np.diff(path))).tolist()
        for change, end in itertools.pairwise([*changes, len(path)]):
            if abs(self._level(cuts[-1], change) - self._level(change, end)) >= _STEP_DB:
                # The cut goes to the softest moment near the gap between the two.
                sure = np.flatnonzero(voiced | (decibels > min(path[change - 1 : change + 1]) + 12))
                reach = round(0.3 * self.per_second)
                first = max(sure[sure < change].max(initial=0) - reach, cuts[-1] + 1)
                last = min(sure[sure >= change].min(initial=end) + reach, end - 1)
                if (near := np.arange(first, last)).size:
                    away = 10 * np.abs(near - change).clip(max=reach) / self.per_second
                    softest = (smooth[near] + away).argmin()
                    # The softer side gets all of that lull, as it is its own background.
                    soft = decibels[near] < smooth[near[softest]] + 8
                    begins, ends = next(
                        run for run in find_runs(soft) if run[0] <= softest < run[1]
                    )
                    cuts.append(first + (begins if path[change] < path[change - 1] else ends))
        return cuts[1:]

    def _periodicity(self, chosen: np.ndarray) -> np.ndarray:
        """These frames' highest autocorrelation at a voice's lag, from the signal at 4 kHz."""
        padded = np.pad(self._filtered, (256, 640 + 2 * self.hop))
        low = np.einsum("ij->i", padded[: len(padded) // 4 * 4].reshape(-1, 4))
        frames = sliding_window_view(low, 192)[chosen * self.hop // 4]
        products = np.fft.irfft(np.abs(np.fft.rfft(frames, 256)) ** 2)[:, :64]
        unbiased = products / (1 - np.arange(64) / 192)
        return unbiased[:, 10:].max(1) / (unbiased[:, 0] + 1e-30)


@compiled()
def _cheapest_path(costs: np.ndarray, switch: float) -> np.ndarray:
    totals = costs.copy()
    for frame in range(1, len(costs)):
        totals[frame] += np.minimum(totals[frame - 1], totals[frame - 1].min() + switch)
    path = np.full(len(costs), totals[-1].argmin())
    for frame in range(len(costs) - 2, -1, -1):
        stays = totals[frame, path[frame + 1]] <= totals[frame].min() + switch
        path[frame] = path[frame + 1] if stays else totals[frame].argmin()
    return path


@compiled(vectorise=True)
def _frame_power(samples: np.ndarray, hop: int) -> np.ndarray:
    """A last frame that is cut short takes the samples before it too."""
    power = np.empty(-(-len(samples) // hop))
    for frame in range(len(power)):
        own = samples[max(min(frame * hop, len(samples) - hop), 0) :][:hop]
        mean = total = 0.0
        for index in range(len(own)):
            mean += own[index]
        mean /= len(own)
        for index in range(len(own)):
            total += (own[index] - mean) ** 2
        power[frame] = total / len(own)
    return power


def find_runs(flags: np.ndarray) -> list[list[int]]:
    """The start and the end of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
