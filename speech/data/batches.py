"""Batches of similar length. Each is a pure function of the seed, the epoch and its position."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speech.audio import SAMPLE_RATE
from speech.data.dataset import Example, TrainingSet
from speech.devices import is_cuda
from speech.heads.head import Batch
from speech.heads.targets import IGNORE_INDEX

_LENGTH_JITTER = 0.15  # Enough to give an utterance other neighbours in every epoch.
_GOLDEN_RATIO = 0.618034  # Its multiples spread evenly over 0 to 1.
_BUCKET_RANGE = 0.9  # The shortest of a bucket against its longest, where there are enough.


class TrainingBatches:
    """`batch_size` counts utterances over all ranks; with crops, that much audio in crops.

    With `batch_seconds`, a batch instead holds at most that much audio, its padding included.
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
        self.examples, self.seed = examples, seed
        self.rank, self.world_size = rank, world_size
        self._pinned = device is not None and is_cuda(device)
        counts, crop = examples.frame_counts, examples.augment.crop_frames
        repeats = np.maximum(np.round(counts / crop), 1).astype(int) if crop else 1
        weights = np.array([utterance.weight for utterance in examples.utterances])
        self._times = repeats * weights
        self._lengths = (np.minimum(counts, crop) if crop else counts)[self._indices(1.0)]
        self._buckets, self._steps = [], -(-int(weights.sum()) // batch_size)
        if batch_seconds is not None:
            frames = batch_seconds * SAMPLE_RATE / examples.extractor.grid.hop
            self._buckets = _length_buckets(self._lengths, frames)
            self._steps = sum(batches for _, batches in self._buckets)

    def __len__(self) -> int:
        return self._steps

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """This rank's share of each batch, from batch number `start` on."""
        rng = np.random.default_rng([self.seed, epoch])
        batches, indices = self._deal(rng), self._indices(1 - epoch * _GOLDEN_RATIO % 1)
        order = rng.permutation(self._steps)[start:]
        return prefetched(lambda batch: self._feed(batches[batch], indices, epoch), order)

    def _indices(self, turn: float) -> np.ndarray:
        """The utterance of each item. Those of a similar length share the fractions of an item.

        `turn`, above 0 and up to 1, chooses among them. At 1 it is the longest.
        """
        whole, by_length = (
            self._times.astype(int),
            self.examples.frame_counts.argsort(kind="stable"),
        )
        reach = (self._times - whole)[by_length].cumsum()
        shared = by_length[reach.searchsorted(np.arange(int(reach[-1])) + turn)]
        return np.append(np.arange(len(whole)).repeat(whole), shared)

    def _deal(self, rng: np.random.Generator) -> list[np.ndarray]:
        if self._buckets:
            dealt = (np.array_split(rng.permutation(items), n) for items, n in self._buckets)
            return [batch for batches in dealt for batch in batches]
        jitter = rng.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(self._lengths))
        return np.array_split(np.argsort(self._lengths * jitter), self._steps)

    def _feed(self, batch: np.ndarray, indices: np.ndarray, epoch: int) -> Batch:
        items, augment = batch[self.rank :: self.world_size], self.examples.augment
        rng, examples = np.random.default_rng([self.seed, epoch, 0, 1 + batch[0]]), []
        is_cut = rng.random() < augment.excerpt_probability
        length = int(rng.integers(augment.excerpt_frames[0], augment.excerpt_frames[1] + 1))
        # A rank that is left without an item must still take the step. Its loss counts as 0.
        for item in items if len(items) else batch[:1]:
            index, rng = int(indices[item]), np.random.default_rng([self.seed, epoch, 1 + item])
            if is_cut:
                examples += self.examples.excerpts(index, length, rng)
            else:
                examples.append(self.examples.example(index, rng))
        feed = collate(examples)
        if self._pinned:
            feed = {k: v.pin_memory() if isinstance(v, Tensor) else v for k, v in feed.items()}
        return {**feed, "is_filler": not len(items)}


def _length_buckets(lengths: np.ndarray, frames: float) -> list[tuple[np.ndarray, int]]:
    """Items of similar length, each group with the number of batches that it fills."""
    order = np.argsort(-lengths, kind="stable")
    rising, buckets, first = -lengths[order], [], 0
    while first < len(order):
        longest = -rising[first]
        size = max(int(frames // longest), 1)
        similar = rising.searchsorted(-_BUCKET_RANGE * longest, side="right") - first
        items = order[first : first + size * max(similar // size, 1)]
        buckets.append((items, -(-len(items) // size)))
        first += len(items)
    return buckets


def prefetched(
    make: Callable[[Any], Batch], keys: Iterable[Any], ahead: int = 2
) -> Iterator[Batch]:
    """`make(key)` for each key, with the next few being made on another thread."""
    pool, waiting = ThreadPoolExecutor(1), deque[Future[Batch]]()
    try:
        for key in keys:
            waiting.append(pool.submit(make, key))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def pad(arrays: Sequence[np.ndarray], fill: float = 0) -> Tensor:
    longest = max(map(len, arrays))
    padded = np.full((len(arrays), longest, *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded)


def collate(examples: Sequence[Example]) -> Batch:
    return {
        "ids": [example.id for example in examples],
        "features": pad([example.features for example in examples]),
        "lengths": torch.tensor([len(example.features) for example in examples]),
        "labels": pad([example.labels for example in examples], IGNORE_INDEX),
        "mixed_labels": pad([example.mixed_labels for example in examples], IGNORE_INDEX),
        "mixed_shares": pad([example.mixed_shares for example in examples]),
        "phones": pad([example.phones for example in examples]),
        "phone_lengths": torch.tensor([len(example.phones) for example in examples]),
    }
