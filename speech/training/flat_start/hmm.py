"""The monophone HMM of a transcript, and Viterbi training of the HMM-GMM from a flat start."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.targets import make_targets
from speech.decoding.forced import force_align
from speech.decoding.graph import STRICT, Graph, phone_graph, word_graph
from speech.errors import CorpusError
from speech.text.front_end import Token
from speech.text.inventory import Inventory
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.training.flat_start.gmm import (
    OBSERVATION_SIZE,
    GMMs,
    GMMStatistics,
    compute_observations,
)
from speech.training.settings import RealignSettings

STATES_PER_PHONE = 3  # Left to right. A state's index is `phone * STATES_PER_PHONE + state`.
ACOUSTIC_SCALE = 0.2  # Multiplies the GMMs' log likelihoods, because frames are not independent.
MIN_SILENCE_FRAMES = 12  # With fewer, the closure of a stop would be aligned as a pause.
# The costs, in nats, of a variant of a phone (such as a flap for t), of any pronunciation of a word
# but its first, and of a pause. `STRICT` allows neither skipped words nor untranscribed speech.
GRAPH_COSTS = replace(STRICT, variant=1.0, other_reading=2.0, pause=4.0)

logger = logging.getLogger(__name__)


def build_graph(utterance: Utterance, inventory: Inventory, lexicon: Lexicon | None) -> Graph:
    """Return the graph of the phone sequences that an utterance's transcript allows.

    A transcript of words allows each of their pronunciations, and a pause between any two words.
    A transcript of phones allows a pause between any two phones, unless it marks its pauses.
    """
    # `words` pairs each word with its pronunciations, which are tuples of phones.
    if utterance.from_dictionary and lexicon is not None:  # The transcript is of words.
        words = lexicon.pronounce_for(utterance.words or "", inventory)
    elif SILENCE in utterance.phones:
        return phone_graph(utterance.phones, inventory, GRAPH_COSTS)
    else:
        words = [(phone, [(phone,)]) for phone in utterance.phones]  # Each phone acts as a word.
    # Each token has one reading, which consists of one word.
    tokens = [Token(word, readings=[[pronunciations]]) for word, pronunciations in words]
    return word_graph(tokens, inventory, GRAPH_COSTS)


def build_min_durations(inventory: Inventory) -> np.ndarray:
    """Return each phone's minimum duration in frames: one for each state, and more for silence."""
    min_durations = np.full(len(inventory), STATES_PER_PHONE)
    min_durations[inventory.silence] = MIN_SILENCE_FRAMES
    return min_durations


def train_hmm_gmm(
    utterances: Sequence[Utterance],
    log_mel_cache: FeatureCache,
    inventory: Inventory,
    lexicon: Lexicon | None,
    settings: RealignSettings,
) -> GMMStatistics:
    """Train the GMMs by Viterbi training from a flat start, and return their statistics.

    The flat start gives all phones of an utterance the same duration. Each round (iteration) then
    aligns the utterances with the current GMMs, and estimates new GMMs from those alignments.
    """
    logger.info("The corpus has no phone times. Finding them in %d rounds", settings.rounds)
    graphs = [build_graph(utterance, inventory, lexicon) for utterance in utterances]
    statistics = _accumulate_flat_start(utterances, log_mel_cache, inventory)
    for round_number in tqdm(
        range(1, settings.rounds + 1), unit="round", disable=None, leave=False
    ):
        while statistics.gaussians_per_state < _count_gaussians_in_round(round_number, settings):
            statistics = statistics.split_gaussians()
        gmms = statistics.estimate_gmms()
        statistics = _align_and_accumulate(gmms, utterances, graphs, log_mel_cache, inventory)
    return statistics


def _count_gaussians_in_round(round_number: int, settings: RealignSettings) -> int:
    """Return how many Gaussians each state has in a round. Rounds count from 1.

    The first half of the rounds has one Gaussian, which is less able to fit wrong alignments. In
    the second half, the number doubles at even intervals, up to `realign.gaussians`.
    """
    stage_count = settings.gaussians.bit_length()  # 8 Gaussians take 4 stages: 1, 2, 4 and 8.
    second_half_progress = max(2 * round_number - settings.rounds, 0)  # From 0 to `rounds`.
    stage = second_half_progress * stage_count // (settings.rounds + 1)
    return 2**stage


def _accumulate_flat_start(
    utterances: Sequence[Utterance], log_mel_cache: FeatureCache, inventory: Inventory
) -> GMMStatistics:
    """Return the statistics of one Gaussian for each state, with phones of equal duration."""
    sums = _make_empty_sums(STATES_PER_PHONE * len(inventory))
    for utterance in utterances:
        observations = compute_observations(log_mel_cache.get(utterance))
        centres = log_mel_cache.extractor.grid.centres(len(observations))
        uniform_targets = make_targets(utterance, inventory)  # The utterance has no phone times.
        states = uniform_targets.at(centres, STATES_PER_PHONE)
        sums.index_add_(0, torch.from_numpy(states), observations.double())
    return GMMStatistics(sums.float()[:, None])


def _align_and_accumulate(
    gmms: GMMs,
    utterances: Sequence[Utterance],
    graphs: Sequence[Graph],
    log_mel_cache: FeatureCache,
    inventory: Inventory,
) -> GMMStatistics:
    """Align each utterance to its graph, and return the statistics of those alignments."""
    state_count, gaussians_per_state, _ = gmms.coefficients.shape
    min_durations = build_min_durations(inventory)
    sums = _make_empty_sums(state_count * gaussians_per_state)
    aligned_count = 0
    for utterance, graph in zip(utterances, graphs, strict=True):
        observations = compute_observations(log_mel_cache.get(utterance))
        gaussian_scores = gmms.score_gaussians(observations)  # (frames, Gaussians, states)
        state_scores = ACOUSTIC_SCALE * gaussian_scores.amax(1).numpy()
        path = force_align(
            state_scores, graph.units, graph.finals, [min_durations], STATES_PER_PHONE
        )
        if path is None:  # The transcript has more phones than fit the audio.
            continue
        states = torch.from_numpy(path.columns)  # (frames,) the HMM state of each frame
        best_gaussians = gaussian_scores[torch.arange(len(states)), :, states].argmax(1)
        sums.index_add_(0, states * gaussians_per_state + best_gaussians, observations.double())
        aligned_count += 1
    if aligned_count == 0:
        raise CorpusError("Every transcript has too many phones for its audio. Check them.")
    return GMMStatistics(sums.float().unflatten(0, (state_count, gaussians_per_state)))


def _make_empty_sums(gaussian_count: int) -> Tensor:
    """Return a row of zeros for each Gaussian, in float64 because many frames are added to it."""
    return torch.zeros(gaussian_count, OBSERVATION_SIZE, dtype=torch.float64)
