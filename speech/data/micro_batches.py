"""What the trainer does to a batch before the forward pass.

It keeps one label per output frame of the network (`subsample_labels`), splits the batch into
micro-batches for gradient accumulation (`split_batch`), and moves each to the device
(`move_batch`).

A batch is a dict of padded tensors. `collate`, in batches.py, and docs/python.md list its keys.
"""

import math

import torch
from torch import Tensor

from speech.devices import send_to_device
from speech.errors import require
from speech.heads.head import Batch
from speech.heads.targets import IGNORE_INDEX

# The entries of a batch that have the shape (batch, output frames).
_FRAME_LABEL_KEYS = ("labels", "mixed_labels", "mixed_shares")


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
    lengths = batch["lengths"][:, None]  # (batch, 1), in input frames.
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

    Example i goes to micro-batch `i % micro_batch_count`. `batch` must already have one label for
    each output frame, that is, for every `stride` input frames.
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
