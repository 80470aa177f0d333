"""Fit a model's pronunciation scorer, and write a copy of the checkpoint that contains it.

    python -m benchmarks.fit_scorer CHECKPOINT SPEECHOCEAN762 OUT

The scorer is an ensemble of small networks, which speech/inference/scorer.py describes. It learns
the scores that experts gave to the phones of speechocean762's dev speakers. The model must not have
been trained on those speakers, because a model is overconfident on its training speakers.

A reading is a speaker's recording of one prompt. Good speakers seldom say a wholly wrong phone, so
a scorer would learn to give a high score to any phone in a good reading. Each good reading is
therefore used a second time, with one phone of its prompt swapped for another.

Two figures are printed, from five-fold cross-validation over the speakers: Pearson's correlation
with the experts on the real prompts, and the median score of a swapped phone, whose target is 0.
docs/pronunciation.md describes the scorer of `english2`.
"""

from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.learners import Reading, build_readings, read_utterances
from speech.audio.recording import Recording
from speech.data.corpora.formats.speechocean import RatedWord, read_scores
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.score import observe_phones
from speech.inference.scorer import PhoneObservations, Scorer, compute_features, predict_scores
from speech.inference.windows import Windows
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.text.arpabet import CMUDICT_PHONES, VOWELS, remove_stress
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon

_NETWORK_COUNT = 8
_HIDDEN_SIZE = 32
_INPUT_DROPOUT = 0.1
_HIDDEN_DROPOUT = 0.3

_EPOCHS = 24
_BATCH_PHONES = 256
_PEAK_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.3
# This is added to each feature's standard deviation, so that standardising does not magnify a
# nearly constant feature.
_DEVIATION_OFFSET = 0.1

_FOLD_COUNT = 5
_MIN_GOOD_SCORE = 0.7  # A reading is good if none of its phones has a lower score, out of 1.


class Example(NamedTuple):
    """The measurements of one reading's spoken phones, and a target from 0 to 1 or NaN for each."""

    observations: PhoneObservations
    targets: np.ndarray


