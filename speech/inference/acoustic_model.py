"""What inference needs from a model, and how a model is loaded.

Two classes fit the `AcousticModel` protocol: `Model` in model/model.py, which runs a checkpoint
with torch, and `OnnxModel` in onnx_model.py, which runs an exported file. The rest of inference
knows only the protocol, so an exported file runs without torch.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from speech.audio import FrameGrid
from speech.decoding.costs import Costs
from speech.decoding.decoder import Decoder
from speech.decoding.posteriors import PhoneScores
from speech.files import digest_file, expand_path, short_digest
from speech.plugins import import_plugins
from speech.text.inventory import Inventory


class AcousticModel(Protocol):
    """A model that turns 16 kHz samples into log probabilities for each frame.

    What the outputs of a frame stand for depends on the model's loss, such as the HMM states of
    each phone. So only `head` and `decoder` interpret them.

    Attributes:
        wideband: Whether it was trained only on speech with frequencies above the telephone band,
            which ends at about 4 kHz.
        scorer: The weights of its pronunciation scorer (see scorer.py). Empty if it has none.
        costs: The costs with which it aligns a transcript.
    """

    wideband: bool
    scorer: dict[str, np.ndarray]
    costs: Costs

    @property
    def inventory(self) -> Inventory:
        """The phones that the model knows, in the order of its classes."""

    @property
    def grid(self) -> FrameGrid:
        """The sample positions of the output frames."""

    @property
    def head(self) -> PhoneScores:
        """The object that converts log probabilities to phone posteriors."""

    @property
    def decoder(self) -> Decoder:
        """The search that converts log probabilities to phones."""

    @property
    def parallel_windows(self) -> int:
        """How many windows of a long recording are best computed at once, on one core each."""

    def frame_count(self, sample_count: int) -> int:
        """Return the number of output frames for an utterance of `sample_count` samples."""

    def compute_log_probs(self, samples: np.ndarray, first_frame: int = 0) -> np.ndarray:
        """Return the log probabilities, (frames, outputs), of one utterance at 16 kHz.

        The result begins at the output frame `first_frame`. A model may use the audio before that
        frame only to normalise the loudness, which saves time in a live stream.
        """


@dataclass(frozen=True)
class ModelSource:
    """Where a model is and how to load it. A worker process loads its own copy from this.

    Attributes:
        path: A checkpoint, the folder of a training run, an ONNX file, or the name of a model that
            comes with the package, such as "english2".
        device: "auto", "cpu", "cuda" or "cuda:N".
        plugins: The files that define the user's own network or head.
        encoder: The path of the checkpoint's pretrained encoder, if that has moved.
    """

    path: str | Path
    device: str = "auto"
    plugins: tuple[str | Path, ...] = ()
    encoder: str | None = None

    def load(self) -> AcousticModel:
        """Load the model on its device."""
        # The imports are here so that an ONNX file needs no torch, and a checkpoint needs no
        # ONNX Runtime.
        if self._is_onnx:
            from speech.inference.onnx_model import OnnxModel

            return OnnxModel(expand_path(self.path), self.device)

        from speech.devices import choose_device
        from speech.model.model import Model

        import_plugins(self.plugins)
        return Model.load(self.path, choose_device(self.device), self.encoder)

    def compute_digest(self) -> str:
        """Return a hash of the content of the model's file and of its plugins."""
        model_file = expand_path(self.path)
        if not self._is_onnx:
            from speech.model.checkpoint import find_checkpoint  # It imports torch.

            model_file = find_checkpoint(self.path)
        files = [model_file, *(expand_path(plugin) for plugin in self.plugins)]
        return short_digest(" ".join(digest_file(file) for file in files))

    @property
    def _is_onnx(self) -> bool:
        return Path(self.path).suffix.lower() == ".onnx"
