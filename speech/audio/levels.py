"""The speech level of a signal, and the high-pass filter that is applied before it is measured.

The features and voice activity detection (VAD) share both:

    measure_speech_level_db     The typical level of the speech frames, for arrays and tensors
    apply_high_pass             Removes a DC offset, low-frequency noise and mains hum
    apply_high_pass_to_tensor   The same filter in torch, where it has a gradient

At the end, `is_wideband` tells telephone speech from wideband speech by its high frequencies.

This module must not import torch, so it uses only a tensor's own methods. `speech export` traces
the functions that take tensors. They write `x.shape[0]`, as `len(x)` would fix the traced length.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.jit import compiled

Tensor = Any  # A torch.Tensor.

# The speech level

# A quieter frame, such as one of digital silence, counts as having this level.
MIN_FRAME_DB = -200
# The background level is the level that this percentage of the frames exceeds.
_PERCENT_ABOVE_BACKGROUND = 90
# The background level is at most this far below the loudest frame. Digital silence would be lower.
_MAX_BACKGROUND_DEPTH_DB = 80
# A frame is active, with speech or another sound, if it is more than this far above the background.
_ACTIVE_MARGIN_DB = 15
# A loud event of up to this length, which is half a second, does not set the speech level.
_MAX_EVENT_SAMPLES = 8000
# At most one in this many active frames is treated as part of a loud event. Otherwise an utterance
# of one short word could be taken for such an event.
_ACTIVE_FRAMES_PER_EVENT_FRAME = 3


def measure_speech_level_db(frame_db: np.ndarray | Tensor, hop_samples: int) -> Any:
    """Return the speech level of an utterance in dB, given the (frames,) levels of its frames.

    The speech level is a mean in dB, in which each frame is weighted by its amplitude. Silence of
    any length therefore has almost no effect on it. The result is a float for an array, and a
    scalar tensor with a gradient for a tensor.
    """
    frame_db = _limit_loudest_frames(frame_db.clip(min=MIN_FRAME_DB), hop_samples)
    log_amplitudes = frame_db * (math.log(10) / 20)
    amplitude_weights = _softmax(log_amplitudes)  # Each amplitude divided by the sum of them all.
    return frame_db @ amplitude_weights


def _limit_loudest_frames(frame_db: np.ndarray | Tensor, hop_samples: int) -> np.ndarray | Tensor:
    """Return the (frames,) levels in dB, with the highest few lowered to the highest of the rest.

    This keeps a loud event, such as a cough, from setting the speech level.
    """
    loudest_first_db = frame_db[(-frame_db).argsort()]
    background_rank = frame_db.shape[0] * _PERCENT_ABOVE_BACKGROUND // 100
    lowest_background_db = loudest_first_db[0] - _MAX_BACKGROUND_DEPTH_DB
    background_db = loudest_first_db[background_rank].clip(min=lowest_background_db)

    # The count has the shape (1,). torch cannot trace an index that is a scalar tensor.
    active_count = (frame_db > background_db + _ACTIVE_MARGIN_DB).sum().reshape(1)
    max_event_frames = _MAX_EVENT_SAMPLES // hop_samples
    event_frames = (active_count // _ACTIVE_FRAMES_PER_EVENT_FRAME).clip(max=max_event_frames)
    return frame_db.clip(max=loudest_first_db[event_frames])


def _softmax(values: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """Return the softmax of a vector. A tensor has a method for it, and an array has none."""
    if isinstance(values, np.ndarray):
        exponentials = np.exp(values)
        return exponentials / exponentials.sum()
    return values.softmax(0)


# The high-pass filter

# The filter is a chain of three second-order sections. Each removes one frequency completely: the
# DC offset, or one of the two frequencies of the mains.
_NULLS_HZ = (0.0, 50.0, 60.0)
_FILTER_ORDER = 2 * len(_NULLS_HZ)
# The DC offset is estimated from this many first samples (0.1 s), and subtracted before filtering.
# The filter would otherwise respond to it as to a sudden step at the start.
_DC_SAMPLES = 1600
# This is added to each sample. In digital silence, the filter's state would otherwise decay to
# denormal numbers, with which a CPU is slow.
_DENORMAL_GUARD = 1e-20
# `apply_high_pass_to_tensor` works on blocks of this many samples.
_BLOCK_SAMPLES = 128
# The impulse response has died away after this many blocks, which is 0.2 s.
_RESPONSE_BLOCKS = 25

_SectionState = tuple[float, float]


def apply_high_pass(samples: np.ndarray, cutoff_hz: float) -> np.ndarray:
    """Return 16 kHz `samples` as float32, without the frequencies below `cutoff_hz`.

    SciPy's `sosfilt` does the same, but importing it would add half a second to every command.
    """
    return _run_sections(np.ascontiguousarray(samples, np.float32), design_high_pass(cutoff_hz))


def apply_high_pass_to_tensor(samples: Tensor, cutoff_hz: float) -> Tensor:
    """Return what `apply_high_pass` does, for a (samples,) tensor on any device.

    A loop over the samples would be too slow in torch. This function convolves them with the
    impulse response of `apply_high_pass` instead, in three matrix products over blocks of samples.
    """
    matrices = _build_block_matrices(cutoff_hz)
    sample_count = samples.shape[0]
    block_count = sample_count // _BLOCK_SAMPLES + 1

    # Zeros fill the last block, and give the first block as many blocks before it as any other has.
    padded = samples.new_zeros((_RESPONSE_BLOCKS + block_count) * _BLOCK_SAMPLES)
    start = _RESPONSE_BLOCKS * _BLOCK_SAMPLES
    padded[start : start + sample_count] = samples - samples[:_DC_SAMPLES].mean()
    blocks = padded.reshape(-1, _BLOCK_SAMPLES)

    from_same_block = blocks[_RESPONSE_BLOCKS:] @ samples.new_tensor(matrices.within_block)
    states = blocks[:-1] @ samples.new_tensor(matrices.block_to_state)
    # Row i holds the states of the `_RESPONSE_BLOCKS` blocks before block i, the oldest first.
    past_states = states.flatten().unfold(0, _RESPONSE_BLOCKS * _FILTER_ORDER, _FILTER_ORDER)
    from_past_blocks = past_states @ samples.new_tensor(matrices.states_to_block)
    return (from_same_block + from_past_blocks).flatten()[:sample_count]


@functools.cache
def design_high_pass(cutoff_hz: float) -> np.ndarray:
    """Return the filter's second-order sections, in SciPy's format: rows of b0, b1, b2, 1, a1, a2.

    The poles are those of a Butterworth filter of order 6. The zeros are at `_NULLS_HZ`.
    """
    # An analogue Butterworth filter has its poles on a half circle, in conjugate pairs. These are
    # one of each pair. The bilinear transform turns them into the poles of a digital filter.
    radius = np.tan(np.pi * cutoff_hz / SAMPLE_RATE)
    angles = np.radians([165, 135, 105])  # The six poles are 180 / 6 degrees apart.
    analogue_poles = radius * np.exp(1j * angles)
    poles = (1 + analogue_poles) / (1 - analogue_poles)

    sections = []
    for pole, null_hz in zip(poles, _NULLS_HZ, strict=True):
        numerator = np.array([1, -2 * np.cos(2 * np.pi * null_hz / SAMPLE_RATE), 1])
        denominator = np.array([1, -2 * pole.real, abs(pole) ** 2])
        # Make the gain 1 at the Nyquist frequency, which is z = -1.
        numerator = numerator * np.polyval(denominator, -1) / np.polyval(numerator, -1)
        sections.append([*numerator, *denominator])
    return np.array(sections)


@compiled()
def _run_sections(samples: np.ndarray, sections: np.ndarray) -> np.ndarray:
    """Pass each sample through the three sections. Their states, as tuples, stay in registers."""
    filtered = np.empty_like(samples)
    first_state = second_state = third_state = (0.0, 0.0)
    dc_offset = samples[:_DC_SAMPLES].mean() if len(samples) else 0.0
    for index in range(len(samples)):
        value = samples[index] - dc_offset + _DENORMAL_GUARD
        value, first_state = _step_section(sections, 0, value, first_state)
        value, second_state = _step_section(sections, 1, value, second_state)
        value, third_state = _step_section(sections, 2, value, third_state)
        filtered[index] = value
    return filtered


@compiled()
def _step_section(
    sections: np.ndarray, row: int, value: float, state: _SectionState
) -> tuple[float, _SectionState]:
    """Return a section's output for one sample, and its next state (transposed direct form II)."""
    b0, b1, b2 = sections[row, 0], sections[row, 1], sections[row, 2]
    a1, a2 = sections[row, 4], sections[row, 5]
    output = b0 * value + state[0]
    next_state = (b1 * value + state[1] - a1 * output, b2 * value - a2 * output)
    return output, next_state


