"""What every feature extractor declares, and the frame times that follow from it."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speech.audio import FrameGrid
from speech.audio.levels import EVENT_SAMPLES
from speech.features.settings import FeatureSettings

# Frames this far under the speech level, in dB, stay out of an utterance's statistics.
SPEECH_RANGE_DB = 30.0


class FeatureExtractor(ABC):
    """A frame is `planes` runs of `bins` values: statics and deltas, or encoder layers."""

    settings: FeatureSettings
    device: torch.device
    grid: FrameGrid
    planes: int
    bins: int
    max_threads = 1  # How many may call it at once.

    @property
    def dim(self) -> int:
        return self.planes * self.bins

    @property
    def network_input(self) -> tuple[int, int]:
        """The bins and the inputs of the network that reads these features."""
        return self.bins, self.dim * self.settings.stack

    @abstractmethod
    def frame_count(self, samples: int) -> int: ...

    @abstractmethod
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """16 kHz samples -> (frames, dim), free of the recording level. `warp` scales frequency.

        A tensor gets its gradient.
        """

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """What, beside the settings, decides the features."""

    @property
    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Plain data that is equal for extractors that give the same features."""
        state = self.state_dict().items()
        plain = {
            key: value.tolist() if isinstance(value, Tensor) else value for key, value in state
        }
        return self.settings.extracted, plain

    def recentred(self, frames: np.ndarray) -> np.ndarray:
        """Nearly what a part of an utterance's frames would be, had only that part been heard."""
        return frames

    def colouring(self) -> np.ndarray:
        """(2, dim): what 1 dB of gain, and 1 dB of tilt from the lowest bin to the highest, add."""
        return np.zeros((2, self.dim), np.float32)


def speech_level(power: Tensor, hop: int) -> tuple[Tensor, Tensor]:
    """The typical power of speech among these frame powers, and weights for the frames near it.

    Each frame counts by its amplitude, so silence of any length adds next to nothing. The loudest
    moments are capped first, so that a cough or a door cannot set the level.
    """
    decibels = 10 * power.clamp(min=1e-20).log10()
    ranked = decibels.sort(descending=True).values
    background = torch.maximum(ranked[len(ranked) * 9 // 10], ranked[0] - 80)
    # A lone short word is all loudest moments, so at most a third of the activity is capped.
    capped = ((ranked > background + 15).sum() // 3).clamp(max=EVENT_SAMPLES // hop)
    decibels = torch.minimum(decibels, ranked[capped])
    level = decibels @ (decibels * (math.log(10) / 20)).softmax(0)
    near = ((decibels - level + SPEECH_RANGE_DB) / 6 + 0.5).clamp(0, 1)
    return 10 ** (level / 10), near / near.sum()


def stacked_frame_count(frames: int, stack: int) -> int:
    return -(-frames // stack)


def stack_frames(frames: np.ndarray, stack: int) -> np.ndarray:
    """Join every `stack` frames into one. The last frame is repeated to fill the last group."""
    if missing := -len(frames) % stack:
        frames = np.concatenate([frames, frames[-1:].repeat(missing, axis=0)])
    return frames.reshape(len(frames) // stack, -1)
