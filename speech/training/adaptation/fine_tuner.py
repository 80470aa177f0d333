"""Fine-tune a trained model, the base model, on utterances whose labels a user has corrected.

Each fine-tuning starts from the base model's weights, as a run with `init_from` does, and uses the
same batches and trainer. Its settings are fixed here, and suit a few minutes of speech. It has no
dev split and is not resumed, so it computes no dev PER, and saves only at the end.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance
from speech.data.dataset import TrainingSet
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.decoding.settings import DecoderSettings
from speech.errors import format_list, require, setting
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import build_results
from speech.evaluation.scoring import PhoneScorer
from speech.files import expand_path, write_json
from speech.logs import console_log
from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.model.finetuning import FineTunedNetwork
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.plain_data import from_plain_data
from speech.text.dictionary import is_english_phone
from speech.text.inventory import Inventory
from speech.text.languages import parse_language
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import uses_arpabet
from speech.text.speller import PhoneSpeller
from speech.training.adaptation.conventions import (
    AdaptedPhoneSet,
    adapt_phone_set,
    learn_transcription,
)
from speech.training.adaptation.corrections import Correction, align_phones_to_words
from speech.training.adaptation.verdict import UtteranceErrors, measure_errors
from speech.training.callbacks.base import Callback, EnableCallbackIf, PeriodicTrigger
from speech.training.callbacks.monitoring import MetricsFile, ProgressBar
from speech.training.callbacks.saving import StopOnSignal, save_last_checkpoint
from speech.training.callbacks.weights import FreezeEncoder, WeightAveraging
from speech.training.distributed import ProcessGroup
from speech.training.init_from import list_ancestors
from speech.training.job import Job
from speech.training.new_run import build_model, covers_phones, initialise_from_model
from speech.training.run_setup import RunRecord, describe_corpus
from speech.training.settings import OptimizerSettings, TrainConfig, TrainerSettings
from speech.training.train import build_batches, build_trainer
from speech.training.trainer import Trainer

# To find the best number of epochs, one run is divided into rounds, and the held-out error is
# measured after each round but the first. A round is a whole number of epochs.
ROUND_COUNT = 4
SPEECH_SECONDS_PER_ROUND = 4000  # About how much speech a round trains on, counting repetitions.
MAX_EPOCHS_PER_ROUND = 16  # Up to four minutes of speech, the choice is 32, 48 or 64 epochs.

# With so little speech, the model needs strong augmentation and some dropout.
# speech/data/settings.py explains each field and its unit.
AUGMENT_SETTINGS = AugmentSettings(
    variants=24,
    speed=0.2,
    vtlp=0.1,
    noise_probability=0.2,
    gain_db=4.0,
    tilt_db=8.0,
    crop_frames=70,
    time_masks=1,
    frequency_masks=2,
    frequency_mask_bins=6,
)
MIN_DROPOUT = 0.15

# At a constant learning rate, a short run is the same as the beginning of a long one.
OPTIMIZER_SETTINGS = OptimizerSettings(schedule="constant")
TRAINER_SETTINGS = TrainerSettings(batch_seconds=16, ema_decay=0.98)

logger = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """One choice of settings. The candidate with the lowest held-out error is used in the end.

    Attributes:
        epochs: How long to train.
        sharpen: The setting `decoder.sharpen`, which moves a boundary towards the fastest change
            of the spectrum. Not every user puts boundaries there.
    """

    epochs: int
    sharpen: bool


class FineTuner:
    """Trains new models on corrections, each starting from the same base model.

    Args:
        checkpoint: The base model.
        corrections_folder: The folder of recordings and their TextGrids.
        dictionary: The path of a pronunciation dictionary, or None for CMUdict.
        language: The code of the words' language, or None for the base model's.
        cache_folder: Where to cache the features.

    Attributes:
        base_model: The model in the checkpoint, which stays unchanged.
        lexicon: The user's dictionary, or else CMUdict.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        corrections_folder: Path,
        dictionary: str | Path | None,
        language: str | None,
        device: torch.device,
        cache_folder: Path,
    ) -> None:
        self._corrections_folder = corrections_folder
        self._device = device
        # Every fold and the final training need the same phones from the base model.
        self._completed_by_correction: dict[Correction, Correction] = {}
        self._base_checkpoint = load_checkpoint(checkpoint)
        self.base_model = Model.from_checkpoint(self._base_checkpoint, checkpoint, device)
        require(
            self.base_model.head.uses_times,
            f"{checkpoint}: its loss does not learn times. Name a model with a frame loss.",
        )
        dictionary_path = expand_path(dictionary).resolve() if dictionary else None
        base_inventory = self.base_model.inventory
        language = parse_language(language) or base_inventory.language
        self.lexicon = Lexicon(dictionary_path, uses_arpabet(base_inventory), language=language)
        if not language and not self.lexicon.is_english and uses_arpabet(base_inventory):
            _warn_of_other_language(self.lexicon)
        for notice in PhoneSpeller(self.lexicon, base_inventory).describe_signs_of_other_language():
            logger.warning(notice)
        data_settings = DataSettings(
            "folder",  # The format of the corpus.
            str(corrections_folder),
            str(cache_folder),
            dictionary=str(dictionary_path) if dictionary_path else None,
            language=language,
        )
        base_config = from_plain_data(TrainConfig, self._base_checkpoint["run"]["config"])
        self._config = _build_config(base_config, self.base_model, data_settings, str(checkpoint))

    def cross_validate(
        self, folds: Sequence[Sequence[Correction]]
    ) -> dict[Candidate, dict[Correction, UtteranceErrors]]:
        """Return each candidate's errors on every fold, after training on the other folds."""
        all_corrections = [correction for fold in folds for correction in fold]
        epochs_per_round = _choose_epochs_per_round(all_corrections)
        # A phone may occur in one fold only, and every fold's model must be able to align it.
        phone_set = self._choose_phone_set(all_corrections)
        errors: dict[Candidate, dict[Correction, UtteranceErrors]] = defaultdict(dict)
        for held_out in folds:
            remaining = [correction for correction in all_corrections if correction not in held_out]
            fold_errors = self._measure_candidates(remaining, held_out, phone_set, epochs_per_round)
            for candidate, candidate_errors in fold_errors.items():
                errors[candidate].update(candidate_errors)
        return errors

    def _measure_candidates(
        self,
        corrections: Sequence[Correction],
        held_out: Sequence[Correction],
        phone_set: AdaptedPhoneSet,
        epochs_per_round: int,
    ) -> dict[Candidate, dict[Correction, UtteranceErrors]]:
        """Train once on `corrections`, and return each candidate's errors on `held_out`."""
        utterances, inventory = self._label_utterances(corrections, phone_set)
        longest_candidate = Candidate(epochs=ROUND_COUNT * epochs_per_round, sharpen=False)
        config = _apply_candidate(self._config, longest_candidate)
        measuring_callback = _MeasureCandidates(held_out, self.lexicon, config.decoder)
        # One round is too little training. If it had the lowest error, that would be by chance.
        measuring_after_later_rounds = EnableCallbackIf(
            PeriodicTrigger(measuring_callback, every_k_epochs=epochs_per_round),
            lambda callback: callback.epoch_num > epochs_per_round,
        )
        self._run_training(config, utterances, inventory, measuring_after_later_rounds)
        return measuring_callback.errors

    def train(
        self, corrections: Sequence[Correction], candidate: Candidate, folder: RunFolder
    ) -> None:
        """Train on `corrections` with the candidate's settings, and write the run to `folder`."""
        phone_set = self._choose_phone_set(corrections)
        utterances, inventory = self._label_utterances(corrections, phone_set)
        config = _apply_candidate(self._config, candidate)
        Job(folder, self._device).write_config(config)
        # A checkpoint records its training corpus, so that an evaluation can warn of overlap.
        splits = {"train": utterances}
        corpus = Corpus("folder", self._corrections_folder, splits, inventory, CorpusFindings())
        record = RunRecord(config, describe_corpus(corpus), list_ancestors(self._base_checkpoint))

        trainer = self._run_training(config, utterances, inventory, MetricsFile(folder.metrics))

        model = _get_averaged_model(trainer)
        run = record.to_dict(trainer.epoch_num, trainer.global_step)
        save_checkpoint({**model.to_checkpoint(), "run": run}, folder.best)
        write_json(folder.results, _score_training_split(config, model, corpus, run))
        save_last_checkpoint(trainer, model, record, folder.last, finished=True)

    def _choose_phone_set(self, corrections: Sequence[Correction]) -> AdaptedPhoneSet:
        """Return the phone set for a model that writes all the labels in `corrections`."""
        if self.lexicon.maps_phones:  # The base model need not have the words' phones.
            corrections = [self._add_missing_phones(correction) for correction in corrections]
        labels = {label for correction in corrections for label in correction.utterance.phones}
        base_inventory = self.base_model.inventory
        phone_set = adapt_phone_set(labels, base_inventory, self.lexicon)
        # As with `init_from`, a model that has all of the user's phones keeps its other phones too.
        has_other_phones = phone_set.inventory.phones != base_inventory.phones
        if has_other_phones and covers_phones(base_inventory, phone_set.inventory):
            inventory = replace(base_inventory, language=phone_set.inventory.language)
            return replace(phone_set, inventory=inventory)
        return phone_set

    def _add_missing_phones(self, correction: Correction) -> Correction:
        """Return the correction, with phones from the base model if the user gave only words."""
        if correction.utterance.phones:
            return correction
        if correction not in self._completed_by_correction:
            completed = align_phones_to_words(correction, self.base_model, self.lexicon)
            self._completed_by_correction[correction] = completed
        return self._completed_by_correction[correction]

    def _label_utterances(
        self, corrections: Sequence[Correction], phone_set: AdaptedPhoneSet
    ) -> tuple[list[Utterance], Inventory]:
        """Return the utterances with timed phones in the user's conventions, and the inventory."""
        utterances = []
        corrections_with_user_phones = []
        for correction in corrections:
            has_user_phones = len(correction.utterance.phones) > 0
            correction = self._add_missing_phones(correction)
            phones = tuple(phone_set.map_label(label) for label in correction.utterance.phones)
            utterance = replace(correction.utterance, phones=phones)
            utterances.append(utterance)
            if has_user_phones:  # The model's own phones say nothing about the user's conventions.
                corrections_with_user_phones.append(replace(correction, utterance=utterance))

        transcription = learn_transcription(
            corrections_with_user_phones, phone_set.inventory, self.lexicon
        )
        return utterances, replace(phone_set.inventory, transcription=transcription)

    @console_log(level=logging.WARNING)
    def _run_training(
        self,
        config: TrainConfig,
        utterances: Sequence[Utterance],
        inventory: Inventory,
        extra_callback: Callback,
    ) -> Trainer:
        """Train a copy of the base model on the utterances, and return the finished trainer."""
        initial = initialise_from_model(config, inventory, self.base_model, self._base_checkpoint)
        feature_cache = FeatureCache(config.data.cache, initial.extractor)
        feature_cache.fill(utterances, config.augment)
        targets = TrainingTargets(utterances, inventory)
        model = build_model(config, initial, targets, feature_cache, self._device)

        callbacks: list[Callback] = [StopOnSignal()]
        if isinstance(model.network, FineTunedNetwork):
            callbacks.append(FreezeEncoder(model.network, config.finetune.frozen_epochs))
        averaging = WeightAveraging(model, config.trainer.ema_decay, initial.pretraining_steps)
        callbacks += [averaging, ProgressBar(), extra_callback]

        group = ProcessGroup()  # This process alone.
        training_set = TrainingSet(targets, feature_cache, model, config.augment)
        batches = build_batches(config, training_set, group, self._device)
        trainer = build_trainer(config, model, batches, callbacks, group)
        trainer.train()
        if not trainer.finished:  # A signal stopped it, and an adaptation cannot be resumed.
            raise KeyboardInterrupt
        return trainer


