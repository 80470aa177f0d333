"""Taking out what lies under the voice: an offset, low-frequency noise and mains hum."""

import functools

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.jit import compiled

OFFSET_SAMPLES = 1600  # Their mean is taken out first, or the start would be a step.
RESPONSE_SAMPLES = 3200  # The filter is recursive, but its response has died away by then.
_NULLS_HZ = (0.0, 50.0, 60.0)

State = tuple[float, float]


def apply_high_pass(samples: np.ndarray, cutoff: float) -> np.ndarray:
    """A Butterworth high-pass of order 6 on 16 kHz samples, with nulls at both mains frequencies.

    SciPy's sosfilt does the same, but importing it would add half a second to every command.
    """
    return _filter(np.ascontiguousarray(samples, np.float32), sections(cutoff))


def impulse_response(cutoff: float) -> np.ndarray:
    impulse = np.arange(OFFSET_SAMPLES + RESPONSE_SAMPLES) == OFFSET_SAMPLES
    return apply_high_pass(impulse, cutoff)[OFFSET_SAMPLES:]


@functools.cache
def sections(cutoff: float) -> np.ndarray:
    """Each row is b0, b1, b2, 1, a1, a2."""
    analogue = np.tan(np.pi * cutoff / SAMPLE_RATE) * np.exp(1j * np.pi * np.array([11, 9, 7]) / 12)
    rows = []
    for pole, null in zip((1 + analogue) / (1 - analogue), _NULLS_HZ, strict=True):
        above = np.array([1, -2 * np.cos(2 * np.pi * null / SAMPLE_RATE), 1])
        below = np.array([1, -2 * pole.real, abs(pole) ** 2])
        rows.append([*above * np.polyval(below, -1) / np.polyval(above, -1), *below])
    return np.array(rows)


@compiled()
def _filter(samples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The three sections' states are tuples, which stay in registers."""
    filtered = np.empty_like(samples)
    first = second = third = (0.0, 0.0)
    offset = samples[:OFFSET_SAMPLES].mean() if len(samples) else 0.0
    for index in range(len(samples)):
        value = samples[index] - offset + 1e-20  # Denormal numbers are slow.
        value, first = _section(rows, 0, value, first)
        value, second = _section(rows, 1, value, second)
        filtered[index], third = _section(rows, 2, value, third)
    return filtered


@compiled()
def _section(rows: np.ndarray, row: int, value: float, state: State) -> tuple[float, State]:
    result = rows[row, 0] * value + state[0]
    return result, (
        rows[row, 1] * value + state[1] - rows[row, 4] * result,
        rows[row, 2] * value - rows[row, 5] * result,
    )


EVENT_SAMPLES = 8000  # The longest loud event that is discounted: half a second.


_HIGH_BAND_HZ, _MISSING_BAND_DB = (5000, 7500), -48.0


def is_wideband(samples: np.ndarray) -> bool | None:
    """Whether it has the frequencies that a telephone takes away. None if it is too short."""
    size = 512
    if len(samples) < 30 * size:
        return None
    frames = samples[: len(samples) // size * size].reshape(-1, size) * np.blackman(size)
    power = np.abs(np.fft.rfft(frames)) ** 2
    high = slice(*(hz * size // SAMPLE_RATE for hz in _HIGH_BAND_HZ))
    upper, whole = (np.percentile(band.sum(1), 97) for band in (power[:, high], power[:, 4:]))
    return bool(upper > whole * 10 ** (_MISSING_BAND_DB / 10))
