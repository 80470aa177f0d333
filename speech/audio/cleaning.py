"""Taking an offset, clicks and hum out of a recording. Clean speech is left exactly as it is."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE

_CLICK_BLOCK, _CLICK_RATIO = 80, 3.0
_HUM_BLOCK, _THINNING, _HARMONICS = 800, 4, np.arange(1, 25)
_MAINS_HZ = np.add.outer([50, 60], np.arange(-0.25, 0.25, 0.002)).ravel()
_HUM_OF_PAUSES, _HUM_OF_SPEECH, _FUNDAMENTAL_OF_HUM = 0.5, 3e-4, 0.02  # least shares of power


def remove_dc_offset(samples: np.ndarray) -> np.ndarray:
    offset = samples.mean()
    return samples - offset if abs(offset) > 0.05 * samples.std() else samples


def remove_clicks(samples: np.ndarray) -> np.ndarray:
    """Silence what lasts a few milliseconds, and is much louder than all that lasts longer."""
    blocks = samples[: len(samples) // _CLICK_BLOCK * _CLICK_BLOCK].reshape(-1, _CLICK_BLOCK)
    if len(blocks) < 100:
        return samples
    swings = np.ptp(blocks, axis=1)
    near = sliding_window_view(np.pad(swings, 8), 17)[:, np.r_[:7, 11:17]].max(1)
    clicks = np.flatnonzero(swings > _CLICK_RATIO * np.minimum(swings, near).max())
    samples = samples.copy() if len(clicks) else samples
    for block in clicks.tolist():
        part = samples[max(block - 1, 0) * _CLICK_BLOCK : (block + 3) * _CLICK_BLOCK]
        middle = np.median(part)
        part[np.abs(part - middle) > near[block]] = middle
    return samples


def remove_hum(samples: np.ndarray) -> np.ndarray:
    """Subtract the mains' harmonics, which are measured where the speech is softest."""
    blocks = samples[: len(samples) // _HUM_BLOCK * _HUM_BLOCK].reshape(-1, _HUM_BLOCK)
    power = blocks.var(1, dtype=np.float64)
    if (
        len(blocks) < 20
        or np.percentile(power, 2) < _HUM_OF_SPEECH * power.mean()
        or not power.any()
    ):
        return samples
    weights = (power > _HUM_OF_SPEECH * power.mean()) / (power + 1e-30) ** 2
    weights /= weights.sum() * _HUM_BLOCK
    weighted = ((blocks - blocks.mean(1, keepdims=True)) * weights[:, None]).ravel()
    thinned = weighted.reshape(-1, _THINNING).sum(1)
    size = 8 << len(thinned).bit_length()
    spectrum = np.abs(np.fft.rfft(thinned, size))
    bins = np.outer(_MAINS_HZ, _HARMONICS) * size * _THINNING / SAMPLE_RATE
    harmonics = 2 * np.square(spectrum[bins.round().astype(int)])
    found, in_pauses = harmonics.sum(1), _HUM_BLOCK * (weights * power).sum()
    # A steady voice at 100 or 120 Hz has the even harmonics too, but no fundamental.
    has_fundamental = harmonics[found.argmax(), 0] > _FUNDAMENTAL_OF_HUM * found.max()
    if found.max() < _HUM_OF_PAUSES * in_pauses or not has_fundamental:
        return samples
    turn = np.exp(2j * np.pi * _MAINS_HZ[found.argmax()] / SAMPLE_RATE * np.arange(len(samples)))
    tone, hum = turn.copy(), np.zeros(len(samples))
    for _ in _HARMONICS:
        hum += 2 * ((weighted * tone[: len(weighted)].conj()).sum() * tone).real
        tone *= turn
    return samples - hum.astype(np.float32)
