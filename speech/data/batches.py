"""Training batches, from the sampler's plan to the tensors on the device.

A batch is a dict of padded tensors, whose keys `collate` lists. `TrainingBatches` makes the batches
in place of a DataLoader. A batch depends only on the seed, the epoch and its position in the epoch,
so a resumed run gets exactly the batches that it would have got without stopping. `LoaderBatches`
gives a user's own DataLoader the same interface.

The sampler makes a plan for each batch: a list of items, each of which is one use of an utterance.
An item becomes one example, which is the whole utterance or a crop (a random part) of it. In some
batches, an item becomes several excerpts instead: short crops that imitate a live stream.

Before the forward pass, the trainer keeps one label for each output frame of the network
(`subsample_labels`), splits the batch into micro-batches for gradient accumulation (`split_batch`),
and moves each of them to the device (`move_batch`).
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from speech.audio import SAMPLE_RATE
from speech.data.dataset import Example, TrainingSet
from speech.data.sampler import BatchPlan, LengthBucketingSampler
from speech.devices import is_cuda, send_to_device
from speech.errors import require
from speech.heads.head import IGNORE_INDEX, Batch
from speech.seeding import seed_everything

_PREFETCHED_BATCHES = 2
# The trainer seeds each step from (seed, step, rank). A loader's epoch is seeded from (seed, epoch,
# this number). No process has this rank, so the two never get the same random numbers.
_LOADER_SEED_RANK = 2**31
# The entries of a batch that have the shape (batch, output frames).
_FRAME_LABEL_KEYS = ("labels", "mixed_labels", "mixed_shares")

Plan = TypeVar("Plan")


# ---- The batches of a training set ----


class TrainingBatches:
    """The batches of a training set, one epoch at a time.

    Args:
        examples: The training set, which makes each example.
        batch_size: The utterances in a batch, over all processes. With crops, a batch holds about
            as much audio as that many utterances.
        seed: The seed of the order and of the feature augmentation.
        rank: Which process this is, in distributed training. It gets its share of every batch.
        world_size: The number of processes.
        batch_seconds: If it is set, `batch_size` is ignored, and a batch holds at most this much
            audio over all processes, padding included.
        device: Where the batches will be sent. For a GPU, they are put in pinned memory.
    """

    def __init__(
        self,
        examples: TrainingSet,
        batch_size: int,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
        batch_seconds: float | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.examples = examples
        self.seed = seed
        self.rank = rank
        self.world_size = world_size
        self._pins_memory = device is not None and is_cuda(device)

        max_batch_frames = None
        if batch_seconds is not None:
            max_batch_frames = batch_seconds * SAMPLE_RATE / examples.extractor.grid.hop
        self._sampler = LengthBucketingSampler(
            frame_counts=examples.frame_counts,
            weights=np.array([utterance.weight for utterance in examples.utterances]),
            crop_frames=examples.augment.crop_frames,
            batch_size=batch_size,
            max_batch_frames=max_batch_frames,
        )

    def __len__(self) -> int:
        """Return the number of batches in an epoch, which is the same on every rank."""
        return len(self._sampler)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """Return this rank's share of each batch of an epoch, from batch number `start` on."""
        plans = self._sampler.plan_epoch(self.seed, epoch)[start:]
        return prefetch(lambda plan: self._make_batch(plan, epoch), plans)

    def _make_batch(self, plan: BatchPlan, epoch: int) -> Batch:
        """Return this rank's share of a batch, with the keys of `collate` and `is_filler`.

        A batch may have fewer items than there are ranks. A rank that gets none must still take
        the step with the others. So it gets a filler: the first item, whose loss counts as 0.
        """
        positions = range(self.rank, len(plan.items), self.world_size)
        is_filler = len(positions) == 0
        if is_filler:
            positions = range(1)

        excerpt_frames = self._draw_excerpt_frames(plan, epoch)
        examples = []
        for position in positions:
            utterance_index = int(plan.utterance_indices[position])
            # Each item has its own generator, so its augmentation is the same on any rank. The 1 is
            # added because numpy ignores a seed's trailing 0, and [seed, epoch] is the sampler's.
            rng = np.random.default_rng([self.seed, epoch, 1 + plan.items[position]])
            if excerpt_frames is None:
                examples.append(self.examples.make_example(utterance_index, rng))
            else:
                examples += self.examples.make_excerpts(utterance_index, excerpt_frames, rng)

        batch = collate(examples)
        if self._pins_memory:
            batch = _pin_memory(batch)
        batch["is_filler"] = is_filler
        return batch

    def _draw_excerpt_frames(self, plan: BatchPlan, epoch: int) -> int | None:
        """Return the length of this batch's excerpts, or None if it has ordinary examples."""
        augment = self.examples.augment
        # This seed is the same on every rank. No item has it, as their third number is never 0.
        rng = np.random.default_rng([self.seed, epoch, 0, 1 + plan.items[0]])
        if rng.random() >= augment.excerpt_probability:
            return None
        shortest, longest = augment.excerpt_frames
        return int(rng.integers(shortest, longest + 1))


