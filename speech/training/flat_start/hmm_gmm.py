"""A monophone HMM-GMM, and its Viterbi training from a flat start.

Each phone has three HMM states, and each state has a diagonal-covariance GMM. `build_graph` joins
the phones into the HMM of one transcript. `train_hmm_gmm` begins with phones of equal duration, and
then repeats two steps: estimate the GMMs from the alignments, and align again with those GMMs.

A GMM sees only a few frames at a time. Unlike a recurrent network, it therefore cannot learn to
place a phone earlier or later than it is spoken. For simplicity, a frame is assigned to its state's
best Gaussian alone, both in training and in scoring.

An *observation* is a frame's feature vector x, extended to [x, x², 1]. This form has two uses. The
sum of a Gaussian's observations is its sufficient statistics. And its log likelihood is linear in
the observation, so one matrix product scores all frames against all Gaussians.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from speech.data.corpora.utterance import Utterance
from speech.data.feature_cache import FeatureCache
from speech.data.targets import make_targets
from speech.decoding.costs import STRICT_COSTS
from speech.decoding.forced import Unit, force_align
from speech.decoding.graph import Graph, build_phone_graph, build_word_graph
from speech.errors import CorpusError
from speech.features.filterbank import build_dct_matrix, compute_deltas
from speech.text.front_end import Token, Tokenizer
from speech.text.inventory import Inventory
from speech.text.phone_sets import SILENCE
from speech.training.settings import RealignSettings

STATES_PER_PHONE = 3  # Left to right. Phone p has the states 3p, 3p + 1 and 3p + 2.
ACOUSTIC_SCALE = 0.2  # Multiplies the GMMs' log likelihoods, because frames are not independent.
MIN_SILENCE_FRAMES = 12  # With fewer, the closure of a stop would be aligned as a pause.
# In nats. `STRICT_COSTS` allows neither skipped words nor untranscribed speech.
GRAPH_COSTS = replace(
    STRICT_COSTS,
    variant=1.0,  # Another label for a phone, such as a flap for t.
    alternative_reading=2.0,  # Any way to say a word but its first.
    pause=4.0,
    # Aligning text in brackets, or another annotation, to speech. At the cost that `speech align`
    # uses, the GMMs would skip a short word in brackets.
    spoken_annotation=4.0,
)

MFCC_COUNT = 13
FEATURE_DIM = 3 * MFCC_COUNT  # MFCCs, deltas and delta-deltas. Shapes below call it `dim`.
OBSERVATION_SIZE = 2 * FEATURE_DIM + 1
# A soft floor for the log-mel energies, which are natural logarithms relative to the mean of the
# utterance's speech. It makes all silences alike. Without it, a breath is aligned as part of the
# next word's first phone.
LOG_MEL_FLOOR = -4.0

# The floor of a variance is the sum of these two.
RELATIVE_VARIANCE_FLOOR = 0.05  # A fraction of the variance of all frames.
ABSOLUTE_VARIANCE_FLOOR = 1e-6
WEIGHT_PSEUDO_COUNT = 1e-3  # Frames added to each Gaussian, so that its log weight is finite.
MIN_FRAMES_PER_GAUSSIAN = 100  # A Gaussian is split only if each half gets this many frames.
SPLIT_OFFSET = 0.2  # How far a split moves the two means, in standard deviations.
SUM_EPSILON = 1e-9  # Avoids 0 / 0 when a Gaussian without frames is split.

logger = logging.getLogger(__name__)


def compute_observations(log_mel: np.ndarray) -> Tensor:
    """Return (frames, 2 * dim + 1) observations for (frames, mels) log-mel energies."""
    floored = torch.from_numpy(log_mel).logaddexp(torch.tensor(LOG_MEL_FLOOR))
    mfccs = floored @ build_dct_matrix(log_mel.shape[1], MFCC_COUNT)
    deltas = compute_deltas(mfccs, reach=1)  # `reach` is the number of frames on each side.
    delta_deltas = compute_deltas(deltas, reach=2)
    features = torch.cat([mfccs, deltas, delta_deltas], dim=1)
    return torch.cat([features, features.square(), torch.ones(len(features), 1)], dim=1)


@dataclass(frozen=True)
class GMMs:
    """The GMMs of all HMM states, in the form that scores frames.

    Attributes:
        coefficients: (states, Gaussians, 2 * dim + 1). The dot product of a Gaussian's coefficients
            with an observation is log(mixture weight * density), up to a constant.
    """

    coefficients: Tensor

    def score_gaussians(self, observations: Tensor) -> Tensor:
        """Return the (frames, Gaussians, states) log likelihoods of each frame's observation."""
        state_count, gaussian_count, _ = self.coefficients.shape
        matrix = self.coefficients.transpose(0, 1).flatten(0, 1)
        return (observations @ matrix.T).unflatten(1, (gaussian_count, state_count))


