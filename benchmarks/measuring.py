"""Measure times, memory and error rates, and print them as tables for the manual."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from speech.devices import describe_device
from speech.evaluation.scoring import Score

CPU = torch.device("cpu")

# The batch of a timed training step.
BATCH_SIZE = 8
FRAME_COUNT = 300
FEATURE_SIZE = 40  # Log-mels

_POLL_SECONDS = 0.05  # How often a child process is checked, which limits the timing's precision.

# A function to be timed. Its result is ignored.
Task = Callable[[], object]


def time_in_turn(
    tasks: Mapping[str, Task], device: torch.device, repeats: int, warm_ups: int = 1
) -> dict[str, float]:
    """Return the median seconds of one call of each task, without the first `warm_ups` calls.

    The tasks take turns, so that a slow period of the machine affects them all.
    """
    seconds_by_task: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(warm_ups + repeats):
        for name, task in tasks.items():
            start_time = time.perf_counter()
            task()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds_by_task[name].append(time.perf_counter() - start_time)
    return {
        name: statistics.median(seconds[warm_ups:]) for name, seconds in seconds_by_task.items()
    }


def make_training_step(
    network: nn.Module,
    lengths: Sequence[int],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    takes_lengths: bool = True,
) -> Task:
    """Return a task that runs one forward and backward pass, on utterances of `lengths` frames.

    Without `takes_lengths`, the network gets only the padded batch, which is all that the other
    implementations in peers.py take.
    """
    features = torch.randn(len(lengths), max(lengths), FEATURE_SIZE, device=device)
    inputs = (features, torch.tensor(lengths)) if takes_lengths else (features,)
    network.to(device).train()

    def run_step() -> None:
        network.zero_grad()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network(*inputs)
        logits.float().square().mean().backward()  # Any cheap loss will do for timing.

    return run_step


class ProcessUsage(NamedTuple):
    """The wall-clock time and the peak memory of a process."""

    seconds: float
    peak_gigabytes: float


def run_python(*arguments: object, folder: Path | None = None) -> ProcessUsage:
    """Run and measure a new Python process, in the working directory `folder`.

    Its standard output is discarded. If it fails, this process exits too.
    """
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder)
    peak_gigabytes = 0.0
    while process.poll() is None:
        peak_gigabytes = max(peak_gigabytes, read_peak_gigabytes(process.pid))
        time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"Failed: {arguments}")
    return ProcessUsage(time.perf_counter() - start_time, peak_gigabytes)


def read_peak_gigabytes(process_id: int | None = None) -> float:
    """Return the peak resident memory of a process, by default this one.

    It is Linux's own record, so it is 0 on other systems and for a process that has ended.
    """
    try:
        status = Path(f"/proc/{process_id or os.getpid()}/status").read_text()
    except OSError:
        return 0.0
    for line in status.splitlines():
        if line.startswith("VmHWM:"):  # The "high-water mark" of the resident memory
            kibibytes = int(line.split()[1])
            return kibibytes * 1024 / 1e9
    return 0.0


def compute_per(scores: Sequence[Score]) -> float:
    """Return the phone error rate (PER) of several utterances together, in percent."""
    error_count = sum(score.errors for score in scores)
    phone_count = sum(len(score.reference) for score in scores)
    return 100 * error_count / phone_count


def describe_machine(device: torch.device) -> str:
    """Return a line that names the device, the processor with its vector extensions, and torch."""
    capabilities: Mapping[str, Any] = {}
    if hasattr(torch.cpu, "get_capabilities"):  # Older versions of torch lack it.
        capabilities = torch.cpu.get_capabilities()
    extensions = [name for name in ("avx2", "avx512_f", "avx512_bf16") if capabilities.get(name)]
    processor = f"{capabilities.get('cpu_name', platform.processor())} ({', '.join(extensions)})"
    return f"{describe_device(device)} on {processor}, torch {torch.__version__}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table and an empty line. Cells may hold markup, such as `code`."""
    separator = ["---"] * len(header)
    for row in (header, separator, *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)
