"""Random states as a function of seed, step and rank, so that resuming need not store them."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from speech.devices import is_cuda


def seed_everything(device: torch.device, seed: int, step: int = 0, rank: int = 0) -> None:
    """Seed torch, numpy and Python."""
    state = int(np.random.SeedSequence([seed, step, rank]).generate_state(1)[0])
    random.seed(state)
    np.random.seed(state)
    torch.default_generator.manual_seed(state)
    if is_cuda(device):
        # Offset by device, or DataParallel's replicas would all draw the same dropout masks.
        torch.cuda.init()
        for index, generator in enumerate(torch.cuda.default_generators):
            generator.manual_seed(state + index)


@contextmanager
def deterministic_algorithms(enabled: bool) -> Iterator[None]:
    """Ask torch, cuDNN and cuBLAS for repeatable results, and put torch's settings back after."""
    if not enabled:
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    cudnn = torch.backends.cudnn
    mode, flags = torch.get_deterministic_debug_mode(), (cudnn.deterministic, cudnn.benchmark)
    torch.set_deterministic_debug_mode("warn")  # CTC's gradient has no repeatable GPU form.
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        cudnn.deterministic, cudnn.benchmark = flags


@contextmanager
def preserve_random_states() -> Iterator[None]:
    """Give the caller's generators back as they were."""
    states = random.getstate(), np.random.get_state()
    cards = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(cards):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
