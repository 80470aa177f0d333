"""Aligning the training set to its transcripts: first from a flat start, then with the network."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from tqdm import tqdm

from speech.audio import FrameGrid
from speech.audio.sharpening import sharpened, spectral_change
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.data.feature_cache import FeatureCache
from speech.data.targets import TrainingTargets, make_targets
from speech.errors import CorpusError
from speech.heads.head import Head
from speech.heads.targets import Targets
from speech.model.model import Model
from speech.search.counts import PhoneCounts, estimate_ngram
from speech.search.forced import force_align
from speech.search.graph import STRICT, Graph, phone_graph, word_graph
from speech.search.settings import DecoderSettings
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.text.tokens import Token
from speech.training.flat_start.gmm import STATES, Mixtures, log_likelihoods, observe
from speech.training.settings import RealignSettings

_ACOUSTIC_SCALE = 0.2  # Frames overlap, so their likelihoods overstate the evidence.
_COSTS = replace(STRICT, variant=1.0, other_reading=2.0, pause=4.0)
_SHORTEST_PAUSE = 12  # Frames. Anything shorter would take the closure of a stop for a pause.
_FLOOR = 1e-3  # Under the network's posteriors, so that it cannot overrule the mixtures outright.
_ENOUGH = {"most": 2000, "seconds": 3600}  # to train the mixtures on

logger = logging.getLogger(__name__)


class FlatStartTargets(TrainingTargets):
    """The targets of utterances without times come from aligning them. `cache` holds log-mels.

    Until the first realignment they are found when first asked for, and follow from `mixtures`.
    """

    def __init__(
        self,
        utterances: Sequence[Utterance],
        inventory: Inventory,
        lexicon: Lexicon | None,
        cache: FeatureCache,
    ) -> None:
        super().__init__(utterances, inventory)
        self.lexicon, self.cache = lexicon, cache
        self.untimed = [utterance for utterance in utterances if utterance.times is None]
        self.found: dict[Utterance, Targets] = {}
        self._some = sample_evenly(self.untimed, **_ENOUGH)

    def use(self, mixtures: Mixtures) -> None:
        self.mixtures, self._scorer = mixtures, mixtures.scorer()

    def __getitem__(self, utterance: Utterance) -> Targets:
        if utterance.times is not None:
            return super().__getitem__(utterance)
        if utterance not in self.found:
            self.found[utterance] = self.align(utterance)
        return self.found[utterance]

    def representative(self) -> list[Targets]:
        return [self[utterance] for utterance in sample_evenly(self.utterances, 1000)]

    def counts(self, head: Head, grid: FrameGrid, settings: DecoderSettings) -> PhoneCounts:
        """The n-gram is for sequence losses, which learn the phones as they are written."""
        counts, written = super().counts(head, grid, settings), sample_evenly(self.utterances)
        sequences = map(self.sequence, written if head.uses_sequence else ())
        return replace(
            counts, ngram=estimate_ngram(sequences, len(self.inventory), counts.ngram.ndim)
        )

    def start_flat(self, settings: RealignSettings) -> None:
        count = self.cache.extractor.frame_count
        if crowded := [u.id for u in self.untimed if STATES * len(u.phones) > count(u.samples)]:
            message = "%d transcripts have more phones than fit their audio. Check them: %s"
            logger.warning(message, len(crowded), ", ".join(crowded[:20]))
        said = [(utterance.phones, utterance.words) for utterance in self._some]
        key = settings.rounds, settings.gaussians, self.inventory.phones, said
        sums = self.cache.derived("mixtures", self._some, key, lambda: self._train(settings))
        self.use(
            Mixtures(torch.from_numpy(sums.copy()).unflatten(0, (STATES * len(self.inventory), -1)))
        )

    def _train(self, settings: RealignSettings) -> np.ndarray:
        """From phones of equal length, align and estimate in turn, with ever more Gaussians."""
        logger.info("The corpus has no phone times. Finding them in %d rounds", settings.rounds)
        graphs = [self._graph(utterance) for utterance in self._some]
        mixtures, doublings = None, settings.gaussians.bit_length() - 1
        for done in tqdm(range(settings.rounds + 1), unit="round", disable=None, leave=False):
            # The first half of the rounds has one Gaussian, which cannot fit wrong times as well.
            stage = max(2 * done - settings.rounds, 0) * (doublings + 1) // (settings.rounds + 1)
            while mixtures and mixtures.sums.shape[1] < 2**stage:
                mixtures = mixtures.grown()
            mixtures = self._estimate(mixtures, graphs)
        assert mixtures is not None
        return mixtures.sums.flatten(0, 1).numpy()

    def _estimate(self, mixtures: Mixtures | None, graphs: Sequence[Graph]) -> Mixtures:
        scorer, sums = mixtures.scorer() if mixtures else None, None
        count = mixtures.sums.shape[1] if mixtures else 1
        for utterance, graph in zip(self._some, graphs, strict=True):
            observations = observe(self.cache.get(utterance))
            centres = self.cache.extractor.grid.centres(len(observations))
            if scorer is None:
                owners = torch.from_numpy(
                    make_targets(utterance, self.inventory).at(centres, STATES)
                )
            else:
                scores = log_likelihoods(scorer, observations)
                best = _ACOUSTIC_SCALE * scores.amax(1).numpy()
                found = force_align(best, graph.units, graph.finals, [self._shortest], STATES)
                if found is None:
                    continue
                states = torch.from_numpy(found.columns)
                owners = states * count + scores[torch.arange(len(states)), :, states].argmax(1)
            if sums is None:
                sums = torch.zeros(
                    STATES * len(self.inventory) * count, observations.shape[1]
                ).double()
            sums.index_add_(0, owners, observations.double())
        if sums is None:
            raise CorpusError("Every transcript has too many phones for its audio. Check them.")
        return Mixtures(sums.float().unflatten(0, (-1, count)))

    @property
    def _shortest(self) -> np.ndarray:
        is_silence = np.arange(len(self.inventory)) == self.inventory.silence
        return np.where(is_silence, _SHORTEST_PAUSE, STATES)

    def align(
        self,
        utterance: Utterance,
        model: Model | None = None,
        log_probs: np.ndarray | None = None,
        sharpen: bool = False,
    ) -> Targets:
        """The mixtures place the boundaries. A model's `log_probs` help to choose the phones."""
        graph, grid = self._graph(utterance), self.cache.extractor.grid
        log_mel = self.cache.get(utterance)
        likelihoods = log_likelihoods(self._scorer, observe(log_mel)).amax(1)
        scores = _ACOUSTIC_SCALE * likelihoods.numpy()
        if model is not None and log_probs is not None:
            rows = (grid.centres(len(scores)) - model.grid.offset) / model.grid.hop
            posteriors = model.head.posteriors(log_probs)[
                rows.round().astype(int).clip(0, len(log_probs) - 1)
            ]
            scores += np.log(posteriors + _FLOOR).repeat(STATES, axis=1)
        durations = self._shortest, self._shortest.clip(max=STATES)
        path = force_align(scores, graph.units, graph.finals, durations, STATES)
        if path is None:  # It has more phones than fit.
            return make_targets(utterance, self.inventory)
        phones = np.array([graph.units[unit].phone for unit in path[0]])
        is_silence = phones == self.inventory.silence
        starts = (
            sharpened(path.starts, is_silence, spectral_change(log_mel)) if sharpen else path.starts
        )
        edges = np.append(grid.starts(starts), utterance.samples)
        return Targets(phones.astype(np.int16), edges.astype(np.int32))

    def _graph(self, utterance: Utterance) -> Graph:
        if utterance.from_dictionary and self.lexicon is not None:
            words = self.lexicon.pronounce_for(utterance.words or "", self.inventory)
        elif SILENCE in utterance.phones:
            return phone_graph(utterance.phones, self.inventory, _COSTS)
        else:  # A pause may come anywhere.
            words = [(phone, [(phone,)]) for phone in utterance.phones]
        return word_graph([Token(word, [[found]]) for word, found in words], self.inventory, _COSTS)
