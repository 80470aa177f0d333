"""Which implementation of the recurrence runs."""

from typing import Literal

import torch

from speech.networks.recurrence import cpu, portable
from speech.networks.recurrence.tape import Backend, Cell

BackendName = Literal["auto", "portable", "fused"]


def choose_backend(
    name: BackendName,
    cell: Cell,
    device: torch.device,
    dtype: torch.dtype,
    product_dtype: torch.dtype,
) -> Backend:
    return cpu if name != "portable" and device.type == "cpu" else portable
