"""The callback that aligns the training set again as the network learns."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speech.data.feature_cache import FeatureCache
from speech.heads.targets import Targets
from speech.model.model import Model
from speech.training.callbacks.base import Callback
from speech.training.flat_start.gmm import GMMStatistics
from speech.training.flat_start.targets import FlatStartTargets

logger = logging.getLogger(__name__)


class Realigning(Callback):
    """Aligns the training set again, using both the GMMs and the network's posteriors.

    The trainer calls `trigger` every `realign.every_epochs` epochs.

    Its state holds the GMMs and the latest alignments, so a resumed run has the same labels.
    Checkpoints store that state under the name of this class.

    Args:
        targets: The training targets, whose alignments this callback replaces.
        model: The model that is being trained.
        cache: The features that the model reads, which may differ from those of the GMMs.
        batch_size: How many utterances go through the network at once.
        sharpen: Whether to move each boundary towards the fastest spectral change nearby.
    """

    def __init__(
        self,
        targets: FlatStartTargets,
        model: Model,
        cache: FeatureCache,
        batch_size: int,
        sharpen: bool,
    ) -> None:
        self.targets = targets
        self.model = model
        self.cache = cache
        self.batch_size = batch_size
        self.sharpen = sharpen
        self._packed_alignments: dict[str, Tensor] = {}  # Empty until the first realignment.

    def trigger(self) -> None:
        """Align all utterances without times, and update the decoder's priors and durations."""
        if self.global_step >= self.trainer.planned_steps:
            return  # No step is left that could train on new labels.
        logger.info("Aligning %d utterances again", len(self.targets.untimed_utterances))
        group = self.trainer.group  # The processes of distributed training.
        group.broadcast_buffers(self.model.network)  # All processes must use the same network.
        rank_alignments = self._align_for_rank(group.rank, group.size)
        alignments = dict(group.gather(list(rank_alignments.items())))
        self._set_alignments(_pack([alignments[index] for index in range(len(alignments))]))

        decoder = self.model.decoder
        counts = self.targets.count_phones(self.model.head, self.model.grid, decoder.settings)
        self.model.decoder = replace(decoder, counts=counts)

    def state_dict(self) -> dict[str, Any]:
        """Return the GMMs' sufficient statistics (`mixtures`) and the packed alignments."""
        return {"mixtures": self.targets.gmm_statistics.sums, "alignments": self._packed_alignments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.targets.set_gmm_statistics(GMMStatistics(state["mixtures"]))
        if state["alignments"]:
            self._set_alignments(state["alignments"])

    def _align_for_rank(self, rank: int, process_count: int) -> dict[int, Targets]:
        """Align one process's utterances. The keys are indices into `untimed_utterances`."""
        utterances = self.targets.untimed_utterances
        shortest_first = sorted(
            range(len(utterances)), key=lambda index: utterances[index].sample_count
        )
        rank_indices = shortest_first[rank::process_count]

        alignments = {}
        # The batch of the longest utterances goes first, so that the others reuse its memory.
        for start in reversed(range(0, len(rank_indices), self.batch_size)):
            batch_indices = rank_indices[start : start + self.batch_size]
            features = [self.cache.get(utterances[index]) for index in batch_indices]
            for index, log_probs in zip(batch_indices, self.model.log_probs(features), strict=True):
                # If the network's output has an inf or a NaN, only the GMMs are used.
                finite_log_probs = log_probs if np.isfinite(log_probs).all() else None
                alignments[index] = self.targets.align(
                    utterances[index], self.model, finite_log_probs, self.sharpen
                )
        return alignments

    def _set_alignments(self, packed_alignments: dict[str, Tensor]) -> None:
        """Train on these alignments from now on, and keep them for the next checkpoint."""
        self._packed_alignments = packed_alignments
        utterances = self.targets.untimed_utterances
        self.targets.alignments = dict(zip(utterances, _unpack(packed_alignments), strict=True))


def _pack(alignments: Sequence[Targets]) -> dict[str, Tensor]:
    """Concatenate alignments into three flat tensors, which a checkpoint can store.

    `counts` holds each utterance's number of phones, `phones` their indices in the phone set, and
    `edges` their boundaries in audio samples. An utterance has one more boundary than phones.
    """
    phones = np.concatenate([alignment.phones for alignment in alignments])
    edges = np.concatenate([alignment.edges for alignment in alignments])
    return {
        "counts": torch.tensor([len(alignment.phones) for alignment in alignments]),
        "phones": torch.from_numpy(phones.astype(np.int16)),
        "edges": torch.from_numpy(edges.astype(np.int32)),
    }


def _unpack(packed_alignments: Mapping[str, Tensor]) -> list[Targets]:
    """Return the alignments that `_pack` concatenated."""
    phone_counts = packed_alignments["counts"].numpy()
    edge_counts = phone_counts + 1
    all_phones = np.split(packed_alignments["phones"].numpy(), phone_counts.cumsum()[:-1])
    all_edges = np.split(packed_alignments["edges"].numpy(), edge_counts.cumsum()[:-1])
    return [Targets(phones, edges) for phones, edges in zip(all_phones, all_edges, strict=True)]
