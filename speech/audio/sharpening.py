"""Moving boundaries to where the spectrum changes fastest, which is where people put them."""

import numpy as np

_FLOOR = -4.0  # Under the mean of speech, in nepers. No change counts below it.
_OFFSETS, _SPREAD, _SHARPNESS = np.arange(-3, 4), 2.75, 5  # The first two are in frames.


def sharpened(starts: np.ndarray, is_silence: np.ndarray, log_mel: np.ndarray) -> np.ndarray:
    """Each phone's first frame, with a fraction. None passes the middle of its neighbours."""
    floored = np.pad(np.logaddexp(log_mel, _FLOOR), ((2, 1), (0, 0)), "edge")
    pairs = floored[:-1] + floored[1:]
    change = np.linalg.norm(pairs[2:] - pairs[:-2], axis=1) + 1e-6  # at the start of each frame
    middles = (starts + np.append(starts[1:], len(log_mel)))[:, None] / 2
    near = starts[1:, None] + _OFFSETS
    weights = change.take(near, mode="clip") * np.exp(-0.5 * (_OFFSETS / _SPREAD) ** 2)
    weights = weights**_SHARPNESS * ((middles[:-1] <= near) & (near <= middles[1:]))
    moved = np.append(0, np.average(near, axis=1, weights=weights) if len(near) else [])
    return np.where(is_silence, starts, moved)  # Speech fades, and its last change comes too soon.
