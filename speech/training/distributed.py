"""The processes of a torchrun job. With one process, every operation here changes nothing."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from speech.cluster import world_size
from speech.devices import is_cuda

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def largest(self, *values: int) -> list[int]:
        """Agreed on the host, so that no GPU is waited for."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def gather(self, items: list[T]) -> list[T]:
        """Every rank's items, in rank order, on every rank."""
        if self.size == 1:
            return items
        parts: list[Any] = [None] * self.size
        distributed.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Give all ranks the writer's batch-norm statistics, which are the ones it saves."""
        if self.size > 1:
            for buffer in network.buffers():
                distributed.broadcast(buffer, 0)


def own_device(device: torch.device) -> str:
    """The device's name, with this process's GPU under torchrun."""
    if is_cuda(device) and world_size() > 1:
        return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    return str(device)


@contextmanager
def join_group(device: torch.device) -> Iterator[ProcessGroup]:
    if is_cuda(device) and device.index is not None:
        torch.cuda.set_device(device)
    if world_size() == 1:
        yield ProcessGroup()
        return
    backend = "cpu:gloo,cuda:nccl" if is_cuda(device) else "gloo"
    distributed.init_process_group(backend, timeout=timedelta(minutes=30))
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        gc.collect()  # A trainer that still held the group would leave its threads to die at exit.
        distributed.destroy_process_group()