class _BlockMatrices(NamedTuple):
    """The convolution with the filter's impulse response, as matrices that multiply blocks.

    A filter of order 6 remembers only 6 numbers, its state. So a block of input reaches all later
    blocks of output through 6 numbers, which makes the matrices small. In the shapes, `block` is
    `_BLOCK_SAMPLES` and `order` is `_FILTER_ORDER`.
    """

    within_block: np.ndarray  # (block, block): what a block adds to its own output
    block_to_state: np.ndarray  # (block, order): the state that a block leaves behind
    states_to_block: np.ndarray  # (past blocks * order, block): what those states add to a block


@functools.cache
def _build_block_matrices(cutoff_hz: float) -> _BlockMatrices:
    """Measure the impulse response of `apply_high_pass`, and arrange it as matrices."""
    # The impulse follows the samples from which the filter estimates the DC offset.
    impulse = np.zeros(_DC_SAMPLES + (_RESPONSE_BLOCKS + 1) * _BLOCK_SAMPLES)
    impulse[_DC_SAMPLES] = 1
    response = apply_high_pass(impulse, cutoff_hz)[_DC_SAMPLES:].astype(np.float64)

    positions = np.arange(_BLOCK_SAMPLES)
    delays = positions - positions[:, None]  # delays[i, j] is from input i to output j of a block.
    within_block = np.where(delays >= 0, response[delays], 0)  # No input affects earlier output.
    past_block_matrices = [
        response[delays + blocks_ago * _BLOCK_SAMPLES]
        for blocks_ago in range(_RESPONSE_BLOCKS, 0, -1)
    ]

    # Side by side, those matrices have the rank `_FILTER_ORDER`. Their first singular vectors
    # therefore keep all that a block passes on.
    singular_vectors, _, _ = np.linalg.svd(np.hstack(past_block_matrices), full_matrices=False)
    block_to_state = singular_vectors[:, :_FILTER_ORDER]
    states_to_block = np.vstack([block_to_state.T @ matrix for matrix in past_block_matrices])
    return _BlockMatrices(within_block, block_to_state, states_to_block)


