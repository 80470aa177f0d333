"""Training targets that come from forced alignment, for utterances without phone times.

`FlatStartTargets` aligns each utterance with the HMM-GMM of hmm_gmm.py, and holds the alignments.
As the network learns, the `Realigning` callback replaces them with alignments that also use the
network's posteriors. It saves the GMMs and the alignments in the checkpoint, for a resumed run.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speech.audio import FrameGrid
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.data.feature_cache import FeatureCache
from speech.data.targets import TrainingTargets, make_targets
from speech.decoding.boundaries import measure_spectral_change, sharpen_boundaries
from speech.decoding.forced import force_align
from speech.decoding.phone_counts import PhoneCounts, estimate_ngram
from speech.decoding.settings import DecoderSettings
from speech.errors import CorpusError
from speech.heads.head import Head, Targets
from speech.model.model import Model
from speech.text.front_end import Tokenizer
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.training.callbacks.base import Callback
from speech.training.flat_start.hmm_gmm import (
    ACOUSTIC_SCALE,
    STATES_PER_PHONE,
    GMMs,
    GMMStatistics,
    build_graph,
    build_min_durations,
    compute_observations,
    train_hmm_gmm,
)
from speech.training.settings import RealignSettings

# The HMM-GMM is trained on a subset of the corpus that stays within both of these limits.
MAX_GMM_UTTERANCES = 2000
MAX_GMM_SECONDS = 3600
# The decoder's priors and durations come from at most this many utterances, as aligning is slow.
MAX_COUNTED_UTTERANCES = 1000
POSTERIOR_FLOOR = 1e-3  # Added to the network's posteriors, to limit their effect on an alignment.
MAX_IDS_IN_WARNING = 20
# Part of the cache key of the GMMs. Increase it if a change gives a transcript another graph.
GRAPH_VERSION = 2

logger = logging.getLogger(__name__)


class FlatStartTargets(TrainingTargets):
    """A mapping from each training utterance to its phones and their boundaries.

    An utterance without phone times gets its boundaries by forced alignment.

    Call `start_flat` or `set_gmm_statistics` before the first look-up. The HMM-GMM then aligns an
    utterance when it is first looked up. Later, the `Realigning` callback replaces `alignments`.

    Args:
        lexicon: The pronunciation dictionary, if the transcripts are of words.
        log_mel_cache: Log-mel features for the GMMs, whichever features the network uses.
    """

    gmm_statistics: GMMStatistics  # `set_gmm_statistics` sets these two.
    _gmms: GMMs

    def __init__(
        self,
        utterances: Sequence[Utterance],
        inventory: Inventory,
        lexicon: Lexicon | None,
        log_mel_cache: FeatureCache,
    ) -> None:
        super().__init__(utterances, inventory)
        self._tokenizer = Tokenizer(lexicon, inventory) if lexicon else None
        self.log_mel_cache = log_mel_cache
        self.untimed_utterances = [utterance for utterance in utterances if utterance.times is None]
        self.alignments: dict[Utterance, Targets] = {}

    def __getitem__(self, utterance: Utterance) -> Targets:
        if utterance.times is not None:
            return super().__getitem__(utterance)
        if utterance not in self.alignments:
            self.alignments[utterance] = self.align(utterance)
        return self.alignments[utterance]

    def start_flat(self, settings: RealignSettings) -> None:
        """Train the HMM-GMM from a flat start, unless the feature cache already holds it."""
        self._warn_about_long_transcripts()
        subset = sample_evenly(self.untimed_utterances, MAX_GMM_UTTERANCES, MAX_GMM_SECONDS)

        def train_as_matrix() -> np.ndarray:
            """Return the statistics with a row for each Gaussian. The cache holds only matrices."""
            statistics = train_hmm_gmm(
                subset, self.log_mel_cache, self.inventory, self._tokenizer, settings
            )
            return statistics.sums.flatten(0, 1).numpy()

        transcripts = [(utterance.phones, utterance.words) for utterance in subset]
        schedule = (settings.rounds, settings.gaussians)
        cache_key = (GRAPH_VERSION, schedule, self.inventory.phones, transcripts)
        matrix = self.log_mel_cache.get_or_compute_matrix(
            "mixtures", subset, cache_key, train_as_matrix
        )
        state_count = STATES_PER_PHONE * len(self.inventory)
        sums = torch.from_numpy(matrix.copy()).unflatten(0, (state_count, -1))
        self.set_gmm_statistics(GMMStatistics(sums))

    def set_gmm_statistics(self, statistics: GMMStatistics) -> None:
        """Align with the GMMs of these statistics from now on."""
        self.gmm_statistics = statistics
        self._gmms = statistics.estimate_gmms()

    def align(
        self,
        utterance: Utterance,
        model: Model | None = None,
        log_probs: np.ndarray | None = None,
        sharpen: bool = False,
    ) -> Targets:
        """Return an utterance's phones and boundaries, by forced alignment with the HMM-GMM.

        A transcript with more phones than fit the audio gets phones of equal duration instead.

        `model` is the model in training, and `log_probs` its output for each frame of this
        utterance. If both are given, its log posteriors are added to the GMMs' scores. They help to
        choose among readings and pauses. The boundaries still come mainly from the GMMs. With
        `sharpen`, each boundary moves towards the fastest spectral change nearby.
        """
        log_mel = self.log_mel_cache.get(utterance)
        grid = self.log_mel_cache.extractor.grid
        gaussian_scores = self._gmms.score_gaussians(compute_observations(log_mel))
        state_scores = ACOUSTIC_SCALE * gaussian_scores.amax(1).numpy()  # (frames, states)
        if model is not None and log_probs is not None:
            posteriors = _compute_posteriors_at(model, log_probs, grid.centres(len(log_mel)))
            phone_scores = np.log(posteriors + POSTERIOR_FLOOR)  # (frames, phones)
            state_scores += phone_scores.repeat(STATES_PER_PHONE, axis=1)

        graph = build_graph(utterance, self.inventory, self._tokenizer)
        min_durations = build_min_durations(self.inventory)
        # If the transcript does not fit, a second attempt lets silence be as short as any phone.
        min_durations_to_try = [min_durations, min_durations.clip(max=STATES_PER_PHONE)]
        path = force_align(
            state_scores, graph.units, graph.final_arcs, min_durations_to_try, STATES_PER_PHONE
        )
        if path is None:
            return make_targets(utterance, self.inventory)

        # A unit is a node of the graph, and stands for one phone at one place in the transcript.
        phones = np.array([graph.units[unit].phone for unit in path.units])
        start_frames = path.starts
        if sharpen:
            is_silence = phones == self.inventory.silence
            start_frames = sharpen_boundaries(
                start_frames, is_silence, measure_spectral_change(log_mel)
            )
        edges = np.append(
            grid.starts(start_frames), utterance.sample_count
        )  # Boundaries in samples.
        # The alignments of the whole corpus stay in memory, so they use short integers.
        return Targets(phones.astype(np.int16), edges.astype(np.int32))

    def list_targets_for_counting(self) -> list[Targets]:
        """Return the targets from which `count_phones` estimates priors and durations."""
        subset = sample_evenly(self.utterances, MAX_COUNTED_UTTERANCES)
        return [self[utterance] for utterance in subset]

    def count_phones(self, head: Head, grid: FrameGrid, settings: DecoderSettings) -> PhoneCounts:
        """Estimate the decoder's phone priors, minimum durations and n-grams.

        They come from the alignments, except for the beam search's n-gram, which comes from the
        transcripts. Only sequence losses such as CTC use that n-gram, and they train on the
        transcribed phones, which may differ from the aligned ones.
        """
        counts = super().count_phones(head, grid, settings)
        # Without a sequence loss, the n-gram is not used, so no transcript is counted.
        subset = sample_evenly(self.utterances) if head.uses_sequence else []
        sequences = (self.get_phone_sequence(utterance) for utterance in subset)
        ngram = estimate_ngram(sequences, len(self.inventory), order=counts.ngram.ndim)
        return replace(counts, ngram=ngram)

    def _warn_about_long_transcripts(self) -> None:
        """Log the utterances that have fewer frames than their phones have HMM states."""
        ids = []
        for utterance in self.untimed_utterances:
            frame_count = self.log_mel_cache.extractor.frame_count(utterance.sample_count)
            if frame_count < STATES_PER_PHONE * len(utterance.phones):
                ids.append(utterance.id)
        if ids:
            logger.warning(
                "%d transcripts have more phones than fit their audio. Check them: %s",
                len(ids),
                ", ".join(ids[:MAX_IDS_IN_WARNING]),
            )


def _compute_posteriors_at(model: Model, log_probs: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the model's (len(centres), phones) posteriors at the centres of the GMMs' frames.

    `centres` is in audio samples. The model may have a different frame rate from the GMMs, so each
    centre takes the model's nearest frame.
    """
    positions = (centres - model.grid.offset) / model.grid.hop
    nearest_frames = positions.round().astype(int).clip(0, len(log_probs) - 1)
    return model.head.posteriors(log_probs)[nearest_frames]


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
        alignment_by_index = dict(group.gather(list(rank_alignments.items())))
        alignments = [alignment_by_index[index] for index in range(len(alignment_by_index))]
        self._set_alignments(_pack(alignments))

        decoder = self.model.decoder
        counts = self.targets.count_phones(self.model.head, self.model.grid, decoder.settings)
        self.model.decoder = replace(decoder, counts=counts)

    def state_dict(self) -> dict[str, Any]:
        """Return the GMMs' sufficient statistics (`mixtures`) and the packed alignments."""
        return {"mixtures": self.targets.gmm_statistics.sums, "alignments": self._packed_alignments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the GMMs and any alignments.

        An alignment holds its own phones. So it stays usable until the next realignment, even if
        the release that saved it read the transcript by other rules.
        """
        self.targets.set_gmm_statistics(GMMStatistics(state["mixtures"]))
        if state["alignments"]:
            _check_same_lengths(state["alignments"], self.targets.untimed_utterances)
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


def _check_same_lengths(
    packed_alignments: Mapping[str, Tensor], utterances: Sequence[Utterance]
) -> None:
    """Raise CorpusError unless each saved alignment ends where its utterance's audio ends.

    The fingerprint in an old checkpoint cannot always show that the corpus has changed.
    """
    aligned_lengths = [alignment.edges[-1] for alignment in _unpack(packed_alignments)]
    if aligned_lengths != [utterance.sample_count for utterance in utterances]:
        raise CorpusError(
            "The train split is not the one this run began with: its saved alignments do not fit. "
            "Set data.root to the original corpus, or start a new run with init_from."
        )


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
