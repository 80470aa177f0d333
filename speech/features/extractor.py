"""`FeatureExtractor`, the interface of all extractors, and the steps that they all share.

    measure_speech_level        During extraction, to make the features independent of loudness
    store_array, load_array     After extraction, to keep the features in the feature cache
    stack_frames                Last, after CMVN, to lower the frame rate for the network

`speech export` traces the functions that take tensors. They write `x.shape[0]`, as `len(x)` would
fix the traced length.
"""

import struct
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from speech.audio import FrameGrid
from speech.audio.levels import MIN_FRAME_DB, measure_speech_level_db
from speech.features.settings import FeatureSettings
from speech.files import atomic_path

# Frames more than this far below the speech level are left out of an utterance's mean frame.
_SPEECH_RANGE_DB = 30.0
# That limit is soft: a frame's weight in the mean falls from 1 to 0 over this many dB around it.
_WEIGHT_RAMP_DB = 6
# Keeps the logarithm finite for a frame of zeros.
_MIN_POWER = 10 ** (MIN_FRAME_DB / 10)

# A file of `store_array` holds, in little-endian order:
#     checksum (uint32) | rows (uint32) | columns (uint32) | values (floats, row by row)
_CHECKSUM = struct.Struct("<I")
_SHAPE = struct.Struct("<II")


class FeatureExtractor(ABC):
    """Turns the samples of one utterance into feature frames of shape (frames, dim).

    A frame is `planes` consecutive groups of `bins` values each. For a filterbank, the planes are
    the static features, the deltas and the delta-deltas. For an encoder, they are its layers.
    An encoder with a filterbank has one plane.
    """

    settings: FeatureSettings
    device: torch.device
    grid: FrameGrid  # Frame i is centred on sample `grid.offset + i * grid.hop`.
    planes: int
    bins: int
    max_threads = 1  # How many utterances are best extracted at the same time.
    # Whether several utterances are done sooner on one core each than in turn on all cores.
    is_faster_on_one_core_each = False
    cache_dtype: type[np.floating] = np.float32  # The type in which the cache stores features.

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

    def extract_from(self, samples: np.ndarray, first_frame: int) -> Tensor:
        """Return the features from `first_frame` on. Earlier audio may help to normalise them."""
        return self(samples)[first_frame:]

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
    """Return an utterance's speech level and its speech frames, given the (frames,) power.

    The speech level is the typical power of the speech frames, as `measure_speech_level_db` defines
    it. Features are relative to it, so that they do not depend on how loud the recording is.
    """
    frame_db = 10 * frame_power.clamp(min=_MIN_POWER).log10()
    level_db = measure_speech_level_db(frame_db, hop_samples)
    db_above_quietest_speech = frame_db - level_db + _SPEECH_RANGE_DB
    weights = (db_above_quietest_speech / _WEIGHT_RAMP_DB + 0.5).clamp(0, 1)
    return SpeechLevel(power=10 ** (level_db / 10), frame_weights=weights / weights.sum())


def store_array(path: Path, array: np.ndarray, dtype: type[np.floating] = np.float32) -> None:
    """Write a two-dimensional array to `path` as `dtype`, with a checksum.

    NumPy's formats are unsuitable. A .npy file has no checksum. A .npz file is several times slower
    to read (`python -m benchmarks.plumbing`), and training reads a file for every example.
    """
    values = array.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    content = _SHAPE.pack(*array.shape) + values.tobytes()
    checksum = _CHECKSUM.pack(_compute_checksum(path, content))
    # There is no need for a slow fsync: the checksum reveals a file that a crash has damaged.
    with atomic_path(path, durable=False) as temporary_path:
        temporary_path.write_bytes(checksum + content)


def load_array(path: Path, dtype: type[np.floating] = np.float32) -> np.ndarray | None:
    """Return the `dtype` array in `path`, or None if the file is missing, damaged or renamed."""
    try:
        file_bytes = np.fromfile(path, np.uint8)
        content = file_bytes[_CHECKSUM.size :]
        (stored_checksum,) = _CHECKSUM.unpack_from(file_bytes.data)
        rows, columns = _SHAPE.unpack_from(content.data)
    except (OSError, struct.error):
        return None
    if stored_checksum != _compute_checksum(path, content.data):
        return None
    values = content[_SHAPE.size :].view(np.dtype(dtype).newbyteorder("<"))
    return values.reshape(rows, columns)


def _compute_checksum(path: Path, content: bytes | memoryview) -> int:
    """Return the CRC-32 of the file's name followed by `content`.

    With the name in it, the checksum also detects a file that was copied over another one.
    """
    name_checksum = zlib.crc32(path.name.encode())
    return zlib.crc32(content, name_checksum)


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


def stack_tensor_frames(frames: Tensor, stack: int) -> Tensor:
    """Return what `stack_frames` does, for a tensor."""
    if stack == 1:
        return frames
    frame_count, dim = frames.shape
    indices = torch.arange(stacked_frame_count(frame_count, stack) * stack, device=frames.device)
    return frames.index_select(0, indices.clamp(max=frame_count - 1)).reshape(-1, stack * dim)


def stacked_frame_count(frame_count: int, stack: int) -> int:
    """Return the number of frames after frame stacking: `frame_count / stack`, rounded up."""
    return (frame_count + stack - 1) // stack