@dataclass(frozen=True)
class GMMStatistics:
    """The sufficient statistics of all GMMs. The GMMs are saved on disk in this form.

    Attributes:
        sums: (states, Gaussians, 2 * dim + 1) sums of the observations of each Gaussian. The last
            value is its number of frames.
    """

    sums: Tensor

    @property
    def gaussians_per_state(self) -> int:
        """The number of Gaussians in each state's mixture."""
        return self.sums.shape[1]

    @property
    def frame_counts(self) -> Tensor:
        """The (states, Gaussians, 1) number of frames of each Gaussian."""
        return self.sums[..., -1:].double()

    def estimate_gmms(self) -> GMMs:
        """Return the GMMs that fit these statistics, with smoothing and a variance floor."""
        global_sums = self.sums.sum((0, 1), dtype=torch.float64)
        _, global_variance = _compute_mean_and_variance(global_sums)
        # For smoothing, the average observation is added to each Gaussian as one more frame. A
        # Gaussian without frames then has the mean and the variance of all frames.
        average_observation = global_sums / global_sums[-1]
        mean, variance = _compute_mean_and_variance(self.sums + average_observation)
        variance_floor = RELATIVE_VARIANCE_FLOOR * global_variance + ABSOLUTE_VARIANCE_FLOOR
        variance = torch.maximum(variance, variance_floor)

        counts = self.frame_counts + WEIGHT_PSEUDO_COUNT
        log_weights = (counts / counts.sum(1, keepdim=True)).log()

        # Without the term in 2 pi, which is the same for all Gaussians:
        # log N(x) = x * mean / variance - x² / (2 variance) - (mean² / variance + log variance) / 2
        constant = log_weights - (mean**2 / variance + variance.log()).sum(-1, keepdim=True) / 2
        return GMMs(torch.cat([mean / variance, -0.5 / variance, constant], dim=-1).float())

    def split_gaussians(self) -> "GMMStatistics":
        """Return statistics with twice as many Gaussians ("mixing up").

        A Gaussian with enough frames becomes two, whose means lie on either side of its mean. Any
        other Gaussian stays as it is, and its new partner Gaussian has no frames.
        """
        counts = self.frame_counts
        mean, variance = _compute_mean_and_variance(self.sums.double() + SUM_EPSILON)
        can_split = counts >= 2 * MIN_FRAMES_PER_GAUSSIAN
        offset = torch.where(can_split, SPLIT_OFFSET * variance.clamp(min=0).sqrt(), 0)
        partner_counts = torch.where(can_split, counts / 2, 0)

        original_sums = _compute_sums(counts - partner_counts, mean + offset, variance)
        partner_sums = _compute_sums(partner_counts, mean - offset, variance)
        return GMMStatistics(torch.cat([original_sums, partner_sums], dim=1).float())


def _compute_mean_and_variance(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., dim) means and variances that (..., 2 * dim + 1) sums describe."""
    mean, mean_square = (sums[..., :-1] / sums[..., -1:]).chunk(2, dim=-1)
    return mean, mean_square - mean**2


def _compute_sums(counts: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """Return the sums of `counts` observations that have this mean and variance."""
    return counts * torch.cat([mean, variance + mean**2, torch.ones_like(counts)], dim=-1)


def build_graph(utterance: Utterance, inventory: Inventory, tokenizer: Tokenizer | None) -> Graph:
    """Return the graph of the phone sequences that an utterance's transcript allows.

    A transcript of words allows each of their readings, and a pause between any two words. A
    non-speech annotation may be spoken or not, whatever the reference phones assume. A transcript
    of phones allows a pause between any two phones, unless it marks its pauses.
    """
    if utterance.from_dictionary and tokenizer is not None:  # The transcript is of words.
        tokens = tokenizer.tokenize_for_training(utterance.words or "")
    elif SILENCE in utterance.phones:
        return build_phone_graph(utterance.phones, inventory, GRAPH_COSTS)
    else:
        # Each phone acts as a word whose only reading is that phone.
        tokens = [Token(phone, readings=[[[(phone,)]]]) for phone in utterance.phones]
    graph = build_word_graph(tokens, inventory, GRAPH_COSTS)
    graph.units = replace_extra_classes(graph.units, inventory)
    return graph


def replace_extra_classes(units: Sequence[Unit], inventory: Inventory) -> list[Unit]:
    """Return a graph's units with silence in place of each class that the inventory lacks.

    A unit is a node of the graph. Its `phone` may be an extra class beyond the inventory's: for a
    pause inside a token such as "$4.99", or for spoken noise if the inventory has no `spn`.
    Training has scores and targets only for the inventory's phones.
    """
    phone_count = len(inventory)
    return [
        unit._replace(phone=inventory.silence) if unit.phone >= phone_count else unit
        for unit in units
    ]


def build_min_durations(inventory: Inventory) -> np.ndarray:
    """Return each phone's minimum duration in frames: one for each state, and more for silence."""
    min_durations = np.full(len(inventory), STATES_PER_PHONE)
    min_durations[inventory.silence] = MIN_SILENCE_FRAMES
    return min_durations


