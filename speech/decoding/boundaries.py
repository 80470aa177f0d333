"""Place the boundaries between phones more precisely than a search can.

A search gives each phone a whole number of frames. Two methods then move the boundaries, and both
return start frames that have a fractional part:

- `refine_starts` interpolates between the posteriors of the two frames beside a boundary.
- `sharpen_boundaries` moves a boundary towards the fastest change of the spectrum, which is where
  people who label speech put it. `measure_spectral_change` finds that change in log-mel features,
  and `compute_log_bands` computes such features where torch is not available.

`to_boundary_times` gives the final boundaries in seconds.
"""

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE

# Under half a frame, so that a phone of one frame keeps a length if both of its ends move in.
_MAX_REFINEMENT_FRAMES = 0.45

# Sharpening takes a weighted mean of the positions at these distances from a boundary, in frames.
_CANDIDATE_OFFSETS = np.arange(-3, 4)
_OFFSET_DEVIATION_FRAMES = 2.75  # Of the Gaussian that favours the nearer positions.
_SHARPENING_EXPONENT = 5  # This power of the weights brings the mean close to the best position.

# A log energy relative to the mean of speech. Changes far below this level do not count.
_LOG_ENERGY_FLOOR = -4.0

# These keep a divisor, a weight or the argument of a logarithm above zero.
_POSTERIOR_FLOOR = 1e-12
_SPECTRAL_CHANGE_FLOOR = 1e-6
_BAND_POWER_FLOOR = 1e-20
_FRAME_WEIGHT_FLOOR = 1e-9

_WINDOW = np.hanning(400).astype(np.float32)  # 25 ms
_FFT_SIZE = 512
# The mel scale is the logarithm of (frequency + 700 Hz), so these are equally spaced in mels.
_MEL_BREAK_HZ = 700
_BAND_STARTS_HZ = np.geomspace(100 + _MEL_BREAK_HZ, 7700 + _MEL_BREAK_HZ, 32) - _MEL_BREAK_HZ
_BAND_START_BINS = np.unique((_BAND_STARTS_HZ * _FFT_SIZE / SAMPLE_RATE).astype(int))


def refine_starts(posteriors: ndarray, phones: ndarray, start_frames: ndarray) -> ndarray:
    """Return the phones' start frames, each moved by less than half a frame.

    The two frames beside a boundary are divided between its two phones in the ratio of their
    posteriors. If the earlier phone has all of the frame before and 0.3 of the frame after, the
    boundary moves 0.3 frames later. `posteriors` is (frames, phones of the inventory).
    """
    boundaries = start_frames[1:]

    def compute_earlier_share(frames: ndarray) -> ndarray:
        earlier_posteriors = posteriors[frames, phones[:-1]] + _POSTERIOR_FLOOR
        later_posteriors = posteriors[frames, phones[1:]] + _POSTERIOR_FLOOR
        return earlier_posteriors / (earlier_posteriors + later_posteriors)

    # The search gave the earlier phone exactly one of the two frames.
    shifts = compute_earlier_share(boundaries - 1) + compute_earlier_share(boundaries) - 1
    shifts = shifts.clip(-_MAX_REFINEMENT_FRAMES, _MAX_REFINEMENT_FRAMES)
    return np.concatenate([start_frames[:1], boundaries + shifts])


def sharpen_boundaries(
    start_frames: ndarray, is_silence: ndarray, spectral_change: ndarray
) -> ndarray:
    """Return the phones' start frames, each moved towards the largest spectral change near it.

    `start_frames` and `is_silence` are (phones,), and `spectral_change` is (frames,). No boundary
    passes the middle of either of its phones, so the order is kept. The start of a silence does not
    move, because speech fades out and its last large change comes before its end.
    """
    sharpened_starts = start_frames.astype(float)
    if len(start_frames) == 1:
        return sharpened_starts

    candidates = start_frames[1:, None] + _CANDIDATE_OFFSETS  # (boundaries, offsets)
    nearness = np.exp(-0.5 * (_CANDIDATE_OFFSETS / _OFFSET_DEVIATION_FRAMES) ** 2)
    weights = (spectral_change.take(candidates, mode="clip") * nearness) ** _SHARPENING_EXPONENT

    end_frames = np.append(start_frames[1:], len(spectral_change))
    middles = (start_frames + end_frames)[:, None] / 2
    passes_a_middle = (candidates < middles[:-1]) | (candidates > middles[1:])
    weights[passes_a_middle] = 0

    sharpened_starts[1:] = np.average(candidates, axis=1, weights=weights)
    return np.where(is_silence, start_frames, sharpened_starts)


def measure_spectral_change(log_mel: ndarray) -> ndarray:
    """Return how fast the spectrum changes at the start of each frame, as (frames,).

    That is the Euclidean distance between the sum of the two frames before and the sum of the two
    after. `log_mel` is (frames, bands), with the mean of speech subtracted. The result is never
    zero, so that it can serve as a weight.
    """
    floored = np.logaddexp(log_mel, _LOG_ENERGY_FLOOR)  # A smooth maximum.
    padded = np.pad(floored, ((2, 1), (0, 0)), "edge")
    pair_sums = padded[:-1] + padded[1:]
    return np.linalg.norm(pair_sums[2:] - pair_sums[:-2], axis=1) + _SPECTRAL_CHANGE_FLOOR


def compute_log_bands(samples: ndarray, frame_centres: ndarray, frame_weights: ndarray) -> ndarray:
    """Return log energies in rectangular mel-spaced bands, as (frames, bands).

    `frame_centres` are positions in `samples`. Each band's mean over the frames is subtracted. That
    mean is weighted by `frame_weights`, which should be high for speech and low for silence.
    """
    padded = np.pad(samples, (len(_WINDOW) // 2, len(_WINDOW)))
    window_starts = frame_centres.astype(int).clip(max=len(samples))  # Positions in `padded`.
    frames = sliding_window_view(padded, len(_WINDOW))[window_starts]
    power = np.square(np.abs(np.fft.rfft(frames * _WINDOW, _FFT_SIZE)))
    log_bands = np.log(np.add.reduceat(power, _BAND_START_BINS, axis=1) + _BAND_POWER_FLOOR)
    return log_bands - np.average(log_bands, axis=0, weights=frame_weights + _FRAME_WEIGHT_FLOOR)


def to_boundary_times(start_samples: ndarray, duration: float) -> list[float]:
    """Convert the starts of n phones, in samples, to their n + 1 boundaries in seconds.

    The first boundary is 0 and the last is `duration`. A start near the end of the recording is
    moved back if necessary, so that its phone and each later one keep at least one sample.
    """
    phones_remaining = np.arange(len(start_samples), 0, -1)
    latest_starts = int(duration * SAMPLE_RATE) - phones_remaining
    start_times = np.minimum(start_samples.round(), latest_starts) / SAMPLE_RATE
    return [0.0, *start_times[1:].tolist(), duration]
