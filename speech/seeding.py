"""Make runs repeatable: seed the random number generators, and choose deterministic algorithms."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from speech.devices import is_cuda


def seed_everything(device: torch.device, seed: int, step: int = 0, rank: int = 0) -> None:
    """Seed Python, NumPy and torch from the run's seed, the step and the process's rank.

    The trainer calls this at every step. A step's random numbers therefore do not depend on the
    steps before it, and a checkpoint need not store the generators' states for resuming. `rank` is
    the process's index in distributed training.
    """
    derived_seed = int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0])
    random.seed(derived_seed)
    np.random.seed(derived_seed)
    torch.default_generator.manual_seed(derived_seed)
    if is_cuda(device):
        torch.cuda.init()  # The GPUs' generators exist only once CUDA has started.
        # With one seed for all GPUs, DataParallel's replicas would draw the same dropout masks.
        for gpu_index, generator in enumerate(torch.cuda.default_generators):
            generator.manual_seed(derived_seed + gpu_index)


@contextmanager
def preserve_random_states() -> Iterator[None]:
    """Restore the generators of Python, NumPy and torch after the block.

    A program that calls this package then draws the same random numbers as without the call.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    # Reading a GPU's state would start CUDA, which a run on the CPU must not do.
    gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(devices=range(gpu_count)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def deterministic_algorithms(enabled: bool) -> Iterator[None]:
    """If `enabled`, make torch, cuDNN and cuBLAS use deterministic algorithms within the block."""
    if not enabled:
        yield
        return
    # cuBLAS is deterministic only with a fixed workspace: here, 8 buffers of 4096 KiB. This
    # variable stays set after the block.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn = torch.backends.cudnn
    saved_mode = torch.get_deterministic_debug_mode()
    saved_deterministic = cudnn.deterministic
    saved_benchmark = cudnn.benchmark
    # The mode "error" would stop CTC, whose gradient has no deterministic algorithm on a GPU.
    torch.set_deterministic_debug_mode("warn")
    cudnn.deterministic = True
    cudnn.benchmark = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(saved_mode)
        cudnn.deterministic = saved_deterministic
        cudnn.benchmark = saved_benchmark
