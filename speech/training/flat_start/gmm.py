"""The acoustic model of the flat start: a diagonal-covariance GMM for each HMM state.

A GMM sees only a few frames at a time. Unlike a recurrent network, it therefore cannot learn to
place a phone earlier or later than it is spoken. For simplicity, a frame is assigned to its state's
best Gaussian alone, both in training and in scoring.

An *observation* is a frame's feature vector x, extended to [x, x², 1]. This form has two uses. The
sum of a Gaussian's observations is its sufficient statistics. And its log likelihood is linear in
the observation, so one matrix product scores all frames against all Gaussians.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from speech.features.filterbank import build_dct_matrix, compute_deltas

MFCC_COUNT = 13
FEATURE_DIM = 3 * MFCC_COUNT  # MFCCs, deltas and delta-deltas. Shapes below call it `dim`.
OBSERVATION_SIZE = 2 * FEATURE_DIM + 1
# A floor for the log-mel energies, which are natural logarithms and are 0 at the mean of speech. It
# makes all silences alike. Without it, a breath is aligned as part of the next word's first phone.
LOG_MEL_FLOOR = -4.0

# The floor of a variance is the sum of these two.
RELATIVE_VARIANCE_FLOOR = 0.05  # A fraction of the variance of all frames.
ABSOLUTE_VARIANCE_FLOOR = 1e-6
WEIGHT_PSEUDO_COUNT = 1e-3  # Frames added to each Gaussian, so that its log weight is finite.
MIN_FRAMES_PER_GAUSSIAN = 100  # A Gaussian is split only if each half gets this many frames.
SPLIT_OFFSET = 0.2  # How far a split moves the two means, in standard deviations.


def compute_observations(log_mel: np.ndarray) -> Tensor:
    """Return (frames, 2 * dim + 1) observations for (frames, mels) log-mel energies."""
    floored = torch.from_numpy(log_mel).logaddexp(torch.tensor(LOG_MEL_FLOOR))
    mfccs = floored @ build_dct_matrix(log_mel.shape[1], MFCC_COUNT)
    deltas = compute_deltas(mfccs, reach=1)  # Over one frame on each side.
    features = torch.cat([mfccs, deltas, compute_deltas(deltas)], dim=1)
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

        # log N(x) = x * mean / variance - x² / (2 variance) - (mean² / variance + log variance) / 2
        constant = log_weights - (mean**2 / variance + variance.log()).sum(-1, keepdim=True) / 2
        return GMMs(torch.cat([mean / variance, -0.5 / variance, constant], dim=-1).float())

    def split_gaussians(self) -> "GMMStatistics":
        """Return statistics with twice as many Gaussians ("mixing up").

        A Gaussian with enough frames becomes two, whose means lie on either side of its mean. Any
        other Gaussian stays as it is, and its new partner Gaussian has no frames.
        """
        counts = self.frame_counts
        mean, variance = _compute_mean_and_variance(self.sums.double() + 1e-9)  # Avoids 0 / 0.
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
