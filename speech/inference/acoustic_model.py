"""What inference asks of a model. A checkpoint is one, and an exported file is another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from speech.audio import FrameGrid
from speech.decoding.decoder import Decoder
from speech.decoding.posteriors import PhoneScores
from speech.files import expand_path
from speech.plugins import import_plugins
from speech.text.inventory import Inventory


class AcousticModel(Protocol):
    wideband: bool  # Whether its training speech had the frequencies above a telephone's.
    scorer: dict[str, np.ndarray]  # of pronunciation, if it has one

    @property
    def inventory(self) -> Inventory: ...

    @property
    def grid(self) -> FrameGrid: ...

    @property
    def head(self) -> PhoneScores: ...

    @property
    def decoder(self) -> Decoder: ...

    def frame_count(self, samples: int) -> int: ...

    def compute_log_probs(self, samples: np.ndarray, first_frame: int = 0) -> np.ndarray:
        """One utterance at 16 kHz -> the `log_probs` that the head and the decoder read.

        They begin at `first_frame`. The sound before it need only set the level.
        """


@dataclass(frozen=True)
class ModelSource:
    """All that another process needs to load the same model."""

    path: str | Path
    device: str = "auto"
    plugins: tuple[str | Path, ...] = ()
    encoder: str | None = None

    def load(self) -> AcousticModel:
        """Only a checkpoint imports torch."""
        if expand_path(self.path).suffix.lower() == ".onnx":
            from speech.inference.onnx_model import OnnxModel

            return OnnxModel(expand_path(self.path), self.device)
        from speech.devices import choose_device
        from speech.model.model import Model

        import_plugins(self.plugins)
        return Model.load(self.path, choose_device(self.device), self.encoder)
