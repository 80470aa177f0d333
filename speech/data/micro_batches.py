"""A feed is one batch, as a dict of padded tensors. docs/python.md lists its keys."""

import itertools
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import torch
from torch import Tensor

from speech.devices import send_to_device
from speech.errors import require
from speech.heads.head import Batch
from speech.heads.targets import IGNORE_INDEX
from speech.seeding import seed_everything

_BY_OUTPUT_FRAME = ("labels", "mixed_labels", "mixed_shares")


class LoaderBatches:
    """A DataLoader or a list as a source of feeds. An epoch's order follows from the seed."""

    def __init__(self, loader: Any, seed: int) -> None:
        require(isinstance(loader, Sized), "The batches need a length: the steps of an epoch.")
        self.loader, self.seed = loader, seed

    def __len__(self) -> int:
        return len(self.loader)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        seed_everything(
            torch.device("cpu"), self.seed, epoch, rank=2**31
        )  # Unlike any step's seed.
        if hasattr(sampler := getattr(self.loader, "sampler", None), "set_epoch"):
            sampler.set_epoch(epoch)  # type: ignore[union-attr]
        return map(_as_feed, itertools.islice(self.loader, start, None))


def _as_feed(batch: Any) -> Batch:
    if isinstance(batch, list | tuple) and len(batch) == 2:
        batch = {"features": batch[0], "labels": batch[1]}
    require(
        isinstance(batch, Mapping) and getattr(batch.get("features"), "ndim", 0) == 3,
        "A batch must be (features, labels), or a dict with the keys features and labels. "
        "Features are (batch, frames, inputs).",
    )
    size, width = batch["features"].shape[:2]
    lengths = batch.get("lengths")
    if lengths is None and (labels := batch.get("labels")) is not None and labels.shape[1] == width:
        lengths = ((labels != IGNORE_INDEX) * torch.arange(1, width + 1).to(labels.device)).amax(1)
    lengths = torch.full((size,), width) if lengths is None else torch.as_tensor(lengths).cpu()
    return {**batch, "lengths": lengths.clamp(min=1)}


def subsample_labels(feed: Batch, stride: int) -> Batch:
    """Labels for each output frame, and none in the padding. Those of input frames are thinned."""
    if "labels" not in feed:
        return feed
    width, lengths = feed["features"].shape[1], feed["lengths"]
    labelled = {key: feed[key] for key in _BY_OUTPUT_FRAME if key in feed}
    frames, device = torch.arange(-(-width // stride)), feed["labels"].device
    if feed["labels"].shape[1] != len(frames):
        require(
            feed["labels"].shape[1] == width,
            f"Features of {width} frames need as many labels, not {feed['labels'].shape[1]}.",
        )
        centres = torch.minimum(frames * stride + stride // 2, lengths[:, None] - 1).to(device)
        labelled = {key: value.gather(1, centres) for key, value in labelled.items()}
    padding = (frames * stride >= lengths[:, None]).to(device)
    return {**feed, **labelled, "labels": labelled["labels"].masked_fill(padding, IGNORE_INDEX)}


def split_batch(feed: Batch, parts: int, stride: int = 1) -> list[Batch]:
    """Deal the examples out to at most `parts` feeds, each padded only as far as it needs."""
    if parts == 1:
        return [feed]
    feeds = []
    for part in range(min(parts, len(feed["lengths"]))):
        width = int(feed["lengths"][part::parts].max())
        own: Batch = {
            k: v[part::parts] if isinstance(v, Tensor | list) else v for k, v in feed.items()
        }
        own["features"] = own["features"][:, :width].contiguous()
        for key in own.keys() & _BY_OUTPUT_FRAME:
            own[key] = own[key][:, : -(-width // stride)].contiguous()
        feeds.append(own)
    return feeds


def move_batch(feed: Batch, device: torch.device) -> Batch:
    """Lengths stay on the host, where the networks and CTC read them without a wait."""
    if device.type == "cpu":
        return feed
    return {
        key: send_to_device(value, device)
        if isinstance(value, Tensor) and not key.endswith("lengths")
        else value
        for key, value in feed.items()
    }
