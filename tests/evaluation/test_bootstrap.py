"""The confidence interval of a PER, and the paired bootstrap."""

import math

import numpy as np
import pytest

from speech.evaluation.bootstrap import estimate_confidence_interval, run_paired_bootstrap

UTTERANCE_COUNT = 200
PHONES_PER_UTTERANCE = 40
ERROR_PROBABILITY = 0.2
REFERENCE_PHONES = np.full(UTTERANCE_COUNT, PHONES_PER_UTTERANCE)
ERRORS = np.random.default_rng(1).binomial(PHONES_PER_UTTERANCE, ERROR_PROBABILITY, UTTERANCE_COUNT)


def test_the_confidence_interval_is_near_the_binomial_one():
    interval = estimate_confidence_interval(ERRORS, REFERENCE_PHONES)
    variance = ERROR_PROBABILITY * (1 - ERROR_PROBABILITY) / REFERENCE_PHONES.sum()
    binomial_width_in_percent = 100 * 2 * 1.96 * math.sqrt(variance)
    assert interval.high - interval.low == pytest.approx(binomial_width_in_percent, rel=0.15)


def test_the_paired_bootstrap_detects_a_difference_that_lies_within_the_confidence_interval():
    worse_errors = ERRORS.copy()
    worse_errors[:20] += 1
    difference, p_value = run_paired_bootstrap(worse_errors, ERRORS, REFERENCE_PHONES)
    assert difference.estimate == 0.25
    assert 0 < difference.low < difference.estimate < difference.high
    assert 0 < p_value < 0.01

    worse_per = 100 * worse_errors.sum() / REFERENCE_PHONES.sum()
    assert worse_per < estimate_confidence_interval(ERRORS, REFERENCE_PHONES).high
