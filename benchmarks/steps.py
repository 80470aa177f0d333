"""One forward and backward pass, against the peers and over growing lengths."""

import multiprocessing
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from benchmarks import peers
from benchmarks.timing import medians, peak_memory, print_table
from speech import get_networks

BATCH = 8


def step(
    network: nn.Module, lengths: Sequence[int], device: torch.device, ours: bool
) -> Callable[[], None]:
    """Peers get the padded batch, as they do in their own recipes."""
    features = torch.randn(len(lengths), max(lengths), 40, device=device)
    arguments = (features, torch.tensor(lengths)) if ours else (features,)
    network.to(device).train()

    def run() -> None:
        network.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            logits = network(*arguments)
        logits.float().square().mean().backward()

    return run


def operations_per_frame(network: nn.Module) -> int:
    """A weight is one multiply-add in each of three products, twice over if directions share it."""
    matrices = ((name, p) for name, p in network.named_parameters() if p.ndim > 1)
    return 6 * sum(p.numel() * (2 if name.endswith(".recurrent") else 1) for name, p in matrices)


def against_peers(device: torch.device, real_lengths: list[int], rate: float, repeats: int) -> None:
    rows = []
    shapes = [("mgru", "LiGRU", 4, 256), ("mgru", "LiGRU", 5, 550), ("sligru", "SLiGRU", 4, 256)]
    for name, cell, layers, hidden in [*shapes, ("cbhg", "", 0, 0)]:
        if cell:
            ours = get_networks(name, num_layers=layers, hidden_size=hidden)
            others = peers.speechbrain(cell, layers, hidden, BATCH, device)
            others |= {"gru": peers.torch_gru(layers, hidden)} if name == "mgru" else {}
        else:
            ours, others = get_networks(name), {"eager": peers.StockCBHG()}
        for kind, lengths in (("equal", [300] * BATCH), ("real", real_lengths)):
            runs = {
                key: step(n, lengths, device, n is ours)
                for key, n in {"ours": ours, **others}.items()
            }
            # TorchScript optimises on its second call.
            seconds = medians(runs, device, repeats, warm_ups=2 if kind == "equal" else 1)
            own, peer = (
                seconds["ours"],
                min(seconds["eager"], seconds.get("scripted", float("inf"))),
            )
            rows.append(
                [
                    f"{name} {layers}×{hidden}" if cell else name,
                    kind,
                    f"{1000 * own:.0f} ms",
                    f"{peer / own:.2f}× {f'SpeechBrain {cell}' if cell else 'stock layers'}",
                    f"{seconds['gru'] / own:.2f}×" if "gru" in seconds else "",
                    f"{operations_per_frame(ours) * sum(lengths) / own / rate:.0%}",
                ]
            )
    print_table(
        [
            "Network",
            "Lengths",
            "Step",
            "Against the peer",
            "Against `nn.GRU`",
            "Of the matrix rate",
        ],
        rows,
    )


def _time_and_memory(name: str, frames: int, device: torch.device) -> tuple[float, float]:
    measure: Any = (
        (lambda: torch.cuda.max_memory_allocated() / 1e9) if device.type == "cuda" else peak_memory
    )
    network = get_networks(name)
    step(network, [2] * BATCH, device, ours=True)()
    before = measure()
    return medians({"": step(network, [frames] * BATCH, device, ours=True)}, device, 3)[
        ""
    ], measure() - before


def over_lengths(device: torch.device) -> None:
    sizes, rows = (300, 1000, 3000), []
    # A new process for each, as a peak in memory is never forgotten.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in ("mgru", "cbhg"):
            found = [pool.apply(_time_and_memory, (name, frames, device)) for frames in sizes]
            rows.append([name, *(f"{seconds:.2f} s, {memory:.2f} GB" for seconds, memory in found)])
    print_table(["Network", *(f"{frames:,} frames" for frames in sizes)], rows)
