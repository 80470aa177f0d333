"""One forward and backward pass, against the peers and over growing lengths."""

import math
import statistics
from collections.abc import Callable, Sequence

import torch
from torch import nn

from benchmarks import peers
from benchmarks.measuring import large_products, medians, print_table
from speech import get_networks
from speech.cli.process import reusing_freed_memory

BATCH = 8
SHAPES = {
    "mgru-4x256": ("mgru", "LiGRU", 4, 256),
    "mgru-5x550": ("mgru", "LiGRU", 5, 550),
    "sligru-4x256": ("sligru", "SLiGRU", 4, 256),
    "cbhg": ("cbhg", "", 0, 0),
}


def step(
    network: nn.Module,
    lengths: Sequence[int],
    device: torch.device,
    ours: bool,
    dtype: torch.dtype = torch.float32,
) -> Callable[[], None]:
    """Peers get the padded batch, as they do in their own recipes."""
    features = torch.randn(len(lengths), max(lengths), 40, device=device)
    arguments = (features, torch.tensor(lengths)) if ours else (features,)
    network.to(device).train()

    def run() -> None:
        network.zero_grad()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network(*arguments)
        logits.float().square().mean().backward()

    return run


def operations_per_frame(network: nn.Module) -> int:
    """A weight is one multiply-add in each of three products, twice over if directions share it."""
    matrices = ((name, p) for name, p in network.named_parameters() if p.ndim > 1)
    return 6 * sum(p.numel() * (2 if name.endswith(".recurrent") else 1) for name, p in matrices)


def products(device: torch.device, dtypes: Sequence[torch.dtype], repeats: int) -> None:
    rows = []
    for dtype in dtypes:
        runs, operations = large_products(device, dtype)
        for name, seconds in medians(runs, device, repeats).items():
            rows.append([f"{dtype} through {name}", f"{operations / seconds / 1e9:,.0f}"])
    print_table(["One large product", "GFLOP/s"], rows)


@reusing_freed_memory()  # As in training, and for the peers too.
def against_peers(
    device: torch.device,
    dtype: torch.dtype,
    shapes: Sequence[str],
    lengths: dict[str, list[int]],
    repeats: int,
) -> None:
    rows, (limits, operations) = [], large_products(device, dtype)
    for shape in shapes:
        name, cell, layers, hidden = SHAPES[shape]
        if cell:
            ours = get_networks(name, num_layers=layers, hidden_size=hidden)
            others = peers.speechbrain(cell, layers, hidden, BATCH, device)
            others |= {"gru": peers.torch_gru(layers, hidden)} if name == "mgru" else {}
        else:
            ours, others = get_networks(name), {"eager": peers.StockCBHG()}
        for kind, frames in lengths.items():
            networks = {"ours": ours, **others}
            runs = {key: step(n, frames, device, n is ours, dtype) for key, n in networks.items()}
            # TorchScript optimises on its second call.
            seconds = medians(runs | limits, device, repeats, warm_ups=2)
            own, peer = seconds["ours"], min(seconds["eager"], seconds.get("scripted", math.inf))
            fastest = operations / min(seconds[library] for library in limits)
            rows.append(
                [
                    shape,
                    kind,
                    f"{1000 * own:.0f} ms",
                    f"{peer / own:.1f}× {f'SpeechBrain {cell}' if cell else 'stock layers'}",
                    f"{seconds['gru'] / own:.1f}×" if "gru" in seconds else "",
                    f"{operations_per_frame(ours) * sum(frames) / own / fastest:.0%}",
                ]
            )
    header = [f"Network, in {dtype}", "Lengths", "Step", "Speed-up", "Over `nn.GRU`"]
    print_table([*header, "Share of peak speed"], rows)


def over_lengths(device: torch.device, dtype: torch.dtype, repeats: int) -> None:
    rows = []
    for name in ("mgru", "cbhg"):
        network = get_networks(name)
        short, long = (step(network, [n] * BATCH, device, True, dtype) for n in (300, 3000))
        with reusing_freed_memory():
            runs = {**{f"short {i}": short for i in range(10)}, "long": long}
            *shorts, longer = medians(runs, device, repeats, warm_ups=3).values()
        times = statistics.median(shorts), longer
        rows.append([name, *(f"{1000 * s:,.0f} ms" for s in times), f"{times[1] / times[0]:.1f}×"])
    print_table(["Network", "300 frames", "3,000 frames", "Ratio"], rows)
