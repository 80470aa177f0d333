"""The interface of a feature extractor, the measurement of the speech level, and frame stacking.

The speech level is the typical power of an utterance's speech frames. Features are measured
relative to it, so that they do not depend on how loud the recording is.

Store float32 matrices on disk with a checksum. This is the file format of the feature cache.

A file holds, in little-endian order:

    checksum (uint32) | rows (uint32) | columns (uint32) | values (float32, row by row)

The checksum covers the file's name as well as the rest of its content, so it also detects a file
that was copied over another one.

NumPy's formats are unsuitable. A .npy file has no checksum. A .npz file is several times slower to
read (`python -m benchmarks.plumbing`), and training reads a file for every example of every step.
"""

import math
import struct
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speech.audio import FrameGrid
from speech.audio.levels import EVENT_SAMPLES
from speech.features.settings import FeatureSettings
from speech.files import atomic_path

# Frames more than this far below the speech level are left out of an utterance's mean frame.
SPEECH_RANGE_DB = 30.0
# That limit is soft: a frame's weight in the mean falls from 1 to 0 over this many dB around it.
_WEIGHT_RAMP_DB = 6
# The background level is the level that this percentage of the frames exceeds.
_PERCENT_ABOVE_BACKGROUND = 90
# The background level is at most this far below the loudest frame, even if samples are all zero.
_MAX_BACKGROUND_DEPTH_DB = 80
# A frame is active if it is more than this far above the background level.
_ACTIVE_MARGIN_DB = 15
# At most one in this many active frames is treated as a loud event. Otherwise an utterance of one
# short word could be taken for such an event.
_ACTIVE_FRAMES_PER_LIMITED_FRAME = 3
# Keeps the logarithm finite for a frame of zeros.
_MIN_POWER = 1e-20


