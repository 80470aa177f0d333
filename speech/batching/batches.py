"""Batches of similar length. Each is a pure function of the seed, the epoch and its position."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from speech.batching.examples import Example, TrainingSet
from speech.losses.head import Feed
from speech.losses.targets import PADDING

_LENGTH_JITTER = 0.15  # Enough to give an utterance other neighbours in every epoch.


class Batches:
    """`batch_size` counts utterances over all ranks; with crops, that much audio in crops."""

    def __init__(
        self, examples: TrainingSet, batch_size: int, seed: int, rank: int = 0, world_size: int = 1
    ) -> None:
        self.examples, self.seed = examples, seed
        self.rank, self.world_size = rank, world_size
        counts, crop = examples.frame_counts, examples.augment.crop_frames
        repeats = np.maximum(np.round(counts / crop), 1).astype(int) if crop else 1
        self._indices = np.arange(len(counts)).repeat(repeats)
        self._lengths = (np.minimum(counts, crop) if crop else counts)[self._indices]
        self._steps = -(-len(counts) // batch_size)

    def __len__(self) -> int:
        return self._steps

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Feed]:
        """This rank's share of each batch, from batch number `start` on."""
        rng = np.random.default_rng([self.seed, epoch])
        jitter = rng.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(self._lengths))
        batches = np.array_split(np.argsort(self._lengths * jitter), self._steps)
        for batch in rng.permutation(self._steps)[start:]:
            items = batches[batch][self.rank :: self.world_size]
            # A rank that is left without an item must still take the step. Its loss counts as 0.
            examples = [
                self.examples.example(
                    self._indices[item], np.random.default_rng([self.seed, epoch, 1 + item])
                )
                for item in (items if len(items) else batches[batch][:1])
            ]
            yield {**collate(examples), "is_filler": not len(items)}


def pad(arrays: Sequence[np.ndarray], fill: float = 0) -> Tensor:
    longest = max(map(len, arrays))
    padded = np.full((len(arrays), longest, *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(padded)


def collate(examples: Sequence[Example]) -> Feed:
    return {
        "ids": [example.id for example in examples],
        "features": pad([example.features for example in examples]),
        "lengths": torch.tensor([len(example.features) for example in examples]),
        "labels": pad([example.labels for example in examples], PADDING),
        "mixed_labels": pad([example.mixed_labels for example in examples], PADDING),
        "mixed_shares": pad([example.mixed_shares for example in examples]),
        "phones": pad([example.phones for example in examples]),
        "phone_lengths": torch.tensor([len(example.phones) for example in examples]),
    }
