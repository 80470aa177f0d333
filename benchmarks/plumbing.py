"""What our own plumbing saves over a library's: python -m benchmarks.plumbing"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.measuring import medians, print_table, run_python
from benchmarks.steps import BATCH, step
from speech import get_networks
from speech.features.extractor import load_array, store_array
from speech.networks.layers import Dropout

_CPU = torch.device("cpu")


def _dropout() -> dict[str, float]:
    network = get_networks(
        "mgru",
        is_cuda=False,
        hidden_size=128,
        num_layers=3,
        conv_channels=[32, 32],
        layer_dropout=0.2,
    )
    ours = step(network, [300] * BATCH, _CPU, ours=True)

    def torch_dropout(layer: Dropout, x: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return torch.nn.Dropout.forward(layer, x)

    def with_torch() -> None:
        with mock.patch.object(Dropout, "forward", torch_dropout):
            ours()

    return medians({"ours": ours, "library": with_torch}, _CPU, 25)


def _reading() -> dict[str, float]:
    frames = np.ones((300, 40), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        own, archive = Path(folder, "a.f32"), Path(folder, "a.npz")
        store_array(own, frames)
        np.savez(archive, frames=frames)
        runs = {
            "ours": lambda: [load_array(own) for _ in range(20)],
            "library": lambda: [np.load(archive)["frames"] for _ in range(20)],
        }
        return medians(runs, _CPU, 25)


def _mel_filters() -> dict[str, float]:
    start = "import speech.training.train"
    runs = {
        "ours": lambda: run_python("-c", start),
        "library": lambda: run_python("-c", f"{start}, librosa.filters"),
    }
    return medians(runs, _CPU, 5)


def main() -> None:
    parts = {
        "Dropout, in a step of the sample recipe's network": _dropout,
        "Reading a step's 20 cached examples, against .npz": _reading,
        "Starting, with cached mel filters or librosa's": _mel_filters,
    }
    rows = [
        [name, *(f"{1000 * s:,.1f} ms" for s in time().values())] for name, time in parts.items()
    ]
    print_table(["", "Ours", "With the library's"], rows)


if __name__ == "__main__":
    main()
