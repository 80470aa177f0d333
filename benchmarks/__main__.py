"""Time a training step and feature extraction, compared with other implementations (peers).

    python -m benchmarks --root CORPUS

Each time is a median. The implementations that a table compares take turns, so that a slow period
of the machine affects them all. A step is one forward and backward pass on 8 utterances. `--only`
chooses among four tables:

products  The speed of one large matrix multiplication, by each library and in each precision.
steps     A step of each network, on utterances of 300 frames (`equal`) or of the corpus's lengths
          (`real`). The speed-up is the peer's time divided by the network's. SpeechBrain's time is
          the faster of its eager and TorchScript versions. The share of peak speed is the step's
          FLOP/s, counting only the operations that its equations need, divided by the FLOP/s of
          the fastest large matrix multiplication.
lengths   A step on 300 and on 3,000 frames. A ratio of 10 means that the time grows linearly.
features  The seconds of audio that become log-mels in one second, and the speed-up over librosa.

Any corpus will do, as it only supplies lengths and audio. The steps need SpeechBrain:
`pip install --no-deps speechbrain==1.1.2`. The results are in docs/performance.md.
"""

import statistics
import time
from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import librosa
import numpy as np
import torch
from torch import nn

from benchmarks import peers
from benchmarks.measuring import (
    BATCH_SIZE,
    FEATURE_SIZE,
    FRAME_COUNT,
    Task,
    describe_machine,
    make_training_step,
    print_table,
    time_in_turn,
)
from speech import get_networks
from speech.audio import SAMPLE_RATE
from speech.audio.reading import read_audio
from speech.cli.process import reusing_freed_memory
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus
from speech.data.corpora.utterance import Utterance
from speech.devices import choose_device
from speech.features.build import build_extractor
from speech.features.settings import FeatureSettings
from speech.networks.products import onednn_matmul
from speech.training.optimization import choose_fastest_precision

TABLES = ["products", "steps", "lengths", "features"]

# The rows and columns of the matrices whose product measures the peak speed.
_GPU_MATRIX_SIZE = 8192
_CPU_MATRIX_SIZE = 2048

_HOP_SAMPLES = 160  # 10 ms
_LENGTH_FACTOR = 10  # How many times longer the long utterances of the `lengths` table are.
_FEATURE_UTTERANCES = 80  # How many utterances the `features` table extracts in one timed call.
_FEATURE_REPEAT_FACTOR = 3  # The `features` table has this many times `--repeats`.
_REST_SECONDS = 0.3  # Idle threads busy-wait for a while, which would slow the next library down.


class RecurrentNetwork(NamedTuple):
    """The registered name and the size of a network, and the class of its peer in SpeechBrain."""

    name: str
    num_layers: int
    hidden_size: int
    speechbrain_class: str


# `mgru` is the minimal GRU, or Li-GRU, and `sligru` is the stabilised Li-GRU. "4x256" is 4 layers
# of 256 units in each direction.
RECURRENT_NETWORKS = {
    "mgru-4x256": RecurrentNetwork("mgru", 4, 256, "LiGRU"),
    "mgru-5x550": RecurrentNetwork("mgru", 5, 550, "LiGRU"),
    "sligru-4x256": RecurrentNetwork("sligru", 4, 256, "SLiGRU"),
}
NETWORKS = [*RECURRENT_NETWORKS, "cbhg"]


class Comparison(NamedTuple):
    """One of the project's networks, and the other implementations that it is compared with.

    Attributes:
        peers: `eager` is the main peer. A recurrent network also has `scripted`, which is the same
            peer in TorchScript. The minimal GRU also has `gru`, which is `nn.GRU` of its size.
        peer_name: The main peer's name in the table.
    """

    network: nn.Module
    peers: dict[str, nn.Module]
    peer_name: str


class LargeProduct(NamedTuple):
    """A product of two square matrices, by each library that has it, and its operation count."""

    tasks: dict[str, Task]
    operation_count: int


def make_large_product(device: torch.device, dtype: torch.dtype) -> LargeProduct:
    """Return the matrix product whose speed counts as the device's peak speed."""
    size = _GPU_MATRIX_SIZE if device.type == "cuda" else _CPU_MATRIX_SIZE
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    tasks: dict[str, Task] = {"torch.mm": lambda: matrix @ matrix.T}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        tasks["oneDNN"] = lambda: onednn_matmul(matrix, matrix.T)
    return LargeProduct(tasks, operation_count=2 * size**3)


