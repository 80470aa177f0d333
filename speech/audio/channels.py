"""Making one channel of several."""

import itertools

import numpy as np

_FRAME = 1024
_DOMINATES, _AUDIBLE = 10.0, 0.01  # ratios of power


def mixing_weights(samples: np.ndarray) -> np.ndarray:
    """For the mean of (samples, channels), with any that is wired the wrong way round turned."""
    centred = samples - samples.mean(0, dtype=np.float64)
    products = np.einsum("tc,td->cd", centred, centred)
    energies, loudest = products.diagonal(), products.diagonal().argmax()
    inverted = products[loudest] < -0.3 * np.sqrt(energies * energies[loudest])
    return np.where(inverted, -1, 1).astype(np.float32) / np.float32(len(energies))


def holds_two_talkers(samples: np.ndarray) -> bool:
    """Whether each of two channels has times at which it is much the louder."""
    if not (frames := len(samples) // _FRAME):
        return False
    power = samples[: frames * _FRAME].reshape(frames, _FRAME, -1).var(1).T
    peaks, floors = np.percentile(power, [95, 10], axis=1)
    speaks = (peaks > 1e-3 * peaks.max()) & (peaks > _DOMINATES * floors)
    relative = power[speaks] / peaks[speaks, None]

    def leads(one: np.ndarray, other: np.ndarray) -> bool:
        return bool(np.mean((one > _DOMINATES * other) & (one > _AUDIBLE)) > 0.05)

    return any(leads(a, b) and leads(b, a) for a, b in itertools.combinations(relative, 2))
