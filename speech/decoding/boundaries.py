"""Moving boundaries to where the spectrum changes fastest, which is where people put them."""

import numpy as np
from numpy import ndarray
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE

_FLOOR = -4.0  # Under the mean of speech, in nepers. No change counts below it.
_OFFSETS, _SPREAD, _SHARPNESS = np.arange(-3, 4), 2.75, 5  # The first two are in frames.
_WINDOW, _FFT_SIZE = np.hanning(400).astype(np.float32), 512
_BANDS = np.unique(((np.geomspace(800, 8400, 32) - 700) * _FFT_SIZE / SAMPLE_RATE).astype(int))


def compute_log_bands(samples: ndarray, centres: ndarray, weights: ndarray) -> ndarray:
    """Much like log-mels, without torch. The mean by `weights` is taken out."""
    padded = np.pad(samples, (len(_WINDOW) // 2, len(_WINDOW)))
    frames = sliding_window_view(padded, len(_WINDOW))[centres.astype(int).clip(max=len(samples))]
    power = np.square(np.abs(np.fft.rfft(frames * _WINDOW, _FFT_SIZE)))
    bands = np.log(np.add.reduceat(power, _BANDS, axis=1) + 1e-20)
    return bands - np.average(bands, axis=0, weights=weights + 1e-9)


def measure_spectral_change(log_mel: ndarray) -> ndarray:
    """At the start of each frame: between the two before it, and it and the next."""
    floored = np.pad(np.logaddexp(log_mel, _FLOOR), ((2, 1), (0, 0)), "edge")
    pairs = floored[:-1] + floored[1:]
    return np.linalg.norm(pairs[2:] - pairs[:-2], axis=1) + 1e-6


def sharpen_boundaries(starts: ndarray, is_silence: ndarray, change: ndarray) -> ndarray:
    """Each phone's first frame, with a fraction. None passes the middle of its neighbours."""
    middles = (starts + np.append(starts[1:], len(change)))[:, None] / 2
    near = starts[1:, None] + _OFFSETS
    weights = change.take(near, mode="clip") * np.exp(-0.5 * (_OFFSETS / _SPREAD) ** 2)
    weights = weights**_SHARPNESS * ((middles[:-1] <= near) & (near <= middles[1:]))
    moved = np.append(0, np.average(near, axis=1, weights=weights) if len(near) else [])
    return np.where(is_silence, starts, moved)  # Speech fades, and its last change comes too soon.


def refine_starts(posteriors: ndarray, phones: ndarray, starts: ndarray) -> ndarray:
    """Move each boundary by up to half a frame, by how the two frames beside it are shared."""
    before, after, frame = phones[:-1], phones[1:], starts[1:]

    def share_of_before(at: ndarray) -> ndarray:
        one, other = posteriors[at, before] + 1e-12, posteriors[at, after] + 1e-12
        return one / (one + other)

    shift = share_of_before(frame - 1) + share_of_before(frame) - 1
    return np.concatenate([starts[:1], frame + shift.clip(-0.45, 0.45)])