def time_products(device: torch.device, dtype: torch.dtype, repeats: int) -> None:
    """Print the `products` table, for float32 and for `dtype`."""
    rows = []
    dtypes = [torch.float32] if dtype == torch.float32 else [torch.float32, dtype]
    for product_dtype in dtypes:
        product = make_large_product(device, product_dtype)
        for library, seconds in time_in_turn(product.tasks, device, repeats).items():
            gigaflops = product.operation_count / seconds / 1e9
            rows.append([f"{product_dtype} through {library}", f"{gigaflops:,.0f}"])
    print_table(["One large product", "GFLOP/s"], rows)


def build_comparison(network_label: str, device: torch.device) -> Comparison:
    """Build one of `NETWORKS` and its peers."""
    if network_label == "cbhg":
        return Comparison(get_networks("cbhg"), {"eager": peers.StandardCBHG()}, "stock layers")
    name, num_layers, hidden_size, speechbrain_class = RECURRENT_NETWORKS[network_label]
    network = get_networks(name, num_layers=num_layers, hidden_size=hidden_size)
    peer_networks = peers.build_speechbrain_rnns(speechbrain_class, hidden_size, num_layers, device)
    if name == "mgru":
        peer_networks["gru"] = peers.build_torch_gru(FEATURE_SIZE, hidden_size, num_layers)
    return Comparison(network, peer_networks, f"SpeechBrain {speechbrain_class}")


def count_operations_per_frame(network: nn.Module) -> int:
    """Return the floating-point operations that a training step needs for each frame.

    A weight is one multiplication and one addition in each of three products: the forward pass,
    the gradient of the input and the gradient of the weights. Biases and norms are not counted.
    """
    weight_uses = 0
    for name, parameter in network.named_parameters():
        if name.endswith(".recurrent"):  # Both directions use the same recurrent weights.
            weight_uses += 2 * parameter.numel()
        elif parameter.ndim > 1:
            weight_uses += parameter.numel()
    operations_per_use = 2
    products_per_step = 3
    return operations_per_use * products_per_step * weight_uses


def compare_step(
    comparison: Comparison,
    lengths: Sequence[int],
    device: torch.device,
    dtype: torch.dtype,
    repeats: int,
) -> list[str]:
    """Return a row's cells: step time, speed-ups over the peer and `nn.GRU`, share of peak."""
    product = make_large_product(device, dtype)
    tasks = {"project": make_training_step(comparison.network, lengths, device, dtype)}
    for name, peer in comparison.peers.items():
        tasks[name] = make_training_step(peer, lengths, device, dtype, takes_lengths=False)
    # TorchScript optimises on its second call.
    seconds = time_in_turn(tasks | product.tasks, device, repeats, warm_ups=2)

    step_seconds = seconds["project"]
    peer_seconds = min(seconds[name] for name in ("eager", "scripted") if name in seconds)
    step_operations = count_operations_per_frame(comparison.network) * sum(lengths)
    step_flops_per_second = step_operations / step_seconds
    product_seconds = min(seconds[library] for library in product.tasks)
    peak_flops_per_second = product.operation_count / product_seconds
    return [
        f"{1000 * step_seconds:.0f} ms",
        f"{peer_seconds / step_seconds:.1f}× {comparison.peer_name}",
        f"{seconds['gru'] / step_seconds:.1f}×" if "gru" in seconds else "",
        f"{step_flops_per_second / peak_flops_per_second:.0%}",
    ]


@reusing_freed_memory()  # Training uses this allocator setting. Here the peers get it too.
def time_steps(
    network_labels: Sequence[str],
    lengths_by_kind: Mapping[str, Sequence[int]],
    device: torch.device,
    dtype: torch.dtype,
    repeats: int,
) -> None:
    """Print the `steps` table."""
    rows = []
    for label in network_labels:
        comparison = build_comparison(label, device)
        for kind, lengths in lengths_by_kind.items():
            rows.append([label, kind, *compare_step(comparison, lengths, device, dtype, repeats)])
    header = [f"Network, in {dtype}", "Lengths", "Step", "Speed-up", "Over `nn.GRU`"]
    print_table([*header, "Share of peak speed"], rows)