class Ensemble(nn.Module):
    """The scorer's networks, for training. The parameters have the names of the stored arrays.

    `first` holds the weights of each network's hidden layer, and `last` those of its output layer.
    The weights start small, so that every network first predicts about `mean_target`.
    """

    def __init__(self, feature_count: int, mean_target: Tensor) -> None:
        super().__init__()
        hidden_weights = torch.randn(_NETWORK_COUNT, feature_count, _HIDDEN_SIZE)
        self.first = nn.Parameter(hidden_weights * 0.5 / feature_count**0.5)
        self.first_bias = nn.Parameter(torch.zeros(_NETWORK_COUNT, 1, _HIDDEN_SIZE))
        self.last = nn.Parameter(torch.randn(_NETWORK_COUNT, _HIDDEN_SIZE, 1) * 0.1)
        self.last_bias = nn.Parameter(mean_target.logit().repeat(_NETWORK_COUNT, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Map standardised features, (phones, features), to logits, (networks, phones)."""
        features = functional.dropout(features, _INPUT_DROPOUT)
        hidden = (features @ self.first + self.first_bias).relu()
        hidden = functional.dropout(hidden, _HIDDEN_DROPOUT)
        return (hidden @ self.last + self.last_bias).squeeze(-1)


def fit_scorer(examples: Sequence[Example]) -> Scorer:
    """Train a scorer on the phones that have a target. The same examples give the same scorer."""
    features = np.concatenate([compute_features(observations) for observations, _ in examples])
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + _DEVIATION_OFFSET
    inputs = torch.from_numpy((features - mean) / deviation)
    targets = torch.from_numpy(np.concatenate([targets for _, targets in examples])).float()
    has_target = targets.isfinite()

    ensemble = _train_ensemble(inputs[has_target], targets[has_target])
    weights = {name: tensor.numpy() for name, tensor in ensemble.state_dict().items()}
    return {"mean": mean, "deviation": deviation, **weights}


def _train_ensemble(inputs: Tensor, targets: Tensor) -> Ensemble:
    """Train all the networks on the same batches, with cross-entropy against the soft targets."""
    torch.manual_seed(0)
    phone_count, feature_count = inputs.shape
    ensemble = Ensemble(feature_count, targets.mean())
    batches: list[Tensor] = []
    for _ in range(_EPOCHS):
        batches += torch.randperm(phone_count).split(_BATCH_PHONES)
    optimizer = torch.optim.AdamW(ensemble.parameters(), weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_LEARNING_RATE, len(batches))
    for batch in batches:
        logits = ensemble(inputs[batch])
        loss = functional.binary_cross_entropy_with_logits(logits, targets[batch].expand_as(logits))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return ensemble


def describe_cross_validation(examples: Sequence[Example], speakers: Sequence[str]) -> str:
    """Cross-validate over the speakers, and return the two figures as text.

    `speakers` holds the speaker of each example.
    """
    _, speaker_indices = np.unique(speakers, return_inverse=True)
    folds = speaker_indices % _FOLD_COUNT
    scorer_by_fold = [
        fit_scorer([examples[index] for index in np.flatnonzero(folds != held_out_fold).tolist()])
        for held_out_fold in range(_FOLD_COUNT)
    ]

    model_scores: list[float] = []
    expert_scores: list[float] = []
    swapped_phone_scores: list[float] = []
    for (observations, targets), fold in zip(examples, folds, strict=True):
        scores = predict_scores(observations, scorer_by_fold[fold])
        has_real_prompt = np.isfinite(targets).all()  # A swapped prompt has NaN targets.
        if has_real_prompt:
            model_scores.extend(scores)
            expert_scores.extend(targets)
        else:
            swapped_phone_scores.extend(scores[targets == 0])
    correlation = np.corrcoef(model_scores, expert_scores)[0, 1]
    median = np.median(swapped_phone_scores)
    return f"correlation {correlation:.3f}, and a swapped phone's median score {median:.2f}"


def swap_one_phone(words: Sequence[RatedWord], rng: np.random.Generator) -> list[RatedWord]:
    """Return a prompt with one vowel swapped for another vowel, or one consonant for another.

    The new phone has the score 0, and all other phones have NaN, so only that phone is trained on.
    """
    new_words = [word.model_copy(deep=True) for word in words]
    for word in new_words:
        word.scores = [np.nan] * len(word.scores)
    word = new_words[rng.integers(len(new_words))]
    position = int(rng.integers(len(word.phones)))
    original_phone = remove_stress(word.phones[position])
    candidates = [
        phone
        for phone in CMUDICT_PHONES
        if phone != original_phone and (phone in VOWELS) == (original_phone in VOWELS)
    ]
    word.phones[position] = rng.choice(candidates)
    word.scores[position] = 0
    return new_words


def read_training_readings(root: Path) -> list[tuple[Reading, Lexicon]]:
    """Return the dev readings, and then the good ones with a swapped phone, with their lexicons."""
    words_by_id = read_scores(root)
    utterances = read_utterances(root, "dev")
    readings, lexicon = build_readings(utterances, words_by_id)

    rng = np.random.default_rng(0)
    swapped_words_by_id = {
        utterance_id: swap_one_phone(words, rng) for utterance_id, words in words_by_id.items()
    }
    good_utterances = [
        reading.utterance for reading in readings if reading.lowest_score >= _MIN_GOOD_SCORE
    ]
    training_readings = [(reading, lexicon) for reading in readings]
    swapped_readings, swapped_lexicon = build_readings(good_utterances, swapped_words_by_id)
    training_readings += [(reading, swapped_lexicon) for reading in swapped_readings]
    return training_readings


def make_example(model: AcousticModel, reading: Reading, lexicon: Lexicon) -> Example:
    """Align a reading to its prompt. The words that the alignment skips are left out."""
    aligner = Aligner(Windows(model, Recording(reading.utterance.audio)))
    with aligner.open_alignment(reading.prompt, lexicon, OutputSymbols(model.inventory)) as aligned:
        _, observations = observe_phones(aligned)
    targets = []
    for word_index in np.unique(observations.word_indices):
        targets += reading.scores_by_word[word_index]
    return Example(observations, np.array(targets))


def main() -> None:
    """Cross-validate the scorer, fit it on all examples, and save the new checkpoint."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="the model that gets a scorer")
    parser.add_argument("root", type=Path, help="the folder of speechocean762")
    parser.add_argument("out", type=Path, help="the new checkpoint file")
    options = parser.parse_args()

    training_readings = read_training_readings(options.root)
    checkpoint = load_checkpoint(options.checkpoint)
    model = ModelSource(options.checkpoint).load()
    examples = []
    speakers = []
    for reading, lexicon in training_readings:
        example = make_example(model, reading, lexicon)
        if len(example.targets):  # It has none if the alignment skipped every word.
            examples.append(example)
            speakers.append(reading.utterance.speaker)

    shared_speakers = set(speakers) & set(checkpoint["run"]["corpus"]["train_speakers"])
    if shared_speakers:
        parser.error(
            f"the model has heard {len(shared_speakers)} of these speakers. Train it without them."
        )
    print(f"On speakers that are left out: {describe_cross_validation(examples, speakers)}")
    scorer = {name: torch.from_numpy(array) for name, array in fit_scorer(examples).items()}
    save_checkpoint({**checkpoint, "scorer": scorer}, options.out)


if __name__ == "__main__":
    main()