# The bandwidth

# Telephone speech lacks this band.
_HIGH_BAND_HZ = (5000, 7500)
# The high band is present if its level, relative to that of the whole signal, is above this.
_MIN_HIGH_BAND_DB = -48.0
# The whole signal is measured from this frequency up, which leaves out a DC offset and mains hum.
_LOWEST_HZ = 125
# A band's power is this percentile over the frames, as only some sounds fill the high band.
_BAND_POWER_PERCENTILE = 97
_BAND_FRAME_SAMPLES = 512
_MIN_BAND_FRAMES = 30  # About one second. A shorter signal is not judged.


def is_wideband(samples: np.ndarray) -> bool | None:
    """Return whether 16 kHz audio has the high frequencies that a telephone line removes.

    Return None if the audio is too short to tell.
    """
    frame_count = len(samples) // _BAND_FRAME_SAMPLES
    if frame_count < _MIN_BAND_FRAMES:
        return None
    frames = samples[: frame_count * _BAND_FRAME_SAMPLES].reshape(frame_count, -1)
    spectrogram = np.abs(np.fft.rfft(frames * np.blackman(_BAND_FRAME_SAMPLES))) ** 2

    hz_per_bin = SAMPLE_RATE / _BAND_FRAME_SAMPLES
    first_bin, end_bin = (round(hz / hz_per_bin) for hz in _HIGH_BAND_HZ)
    high_band = spectrogram[:, first_bin:end_bin]
    whole_band = spectrogram[:, round(_LOWEST_HZ / hz_per_bin) :]
    high_power = np.percentile(high_band.sum(1), _BAND_POWER_PERCENTILE)
    whole_power = np.percentile(whole_band.sum(1), _BAND_POWER_PERCENTILE)
    return bool(high_power > whole_power * 10 ** (_MIN_HIGH_BAND_DB / 10))
