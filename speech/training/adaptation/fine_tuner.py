"""Fine-tune a trained model, the base model, on utterances whose labels a user has corrected.

Each fine-tuning is an ordinary training run that starts from the base model's weights
(`init_from`). Its settings are fixed here, and suit a few minutes of speech.
"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from speech.audio import SAMPLE_RATE
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import sample_evenly
from speech.data.settings import AugmentSettings
from speech.decoding.settings import DecoderSettings
from speech.errors import require
from speech.files import expand_path
from speech.logs import console_log
from speech.model.checkpoint import load_checkpoint
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.plain_data import from_plain_data
from speech.text.lexicon import Lexicon
from speech.text.phone_sets import uses_arpabet
from speech.training.adaptation.conventions import adapt_phone_set, learn_transcription
from speech.training.adaptation.corrections import (
    Correction,
    EdgeError,
    align_phones_to_words,
    measure_edge_error,
)
from speech.training.callbacks.base import Callback, EnableCallbackIf, PeriodicTrigger
from speech.training.callbacks.standard import build_callbacks
from speech.training.callbacks.weights import WeightAveraging
from speech.training.job import Job
from speech.training.new_run import NewRun
from speech.training.settings import OptimizerSettings, TrainConfig, TrainerSettings
from speech.training.train import build_batches, build_trainer

# To find the best number of epochs, one run is divided into rounds, and the held-out error is
# measured after each round but the first. A round is a whole number of epochs.
ROUND_COUNT = 4
SPEECH_SECONDS_PER_ROUND = 4000  # About how much speech a round trains on, counting repetitions.
MAX_EPOCHS_PER_ROUND = 16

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
# The phone error rate on dev is not used here. The huge interval means that it is scored only at
# the end of a run.
TRAINER_SETTINGS = TrainerSettings(batch_seconds=16, ema_decay=0.98, eval_every_epochs=10**6)
MAX_DEV_UTTERANCES = 8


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
        device: torch.device,
        cache_folder: Path,
    ) -> None:
        self._corrections_folder = corrections_folder
        self._device = device
        self._base_checkpoint = load_checkpoint(checkpoint)
        self.base_model = Model.from_checkpoint(self._base_checkpoint, checkpoint, device)
        require(
            self.base_model.head.uses_times,
            f"{checkpoint}: its loss does not learn times. Name a model with a frame loss.",
        )
        dictionary_path = expand_path(dictionary).resolve() if dictionary else None
        self.lexicon = Lexicon(dictionary_path, uses_arpabet(self.base_model.inventory))
        data_settings = DataSettings(
            "folder",  # The format of the corpus.
            str(corrections_folder),
            str(cache_folder),
            dictionary=str(dictionary_path) if dictionary_path else None,
        )
        base_config = from_plain_data(TrainConfig, self._base_checkpoint["run"]["config"])
        self._config = _build_config(base_config, self.base_model, data_settings, str(checkpoint))

    def measure_candidates(
        self, corrections: Sequence[Correction], held_out: Sequence[Correction], folder: RunFolder
    ) -> dict[Candidate, EdgeError]:
        """Train once on `corrections`, and return each candidate's error on `held_out`."""
        corpus = self._build_corpus(corrections)
        epochs_per_round = _choose_epochs_per_round(corpus)
        measuring_callback = _MeasureCandidates(held_out, self.lexicon, self._config.decoder)
        # One round is too little training. If it had the lowest error, that would be by chance.
        measuring_after_later_rounds = EnableCallbackIf(
            PeriodicTrigger(measuring_callback, every_k_epochs=epochs_per_round),
            lambda callback: callback.epoch_num > epochs_per_round,
        )
        longest_candidate = Candidate(epochs=ROUND_COUNT * epochs_per_round, sharpen=False)
        self._run_training(corpus, longest_candidate, folder, [measuring_after_later_rounds])
        return measuring_callback.errors

    def train(
        self, corrections: Sequence[Correction], candidate: Candidate, folder: RunFolder
    ) -> None:
        """Train on `corrections` with the candidate's settings, and write the run to `folder`."""
        self._run_training(self._build_corpus(corrections), candidate, folder, callbacks=[])

    def _build_corpus(self, corrections: Sequence[Correction]) -> Corpus:
        """Return the corrections as a corpus with timed phones, in the user's conventions."""
        labels = {label for correction in corrections for label in correction.utterance.phones}
        phone_set = adapt_phone_set(labels, self.base_model.inventory, self.lexicon)

        utterances = []
        corrections_with_user_phones = []
        for correction in corrections:
            has_user_phones = len(correction.utterance.phones) > 0
            if not has_user_phones:
                correction = align_phones_to_words(correction, self.base_model, self.lexicon)
            phones = tuple(phone_set.map_label(label) for label in correction.utterance.phones)
            utterance = replace(correction.utterance, phones=phones)
            utterances.append(utterance)
            if has_user_phones:  # The model's own phones say nothing about the user's conventions.
                corrections_with_user_phones.append(replace(correction, utterance=utterance))

        transcription = learn_transcription(
            corrections_with_user_phones, phone_set.inventory, self.lexicon
        )
        inventory = replace(phone_set.inventory, transcription=transcription)
        # Every run needs a dev split, but there are too few corrections to leave any out.
        splits = {"train": utterances, "dev": list(sample_evenly(utterances, MAX_DEV_UTTERANCES))}
        notes = ["dev is a part of the training set"]
        root = self._corrections_folder
        return Corpus("folder", root, splits, inventory, CorpusFindings(), notes)

    def _run_training(
        self, corpus: Corpus, candidate: Candidate, folder: RunFolder, callbacks: Sequence[Callback]
    ) -> None:
        """Do what `speech.train` does for a new run, but on a corpus that is already in memory."""
        config = replace(
            self._config,
            trainer=replace(self._config.trainer, max_epochs=candidate.epochs),
            decoder=replace(self._config.decoder, sharpen=candidate.sharpen),
        )
        init_checkpoint = self._base_checkpoint
        if corpus.inventory.phones == self.base_model.inventory.phones:
            # With the same phones, a run keeps the checkpoint's inventory. That would lose the
            # transcription rules that were learnt from the user.
            init_checkpoint = {**init_checkpoint, "inventory": asdict(corpus.inventory)}

        job = Job(folder, self._device)
        job.write_config(config)
        with console_log(level=logging.WARNING):
            setup = NewRun(config, init_checkpoint).set_up(config, corpus, job.device)
            batches = build_batches(config, setup, job)
            all_callbacks = build_callbacks(config, corpus, setup, job, callbacks)
            trainer = build_trainer(config, setup.model, batches, all_callbacks, job)
            trainer.train()
        if not trainer.finished:  # A signal stopped it, and an adaptation cannot be resumed.
            raise KeyboardInterrupt


