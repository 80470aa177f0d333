"""The callback that aligns the training set again as the network learns, and keeps the result."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from speech.data.feature_cache import FeatureCache
from speech.heads.targets import Targets
from speech.model.model import Model
from speech.training.callbacks.base import Callback
from speech.training.flat_start.gmm import Mixtures
from speech.training.flat_start.targets import FlatStartTargets

logger = logging.getLogger(__name__)


class Realigning(Callback):
    """`cache` holds the model's own features."""

    def __init__(
        self,
        targets: FlatStartTargets,
        model: Model,
        cache: FeatureCache,
        batch_size: int,
        sharpen: bool,
    ) -> None:
        self.targets, self.model, self.cache, self.batch_size = targets, model, cache, batch_size
        self.sharpen = sharpen
        self._saved: dict[str, torch.Tensor] = {}

    def trigger(self) -> None:
        if self.global_step >= self.trainer.planned_steps:
            return
        group, model, untimed = self.trainer.group, self.model, self.targets.untimed
        logger.info("Aligning %d utterances again", len(untimed))
        group.broadcast_buffers(model.network)
        own = sorted(range(len(untimed)), key=lambda i: untimed[i].samples)[
            group.rank :: group.size
        ]
        found = []
        for start in reversed(range(0, len(own), self.batch_size)):  # The rest reuse its memory.
            batch = own[start : start + self.batch_size]
            outputs = model.log_probs([self.cache.get(untimed[index]) for index in batch])
            for index, log_probs in zip(batch, outputs, strict=True):
                heard = log_probs if np.isfinite(log_probs).all() else None
                found.append(
                    (index, self.targets.align(untimed[index], model, heard, self.sharpen))
                )
        aligned = [targets for _, targets in sorted(group.gather(found), key=lambda item: item[0])]
        self._saved = {
            "counts": torch.tensor([len(targets.phones) for targets in aligned]),
            "phones": torch.from_numpy(
                np.concatenate([t.phones for t in aligned]).astype(np.int16)
            ),
            "edges": torch.from_numpy(np.concatenate([t.edges for t in aligned]).astype(np.int32)),
        }
        self._hand_over()
        counts = self.targets.counts(model.head, model.grid, model.decoder.settings)
        model.decoder = replace(model.decoder, counts=counts)

    def _hand_over(self) -> None:
        counts, phones, edges = (self._saved[key].numpy() for key in ("counts", "phones", "edges"))
        parts = np.split(phones, counts.cumsum()[:-1]), np.split(edges, (counts + 1).cumsum()[:-1])
        self.targets.found = dict(zip(self.targets.untimed, map(Targets, *parts), strict=True))

    def state_dict(self) -> dict[str, Any]:
        return {"mixtures": self.targets.mixtures.sums, "alignments": self._saved}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.targets.use(Mixtures(state["mixtures"]))
        self._saved = state["alignments"]
        if self._saved:
            self._hand_over()
