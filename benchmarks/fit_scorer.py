"""Fit a model's pronunciation scorer, and write a copy of the checkpoint that contains it.

    python -m benchmarks.fit_scorer CHECKPOINT SPEECHOCEAN762 OUT [--native LIBRISPEECH]

The scorer is an ensemble of small networks, which speech/inference/scorer.py describes. It learns
the scores that experts gave to the phones of speechocean762's train and dev speakers. The model
must not have been trained on the dev speakers, as it is overconfident on its training speakers.

A reading is a speaker's recording of one prompt. Good speakers seldom say a wholly wrong phone, so
the experts' scores teach a scorer to accept any phone in a good reading. The second output,
correctness, therefore gets further examples. Each good reading is used a second time, with one
phone of its prompt swapped for another. `--native` adds the sentences and single words of a
corpus's dev speakers, with their true prompts and with prompts that differ in one phone (see
misreadings.py).

Two figures are printed, from five-fold cross-validation over the dev speakers: Pearson's
correlation with the experts on the real prompts, and the median score of a wrong phone in the other
prompts.

`--calibrate TIMIT_ROOT` sets the correctness below which a phone may be an error, so that at most
`--marked` percent of the phones of TIMIT's train and dev speakers are marked. Nothing is trained on
them. docs/pronunciation.md describes the scorers of the ready models.
"""

from argparse import ArgumentParser, RawTextHelpFormatter
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.alignment import ScoredCase, read_cases
from benchmarks.cases import Case
from benchmarks.learners import Reading, build_readings, read_utterances
from benchmarks.misreadings import cut_single_words, draw_misreading
from speech.data.corpora.formats.speechocean import RatedWord, read_scores
from speech.decoding.costs import PROMPT_COSTS
from speech.errors import require
from speech.inference.acoustic_model import AcousticModel, ModelSource
from speech.inference.alignment.aligner import Aligner
from speech.inference.mispronunciations import diagnose_phones, identify_heard_phones
from speech.inference.records import PhoneError
from speech.inference.score import observe_phones
from speech.inference.scorer import PhoneObservations, Scorer, compute_features, predict
from speech.inference.windows import Windows
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.text.arpabet import CMUDICT_PHONES, VOWELS, remove_stress
from speech.text.inventory import OutputSymbols
from speech.text.lexicon import Lexicon
from speech.training.init_from import list_ancestors

_NETWORK_COUNT = 8
_HIDDEN_SIZE = 64
_INPUT_DROPOUT = 0.1
_HIDDEN_DROPOUT = 0.3

_EPOCHS = 24
_BATCH_PHONES = 256
_PEAK_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.1
# This is added to each feature's standard deviation, so that standardising does not magnify a
# nearly constant feature.
_DEVIATION_OFFSET = 0.1

_FOLD_COUNT = 5
_GOOD_READING_SCORE = 0.7  # A reading is good if none of its phones has a lower score, out of 1.

_NATIVE_WORD_COUNT = 800  # The single words that are cut from the native speakers' sentences.
# The prompts with each kind of error, for each native sentence and for each single word.
_SENTENCE_ERRORS: tuple[PhoneError, ...] = 10 * ("substitution",) + 2 * ("deletion",)
_WORD_ERRORS: tuple[PhoneError, ...] = ("substitution",)


class Example(NamedTuple):
    """The measurements of one reading's spoken phones, and a target from 0 to 1 or NaN for each."""

    observations: PhoneObservations
    targets: np.ndarray
    speaker: str = ""
    is_rated: bool = True  # Whether the targets are the experts' scores of a real prompt.