class _MeasureCandidates(Callback):
    """Measures the current model's held-out error, with `decoder.sharpen` off and on."""

    def __init__(
        self, held_out: Sequence[Correction], lexicon: Lexicon, decoder_settings: DecoderSettings
    ) -> None:
        self.held_out = held_out
        self.lexicon = lexicon
        self.decoder_settings = decoder_settings
        self.errors: dict[Candidate, EdgeError] = {}

    def trigger(self) -> None:
        model = self._get_averaged_model()
        for sharpen in (False, True):
            settings = replace(self.decoder_settings, sharpen=sharpen)
            candidate_model = replace(model, decoder=replace(model.decoder, settings=settings))
            error = measure_edge_error(candidate_model, self.held_out, self.lexicon)
            self.errors[Candidate(self.epoch_num, sharpen)] = error

    def _get_averaged_model(self) -> Model:
        """Return the model with the moving average of the weights, which is what a run saves."""
        callbacks = self.trainer.callbacks
        (averaging,) = [callback for callback in callbacks if isinstance(callback, WeightAveraging)]
        return averaging.averaged_model


def _choose_epochs_per_round(corpus: Corpus) -> int:
    """Return how many epochs add up to about `SPEECH_SECONDS_PER_ROUND` of speech."""
    epoch_seconds = sum(utterance.sample_count for utterance in corpus.split("train")) / SAMPLE_RATE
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


def _apply_min_dropout(network_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a network's options, with any lower dropout rate raised to `MIN_DROPOUT`."""
    options = dict(network_options)
    for name in ("dropout", "layer_dropout"):
        if name in options:
            options[name] = max(options[name], MIN_DROPOUT)
    return options