class FeatureExtractor(ABC):
    """Turns the samples of one utterance into feature frames of shape (frames, dim).

    A frame is `planes` consecutive groups of `bins` values each. For a filterbank, the planes are
    the static features, the deltas and the delta-deltas. For an encoder, they are its layers.
    """

    settings: FeatureSettings
    device: torch.device
    grid: FrameGrid  # Frame i is centred on sample `grid.offset + i * grid.hop`.
    planes: int
    bins: int
    max_threads = 1  # How many threads may call the extractor at the same time.

    @abstractmethod
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return the (frames, dim) features of 16 kHz `samples`, normalised for loudness.

        `warp` is the factor by which vocal tract length perturbation (VTLP) scales frequencies.
        Only a filterbank applies it. If `samples` is a tensor, the gradient flows back to it.
        """

    @abstractmethod
    def frame_count(self, sample_count: int) -> int:
        """Return the number of frames that an utterance of `sample_count` samples gives."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint needs, besides the settings, to reproduce these features."""

    @property
    def dim(self) -> int:
        """The number of values in one frame."""
        return self.planes * self.bins

    @property
    def network_input_sizes(self) -> tuple[int, int]:
        """The sizes that a network is built with: (values per plane, values per stacked frame)."""
        return self.bins, self.dim * self.settings.stack

    @property
    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings and the `state_dict` that determine the features, as plain Python values.

        Extractors with the same identity give the same features. The feature cache hashes it.
        """
        plain_state = {}
        for key, value in self.state_dict().items():
            plain_state[key] = value.tolist() if isinstance(value, Tensor) else value
        return self.settings.extractor_settings, plain_state

    def renormalise_excerpt(self, frames: np.ndarray) -> np.ndarray:
        """Return (frames, dim) `frames`, a part of an utterance, with their own mean subtracted.

        This imitates live recognition, which cannot use the mean of the whole utterance. An
        extractor that does not support it returns the frames unchanged.
        """
        return frames

    def get_gain_and_tilt_offsets(self) -> np.ndarray:
        """Return what 1 dB of gain (row 0) and 1 dB of spectral tilt (row 1) add to a frame.

        The shape is (2, dim). The tilt is measured from the lowest bin to the highest. Augmentation
        adds random multiples of both rows. They are zero for features that are not log spectra.
        """
        return np.zeros((2, self.dim), np.float32)


class SpeechLevel(NamedTuple):
    """How loud the speech in an utterance is, and which frames are about that loud."""

    power: Tensor  # A scalar: the typical power of a speech frame.
    frame_weights: Tensor  # (frames,), with a sum of 1. Frames far below `power` have weight 0.


def measure_speech_level(frame_power: Tensor, hop_samples: int) -> SpeechLevel:
    """Return the speech level of an utterance, given the (frames,) power of its frames.

    The level is a mean in dB, in which each frame is weighted by its amplitude. Silence of any
    length therefore has almost no effect on it.
    """
    frame_db = 10 * frame_power.clamp(min=_MIN_POWER).log10()
    frame_db = _limit_loudest_frames(frame_db, hop_samples)
    log_amplitudes = frame_db * (math.log(10) / 20)
    amplitude_weights = log_amplitudes.softmax(0)  # Each amplitude divided by the sum of them all.
    level_db = frame_db @ amplitude_weights

    # The quietest level that counts as speech is SPEECH_RANGE_DB below `level_db`.
    db_above_quietest_speech = frame_db - level_db + SPEECH_RANGE_DB
    weights = (db_above_quietest_speech / _WEIGHT_RAMP_DB + 0.5).clamp(0, 1)
    return SpeechLevel(power=10 ** (level_db / 10), frame_weights=weights / weights.sum())


def _limit_loudest_frames(frame_db: Tensor, hop_samples: int) -> Tensor:
    """Return the (frames,) levels in dB, with the highest few lowered to the highest of the rest.

    This keeps a loud event, such as a cough, from setting the speech level. The lowered frames last
    at most `EVENT_SAMPLES` (half a second) in total.
    """
    loudest_first_db = frame_db.sort(descending=True).values
    background_rank = len(frame_db) * _PERCENT_ABOVE_BACKGROUND // 100
    background_db = torch.maximum(
        loudest_first_db[background_rank], loudest_first_db[0] - _MAX_BACKGROUND_DEPTH_DB
    )
    active_count = (loudest_first_db > background_db + _ACTIVE_MARGIN_DB).sum()
    max_event_frames = EVENT_SAMPLES // hop_samples
    limited_count = (active_count // _ACTIVE_FRAMES_PER_LIMITED_FRAME).clamp(max=max_event_frames)
    return torch.minimum(frame_db, loudest_first_db[limited_count])


def stack_frames(frames: np.ndarray, stack: int) -> np.ndarray:
    """Apply frame stacking: concatenate every `stack` consecutive frames into one frame.

    (frames, dim) becomes (ceil(frames / stack), stack * dim). If the last group is incomplete, the
    last frame is repeated to fill it.
    """
    stacked_count = stacked_frame_count(len(frames), stack)
    missing_count = stacked_count * stack - len(frames)
    if missing_count:
        frames = np.concatenate([frames, frames[-1:].repeat(missing_count, axis=0)])
    return frames.reshape(stacked_count, -1)


def stacked_frame_count(frame_count: int, stack: int) -> int:
    """Return the number of frames after frame stacking: `frame_count / stack`, rounded up."""
    return (frame_count + stack - 1) // stack


_CHECKSUM = struct.Struct("<I")
_SHAPE = struct.Struct("<II")
_VALUE_TYPE = "<f4"


def store_array(path: Path, array: np.ndarray) -> None:
    """Write a two-dimensional array to `path` as float32."""
    content = _SHAPE.pack(*array.shape) + array.astype(_VALUE_TYPE, copy=False).tobytes()
    checksum = _CHECKSUM.pack(_compute_checksum(path, content))
    # There is no need for a slow fsync: the checksum reveals a file that a crash has damaged.
    with atomic_path(path, durable=False) as temporary_path:
        temporary_path.write_bytes(checksum + content)


def load_array(path: Path) -> np.ndarray | None:
    """Return the array in `path`, or None if the file is missing, damaged or has been renamed."""
    try:
        file_bytes = np.fromfile(path, np.uint8)
        content = file_bytes[_CHECKSUM.size :]
        (stored_checksum,) = _CHECKSUM.unpack_from(file_bytes.data)
        rows, columns = _SHAPE.unpack_from(content.data)
    except (OSError, struct.error):
        return None
    if stored_checksum != _compute_checksum(path, content.data):
        return None
    return content[_SHAPE.size :].view(_VALUE_TYPE).reshape(rows, columns)


def _compute_checksum(path: Path, content: bytes | memoryview) -> int:
    """Return the CRC-32 of the file's name followed by `content`."""
    name_checksum = zlib.crc32(path.name.encode())
    return zlib.crc32(content, name_checksum)
