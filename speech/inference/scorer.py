"""Predict a pronunciation score from 0 to 1 for each phone, from the model's posteriors.

Any model can give goodness of pronunciation (GOP), which compares the posterior of the expected
phone with that of the likeliest phone. A checkpoint may also hold a trained scorer. That is an
ensemble of small networks with one hidden layer, which benchmarks/fit_scorer.py trains. It has two
outputs, and a phone's score is their mean:

    the experts' score   It imitates expert listeners, who seldom fault a fluent speaker.
    correctness          It has also learnt wrong phones in fluent speech, and decides on errors.

A scorer from format version 3 has one output for both. A scorer is stored as these arrays:

    mean, deviation   (features,)                    They standardise the inputs.
    first             (networks, features, hidden)   The weights of the hidden layer, with ReLU.
    first_bias        (networks, 1, hidden)
    last              (networks, hidden, outputs)    The weights of the outputs, with a sigmoid.
    last_bias         (networks, 1, outputs)
    threshold         ()                             Lower correctness may be an error. Optional.

score.py measures the phones, and builds the result from their scores.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from speech.decoding.posteriors import log_with_floor
from speech.inference.records import MIN_GOOD_SCORE

Scorer = Mapping[str, np.ndarray]

# GOP is low for many right phones, so without a scorer an error needs a far lower score. This value
# marks about 3% of native speakers' phones for `english2` without its scorer.
_GOP_THRESHOLD = 0.025

# Stored scorers were trained with these values, so they must not change.
_MAX_PHONE_SECONDS = 1
_MAX_PAUSE_SECONDS = 2
_PAUSE_UNITS_PER_SECOND = 10  # A pause's feature is log(1 + its length in tenths of a second).


class PhoneObservations(NamedTuple):
    """Measurements of the spoken phones of one prompt. Each array has a row for each phone.

    The two tables of posteriors have a column for each label of the phone set in which the model's
    errors are counted.

    Attributes:
        expected_columns: The column of the phone that the prompt expects.
        word_indices: The word that the phone belongs to. These never decrease.
        durations: The phone's length in seconds.
        pauses: The seconds between the previous phone and this one.
        mean_log_posteriors: (phones, labels), the mean over the phone's frames.
        peak_posteriors: (phones, labels), the maximum over the phone's frames.
    """

    expected_columns: np.ndarray
    word_indices: np.ndarray
    durations: np.ndarray
    pauses: np.ndarray
    mean_log_posteriors: np.ndarray
    peak_posteriors: np.ndarray

    @property
    def likeliest_columns(self) -> np.ndarray:
        """The column of the likeliest label during each phone."""
        return self.mean_log_posteriors.argmax(axis=1)

    @property
    def goodness(self) -> np.ndarray:
        """Each phone's GOP: its mean log posterior minus the highest one. The best value is 0."""
        highest = self.mean_log_posteriors.max(axis=1)
        return self.select_expected(self.mean_log_posteriors) - highest

    def select_expected(self, table: np.ndarray) -> np.ndarray:
        """Return the expected phone's value from each row of a (phones, labels) table."""
        return table[np.arange(len(table)), self.expected_columns]


class Predictions(NamedTuple):
    """For each phone, its score, and how likely it is to be the expected one. Both are 0 to 1."""

    scores: np.ndarray
    correctness: np.ndarray


def predict(observed: PhoneObservations, scorer: Scorer) -> Predictions:
    """Run the scorer on the phones of one prompt."""
    outputs = _predict_outputs(observed, scorer)
    return Predictions(scores=outputs.mean(axis=1), correctness=outputs[:, -1])


