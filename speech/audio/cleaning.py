"""Remove a DC offset, clicks and mains hum from 16 kHz audio, before a model scores it.

Each function first tests whether its fault is present. If it is not, the function returns the very
array that it was given, so clean speech stays exactly as it is. No function changes its argument.
`--no-cleaning` skips all three.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE

# The mean of the samples is a DC offset if it exceeds this share of their standard deviation.
_MAX_CLEAN_OFFSET_SHARE = 0.05

# Clicks are searched in blocks of 5 ms. A block's swing is its highest sample minus its lowest.
_CLICK_BLOCK_SAMPLES = 80
_MIN_CLICK_BLOCKS = 100  # Half a second. Shorter audio is left as it is.
# A click may spread over this many blocks before and after the block in which it is found.
_CLICK_BLOCKS_BEFORE = 1
_CLICK_BLOCKS_AFTER = 2
# A block's surroundings are the blocks beyond those, up to this many (40 ms) away from it.
_SURROUNDING_BLOCKS = 8
# A click has more than this many times the swing of the loudest longer sound in the audio.
_CLICK_SWING_RATIO = 3.0

# Hum is measured in blocks of 50 ms.
_HUM_BLOCK_SAMPLES = 800
_MIN_HUM_BLOCKS = 20  # One second. Shorter audio is left as it is.
# The frequencies that are tried. The mains run near 50 or 60 Hz, but not exactly at them.
_MAINS_DEVIATIONS_HZ = np.arange(-0.25, 0.25, 0.002)
_MAINS_CANDIDATES_HZ = np.concatenate([50 + _MAINS_DEVIATIONS_HZ, 60 + _MAINS_DEVIATIONS_HZ])
_HARMONIC_COUNT = 24  # The multiples of the mains frequency from 1 to this are removed.
# The search for that frequency runs at a quarter of the sample rate, which holds all the harmonics.
_HUM_DECIMATION = 4
# Zeros make its FFT at least this many times as long as the signal, so a bin lies near every peak.
_FFT_PADDING_FACTOR = 8
# Hum never stops, so it is no louder than the quietest blocks. This percentile stands for those.
_QUIETEST_PERCENTILE = 2
# Hum with less than this share of the audio's mean power (-35 dB) is left in.
_MIN_HUM_SHARE_OF_AUDIO = 3e-4
# The harmonics must explain this share of the power in the pauses, or the sound there is not hum.
_MIN_HUM_SHARE_OF_PAUSES = 0.5
# The fundamental must have more than this share of the power of all harmonics. A steady voice at
# 100 or 120 Hz has the even harmonics of the mains too, but not their fundamental.
_MIN_FUNDAMENTAL_SHARE = 0.02
_MIN_POWER = 1e-30  # Prevents a division by zero in a block of digital silence.


def remove_dc_offset(samples: np.ndarray) -> np.ndarray:
    """Return `samples` without their mean, unless that mean is negligible."""
    offset = samples.mean()
    if abs(offset) > _MAX_CLEAN_OFFSET_SHARE * samples.std():
        return samples - offset
    return samples


def remove_clicks(samples: np.ndarray) -> np.ndarray:
    """Return `samples` without sounds of a few milliseconds that are far louder than the rest."""
    blocks = _split_into_blocks(samples, _CLICK_BLOCK_SAMPLES)
    if len(blocks) < _MIN_CLICK_BLOCKS:
        return samples
    swings = np.ptp(blocks, axis=1)
    surrounding_swings = _measure_surrounding_swings(swings)
    # A sound that lasts longer than a click is loud both in a block and in its surroundings.
    loudest_lasting_swing = np.minimum(swings, surrounding_swings).max()
    click_blocks = np.flatnonzero(swings > _CLICK_SWING_RATIO * loudest_lasting_swing)
    if len(click_blocks) == 0:
        return samples

    cleaned = samples.copy()
    for block in click_blocks.tolist():
        start = max(block - _CLICK_BLOCKS_BEFORE, 0) * _CLICK_BLOCK_SAMPLES
        end = (block + 1 + _CLICK_BLOCKS_AFTER) * _CLICK_BLOCK_SAMPLES
        click = cleaned[start:end]
        median = np.median(click)
        is_outlier = np.abs(click - median) > surrounding_swings[block]
        click[is_outlier] = median
    return cleaned


def _measure_surrounding_swings(swings: np.ndarray) -> np.ndarray:
    """Return, for each block, the largest swing near it that a click in it would not explain."""
    offsets = np.arange(-_SURROUNDING_BLOCKS, _SURROUNDING_BLOCKS + 1)
    is_outside_click = (offsets < -_CLICK_BLOCKS_BEFORE) | (offsets > _CLICK_BLOCKS_AFTER)
    nearby_swings = sliding_window_view(np.pad(swings, _SURROUNDING_BLOCKS), len(offsets))
    return nearby_swings[:, is_outside_click].max(1)


class _Pauses(NamedTuple):
    """The audio, weighted so that its quietest blocks count most. There, speech hides no hum."""

    # Each sample times its weight. The weights sum to 1, so a Fourier coefficient of these samples
    # is half the amplitude of a steady tone.
    weighted_samples: np.ndarray
    power: float  # The mean power of the audio under the same weights.


def remove_hum(samples: np.ndarray) -> np.ndarray:
    """Return `samples` without a steady hum at 50 or 60 Hz and its harmonics.

    The amplitude and the phase of each harmonic are measured in the pauses, and that tone is
    subtracted everywhere. Unlike a notch filter, this keeps the speech at the same frequency.
    """
    blocks = _split_into_blocks(samples, _HUM_BLOCK_SAMPLES)
    if len(blocks) < _MIN_HUM_BLOCKS:
        return samples
    block_power = blocks.var(1, dtype=np.float64)
    min_hum_power = _MIN_HUM_SHARE_OF_AUDIO * block_power.mean()
    max_hum_power = np.percentile(block_power, _QUIETEST_PERCENTILE)
    is_digital_silence = not block_power.any()
    if is_digital_silence or max_hum_power < min_hum_power:
        return samples

    pauses = _weight_pauses(blocks, block_power, min_hum_power)
    mains_hz = _find_mains_frequency(pauses)
    if mains_hz is None:
        return samples
    return samples - _synthesise_hum(pauses, mains_hz, len(samples))


def _weight_pauses(blocks: np.ndarray, block_power: np.ndarray, min_hum_power: float) -> _Pauses:
    """Weight each block by 1 / power². A block that is too quiet to hold the hum gets no weight."""
    weights = np.where(block_power > min_hum_power, 1 / (block_power + _MIN_POWER) ** 2, 0)
    weights /= weights.sum() * _HUM_BLOCK_SAMPLES
    centred_blocks = blocks - blocks.mean(1, keepdims=True)
    return _Pauses(
        weighted_samples=(centred_blocks * weights[:, None]).ravel(),
        power=_HUM_BLOCK_SAMPLES * (weights * block_power).sum(),
    )


def _find_mains_frequency(pauses: _Pauses) -> float | None:
    """Return the frequency in Hz whose harmonics are strongest, or None if they are not hum."""
    decimated = pauses.weighted_samples.reshape(-1, _HUM_DECIMATION).sum(1)
    next_power_of_two = 2 ** len(decimated).bit_length()
    fft_size = _FFT_PADDING_FACTOR * next_power_of_two
    spectrum = np.abs(np.fft.rfft(decimated, fft_size))

    multiples = np.arange(1, _HARMONIC_COUNT + 1)
    harmonics_hz = np.outer(_MAINS_CANDIDATES_HZ, multiples)  # (candidates, harmonics)
    bins = (harmonics_hz * fft_size * _HUM_DECIMATION / SAMPLE_RATE).round().astype(int)
    amplitudes = 2 * spectrum[bins]
    harmonic_power = np.square(amplitudes) / 2  # The mean power of a sine.
    best_candidate = harmonic_power.sum(1).argmax()
    hum_power = harmonic_power[best_candidate].sum()
    fundamental_power = harmonic_power[best_candidate, 0]

    explains_pauses = hum_power >= _MIN_HUM_SHARE_OF_PAUSES * pauses.power
    has_fundamental = fundamental_power > _MIN_FUNDAMENTAL_SHARE * hum_power
    if explains_pauses and has_fundamental:
        return _MAINS_CANDIDATES_HZ[best_candidate]
    return None


def _synthesise_hum(pauses: _Pauses, mains_hz: float, sample_count: int) -> np.ndarray:
    """Return the sum of the harmonics, each with its amplitude and phase in `pauses`."""
    fundamental = np.exp(2j * np.pi * mains_hz / SAMPLE_RATE * np.arange(sample_count))
    measured_count = len(pauses.weighted_samples)  # It excludes an incomplete last block.
    harmonic = fundamental.copy()
    hum = np.zeros(sample_count)
    for _ in range(_HARMONIC_COUNT):
        coefficient = (pauses.weighted_samples * harmonic[:measured_count].conj()).sum()
        hum += 2 * (coefficient * harmonic).real  # The coefficient has half the amplitude.
        harmonic *= fundamental  # This gives the next harmonic faster than `np.exp` does.
    return hum.astype(np.float32)


def _split_into_blocks(samples: np.ndarray, block_samples: int) -> np.ndarray:
    """Return a (blocks, block_samples) view of `samples`, without an incomplete last block."""
    block_count = len(samples) // block_samples
    return samples[: block_count * block_samples].reshape(block_count, block_samples)