class _MeasureCandidates(Callback):
    """Measures the current model's held-out error, with `decoder.sharpen` off and on."""

    def __init__(
        self, held_out: Sequence[Correction], lexicon: Lexicon, decoder_settings: DecoderSettings
    ) -> None:
        self.held_out = held_out
        self.lexicon = lexicon
        self.decoder_settings = decoder_settings
        self.errors: dict[Candidate, dict[Correction, UtteranceErrors]] = {}

    def trigger(self) -> None:
        """Record the errors of both candidates that stop at this epoch."""
        model = _get_averaged_model(self.trainer)
        for sharpen in (False, True):
            settings = replace(self.decoder_settings, sharpen=sharpen)
            candidate_model = replace(model, decoder=replace(model.decoder, settings=settings))
            errors = measure_errors(candidate_model, self.held_out, self.lexicon)
            self.errors[Candidate(self.epoch_num, sharpen)] = errors


def _warn_of_other_language(lexicon: Lexicon) -> None:
    """Say why an English model's dictionary is not taken as English, as a typo may be the cause."""
    foreign_phones = sorted(phone for phone in lexicon.phones if not is_english_phone(phone))
    logger.warning(
        "%s is taken as the dictionary of another language, because English lacks these phones: "
        "%s. Its phones replace the model's, and CMUdict is not used. If it is English, correct "
        "those phones. If not, name the language with %s, so that other words are pronounced too.",
        lexicon.name,
        format_list(foreign_phones),
        setting("language", "CODE"),
    )


