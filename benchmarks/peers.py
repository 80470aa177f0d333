"""The peers of the project's networks: other implementations, which __main__.py compares them to.

Each maps a padded batch of features, (batch, frames, 40), to logits, (batch, frames, 61).
"""

import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor, nn

from benchmarks.measuring import BATCH_SIZE, FEATURE_SIZE, FRAME_COUNT
from speech.networks.cbhg import Highway

_CLASS_COUNT = 61  # TIMIT's phones

# The published sizes of CBHG (Wang et al., Tacotron, 2017).
_CBHG_CHANNELS = 128
_PRENET_SIZE = 256
_BANK_SIZE = 16  # The convolution bank has one convolution of each width from 1 to this.
_HIGHWAY_LAYERS = 4


class RecurrentClassifier(nn.Module):
    """A bidirectional RNN with the linear output layer that the project's networks have."""

    def __init__(self, recurrent: nn.Module, hidden_size: int) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.output = nn.Linear(2 * hidden_size, _CLASS_COUNT)

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits of each frame."""
        hidden, _ = self.recurrent(features)
        return self.output(hidden)


def build_torch_gru(input_size: int, hidden_size: int, num_layers: int) -> nn.Module:
    """Return a classifier on `nn.GRU`, which uses cuDNN on a GPU."""
    gru = nn.GRU(input_size, hidden_size, num_layers, batch_first=True, bidirectional=True)
    return RecurrentClassifier(gru, hidden_size)


def build_speechbrain_rnns(
    class_name: str, hidden_size: int, num_layers: int, device: torch.device
) -> dict[str, nn.Module]:
    """Return classifiers on SpeechBrain's LiGRU or SLiGRU: one `eager`, and one `scripted`."""
    rnn_class = getattr(_import_speechbrain_rnn(), class_name)

    def build_rnn() -> nn.Module:
        input_shape = (BATCH_SIZE, FRAME_COUNT, FEATURE_SIZE)
        rnn = rnn_class(
            hidden_size, input_shape, num_layers=num_layers, dropout=0.2, bidirectional=True
        )
        return rnn.to(device)

    eager_rnn = build_rnn()
    with warnings.catch_warnings(action="ignore"):
        scripted_rnn = torch.jit.script(build_rnn())
    return {
        "eager": RecurrentClassifier(eager_rnn, hidden_size),
        "scripted": RecurrentClassifier(scripted_rnn, hidden_size),
    }


def _import_speechbrain_rnn() -> ModuleType:
    """Import SpeechBrain's nnet/RNN.py alone. The rest of that package would need torchaudio."""
    package = importlib.util.find_spec("speechbrain")
    if package is None or package.origin is None:
        raise SystemExit("The benchmark needs its peer: pip install --no-deps speechbrain==1.1.2")
    path = Path(package.origin).parent / "nnet/RNN.py"
    spec = importlib.util.spec_from_file_location("peer_rnn", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # TorchScript finds the source of a class through its module.
    unused_imports = ("speechbrain.nnet.attention", "speechbrain.utils.logger")
    with mock.patch.dict(sys.modules, dict.fromkeys(unused_imports, mock.MagicMock())):
        spec.loader.exec_module(module)
    return module


class StandardCBHG(nn.Module):
    """CBHG in standard `torch.nn` layers. It does not mask the padding, which saves it time."""

    def __init__(self) -> None:
        super().__init__()
        self.prenet = nn.Sequential(
            nn.Linear(FEATURE_SIZE, _PRENET_SIZE),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(_PRENET_SIZE, _CBHG_CHANNELS),
            nn.ReLU(),
            nn.Dropout(),
        )
        self.bank = nn.ModuleList(
            _build_convolution(_CBHG_CHANNELS, width) for width in range(1, _BANK_SIZE + 1)
        )
        self.pool = nn.MaxPool1d(2, stride=1, padding=1)
        self.projections = nn.Sequential(
            _build_convolution(_BANK_SIZE * _CBHG_CHANNELS, width=3),
            nn.ReLU(),
            _build_convolution(_CBHG_CHANNELS, width=3),
        )
        self.highways = nn.Sequential(*(Highway(_CBHG_CHANNELS) for _ in range(_HIGHWAY_LAYERS)))
        self.classifier = build_torch_gru(_CBHG_CHANNELS, _CBHG_CHANNELS, num_layers=1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits of each frame."""
        frame_count = features.shape[1]
        prenet_output = self.prenet(features).mT.contiguous()  # (batch, channels, frames)
        # The pooling and each convolution of even width add a frame, which is cut off.
        bank_outputs = [layer(prenet_output)[..., :frame_count].relu() for layer in self.bank]
        pooled = self.pool(torch.cat(bank_outputs, dim=1))[..., :frame_count]
        hidden = (self.projections(pooled) + prenet_output).mT
        return self.classifier(self.highways(hidden))


def _build_convolution(input_channels: int, width: int) -> nn.Module:
    """Return one of CBHG's convolutions with its batch norm."""
    convolution = nn.Conv1d(input_channels, _CBHG_CHANNELS, width, padding=width // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(_CBHG_CHANNELS))
