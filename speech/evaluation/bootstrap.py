"""Estimate the sampling error of a phone error rate (PER) with the bootstrap.

A test set is a sample of speech, and another sample would give another PER. The bootstrap imitates
other samples by drawing utterances from the test set with replacement. See Bisani and Ney (2004),
"Bootstrap estimates for confidence intervals in ASR performance evaluation".

Every array argument has shape (utterances,), and holds each utterance's number of errors or of
reference phones.
"""

from typing import NamedTuple

import numpy as np

_RESAMPLE_COUNT = 2000
_SEED = 0  # It is fixed, so that the same errors always give the same interval.
_CONFIDENCE_PERCENTILES = (2.5, 97.5)  # The ends of a 95% confidence interval.


class ConfidenceInterval(NamedTuple):
    """A 95% confidence interval of a PER, in percent."""

    low: float
    high: float


class PERDifference(NamedTuple):
    """One system's PER minus another's, with its 95% confidence interval, in percentage points."""

    estimate: float
    low: float
    high: float


class PairedBootstrap(NamedTuple):
    """The outcome of `run_paired_bootstrap`."""

    difference: PERDifference
    p_value: float  # Two-sided. The null hypothesis is that the two systems have the same PER.


def estimate_confidence_interval(
    errors: np.ndarray, reference_lengths: np.ndarray
) -> ConfidenceInterval:
    """Return the 95% confidence interval of the PER, which is total errors / total length."""
    return _compute_percentile_interval(_resample_error_rates(errors, reference_lengths))


def run_paired_bootstrap(
    errors: np.ndarray, baseline_errors: np.ndarray, reference_lengths: np.ndarray
) -> PairedBootstrap:
    """Compare a system's errors with a baseline's errors on the same utterances.

    Each resample takes the same utterances for both systems. The variation between easy and hard
    utterances then cancels, so this detects smaller differences than two separate intervals do.
    """
    extra_errors = errors - baseline_errors
    estimate = 100 * extra_errors.sum() / reference_lengths.sum()
    differences = _resample_error_rates(extra_errors, reference_lengths)
    interval = _compute_percentile_interval(differences)

    # A finite number of resamples cannot show that the p-value is 0, so 1 is added to both counts.
    smaller_tail_count = min((differences <= 0).sum(), (differences >= 0).sum())
    one_sided_p_value = (1 + smaller_tail_count) / (1 + len(differences))
    return PairedBootstrap(
        difference=PERDifference(estimate, interval.low, interval.high),
        p_value=min(2 * one_sided_p_value, 1.0),
    )


def _resample_error_rates(errors: np.ndarray, reference_lengths: np.ndarray) -> np.ndarray:
    """Return the error rate in percent of each bootstrap resample, with shape (resamples,)."""
    utterance_count = len(errors)
    generator = np.random.default_rng(_SEED)
    drawn_utterances = generator.integers(utterance_count, size=(_RESAMPLE_COUNT, utterance_count))
    error_totals = errors[drawn_utterances].sum(axis=1)
    phone_totals = reference_lengths[drawn_utterances].sum(axis=1)
    return 100 * error_totals / np.maximum(phone_totals, 1)


def _compute_percentile_interval(error_rates: np.ndarray) -> ConfidenceInterval:
    """Return the range that holds the central 95% of the resampled rates, to two decimals."""
    low, high = np.percentile(error_rates, _CONFIDENCE_PERCENTILES)
    return ConfidenceInterval(round(float(low), 2), round(float(high), 2))
