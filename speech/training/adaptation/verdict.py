"""Measure a model on the user's boundaries, and decide whether adapting improved it.

A *boundary* is the start or the end of a word or a phone. Its *error* is the distance from where
the user put it to where a model aligns it.

The verdict goes by the percentage of boundaries within 20 ms, and not by the mean error. A user who
corrects the base model's TextGrids leaves the good boundaries as they are. Their error is then
exactly zero, so any other model would have a higher mean, however well it aligns.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.evaluation.boundaries import pair_intervals
from speech.inference.alignment.aligner import Aligner, choose_costs
from speech.inference.windows import Windows
from speech.model.model import Model
from speech.text.front_end import tokenize
from speech.text.inventory import IPA, OutputSymbols
from speech.text.label_files import Interval
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import SILENCE
from speech.training.adaptation.corrections import Correction

# A confidence interval needs this many groups of utterances. Fewer can agree by chance.
MIN_GROUP_COUNT = 5
_CONFIDENCE_LEVEL = 0.95
_ACCURATE_BOUNDARY_MS = 20  # The limit for `BoundaryError.within_20ms`.

Verdict = Literal["better", "worse", "unclear"]


class UtteranceErrors(NamedTuple):
    """One utterance's boundary errors in seconds. `phones` is empty if the user gave none."""

    words: list[float]
    phones: list[float]


ErrorsByCorrection = Mapping[Correction, UtteranceErrors]


class BoundaryError(NamedTuple):
    """A summary of many boundary errors. It is a tuple, so `<` compares `mean_root` first.

    Attributes:
        mean_root: The mean square root of the absolute errors in milliseconds. Adaptation picks
            the settings with the lowest, because a few large errors would dominate the plain mean.
        mean_ms: The mean absolute error in milliseconds.
        within_20ms: The percentage of boundaries whose error is at most 20 ms.
    """

    mean_root: float
    mean_ms: float
    within_20ms: float

    def __str__(self) -> str:
        return f"mean error {self.mean_ms:.1f} ms, {self.within_20ms:.1f}% within 20 ms"


class Gain(NamedTuple):
    """The rise in a file's percentage of boundaries within 20 ms, in percentage points.

    Attributes:
        estimate: The mean over the files.
        low, high: The ends of its 95% confidence interval. With too few files, they are infinite.
    """

    estimate: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        """Whether the interval lies above zero, lies below zero, or includes zero."""
        if self.low > 0:
            return "better"
        if self.high < 0:
            return "worse"
        return "unclear"


def measure_errors(
    model: Model, corrections: Iterable[Correction], lexicon: Lexicon
) -> dict[Correction, UtteranceErrors]:
    """Align each correction's words as `speech align` does, and compare with the user's times."""
    errors = {}
    for correction in corrections:
        separator = "\n" if lexicon.language == IPA else " "  # A space may lie within an IPA word.
        transcript = separator.join(word.label for word in correction.words)
        if not any(token.readings for token in tokenize(transcript, lexicon, model.inventory)):
            errors[correction] = UtteranceErrors([], [])  # It has only labels such as "?".
            continue
        recording = Recording(correction.utterance.read(), SAMPLE_RATE)
        aligner = Aligner(Windows(model, recording), choose_costs(model, lexicon))
        alignment = aligner.align_words(transcript, lexicon, OutputSymbols(model.inventory))

        aligned_words = [Interval(word.start, word.end, word.text) for word in alignment.words]
        word_pairs = pair_intervals(correction.words, aligned_words, "words")
        aligned_phone_times = np.array([(phone.start, phone.end) for phone in alignment.phones])
        errors[correction] = UtteranceErrors(
            words=[error for pair in word_pairs for error in pair.errors],
            phones=measure_phone_errors(correction, aligned_phone_times),
        )
    return errors


def measure_phone_errors(correction: Correction, aligned_times: np.ndarray) -> list[float]:
    """Return the distance from each boundary of the user's phones to the nearest aligned one.

    `aligned_times` is (phones, 2). Labels are ignored, because adapting changes the phone set, and
    both models must be measured on the same boundaries.
    """
    utterance = correction.utterance
    if utterance.times is None:
        return []
    is_speech = np.array(utterance.phones) != SILENCE
    user_boundaries = utterance.times[is_speech].ravel()
    # Time 0 is added so that there is a nearest boundary, even in an alignment without phones.
    aligned_boundaries = np.append(aligned_times.ravel(), 0)
    distances = np.abs(np.subtract.outer(user_boundaries, aligned_boundaries))
    return list(distances.min(axis=1))


def summarise_errors(
    errors: Iterable[UtteranceErrors], tiers: Sequence[str] = UtteranceErrors._fields
) -> BoundaryError | None:
    """Summarise the errors in `tiers`, by default words and phones. Return None for none."""
    seconds = []
    for utterance_errors in errors:
        for tier in tiers:
            seconds += getattr(utterance_errors, tier)
    if not seconds:
        return None
    # Without rounding, an error of exactly 20 ms could come out slightly above the tolerance.
    errors_ms = np.round(1000 * np.array(seconds), 3)
    return BoundaryError(
        mean_root=float(np.sqrt(errors_ms).mean()),
        mean_ms=float(errors_ms.mean()),
        within_20ms=float(np.where(errors_ms <= _ACCURATE_BOUNDARY_MS, 100, 0).mean()),
    )


def estimate_gain(
    groups: Iterable[Sequence[Correction]], before: ErrorsByCorrection, after: ErrorsByCorrection
) -> Gain:
    """Return the mean gain over groups of utterances, with a paired t interval.

    A group is usually one file. Its boundaries share a speaker and a recording, so only the groups
    are independent samples. A bootstrap would give too narrow an interval for so few of them.
    """
    gains = []
    for corrections in groups:
        error_before = summarise_errors(before[correction] for correction in corrections)
        error_after = summarise_errors(after[correction] for correction in corrections)
        if error_before and error_after:
            gains.append(error_after.within_20ms - error_before.within_20ms)

    mean_gain = float(np.mean(gains))
    if len(gains) < MIN_GROUP_COUNT:
        return Gain(mean_gain, -np.inf, np.inf)
    t_quantile = stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, df=len(gains) - 1)
    margin = float(t_quantile * stats.sem(gains))
    return Gain(mean_gain, mean_gain - margin, mean_gain + margin)