class Ensemble(nn.Module):
    """The scorer's networks, for training. The parameters have the names of the stored arrays.

    `first` holds the weights of each network's hidden layer, and `last` those of its output layer.
    The weights start small, so that every network first predicts about `mean_targets`.
    """

    def __init__(self, feature_count: int, mean_targets: Tensor) -> None:
        super().__init__()
        hidden_weights = torch.randn(_NETWORK_COUNT, feature_count, _HIDDEN_SIZE)
        self.first = nn.Parameter(hidden_weights * 0.5 / feature_count**0.5)
        self.first_bias = nn.Parameter(torch.zeros(_NETWORK_COUNT, 1, _HIDDEN_SIZE))
        self.last = nn.Parameter(torch.randn(_NETWORK_COUNT, _HIDDEN_SIZE, len(mean_targets)) * 0.1)
        self.last_bias = nn.Parameter(mean_targets.logit().repeat(_NETWORK_COUNT, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        """Map standardised features, (phones, features), to logits, (networks, phones, 2)."""
        features = functional.dropout(features, _INPUT_DROPOUT)
        hidden = (features @ self.first + self.first_bias).relu()
        hidden = functional.dropout(hidden, _HIDDEN_DROPOUT)
        return hidden @ self.last + self.last_bias


def fit_scorer(examples: Sequence[Example]) -> Scorer:
    """Train a scorer on the phones that have a target. The same examples give the same scorer."""
    features = np.concatenate([compute_features(example.observations) for example in examples])
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + _DEVIATION_OFFSET
    inputs = torch.from_numpy((features - mean) / deviation)
    targets = torch.from_numpy(np.concatenate(list(map(_list_output_targets, examples)))).float()
    has_target = targets.isfinite().any(dim=1)

    ensemble = _train_ensemble(inputs[has_target], targets[has_target])
    weights = {name: tensor.numpy() for name, tensor in ensemble.state_dict().items()}
    return {"mean": mean, "deviation": deviation, **weights}


def _list_output_targets(example: Example) -> np.ndarray:
    """Return the (phones, 2) targets of the experts' score and of correctness."""
    expert_scores = example.targets if example.is_rated else np.full(len(example.targets), np.nan)
    return np.column_stack([expert_scores, example.targets])


def _train_ensemble(inputs: Tensor, targets: Tensor) -> Ensemble:
    """Train all the networks on the same batches, with cross-entropy against the soft targets."""
    torch.manual_seed(0)
    phone_count, feature_count = inputs.shape
    ensemble = Ensemble(feature_count, targets.nanmean(dim=0))
    has_target = targets.isfinite().float()
    targets = targets.nan_to_num()
    batches: list[Tensor] = []
    for _ in range(_EPOCHS):
        batches += torch.randperm(phone_count).split(_BATCH_PHONES)
    optimizer = torch.optim.AdamW(ensemble.parameters(), weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _PEAK_LEARNING_RATE, len(batches))
    for batch in batches:
        logits = ensemble(inputs[batch])
        loss = functional.binary_cross_entropy_with_logits(
            logits, targets[batch].expand_as(logits), weight=has_target[batch]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return ensemble


def describe_cross_validation(
    examples: Sequence[Example], train_examples: Sequence[Example]
) -> str:
    """Cross-validate over the speakers of `examples`, and return the two figures as text.

    Every fold's scorer also learns from `train_examples`.
    """
    _, speaker_indices = np.unique([example.speaker for example in examples], return_inverse=True)
    folds = speaker_indices % _FOLD_COUNT
    scorer_by_fold = []
    for held_out_fold in range(_FOLD_COUNT):
        remaining_examples = compress(examples, folds != held_out_fold)
        scorer_by_fold.append(fit_scorer([*remaining_examples, *train_examples]))

    model_scores: list[float] = []
    expert_scores: list[float] = []
    swapped_phone_scores: list[float] = []
    for (observations, targets, _, is_rated), fold in zip(examples, folds, strict=True):
        scores = predict(observations, scorer_by_fold[fold]).scores
        if is_rated:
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


def observe(windows: Windows, prompt: str, lexicon: Lexicon) -> PhoneObservations:
    """Align a prompt as `speech score` does, and measure the phones of its spoken words."""
    aligner = Aligner(windows, PROMPT_COSTS)
    with aligner.open_alignment(prompt, lexicon, OutputSymbols(windows.model.inventory)) as aligned:
        _, observations = observe_phones(aligned)
    return observations


def generate_learner_examples(model: AcousticModel, root: Path, split: str) -> Iterator[Example]:
    """Yield each reading of speechocean762, and each good one again with a swapped phone."""
    words_by_id = read_scores(root)
    utterances = read_utterances(root, split)
    readings, lexicon = build_readings(utterances, words_by_id)
    rng = np.random.default_rng(0)
    swapped_words_by_id = {
        utterance_id: swap_one_phone(words, rng) for utterance_id, words in words_by_id.items()
    }
    swapped_readings, swapped_lexicon = build_readings(utterances, swapped_words_by_id)

    for reading, swapped_reading in zip(readings, swapped_readings, strict=True):
        windows = ScoredCase(model, Case(reading.utterance.read(), words=[]))
        yield _make_learner_example(windows, reading, lexicon)
        if reading.lowest_score >= _GOOD_READING_SCORE:
            example = _make_learner_example(windows, swapped_reading, swapped_lexicon)
            yield example._replace(is_rated=False)


def _make_learner_example(windows: Windows, reading: Reading, lexicon: Lexicon) -> Example:
    """Return a reading's example. The words that the alignment skips are left out."""
    observations = observe(windows, reading.prompt, lexicon)
    targets = []
    for word_index in np.unique(observations.word_indices):
        targets += reading.scores_by_word[word_index]
    return Example(observations, np.array(targets), reading.utterance.speaker)


def generate_native_examples(model: AcousticModel, root: Path) -> Iterator[Example]:
    """Yield the sentences and words of a corpus's dev speakers, with right and wrong prompts."""
    rng = np.random.default_rng(0)
    lexicon = Lexicon()
    sentences = read_cases(root, ["dev"], model)
    single_words = cut_single_words(sentences, _NATIVE_WORD_COUNT, rng)
    for cases, errors in ((sentences, _SENTENCE_ERRORS), (single_words, _WORD_ERRORS)):
        for case in cases:
            windows = ScoredCase(model, case)
            observations = observe(windows, " ".join(case.labels), lexicon)
            targets = np.ones(len(observations.durations))
            yield Example(observations, targets, case.speaker, is_rated=False)

            misreadings = [draw_misreading(case.labels, error, rng) for error in errors]
            for words, word_index, position, _ in filter(None, misreadings):
                observations = observe(windows, " ".join(words), lexicon)
                word_rows = np.flatnonzero(observations.word_indices == word_index)
                targets = np.full(len(observations.durations), np.nan)
                targets[word_rows[position : position + 1]] = 0  # A skipped word has no rows.
                yield Example(observations, targets, case.speaker, is_rated=False)


def choose_threshold(
    model: AcousticModel, scorer: Scorer, cases: Sequence[Case], marked_percent: float
) -> float:
    """Return the highest threshold that marks at most this percentage of correctly read phones."""
    lexicon = Lexicon()
    fold = OutputSymbols(model.inventory, model.inventory.scored_as)
    silence_column = fold.labels.index(fold.silence)
    sentences = [observe(ScoredCase(model, case), " ".join(case.labels), lexicon) for case in cases]
    sentences = [observations for observations in sentences if len(observations.durations)]
    thresholds = np.arange(0, 1, 0.01).round(2)
    marked_counts = np.zeros(len(thresholds))
    for observations in sentences:
        correctness = predict(observations, scorer).correctness
        heard_columns = identify_heard_phones(observations, silence_column)
        for index, threshold in enumerate(thresholds):
            is_suspect = correctness < threshold
            errors = diagnose_phones(observations, heard_columns, is_suspect, silence_column)
            marked_counts[index] += len(errors) - errors.count(None)

    phone_count = sum(len(observations.durations) for observations in sentences)
    allowed = thresholds[100 * marked_counts / phone_count <= marked_percent].tolist()
    require(
        bool(allowed),
        f"More than {marked_percent}% of the phones are heard as silence. Raise --marked.",
    )
    return max(allowed)


def _keep_examples_with_phones(examples: Sequence[Example]) -> list[Example]:
    """Leave out the examples in which the alignment skipped every word."""
    return [example for example in examples if len(example.targets)]


def main() -> None:
    """Cross-validate the scorer, fit it on all examples, and save the new checkpoint."""
    parser = ArgumentParser(description=__doc__, formatter_class=RawTextHelpFormatter)
    parser.add_argument("checkpoint", type=Path, help="the model that gets a scorer")
    parser.add_argument("root", type=Path, help="the folder of speechocean762")
    parser.add_argument("out", type=Path, help="the new checkpoint file")
    parser.add_argument("--native", type=Path, help="a corpus such as Mini LibriSpeech")
    parser.add_argument("--calibrate", type=Path, help="the folder of TIMIT or of its open sample")
    parser.add_argument("--marked", type=float, default=2.5, help="the percentage for --calibrate")
    options = parser.parse_args()

    checkpoint = load_checkpoint(options.checkpoint)
    model = ModelSource(options.checkpoint).load()
    if not set(CMUDICT_PHONES) <= set(model.inventory.phones):
        parser.error("the experts scored CMUdict's phones, so the model must have those.")
    examples = list(generate_learner_examples(model, options.root, "dev"))
    if options.native:
        examples += generate_native_examples(model, options.native)
    examples = _keep_examples_with_phones(examples)

    cases = read_cases(options.calibrate, ["dev", "train"], model) if options.calibrate else []
    speakers = {example.speaker for example in examples} | {case.speaker for case in cases}
    heard_speakers = {
        speaker for corpus in list_ancestors(checkpoint) for speaker in corpus["train_speakers"]
    }
    shared_speakers = speakers & heard_speakers
    if shared_speakers:
        parser.error(
            f"the model has heard {len(shared_speakers)} of these speakers. Train it without them."
        )
    train_examples = list(generate_learner_examples(model, options.root, "train"))
    train_examples = _keep_examples_with_phones(train_examples)
    print(f"On speakers that are left out: {describe_cross_validation(examples, train_examples)}")
    scorer = dict(fit_scorer([*examples, *train_examples]))
    if cases:
        threshold = choose_threshold(model, scorer, cases, options.marked)
        print(f"A phone may be an error below the correctness {threshold}")
        scorer["threshold"] = np.array(threshold, np.float32)
    tensors = {name: torch.from_numpy(array) for name, array in scorer.items()}
    save_checkpoint({**checkpoint, "scorer": tensors}, options.out)


if __name__ == "__main__":
    main()
