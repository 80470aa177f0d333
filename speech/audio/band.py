"""Whether speech has its high frequencies, which a telephone line takes away."""

import numpy as np

from speech.audio import SAMPLE_RATE

_FRAME, _HIGH_HZ = 512, (5000, 7500)
_MISSING_DB = -48.0  # The loudest moments up there, against the loudest of all.
_ENOUGH_FRAMES = 30


def is_wideband(samples: np.ndarray) -> bool | None:
    """None for 16 kHz samples that are too few to tell by."""
    if (count := len(samples) // _FRAME) < _ENOUGH_FRAMES:
        return None
    frames = samples[: count * _FRAME].reshape(count, _FRAME) * np.blackman(_FRAME)
    power, (low, high) = (
        np.abs(np.fft.rfft(frames)) ** 2,
        (hz * _FRAME // SAMPLE_RATE for hz in _HIGH_HZ),
    )
    upper, whole = (np.percentile(band.sum(1), 97) for band in (power[:, low:high], power[:, 4:]))
    return bool(upper > whole * 10 ** (_MISSING_DB / 10))