def time_long_utterances(device: torch.device, dtype: torch.dtype, repeats: int) -> None:
    """Print the `lengths` table."""
    long_frame_count = _LENGTH_FACTOR * FRAME_COUNT
    rows = []
    for name in ("mgru", "cbhg"):
        network = get_networks(name)
        short_step = make_training_step(network, [FRAME_COUNT] * BATCH_SIZE, device, dtype)
        long_step = make_training_step(network, [long_frame_count] * BATCH_SIZE, device, dtype)
        # In each turn, the short steps together have as many frames as the long one.
        tasks = {f"short {index}": short_step for index in range(_LENGTH_FACTOR)}
        tasks["long"] = long_step
        with reusing_freed_memory():
            seconds_by_task = time_in_turn(tasks, device, repeats, warm_ups=3)
        long_ms = 1000 * seconds_by_task.pop("long")
        short_ms = 1000 * statistics.median(seconds_by_task.values())
        ratio = long_ms / short_ms
        rows.append([name, f"{short_ms:,.0f} ms", f"{long_ms:,.0f} ms", f"{ratio:.1f}×"])
    print_table(["Network", f"{FRAME_COUNT} frames", f"{long_frame_count:,} frames", "Ratio"], rows)


def extract_with_librosa(samples: np.ndarray) -> np.ndarray:
    """Return log-mel features of the project's default size, with their mean removed."""
    mel_energies = librosa.feature.melspectrogram(
        y=samples,
        sr=SAMPLE_RATE,
        n_fft=512,
        win_length=400,  # 25 ms
        hop_length=_HOP_SAMPLES,
        n_mels=FEATURE_SIZE,
    )
    log_mels = np.log(mel_energies + 1e-10)
    return log_mels - log_mels.mean(axis=1, keepdims=True)


def time_features(utterances: Sequence[Utterance], device: torch.device, repeats: int) -> None:
    """Print the `features` table."""
    waveforms = [read_audio(utterance.audio) for utterance in utterances[:_FEATURE_UTTERANCES]]
    extractor = build_extractor(FeatureSettings(), device)
    tasks: dict[str, Task] = {
        "rest": lambda: time.sleep(_REST_SECONDS),
        "project": lambda: [extractor(samples) for samples in waveforms],
        "rest again": lambda: time.sleep(_REST_SECONDS),
        "librosa": lambda: [extract_with_librosa(samples) for samples in waveforms],
    }
    seconds = time_in_turn(tasks, device, _FEATURE_REPEAT_FACTOR * repeats)
    audio_seconds = sum(len(samples) for samples in waveforms) / SAMPLE_RATE
    row = [
        f"{FEATURE_SIZE} log-mels",
        f"{audio_seconds / seconds['project']:,.0f}× real time",
        f"{seconds['librosa'] / seconds['project']:.2f}×",
    ]
    print_table(["Features", "Speed", "Against librosa"], [row])


def choose_typical_lengths(utterances: Sequence[Utterance]) -> list[int]:
    """Return the frame counts of a batch, at evenly spaced quantiles of those of the utterances."""
    frame_counts = [1 + utterance.sample_count // _HOP_SAMPLES for utterance in utterances]
    quantiles = (np.arange(BATCH_SIZE) + 0.5) / BATCH_SIZE
    return np.quantile(frame_counts, quantiles).astype(int).tolist()


def main() -> None:
    """Print the machine's description and the tables that the command line asks for."""
    parser = ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=RawTextHelpFormatter
    )
    parser.add_argument("--root", help="a corpus; by default the one that train.py would find")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--precision",
        choices=["float32", "bfloat16", "float16"],
        help="by default the one that training would choose on the device",
    )
    parser.add_argument("--repeats", type=int, default=5, help="the number of times in a median")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument(
        "--networks",
        nargs="+",
        choices=NETWORKS,
        default=NETWORKS,
        help="the networks of the `steps` table",
    )
    length_kinds = ["equal", "real"]
    parser.add_argument(
        "--lengths",
        nargs="+",
        choices=length_kinds,
        default=length_kinds,
        help="the utterance lengths of the `steps` table",
    )
    options = parser.parse_args()

    device = choose_device(options.device)
    dtype = getattr(torch, options.precision or choose_fastest_precision(device))
    corpus = read_corpus(locate_corpus(DataSettings(root=options.root)))
    utterances = corpus.split("train")
    all_lengths = {"equal": [FRAME_COUNT] * BATCH_SIZE, "real": choose_typical_lengths(utterances)}
    lengths_by_kind = {kind: all_lengths[kind] for kind in options.lengths}
    machine = describe_machine(device)
    print(f"{machine}. Frames, real ones from the {corpus.kind} corpus: {lengths_by_kind}\n")

    if "products" in options.only:
        time_products(device, dtype, options.repeats)
    if "steps" in options.only:
        time_steps(options.networks, lengths_by_kind, device, dtype, options.repeats)
    if "lengths" in options.only:
        time_long_utterances(device, dtype, options.repeats)
    if "features" in options.only:
        time_features(utterances, device, options.repeats)


if __name__ == "__main__":
    main()
