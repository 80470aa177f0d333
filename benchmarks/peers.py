"""The networks that ours are timed against. Each maps (batch, frames, 40) to a tensor."""

import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor, nn

from speech.networks.cbhg import Highway


def speechbrain_rnn() -> ModuleType:
    """SpeechBrain's nnet/RNN.py alone. The rest of that package would need torchaudio."""
    package = importlib.util.find_spec("speechbrain")
    if package is None or package.origin is None:
        raise SystemExit("The benchmark needs its peer: pip install --no-deps speechbrain==1.1.2")
    spec = importlib.util.spec_from_file_location(
        "peer_rnn", Path(package.origin).parent / "nnet/RNN.py"
    )
    assert spec is not None and spec.loader is not None
    module = sys.modules["peer_rnn"] = importlib.util.module_from_spec(spec)
    unused = ("speechbrain.nnet.attention", "speechbrain.utils.logger")
    with mock.patch.dict(sys.modules, dict.fromkeys(unused, mock.MagicMock())):
        spec.loader.exec_module(module)
    return module


class WithOutput(nn.Module):
    """A recurrent stack under the same linear output that our networks have."""

    def __init__(self, recurrent: nn.Module, hidden: int) -> None:
        super().__init__()
        self.recurrent, self.output = recurrent, nn.Linear(2 * hidden, 61)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.recurrent(features)[0])


def speechbrain(
    cell: str, layers: int, hidden: int, batch: int, device: torch.device
) -> dict[str, nn.Module]:
    build = getattr(speechbrain_rnn(), cell)
    eager, other = (
        build(hidden, (batch, 300, 40), num_layers=layers, dropout=0.2, bidirectional=True).to(
            device
        )
        for _ in range(2)
    )
    with warnings.catch_warnings(action="ignore"):
        scripted = torch.jit.script(other)
    return {"eager": WithOutput(eager, hidden), "scripted": WithOutput(scripted, hidden)}


def torch_gru(layers: int, hidden: int) -> nn.Module:
    return WithOutput(nn.GRU(40, hidden, layers, batch_first=True, bidirectional=True), hidden)


class StockCBHG(nn.Module):
    """The published sizes in stock layers. It does no masking, which is to its advantage."""

    def __init__(self) -> None:
        super().__init__()

        def convolution(inputs: int, width: int) -> nn.Module:
            layer = nn.Conv1d(inputs, 128, width, padding=width // 2, bias=False)
            return nn.Sequential(layer, nn.BatchNorm1d(128))

        self.prenet = nn.Sequential(
            nn.Linear(40, 256),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Dropout(),
        )
        self.bank = nn.ModuleList(convolution(128, width) for width in range(1, 17))
        self.pool = nn.MaxPool1d(2, stride=1, padding=1)
        self.projections = nn.Sequential(convolution(2048, 3), nn.ReLU(), convolution(128, 3))
        self.highways = nn.Sequential(*(Highway(128) for _ in range(4)))
        self.top = WithOutput(nn.GRU(128, 128, batch_first=True, bidirectional=True), 128)

    def forward(self, features: Tensor) -> Tensor:
        residual, frames = self.prenet(features).mT.contiguous(), features.shape[1]
        bank = torch.cat([layer(residual)[..., :frames].relu() for layer in self.bank], dim=1)
        projected = self.projections(self.pool(bank)[..., :frames])
        return self.top(self.highways((projected + residual).mT))