def train_hmm_gmm(
    utterances: Sequence[Utterance],
    log_mel_cache: FeatureCache,
    inventory: Inventory,
    tokenizer: Tokenizer | None,
    settings: RealignSettings,
) -> GMMStatistics:
    """Train the GMMs by Viterbi training from a flat start, and return their statistics.

    The flat start gives all phones of an utterance the same duration. Each round (iteration) then
    aligns the utterances with the current GMMs, and estimates new GMMs from those alignments.
    """
    logger.info("The corpus has no phone times. Finding them in %d rounds", settings.rounds)
    graphs = [build_graph(utterance, inventory, tokenizer) for utterance in utterances]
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
    the second half, the number doubles at even intervals, up to `realign.gaussians`. For 8 rounds
    and 4 Gaussians, the numbers are 1, 1, 1, 1, 1, 2, 4 and 4.
    """
    stage_count = settings.gaussians.bit_length()  # 8 Gaussians take 4 stages: 1, 2, 4 and 8.
    second_half_progress = max(2 * round_number - settings.rounds, 0)  # From 0 to `rounds`.
    stage = second_half_progress * stage_count // (settings.rounds + 1)
    return 2**stage


def _accumulate_flat_start(
    utterances: Sequence[Utterance], log_mel_cache: FeatureCache, inventory: Inventory
) -> GMMStatistics:
    """Return the statistics of one Gaussian for each state, with phones of equal duration."""
    state_count = STATES_PER_PHONE * len(inventory)
    sums = _make_empty_sums(state_count)
    for utterance in utterances:
        observations = compute_observations(log_mel_cache.get(utterance))
        centres = log_mel_cache.extractor.grid.centres(len(observations))
        uniform_targets = make_targets(utterance, inventory)  # The utterance has no phone times.
        states = uniform_targets.at(centres, STATES_PER_PHONE)  # The HMM state of each frame.
        sums.index_add_(0, torch.from_numpy(states), observations.double())
    return GMMStatistics(sums.float().unflatten(0, (state_count, 1)))


def _align_and_accumulate(
    gmms: GMMs,
    utterances: Sequence[Utterance],
    graphs: Sequence[Graph],
    log_mel_cache: FeatureCache,
    inventory: Inventory,
) -> GMMStatistics:
    """Align each utterance to its graph, and return the statistics of those alignments."""
    state_count, gaussians_per_state, _ = gmms.coefficients.shape
    min_durations_to_try = [build_min_durations(inventory)]
    sums = _make_empty_sums(state_count * gaussians_per_state)
    aligned_count = 0
    for utterance, graph in zip(utterances, graphs, strict=True):
        observations = compute_observations(log_mel_cache.get(utterance))
        gaussian_scores = gmms.score_gaussians(observations)  # (frames, Gaussians, states)
        state_scores = ACOUSTIC_SCALE * gaussian_scores.amax(1).numpy()
        path = force_align(
            state_scores, graph.units, graph.final_arcs, min_durations_to_try, STATES_PER_PHONE
        )
        if path is None:  # The transcript has more phones than fit the audio.
            continue
        states = torch.from_numpy(path.column_by_frame)  # (frames,) the HMM state of each frame
        best_gaussians = gaussian_scores[torch.arange(len(states)), :, states].argmax(1)
        sums.index_add_(0, states * gaussians_per_state + best_gaussians, observations.double())
        aligned_count += 1
    if aligned_count == 0:
        raise CorpusError("Every transcript has too many phones for its audio. Check them.")
    return GMMStatistics(sums.float().unflatten(0, (state_count, gaussians_per_state)))


def _make_empty_sums(gaussian_count: int) -> Tensor:
    """Return a row of zeros for each Gaussian, in float64 because many frames are added to it."""
    return torch.zeros(gaussian_count, OBSERVATION_SIZE, dtype=torch.float64)
