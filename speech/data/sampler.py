"""The batch sampler, which decides which utterances share a batch and in which order they come.

It uses length bucketing: a batch holds utterances of similar length, so that little of it is
padding. It works with lengths and indices alone, and loads nothing.

An epoch is a list of items. An item is one use of one utterance, and becomes one example. Usually
each utterance gives one item. In training on crops (random parts of a fixed length), an utterance
as long as three crops gives three items, so that an epoch still holds about as much audio. An
utterance's weight multiplies its number of items.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

# Before sorting, each length is changed at random by up to this fraction, so that an
# utterance shares its batch with different utterances in every epoch.
_LENGTH_JITTER = 0.15
# A bucket's items are at least this fraction of the length of its longest item. Shorter ones are
# added only when they are needed to fill one batch.
_MIN_LENGTH_RATIO_IN_BUCKET = 0.9
# The fractional parts of this number's multiples spread evenly from 0 to 1.
_INVERSE_GOLDEN_RATIO = 0.618034


class BatchPlan(NamedTuple):
    """What one batch holds. Both arrays have one entry for each item in it."""

    items: np.ndarray  # Each item's number, which no other item of the epoch has.
    utterance_indices: np.ndarray


class _Bucket(NamedTuple):
    """Items of similar length, and the number of batches that they fill."""

    items: np.ndarray
    batch_count: int


class LengthBucketingSampler:
    """Plans each epoch's batches. Every epoch has the same number of them, `len(sampler)`.

    Args:
        frame_counts: The length of each utterance, in frames.
        weights: How often an epoch holds each utterance, on average. It may be a fraction.
        crop_frames: The length of a crop, or 0 for whole utterances.
        batch_size: The utterances in a batch. With crops, a batch holds about as much audio as
            that many utterances, and so holds more crops than that.
        max_batch_frames: If it is set, `batch_size` is ignored, and a batch holds at most this many
            frames, padding included. An item that is longer than that is a batch by itself.
    """

    def __init__(
        self,
        frame_counts: np.ndarray,
        weights: np.ndarray,
        crop_frames: int,
        batch_size: int,
        max_batch_frames: float | None = None,
    ) -> None:
        self._utterances_by_length = frame_counts.argsort(kind="stable")
        if crop_frames > 0:
            crops_per_utterance = np.maximum(np.round(frame_counts / crop_frames), 1)
            self._items_per_utterance = crops_per_utterance * weights
            example_lengths = np.minimum(frame_counts, crop_frames)
        else:
            self._items_per_utterance = weights
            example_lengths = frame_counts
        # A shared item's utterance changes with the epoch. Plan for the longest that it can get.
        self._item_lengths = example_lengths[self._assign_utterances(offset=1.0)]

        self._buckets: list[_Bucket] | None = None
        if max_batch_frames is None:
            self._batch_count = math.ceil(int(weights.sum()) / batch_size)
        else:
            self._buckets = _make_length_buckets(self._item_lengths, max_batch_frames)
            self._batch_count = sum(bucket.batch_count for bucket in self._buckets)

    def __len__(self) -> int:
        return self._batch_count

    def plan_epoch(self, seed: int, epoch: int) -> list[BatchPlan]:
        """Return an epoch's batches in a random order. The same arguments give the same plan."""
        rng = np.random.default_rng([seed, epoch])
        if self._buckets is None:
            batches = _batch_by_sorted_length(self._item_lengths, self._batch_count, rng)
        else:
            batches = _batch_within_buckets(self._buckets, rng)
        shuffled_batches = [batches[index] for index in rng.permutation(len(batches))]

        # Each epoch has a different offset, so that the utterances take turns at the shared items.
        offset = 1 - (epoch * _INVERSE_GOLDEN_RATIO) % 1
        utterance_of_item = self._assign_utterances(offset)
        return [BatchPlan(items, utterance_of_item[items]) for items in shuffled_batches]

    def _assign_utterances(self, offset: float) -> np.ndarray:
        """Return the index of each item's utterance.

        An utterance that should have 2.25 items on average gets two for itself. Its remaining 0.25
        is added to the fractions of other utterances of similar length, and these share one item,
        which goes to one of them in each epoch.

        This is systematic sampling. The fractions are summed, shortest utterance first, and an
        utterance is chosen where the running sum reaches `offset`, `offset + 1`, and so on.
        `offset` is above 0 and at most 1. At 1, each shared item gets its longest utterance.
        """
        whole_counts = self._items_per_utterance.astype(int)
        unshared_items = np.arange(len(whole_counts)).repeat(whole_counts)

        fractions = self._items_per_utterance - whole_counts
        cumulative_fractions = fractions[self._utterances_by_length].cumsum()
        sampling_points = np.arange(int(cumulative_fractions[-1])) + offset
        length_ranks = cumulative_fractions.searchsorted(sampling_points)
        shared_items = self._utterances_by_length[length_ranks]
        return np.append(unshared_items, shared_items)


def _batch_by_sorted_length(
    item_lengths: np.ndarray, batch_count: int, rng: Generator
) -> list[np.ndarray]:
    """Sort the items roughly by length, and cut them into batches of nearly equal size."""
    jitter = rng.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, len(item_lengths))
    sorted_items = np.argsort(item_lengths * jitter)
    return np.array_split(sorted_items, batch_count)


def _batch_within_buckets(buckets: list[_Bucket], rng: Generator) -> list[np.ndarray]:
    """Shuffle the items of each bucket, and cut them into that bucket's batches."""
    batches = []
    for bucket in buckets:
        batches += np.array_split(rng.permutation(bucket.items), bucket.batch_count)
    return batches


def _make_length_buckets(item_lengths: np.ndarray, max_batch_frames: float) -> list[_Bucket]:
    """Group the items into buckets of similar length, from the longest to the shortest.

    A bucket's batch size is set by its longest item, so that no batch of it exceeds
    `max_batch_frames` after padding. Every bucket but the last holds only full batches.
    """
    items_longest_first = np.argsort(-item_lengths, kind="stable")
    ascending_lengths = np.sort(item_lengths)
    buckets = []
    start = 0
    while start < len(items_longest_first):
        longest = item_lengths[items_longest_first[start]]
        batch_size = max(int(max_batch_frames // longest), 1)
        # Count the items from `start` on whose length is close enough to `longest`.
        too_short_count = ascending_lengths.searchsorted(_MIN_LENGTH_RATIO_IN_BUCKET * longest)
        similar_count = len(item_lengths) - too_short_count - start
        bucket_size = batch_size * max(similar_count // batch_size, 1)
        items = items_longest_first[start : start + bucket_size]
        buckets.append(_Bucket(items, batch_count=math.ceil(len(items) / batch_size)))
        start += len(items)
    return buckets
