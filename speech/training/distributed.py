"""Training on several devices: DistributedDataParallel (DDP) under torchrun, and DataParallel.

`ProcessGroup` and `GradientSync` also work with a single process, so the rest of the training code
needs no special case for it.
"""

import gc
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from speech.cluster import get_world_size
from speech.devices import choose_device, is_cuda
from speech.networks.data_parallel import DataParallel

T = TypeVar("T")

COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # How long a process waits for the others.


@dataclass(frozen=True)
class ProcessGroup:
    """The `size` processes of a torchrun job, seen from the one with this `rank`.

    Every process must call the methods in the same order, as each call waits for all of them.
    """

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which alone writes to the run folder."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Replace a tensor in place by its sum over all processes, and return it."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def max(self, *values: int) -> list[int]:
        """Return each value's maximum over all processes, computed on the CPU."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def gather(self, items: list[T]) -> list[T]:
        """Return the items of all processes as one list, in the order of their ranks."""
        if self.size == 1:
            return items
        items_by_rank: list[Any] = [None] * self.size
        distributed.all_gather_object(items_by_rank, items)
        return [item for rank_items in items_by_rank for item in rank_items]

    def broadcast(self, value: T) -> T:
        """Return the value that the main process passed."""
        return self.gather([value])[0]

    def barrier(self) -> None:
        """Wait until every process has arrived here."""
        self.gather([])

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Give all processes the main one's buffers, such as its batch-norm statistics."""
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, src=0)


def choose_process_device(device_name: str) -> torch.device:
    """Return the device that `trainer.device` names. Under torchrun, it is one GPU per process."""
    device = choose_device(device_name)
    if is_cuda(device) and get_world_size() > 1:
        return choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    return device


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Connect to the other processes that torchrun has started, if there are any."""
    if is_cuda(device) and device.index is not None:
        torch.cuda.set_device(device)
    if get_world_size() == 1:
        yield ProcessGroup()
        return
    backend = "cpu:gloo,cuda:nccl" if is_cuda(device) else "gloo"
    distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        # Free any unused trainer first. It refers to the group and would keep its threads running.
        gc.collect()
        distributed.destroy_process_group()


class GradientSync:
    """Averages the gradients of a network and its head over all processes, with DDP.

    DDP usually wraps the forward pass. Here it wraps only the loss, after that is computed. A
    trainer's `compute_loss` may therefore call the network and the head in any way.
    """

    def __init__(self, network: nn.Module, head: nn.Module, group: ProcessGroup) -> None:
        self.group = group
        self._modules = nn.ModuleList([network, head])
        self._ddp = None
        if group.size > 1:
            self._ddp = DistributedDataParallel(
                _LossPassThrough(self._modules.parameters()),
                # A network sets this attribute if some steps give some parameters no gradient.
                find_unused_parameters=getattr(network, "has_unused_parameters", False),
            )

    def broadcast_buffers(self) -> None:
        """Copy the main process's buffers, such as batch-norm statistics, to all processes."""
        self.group.broadcast_buffers(self._modules)

    def prepare_backward(self, loss: Tensor, is_last_micro_batch: bool) -> Tensor:
        """Return the loss to call `backward` on.

        With gradient accumulation, only the last micro-batch of a step exchanges gradients.
        """
        if self._ddp is None:
            return loss
        if is_last_micro_batch:
            return self._ddp(loss)
        with self._ddp.no_sync():
            return self._ddp(loss)


class _LossPassThrough(nn.Module):
    """Holds the parameters that DDP synchronises, and returns its input, the loss, unchanged.

    It has no buffers, because DDP would overwrite them between the forward and the backward pass.
    """

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.synchronised_parameters = nn.ParameterList(parameters)

    def forward(self, loss: Tensor) -> Tensor:
        return loss


def spread_over_gpus(network: nn.Module, device: torch.device) -> nn.Module:
    """Wrap a network in DataParallel over all GPUs. A network on the CPU is returned as it is."""
    if not is_cuda(device):
        return network
    # DataParallel needs the GPU that holds the weights to be first.
    gpu_indices = list(range(torch.cuda.device_count()))
    gpu_indices.sort(key=lambda index: index != device.index)  # False sorts before True.
    return DataParallel(network, gpu_indices)
