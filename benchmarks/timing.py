"""Timing contenders in turn, so that a slow moment of the machine hits them all."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch


def medians(
    contenders: Mapping[str, Callable[[], object]],
    device: torch.device,
    repeats: int,
    warm_ups: int = 1,
) -> dict[str, float]:
    """Seconds for one call of each."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_ups + repeats):
        for name, run in contenders.items():
            started = time.perf_counter()
            run()
            if device.type == "cuda":
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values[warm_ups:]) for name, values in times.items()}


def matrix_rate(device: torch.device) -> float:
    """Operations a second in a large product: float32 on the CPU, bfloat16 on a GPU."""
    size, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (1536, torch.float32)
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    return 2 * size**3 / medians({"": lambda: matrix @ matrix}, device, 15)[""]


def run_python(*arguments: object) -> tuple[float, float]:
    """The seconds, and the peak memory in GB, of a new Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, peak_memory(process.pid))
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"Failed: {arguments}")
    return time.perf_counter() - started, peak


def peak_memory(process: int | None = None) -> float:
    """In GB, from Linux's own record. It is 0 for a process that has ended."""
    try:
        with Path(f"/proc/{process or os.getpid()}/status").open() as status:
            return sum(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e9
    except OSError:
        return 0.0


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(
        *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)),
        "",
        sep="\n",
        flush=True,
    )
