"""Time three pieces of the project's own code against the library code that could replace them.

    python -m benchmarks.plumbing

Each row has two median times, which are measured in turn on the CPU:

- A training step with the project's `Dropout`, and with torch's.
- Reading one step's examples from the files of the feature cache, and from NumPy's .npz files.
- Starting Python and importing the training code, without and with librosa's mel filters. The
  project caches its mel filters to avoid that import.

It needs no data. The result is in docs/performance.md.
"""

import tempfile
from argparse import ArgumentParser, RawTextHelpFormatter
from pathlib import Path
from unittest import mock

import numpy as np
from torch import Tensor, nn

from benchmarks.measuring import (
    BATCH_SIZE,
    CPU,
    FEATURE_SIZE,
    FRAME_COUNT,
    make_training_step,
    print_table,
    run_python,
    time_in_turn,
)
from speech import get_networks
from speech.features.extractor import load_array, store_array
from speech.networks.layers import Dropout

_EXAMPLES_PER_STEP = 20  # Training reads one file of the cache for each example.


def time_dropout() -> dict[str, float]:
    """Return the seconds of a step of the network of `experiment=sample`, with each dropout."""
    network = get_networks(
        "mgru",
        is_cuda=False,
        hidden_size=128,
        num_layers=3,
        conv_channels=[32, 32],
        layer_dropout=0.2,
    )
    run_step = make_training_step(network, [FRAME_COUNT] * BATCH_SIZE, CPU)

    def apply_torch_dropout(layer: Dropout, x: Tensor, lengths: Tensor) -> Tensor:
        return nn.Dropout.forward(layer, x)

    def run_step_with_torch_dropout() -> None:
        with mock.patch.object(Dropout, "forward", apply_torch_dropout):
            run_step()

    tasks = {"project": run_step, "library": run_step_with_torch_dropout}
    return time_in_turn(tasks, CPU, repeats=25)


def time_cache_reading() -> dict[str, float]:
    """Return the seconds that it takes to read one step's features, in each file format."""
    features = np.ones((FRAME_COUNT, FEATURE_SIZE), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        cache_path = Path(folder, "features.f32")
        npz_path = Path(folder, "features.npz")
        store_array(cache_path, features)
        np.savez(npz_path, frames=features)
        tasks = {
            "project": lambda: [load_array(cache_path) for _ in range(_EXAMPLES_PER_STEP)],
            "library": lambda: [np.load(npz_path)["frames"] for _ in range(_EXAMPLES_PER_STEP)],
        }
        return time_in_turn(tasks, CPU, repeats=25)


def time_start_up() -> dict[str, float]:
    """Return the seconds of a process that imports the training code, without and with librosa."""
    tasks = {
        "project": lambda: run_python("-c", "import speech.training.train"),
        "library": lambda: run_python("-c", "import speech.training.train, librosa.filters"),
    }
    return time_in_turn(tasks, CPU, repeats=5)


def main() -> None:
    """Print the table."""
    ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter).parse_args()
    seconds_by_row = {
        "Dropout, in a step of the sample recipe's network": time_dropout(),
        "Reading a step's 20 cached examples, against .npz": time_cache_reading(),
        "Starting, with cached mel filters or librosa's": time_start_up(),
    }
    rows = [
        [name, f"{1000 * seconds['project']:,.1f} ms", f"{1000 * seconds['library']:,.1f} ms"]
        for name, seconds in seconds_by_row.items()
    ]
    print_table(["", "Ours", "With the library's"], rows)


if __name__ == "__main__":
    main()
