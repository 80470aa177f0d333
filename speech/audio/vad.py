"""Voice activity detection (VAD): find the silence in a recording, and the speech segments between.

A network is trained on utterances in which the speech stays about equally loud. They hold no long
pause and no digital silence, which is samples at or near zero. So inference cuts a recording into
such segments, and the network scores each one separately. The frames outside all segments are
labelled as silence. A short pause stays in its segment, where the network recognises it as silence.

The VAD uses no model. It measures the level of each frame in dB, after a high-pass filter, and
compares it with the *speech level*. That is an average of those levels which silence and a short
cough hardly affect (see levels.py). `VoiceActivity.find_speech_segments` takes four steps:

1. Remove digital silence: 0.5 s or more that is over 90 dB below the speech level.
2. Cut where the speech level changes by 12 dB or more, as it may when another person speaks. The
   quieter speaker would otherwise be taken for a pause of the louder one.
3. Remove long pauses from each of the resulting parts: 1.5 s or more that is over 30 dB below that
   part's own speech level. The 0.25 s next to the speech stays.
4. Drop a segment that is only room noise: it varies by less than 10 dB and stays below -50 dBFS, or
   below -70 dBFS if it is shorter than a second. Speech varies more, so it is kept at any level.

`VoiceActivity.measure_loudness` also gives the frames' levels on a scale from 0 to 1. The aligner
uses them to penalise a pause in loud frames.

Times are in frames, unless a name gives another unit. dBFS is dB relative to a full scale of 1.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.audio.levels import apply_high_pass, measure_speech_level_db
from speech.jit import compiled

_HIGH_PASS_HZ = 80.0  # Noise and mains hum below this frequency do not count towards a level.
_MIN_POWER = 1e-30  # Keeps a logarithm or a quotient finite for a frame of zeros.
_NO_SIGNAL_DBFS = -180.0  # Audio whose loudest frame is below this holds no signal at all.

# Step 1. Digital silence is this far below the speech level, and lasts at least this long.
_DIGITAL_SILENCE_DEPTH_DB = 90.0
_MIN_DIGITAL_SILENCE_SECONDS = 0.5

# Step 2. A smaller change of the speech level is left to the network.
_MIN_LEVEL_CHANGE_DB = 12.0

# Step 2a: which frames are voiced? The background near a frame is the quietest frame within this
# time on either side. A voiced frame is clearly above that background, and periodic.
_BACKGROUND_REACH_SECONDS = 0.75
_VOICED_MARGIN_DB = 12
_MIN_VOICED_PERIODICITY = 0.6  # An autocorrelation, from about 0 for noise to 1 for a steady tone.
# The autocorrelation is computed at 4 kHz, which is enough for the pitch, and four times as cheap.
_PITCH_DECIMATION = 4
# The next four constants are numbers of samples at 4 kHz.
_PITCH_WINDOW = 192  # 48 ms, which is three periods of the lowest pitch.
_PITCH_WINDOW_LEAD = 64  # A frame's window begins this long (16 ms) before the frame.
_MIN_PITCH_LAG = 10  # The period of the highest pitch, 400 Hz.
_MAX_PITCH_LAG = 63  # The period of the lowest pitch, 63 Hz.

# Step 2b: which level does the speech have in each frame? It is chosen from a fixed list of
# candidate levels, which lie this far below the loudest frame.
_CANDIDATE_DEPTHS_DB = np.arange(0, 75, 3.0)
# A frame that is this close to a candidate fits it at no cost, as the sounds of one voice differ.
_LEVEL_TOLERANCE_DB = 6
# Beyond that tolerance, one second of frames costs (mismatch / scale)². The mismatch is limited, so
# that a few extreme frames cannot change the level. These two are for a frame above the candidate.
_TOO_LOUD_SCALE_DB = 3
_MAX_TOO_LOUD_DB = 6
# A frame below the candidate has a cost only if it is voiced, so that a pause or a breath does not
# lower the level. It costs less than a frame above, because speech at any level has weak sounds.
_TOO_QUIET_SCALE_DB = 8
_MAX_TOO_QUIET_DB = 10
# The cost of going to another candidate. At the largest mismatches above, it equals the cost of
# 0.15 s of louder sound, or of 0.4 s of a quieter voice.
_LEVEL_SWITCH_COST = 0.6

# Step 2c: where exactly is the cut? It belongs in the gap between the speech on the two sides.
# An unvoiced frame counts as speech if it is this far above the quieter side's level.
_UNVOICED_SPEECH_MARGIN_DB = 12
_CUT_REACH_SECONDS = 0.3  # The search goes this far beyond each end of the gap.
# It looks for the quietest moment, and judges a moment by the loudest frame within this time. So a
# single quiet frame inside a word does not attract the cut.
_PEAK_REACH_SECONDS = 0.03
# Of two similar moments, the nearer one wins. This penalty stops growing at `_CUT_REACH_SECONDS`.
_DISTANCE_PENALTY_DB_PER_SECOND = 10
# The quiet stretch around that moment lasts while the frames are less than this above it.
_QUIET_STRETCH_RANGE_DB = 8

# Step 3. A pause is this far below the speech level, and lasts at least this long.
_PAUSE_DEPTH_DB = 30.0
_MIN_PAUSE_SECONDS = 1.5
_PAUSE_MARGIN_SECONDS = 0.25  # This much of a pause stays with the speech next to it.

# Step 4. Features are relative to the speech level, so a segment of faint noise alone would seem as
# loud as speech. Room noise is both this quiet and this steady.
_MAX_ROOM_NOISE_DBFS = -50.0
_MAX_ROOM_NOISE_RANGE_DB = 10.0
_ROOM_NOISE_PERCENTILES = (10, 99)  # These stand for a segment's lowest and highest levels.
# In a shorter segment than this, a soft vowel is just as steady, so noise must be quieter still.
_SHORT_SEGMENT_SECONDS = 1.0
_MAX_SHORT_ROOM_NOISE_DBFS = -70.0

# `measure_loudness` takes this percentile of the levels for the background.
_LOUDNESS_BACKGROUND_PERCENTILE = 5
# Its scale spans a limited range, so that neither steady sound nor digital silence distorts it.
_MIN_LOUDNESS_RANGE_DB = 20.0
_MAX_LOUDNESS_RANGE_DB = 40.0


class FrameSpan(NamedTuple):
    """The frames from `start` up to `end`, which is not included."""

    start: int
    end: int


class VoiceActivity:
    """The frame levels of some 16 kHz audio, and the speech segments that follow from them.

    Frame i holds the `hop` samples that begin at sample `i * hop`.
    """

    def __init__(self, samples: np.ndarray, hop: int) -> None:
        self._hop = hop
        self._frames_per_second = SAMPLE_RATE / hop
        self._filtered = apply_high_pass(samples, _HIGH_PASS_HZ)
        # The filter still rings when digital silence begins. There, the unfiltered power is lower.
        power = np.minimum(
            _compute_frame_power(samples, hop), _compute_frame_power(self._filtered, hop)
        )
        self._frame_db = 10 * np.log10(np.maximum(power, _MIN_POWER))

    def find_speech_segments(self) -> list[FrameSpan]:
        """Return the segments that the network should score, in order. The rest is silence."""
        if self._has_no_signal():
            return []
        has_sound = ~self._find_digital_silence()
        cuts = self._find_level_changes(has_sound)
        segments = []
        for start, end in find_runs(has_sound):
            inner_cuts = [cut for cut in cuts if start < cut < end]
            for part_start, part_end in itertools.pairwise([start, *inner_cuts, end]):
                segments += self._split_at_pauses(part_start, part_end)
        return [segment for segment in segments if not self._is_room_noise(*segment)]

    def is_silent(self) -> bool:
        """Return whether the audio as a whole is digital silence or room noise."""
        return self._has_no_signal() or self._is_room_noise(0, len(self._frame_db))

    def measure_loudness(self, start: int, end: int) -> np.ndarray:
        """Return each frame's level, scaled so that the background is 0 and the speech level is 1.

        Both are measured on the frames from `start` to `end`.
        """
        relative_db = self._measure_relative_db(start, end)
        background_db = np.percentile(relative_db, _LOUDNESS_BACKGROUND_PERCENTILE)
        background_db = max(background_db, -_MAX_LOUDNESS_RANGE_DB)
        range_db = max(-background_db, _MIN_LOUDNESS_RANGE_DB)
        return ((relative_db - background_db) / range_db).clip(0, 1)

    def _has_no_signal(self) -> bool:
        """Return whether all samples are zero or constant, so that there is no speech level."""
        return self._frame_db.max() < _NO_SIGNAL_DBFS

    def _find_digital_silence(self) -> np.ndarray:
        """Return, for each frame, whether it lies in a long stretch of digital silence (step 1)."""
        frame_count = len(self._frame_db)
        relative_db = self._measure_relative_db(0, frame_count)
        is_digital_silence = np.zeros(frame_count, bool)
        for start, end in find_runs(relative_db < -_DIGITAL_SILENCE_DEPTH_DB):
            if end - start >= _MIN_DIGITAL_SILENCE_SECONDS * self._frames_per_second:
                is_digital_silence[start:end] = True
        return is_digital_silence

    def _find_level_changes(self, has_sound: np.ndarray) -> list[int]:
        """Return the frames at which to cut, because the speech level changes there (step 2).

        `_track_level` proposes the changes. One is kept if the speech levels on its two sides
        differ enough, and its cut is moved to a quiet stretch nearby, so that it splits no word.
        """
        is_voiced = self._find_voiced_frames(has_sound)
        tracked_level_db = self._track_level(is_voiced)
        changes = (1 + np.flatnonzero(np.diff(tracked_level_db))).tolist()

        cuts: list[int] = []
        for change, next_change in itertools.pairwise([*changes, len(tracked_level_db)]):
            previous_cut = cuts[-1] if cuts else 0
            level_before_db = self._measure_speech_level_db(previous_cut, change)
            level_after_db = self._measure_speech_level_db(change, next_change)
            if abs(level_after_db - level_before_db) < _MIN_LEVEL_CHANGE_DB:
                continue

            quieter_db = min(tracked_level_db[change - 1], tracked_level_db[change])
            is_speech = is_voiced | (self._frame_db > quieter_db + _UNVOICED_SPEECH_MARGIN_DB)
            search_limits = FrameSpan(previous_cut + 1, next_change - 1)
            quiet_stretch = self._find_quiet_stretch(change, is_speech, search_limits)
            if quiet_stretch is None:
                continue
            # The quieter side gets the whole stretch, which is its own background.
            level_falls = tracked_level_db[change] < tracked_level_db[change - 1]
            cuts.append(quiet_stretch.start if level_falls else quiet_stretch.end)
        return cuts

    def _find_voiced_frames(self, has_sound: np.ndarray) -> np.ndarray:
        """Return, for each frame, whether it is above the background and periodic (step 2a)."""
        sound_db = np.where(has_sound, self._frame_db, np.inf)  # Digital silence is no background.
        background_db = self._view_neighbours(sound_db, _BACKGROUND_REACH_SECONDS).min(1)
        loud_frames = np.flatnonzero(self._frame_db > background_db + _VOICED_MARGIN_DB)
        is_voiced = np.zeros(len(self._frame_db), bool)
        if len(loud_frames) > 0:
            periodicity = _measure_periodicity(self._filtered, loud_frames * self._hop)
            is_voiced[loud_frames] = periodicity > _MIN_VOICED_PERIODICITY
        return is_voiced

    def _track_level(self, is_voiced: np.ndarray) -> np.ndarray:
        """Return a dB level for each frame that fits the speech and seldom changes (step 2b)."""
        candidates_db = self._frame_db.max() - _CANDIDATE_DEPTHS_DB
        over_candidate_db = self._frame_db[:, None] - candidates_db  # (frames, candidates)
        too_loud_db = (over_candidate_db - _LEVEL_TOLERANCE_DB).clip(0, _MAX_TOO_LOUD_DB)
        under_candidate_db = -over_candidate_db[is_voiced]  # (voiced frames, candidates)
        too_quiet_db = (under_candidate_db - _LEVEL_TOLERANCE_DB).clip(0, _MAX_TOO_QUIET_DB)
        costs_per_second = np.square(too_loud_db / _TOO_LOUD_SCALE_DB)
        costs_per_second[is_voiced] += np.square(too_quiet_db / _TOO_QUIET_SCALE_DB)
        path = _find_cheapest_path(costs_per_second / self._frames_per_second, _LEVEL_SWITCH_COST)
        return candidates_db[path]

    def _find_quiet_stretch(
        self, change: int, is_speech: np.ndarray, search_limits: FrameSpan
    ) -> FrameSpan | None:
        """Return the quietest stretch near the gap in the speech at the frame `change` (step 2c).

        The stretch lies within `search_limits`. Return None if that leaves no frame to search.
        """
        speech_frames = np.flatnonzero(is_speech)
        gap_start = speech_frames[speech_frames < change].max(initial=0)
        gap_end = speech_frames[speech_frames >= change].min(initial=len(is_speech))
        reach = self._count_frames(_CUT_REACH_SECONDS)
        start = int(max(gap_start - reach, search_limits.start))
        end = int(min(gap_end + reach, search_limits.end))
        if start >= end:
            return None

        peak_db = self._view_neighbours(self._frame_db, _PEAK_REACH_SECONDS)[start:end].max(1)
        distances = np.abs(np.arange(start, end) - change).clip(max=reach)
        penalty_db = _DISTANCE_PENALTY_DB_PER_SECOND * distances / self._frames_per_second
        quietest = (peak_db + penalty_db).argmin()
        is_quiet = self._frame_db[start:end] < peak_db[quietest] + _QUIET_STRETCH_RANGE_DB
        return next(
            FrameSpan(start + run_start, start + run_end)
            for run_start, run_end in find_runs(is_quiet)
            if run_start <= quietest < run_end
        )

    def _split_at_pauses(self, start: int, end: int) -> list[FrameSpan]:
        """Return what is left of these frames without their long pauses (step 3)."""
        margin = self._count_frames(_PAUSE_MARGIN_SECONDS)
        is_kept = np.ones(end - start, bool)
        is_quiet = self._measure_relative_db(start, end) < -_PAUSE_DEPTH_DB
        for pause_start, pause_end in find_runs(is_quiet):
            if pause_end - pause_start < _MIN_PAUSE_SECONDS * self._frames_per_second:
                continue
            if pause_start > 0:
                pause_start += margin
            if pause_end < len(is_kept):
                pause_end -= margin
            is_kept[pause_start:pause_end] = False
        return [
            FrameSpan(start + run_start, start + run_end)
            for run_start, run_end in find_runs(is_kept)
        ]

    def _is_room_noise(self, start: int, end: int) -> bool:
        """Return whether these frames are too quiet and too steady to be speech (step 4)."""
        lowest_db, highest_db = np.percentile(self._frame_db[start:end], _ROOM_NOISE_PERCENTILES)
        is_short = end - start < _SHORT_SEGMENT_SECONDS * self._frames_per_second
        max_noise_dbfs = _MAX_SHORT_ROOM_NOISE_DBFS if is_short else _MAX_ROOM_NOISE_DBFS
        return highest_db < max_noise_dbfs and highest_db - lowest_db < _MAX_ROOM_NOISE_RANGE_DB

    def _measure_speech_level_db(self, start: int, end: int) -> float:
        """Return the speech level of these frames."""
        return measure_speech_level_db(self._frame_db[start:end], self._hop)

    def _measure_relative_db(self, start: int, end: int) -> np.ndarray:
        """Return the levels of these frames, relative to their own speech level."""
        return self._frame_db[start:end] - self._measure_speech_level_db(start, end)

    def _view_neighbours(self, values: np.ndarray, reach_seconds: float) -> np.ndarray:
        """Return (frames, neighbours): the values within that time on either side of a frame."""
        reach = self._count_frames(reach_seconds)
        return sliding_window_view(np.pad(values, reach, "edge"), 2 * reach + 1)

    def _count_frames(self, seconds: float) -> int:
        """Return the whole number of frames that is nearest to a duration."""
        return round(seconds * self._frames_per_second)


def find_runs(flags: np.ndarray) -> list[list[int]]:
    """Return [start, end] for each run of true values: [F, T, T, F, T] gives [[1, 3], [4, 5]]."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges.reshape(-1, 2).tolist()