def _get_averaged_model(trainer: Trainer) -> Model:
    """Return the model with the moving average of the weights, which is the one that is saved."""
    callbacks = trainer.callbacks
    (averaging,) = [callback for callback in callbacks if isinstance(callback, WeightAveraging)]
    return averaging.averaged_model


def _score_training_split(
    config: TrainConfig, model: Model, corpus: Corpus, run: dict[str, Any]
) -> dict[str, Any]:
    """Return the contents of results.json, which `speech report` and `resume=` expect of a run.

    There are too few corrections to leave any out, so these are the scores on the training split.
    """
    utterances = corpus.split("train")
    feature_cache = FeatureCache(config.data.cache, model.extractor)
    feature_cache.fill(utterances)
    scorer = PhoneScorer(model.inventory, corpus, "train", config.protocol)
    evaluator = Evaluator(utterances, feature_cache, scorer, config.trainer.eval_batch_size)
    evaluation = evaluator.evaluate(model, boundaries=True)
    return build_results(evaluation.scored_utterances, model, corpus, "train", scorer, run)


def _choose_epochs_per_round(corrections: Sequence[Correction]) -> int:
    """Return how many epochs add up to about `SPEECH_SECONDS_PER_ROUND` of speech."""
    sample_count = sum(correction.utterance.sample_count for correction in corrections)
    epoch_seconds = sample_count / SAMPLE_RATE
    epochs = round(SPEECH_SECONDS_PER_ROUND / epoch_seconds)
    return min(max(epochs, 1), MAX_EPOCHS_PER_ROUND)