def _predict_outputs(observed: PhoneObservations, scorer: Scorer) -> np.ndarray:
    """Return the scorer's (phones, outputs).

    If `scorer` is empty, the only output is exp(GOP), which is a ratio of posteriors.
    """
    if not scorer:
        return np.exp(observed.goodness)[:, None]
    # A scorer from format version 3 was trained on only the first columns.
    features = compute_features(observed)[:, : len(scorer["mean"])]
    inputs = (features - scorer["mean"]) / scorer["deviation"]
    hidden = (inputs @ scorer["first"] + scorer["first_bias"]).clip(min=0)
    logits = hidden @ scorer["last"] + scorer["last_bias"]  # (networks, phones, outputs)
    network_outputs = 0.5 + 0.5 * np.tanh(logits / 2)  # A sigmoid that cannot overflow.
    return network_outputs.mean(axis=0)


def get_error_threshold(scorer: Scorer) -> float:
    """Return the correctness below which a phone is wrong, if the model hears another phone."""
    if not scorer:
        return _GOP_THRESHOLD
    return float(scorer.get("threshold", MIN_GOOD_SCORE))


def compute_features(observed: PhoneObservations) -> np.ndarray:
    """Return the scorer's inputs, (phones, features). Stored scorers depend on the column order.

    A listener also judges a phone by its neighbours, its word and its speaker. So the inputs
    repeat the phone's own features for each of these contexts.
    """
    phone_count, label_count = observed.mean_log_posteriors.shape
    phone_features = _compute_phone_features(observed)
    padded_features = np.pad(phone_features, ((1, 1), (0, 0)), mode="edge")
    previous_phone_features = padded_features[:-2]
    next_phone_features = padded_features[2:]
    utterance_features = np.append(phone_features.mean(axis=0), phone_features.std(axis=0))
    one_hot_expected_phone = np.eye(label_count)[observed.expected_columns]
    padded_one_hot = np.pad(one_hot_expected_phone, ((1, 1), (0, 0)))
    # The few phones of a single word say little about how fluent its speaker is.
    is_single_word = observed.word_indices[0] == observed.word_indices[-1]
    columns = [
        phone_features,
        previous_phone_features,
        next_phone_features,
        _compute_word_features(phone_features, observed.word_indices),
        np.tile(utterance_features, (phone_count, 1)),
        one_hot_expected_phone,
        observed.mean_log_posteriors,
        padded_one_hot[:-2],  # The expected neighbours affect how a right phone sounds.
        padded_one_hot[2:],
        np.full(phone_count, is_single_word),
    ]
    return np.column_stack(columns).astype(np.float32)


def _compute_phone_features(observed: PhoneObservations) -> np.ndarray:
    """Return the features that describe each phone by itself, (phones, 8)."""
    goodness = observed.goodness
    expected_peak = observed.select_expected(observed.peak_posteriors)
    return np.column_stack(
        [
            goodness,
            np.exp(goodness),
            observed.select_expected(observed.mean_log_posteriors),
            expected_peak,
            log_with_floor(expected_peak),
            observed.mean_log_posteriors.max(axis=1),
            np.log(observed.durations.clip(max=_MAX_PHONE_SECONDS)),
            np.log1p(_PAUSE_UNITS_PER_SECOND * observed.pauses.clip(max=_MAX_PAUSE_SECONDS)),
        ]
    )


def _compute_word_features(phone_features: np.ndarray, word_indices: np.ndarray) -> np.ndarray:
    """Return, for each phone, the statistics of its word and its position in that word."""
    _, first_phones, phone_counts = np.unique(word_indices, return_index=True, return_counts=True)
    word_means = np.add.reduceat(phone_features, first_phones) / phone_counts[:, None]
    word_minima = np.minimum.reduceat(phone_features, first_phones)
    word_statistics = np.column_stack([word_means, word_minima, np.log(phone_counts)])

    position_in_word = np.arange(len(phone_features)) - first_phones.repeat(phone_counts)
    is_first_in_word = position_in_word == 0
    is_last_in_word = position_in_word == phone_counts.repeat(phone_counts) - 1
    return np.column_stack(
        [word_statistics.repeat(phone_counts, axis=0), is_first_in_word, is_last_in_word]
    )