def _measure_periodicity(samples: np.ndarray, frame_starts: np.ndarray) -> np.ndarray:
    """Return the highest normalised autocorrelation at the lag of any pitch, for some frames.

    `frame_starts` holds the index of each frame's first sample.
    """
    padding = (_PITCH_WINDOW_LEAD * _PITCH_DECIMATION, _PITCH_WINDOW * _PITCH_DECIMATION)
    padded = np.pad(samples, padding)
    groups = padded[: len(padded) - len(padded) % _PITCH_DECIMATION].reshape(-1, _PITCH_DECIMATION)
    decimated = np.einsum("ij->i", groups)  # The sum of each group, faster than `groups.sum(1)`.
    windows = sliding_window_view(decimated, _PITCH_WINDOW)[frame_starts // _PITCH_DECIMATION]

    lags = np.arange(_MAX_PITCH_LAG + 1)
    fft_size = _PITCH_WINDOW + len(lags)  # With this padding, no lag wraps around the window.
    power_spectra = np.abs(np.fft.rfft(windows, fft_size)) ** 2
    autocorrelations = np.fft.irfft(power_spectra)[:, : len(lags)]
    unbiased = autocorrelations / (1 - lags / _PITCH_WINDOW)  # A longer lag has fewer products.
    return unbiased[:, _MIN_PITCH_LAG:].max(1) / (unbiased[:, 0] + _MIN_POWER)


@compiled()
def _find_cheapest_path(costs: np.ndarray, switch_cost: float) -> np.ndarray:
    """Return a candidate for each frame, by the Viterbi algorithm.

    `costs` is (frames, candidates). Each change of candidate adds `switch_cost` to a path.
    """
    totals = costs.copy()  # The cost of the cheapest path that ends in each frame and candidate.
    for frame in range(1, len(costs)):
        previous_totals = totals[frame - 1]
        totals[frame] += np.minimum(previous_totals, previous_totals.min() + switch_cost)

    path = np.full(len(costs), totals[-1].argmin())
    for frame in range(len(costs) - 2, -1, -1):
        next_candidate = path[frame + 1]
        stays = totals[frame, next_candidate] <= totals[frame].min() + switch_cost
        path[frame] = next_candidate if stays else totals[frame].argmin()
    return path


@compiled(vectorise=True)
def _compute_frame_power(samples: np.ndarray, hop: int) -> np.ndarray:
    """Return the variance of each frame. An incomplete last frame is moved back to be whole."""
    power = np.empty(math.ceil(len(samples) / hop))
    last_start = max(len(samples) - hop, 0)
    for frame in range(len(power)):
        start = min(frame * hop, last_start)
        frame_samples = samples[start : start + hop]
        total = 0.0
        for index in range(len(frame_samples)):
            total += frame_samples[index]
        mean = total / len(frame_samples)
        squared_deviations = 0.0
        for index in range(len(frame_samples)):
            squared_deviations += (frame_samples[index] - mean) ** 2
        power[frame] = squared_deviations / len(frame_samples)
    return power
