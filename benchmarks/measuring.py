"""Timing contenders in turn, so that a slow moment of the machine hits them all."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from speech.devices import describe_device
from speech.networks.products import onednn_matmul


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


def large_products(
    device: torch.device, dtype: torch.dtype
) -> tuple[dict[str, Callable[[], object]], int]:
    """One large product by each library that has it, and its operations."""
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    products: dict[str, Callable[[], object]] = {"torch.mm": lambda: matrix @ matrix.T}
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        products["oneDNN"] = lambda: onednn_matmul(matrix, matrix.T)
    return products, 2 * size**3


def describe_machine(device: torch.device) -> str:
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    extensions = ", ".join(name for name in ("avx2", "avx512_f", "avx512_bf16") if cpu.get(name))
    processor = f"{cpu.get('cpu_name', platform.processor())} ({extensions})"
    return f"{describe_device(device)} on {processor}, torch {torch.__version__}"


def run_python(*arguments: object, folder: Path | None = None) -> tuple[float, float]:
    """The seconds, and the peak memory in GB, of a new Python process."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder)
    peak = 0.0
    while process.poll() is None:
        peak = max(peak, peak_memory(process.pid))
        time.sleep(0.05)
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