def _build_config(
    base_config: TrainConfig, base_model: Model, data_settings: DataSettings, checkpoint: str
) -> TrainConfig:
    """Return the settings for fine-tuning, with the base model's network, features and loss."""
    augment_settings = AUGMENT_SETTINGS
    if base_model.head.uses_sequence:  # A sequence loss such as CTC needs whole utterances.
        augment_settings = replace(augment_settings, crop_frames=0)
    if base_config.features.kind == "wav2vec2":  # VTLP needs a mel filterbank to warp.
        augment_settings = replace(augment_settings, vtlp=0.0)

    # Keep the base model's LM weight and insertion penalty. Tuning them needs a separate dev split.
    decoder_settings = replace(
        base_model.decoder.settings,
        lm_weight=base_model.decoder.lm_weight,
        insertion_penalty=base_model.decoder.insertion_penalty,
        duration_quantile=0.0,  # A phone may be as short as its shortest training example.
    )
    return TrainConfig(
        model=_apply_min_dropout(base_config.model),
        data=data_settings,
        features=base_model.extractor.settings,
        augment=augment_settings,
        loss=base_config.loss,
        optimizer=OPTIMIZER_SETTINGS,
        decoder=decoder_settings,
        trainer=TRAINER_SETTINGS,
        finetune=base_config.finetune,
        init_from=checkpoint,
        report=False,
    )


def _apply_candidate(config: TrainConfig, candidate: Candidate) -> TrainConfig:
    """Return a copy of the settings with the candidate's number of epochs and `decoder.sharpen`."""
    return replace(
        config,
        trainer=replace(config.trainer, max_epochs=candidate.epochs),
        decoder=replace(config.decoder, sharpen=candidate.sharpen),
    )


def _apply_min_dropout(network_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a network's options, with any lower dropout rate raised to `MIN_DROPOUT`."""
    options = dict(network_options)
    for name in ("dropout", "layer_dropout"):
        if name in options:
            options[name] = max(options[name], MIN_DROPOUT)
    return options
