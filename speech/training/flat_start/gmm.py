"""A mixture of Gaussians for each state of each phone.

It sees only a few frames at a time, so unlike a recurrent network it has no way to let a phone
drift from where it is said. Each frame belongs to one Gaussian alone, which keeps training simple.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from speech.features.filterbank import compute_deltas, dct_matrix

STATES = 3

_CEPSTRA = 13
# Under the mean of speech, in nepers. It makes all silences alike: without it, a word's first
# phone takes up the breath before it.
_FLOOR = -4.0
_FRAMES_FOR_A_GAUSSIAN = 100
_VARIANCE_FLOOR = 0.05  # of the variance of all frames


def observe(log_mel: np.ndarray) -> Tensor:
    """(frames, mels) -> (frames, 2 * dim + 1): cepstra with two deltas, their squares, and 1."""
    floored = torch.from_numpy(log_mel).logaddexp(torch.tensor(_FLOOR))
    statics = floored @ dct_matrix(log_mel.shape[1], _CEPSTRA)
    slopes = compute_deltas(statics, reach=1)
    values = torch.cat([statics, slopes, compute_deltas(slopes)], dim=1)
    return torch.cat([values, values.square(), torch.ones(len(values), 1)], dim=1)


@dataclass(frozen=True)
class Mixtures:
    """`sums` adds up the observations of each Gaussian: (states, Gaussians, 2 * dim + 1)."""

    sums: Tensor

    def scorer(self) -> Tensor:
        """A matrix of that shape, whose product with an observation is a log likelihood."""
        everything = self.sums.sum((0, 1), dtype=torch.float64)
        # A phone that was never heard is left as broad as speech itself.
        sums = self.sums + everything / everything[-1]
        (mean, variance), overall = _moments(sums), _moments(everything)[1]
        variance = torch.maximum(variance, _VARIANCE_FLOOR * overall + 1e-6)
        counts = self.sums[..., -1:].double() + 1e-3
        constant = (counts / counts.sum(1, keepdim=True)).log()
        constant -= (mean**2 / variance + variance.log()).sum(-1, keepdim=True) / 2
        return torch.cat([mean / variance, -0.5 / variance, constant], dim=-1).float()

    def grown(self) -> "Mixtures":
        """Twice as many, by splitting each Gaussian that has frames enough along its spread."""
        counts = self.sums[..., -1:].double()
        mean, variance = _moments(self.sums.double().add(1e-9))
        splits = counts >= 2 * _FRAMES_FOR_A_GAUSSIAN
        shift = 0.2 * variance.clamp(min=0).sqrt() * splits

        def half(centre: Tensor, share: Tensor) -> Tensor:
            return counts * share * torch.cat([centre, variance + centre**2, counts**0], dim=-1)

        halves = half(mean + shift, 1 - splits / 2), half(mean - shift, splits / 2)
        return Mixtures(torch.cat(halves, dim=1).float())


def _moments(sums: Tensor) -> tuple[Tensor, Tensor]:
    mean, square = (sums[..., :-1] / sums[..., -1:]).chunk(2, dim=-1)
    return mean, square - mean**2


def log_likelihoods(scorer: Tensor, observations: Tensor) -> Tensor:
    """(frames, Gaussians, states)"""
    by_gaussian = scorer.transpose(0, 1)
    return (observations @ by_gaussian.flatten(0, 1).T).unflatten(1, by_gaussian.shape[:2])
