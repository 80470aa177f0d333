"""What the trainer does to a batch before the forward pass.

It matches the labels to the network's output frames (`subsample_labels`), splits the batch into
micro-batches for gradient accumulation (`split_batch`), and moves each to the device
(`move_batch`). `LoaderBatches` lets the batches come from a user's DataLoader.

A batch is a dict of padded tensors. `collate`, in batches.py, and docs/python.md list its keys.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import torch
from torch import Tensor

from speech.devices import send_to_device
from speech.errors import require
from speech.heads.head import Batch
from speech.heads.targets import IGNORE_INDEX
from speech.seeding import seed_everything

# The entries of a batch that have the shape (batch, output frames).
_FRAME_LABEL_KEYS = ("labels", "mixed_labels", "mixed_shares")
# No process has this rank, so the seed of a loader's epoch differs from the seed of every step.
_LOADER_SEED_RANK = 2**31


def subsample_labels(batch: Batch, stride: int) -> Batch:
    """Return `batch` with one label for each output frame, and IGNORE_INDEX in the padding.

    The network gives one output frame for every `stride` input frames. A user's batch may have a
    label for each input frame. Each output frame then takes the label at its centre.
    """
    if "labels" not in batch:
        return batch
    input_frame_count = batch["features"].shape[1]
    label_count = batch["labels"].shape[1]
    device = batch["labels"].device
    lengths = batch["lengths"][:, None]
    # The first input frame of each output frame.
    first_frames = torch.arange(0, input_frame_count, stride)

    subsampled = dict(batch)
    if label_count != len(first_frames):
        require(
            label_count == input_frame_count,
            f"Features of {input_frame_count} frames need as many labels, not {label_count}.",
        )
        centre_frames = torch.minimum(first_frames + stride // 2, lengths - 1).to(device)
        for key in _FRAME_LABEL_KEYS:
            if key in batch:
                subsampled[key] = batch[key].gather(1, centre_frames)
    is_padding = (first_frames >= lengths).to(device)
    subsampled["labels"] = subsampled["labels"].masked_fill(is_padding, IGNORE_INDEX)
    return subsampled


def split_batch(batch: Batch, micro_batch_count: int, stride: int = 1) -> list[Batch]:
    """Split `batch` into `micro_batch_count` micro-batches, or fewer if it has too few examples.

    The examples go to the micro-batches in turn. The labels must already be those of output
    frames, of which there is one for every `stride` input frames.
    """
    if micro_batch_count == 1:
        return [batch]
    example_count = len(batch["lengths"])
    return [
        _select_examples(batch, slice(first_row, None, micro_batch_count), stride)
        for first_row in range(min(micro_batch_count, example_count))
    ]


def _select_examples(batch: Batch, rows: slice, stride: int) -> Batch:
    """Return a batch of the examples in `rows`, padded only to the longest of them."""
    micro_batch: Batch = {
        key: value[rows] if isinstance(value, Tensor | list) else value
        for key, value in batch.items()
    }
    input_frame_count = int(micro_batch["lengths"].max())
    output_frame_count = math.ceil(input_frame_count / stride)
    micro_batch["features"] = micro_batch["features"][:, :input_frame_count].contiguous()
    for key in _FRAME_LABEL_KEYS:
        if key in micro_batch:
            micro_batch[key] = micro_batch[key][:, :output_frame_count].contiguous()
    return micro_batch


def move_batch(batch: Batch, device: torch.device) -> Batch:
    """Return `batch` with its tensors on `device`, except for the lengths.

    Lengths stay on the CPU, where the networks and CTC can read them without waiting for the GPU.
    """
    if device.type == "cpu":
        return batch
    moved = dict(batch)
    for key, value in batch.items():
        if isinstance(value, Tensor) and not key.endswith("lengths"):
            moved[key] = send_to_device(value, device)
    return moved


class LoaderBatches:
    """Gives a DataLoader, or a list of batches, the interface of `TrainingBatches`.

    An epoch's order depends only on `seed` and the epoch's number, so that a run can be resumed.
    """

    def __init__(self, loader: Any, seed: int) -> None:
        require(isinstance(loader, Sized), "The batches need a length: the steps of an epoch.")
        self.loader = loader
        self.seed = seed

    def __len__(self) -> int:
        return len(self.loader)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """Return an epoch's batches as dicts, without the first `start`."""
        # A DataLoader shuffles with torch's global generator.
        seed_everything(torch.device("cpu"), self.seed, epoch, rank=_LOADER_SEED_RANK)
        sampler: Any = getattr(self.loader, "sampler", None)
        if hasattr(sampler, "set_epoch"):  # A DistributedSampler shuffles by this number.
            sampler.set_epoch(epoch)
        return map(_convert_user_batch, itertools.islice(self.loader, start, None))


def _convert_user_batch(batch: Any) -> Batch:
    """Return a user's dict or (features, labels) pair as a dict that has `lengths` on the CPU."""
    if isinstance(batch, list | tuple) and len(batch) == 2:
        features, labels = batch
        batch = {"features": features, "labels": labels}
    require(
        isinstance(batch, Mapping) and getattr(batch.get("features"), "ndim", 0) == 3,
        "A batch must be (features, labels), or a dict with the keys features and labels. "
        "Features are (batch, frames, inputs).",
    )
    lengths = batch.get("lengths")
    if lengths is None:
        lengths = _infer_lengths(batch["features"], batch.get("labels"))
    return {**batch, "lengths": torch.as_tensor(lengths).cpu().clamp(min=1)}


def _infer_lengths(features: Tensor, labels: Tensor | None) -> Tensor:
    """Return each example's length in frames, which ends at its last label that is not padding.

    Without a label for each input frame, the examples are taken to have no padding.
    """
    example_count, frame_count = features.shape[:2]
    if labels is None or labels.shape[1] != frame_count:
        return torch.full((example_count,), frame_count)
    frame_numbers = torch.arange(1, frame_count + 1, device=labels.device)
    return torch.where(labels != IGNORE_INDEX, frame_numbers, 0).amax(dim=1)