def collate(examples: Sequence[Example]) -> Batch:
    """Pad `examples` to one length, and return them as a batch: a dict with these keys.

    ids                   a list of the utterances' ids
    features              (batch, frames, inputs), padded with 0
    lengths               (batch,): the frames of `features` before padding
    labels                (batch, output frames): each frame's class, padded with IGNORE_INDEX
    mixed_labels          (batch, output frames): its second class, from CutMix, padded likewise
    mixed_shares          (batch, output frames): the weight of that second class, padded with 0
    phones                (batch, phones): each utterance's phone classes, padded with 0
    phone_lengths         (batch,): the phones before padding

    The output frames are the network's. They are fewer than the frames if it has a stride.
    """
    return {
        "ids": [example.id for example in examples],
        "features": _pad([example.features for example in examples]),
        "lengths": torch.tensor([len(example.features) for example in examples]),
        "labels": _pad([example.labels for example in examples], IGNORE_INDEX),
        "mixed_labels": _pad([example.mixed_labels for example in examples], IGNORE_INDEX),
        "mixed_shares": _pad([example.mixed_shares for example in examples]),
        "phones": _pad([example.phones for example in examples]),
        "phone_lengths": torch.tensor([len(example.phones) for example in examples]),
    }


def _pad(arrays: Sequence[np.ndarray], padding_value: float = 0) -> Tensor:
    """Stack arrays of shape (length, ...) into one tensor of shape (batch, longest, ...)."""
    longest = max(len(array) for array in arrays)
    shape = (len(arrays), longest, *arrays[0].shape[1:])
    padded = np.full(shape, padding_value, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded)


def _pin_memory(batch: Batch) -> Batch:
    """Return `batch` with its tensors in pinned memory, for an asynchronous copy to a GPU."""
    return {
        key: value.pin_memory() if isinstance(value, Tensor) else value
        for key, value in batch.items()
    }


def prefetch(make_batch: Callable[[Plan], Batch], plans: Iterable[Plan]) -> Iterator[Batch]:
    """Yield `make_batch(plan)` for each plan in order, while another thread makes the next few.

    An error in `make_batch` is raised here, when the caller asks for that batch.
    """
    pool = ThreadPoolExecutor(max_workers=1)
    pending: deque[Future[Batch]] = deque()
    try:
        for plan in plans:
            pending.append(pool.submit(make_batch, plan))
            if len(pending) > _PREFETCHED_BATCHES:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # The caller may stop before the epoch ends.


# ---- The batches of a user's own DataLoader ----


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
        """Return an epoch's batches as dicts, from batch number `start` on."""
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


# ---- Preparing a batch for the forward pass ----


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
