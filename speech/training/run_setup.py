"""What a new and a resumed run both set up: the model, its features, targets and history.

`RunSetup` holds the result. new_run.py and resuming.py each build one with the functions here,
which describe the corpus, create the network and the head, cache the features and make the targets.

The network maps features to outputs. The head computes the loss from those outputs, and its `width`
is the number of outputs that it needs for each frame.
"""

import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from speech import provenance
from speech.data.corpora.corpus import Corpus
from speech.data.feature_cache import FeatureCache
from speech.data.targets import TrainingTargets
from speech.errors import ConfigError
from speech.features.build import build_extractor
from speech.features.extractor import FeatureExtractor
from speech.features.settings import FeatureSettings
from speech.heads.head import Head, build_head, find_head
from speech.model.finetuning import attach_encoder
from speech.model.model import Model
from speech.networks import NetConstructor
from speech.seeding import seed_everything
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory
from speech.training.flat_start.targets import FlatStartTargets
from speech.training.settings import LOSS_DEFAULTS, TrainConfig


@dataclass
class RunRecord:
    """How a model was trained, which checkpoints store under `run` and results.json repeats.

    Attributes:
        corpus: What `describe_corpus` returned for the run's corpus.
        ancestors: The training corpus of each model that this one descends from by `init_from`.
        seconds_before_resume: The training time up to the checkpoint that was resumed. It is 0 in
            a new run, and None if that checkpoint did not record it.
        start_time: The value of `time.monotonic()` when this record was created.
    """

    config: TrainConfig
    corpus: dict[str, Any]
    ancestors: list[dict[str, Any]]
    seconds_before_resume: float | None = 0.0
    start_time: float = field(default_factory=time.monotonic)

    def measure_training_seconds(self) -> float | None:
        """Return the run's total training time so far, or None if a part of it is unknown."""
        if self.seconds_before_resume is None:
            return None
        return round(self.seconds_before_resume + time.monotonic() - self.start_time, 2)

    def to_dict(self, epoch: int, step: int) -> dict[str, Any]:
        """Return the `run` entry of a checkpoint that is saved at this epoch and step."""
        return {
            "config": self.config.record(),
            "corpus": self.corpus,
            "ancestors": self.ancestors,
            "epoch": epoch,
            "step": step,
            "seconds": self.measure_training_seconds(),
            "commit": provenance.git_commit(),
            "versions": provenance.library_versions(),
        }


@dataclass(frozen=True)
class RunSetup:
    """What `NewRun.set_up` and `ResumedRun.set_up` return.

    Attributes:
        model: The model whose network and head the trainer updates.
        feature_cache: The model's features of the train and dev splits.
        targets: The phones and phone boundaries of each training utterance.
        record: The settings and the training history that checkpoints store.
        pretraining_steps: The steps for which the `init_from` model was trained, or else 0.
    """

    model: Model
    feature_cache: FeatureCache
    targets: TrainingTargets
    record: RunRecord
    pretraining_steps: int = 0


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    """Return what a checkpoint stores to recognise its corpus and its training speakers again.

    A fingerprint is a hash of a split's audio and labels. `deviations` are the reasons, if any, why
    scores on this corpus cannot be compared with standard ones.
    """
    return {
        "kind": corpus.kind,
        "root": str(corpus.root),
        "fingerprints": {split: corpus.fingerprint(split) for split in corpus.splits},
        "source_fingerprints": {split: corpus.source_fingerprint(split) for split in corpus.splits},
        "train_speakers": sorted({utterance.speaker for utterance in corpus.split("train")}),
        "deviations": corpus.deviations(),
    }


def create_network_and_head(
    config: TrainConfig, extractor: FeatureExtractor, inventory: Inventory
) -> tuple[nn.Module, Head]:
    """Return a run's network and head on the CPU, initialised from the run's seed.

    The network's input size follows from the features, and its output size from the head. When
    a pretrained encoder is fine-tuned, the returned network contains that encoder.
    """
    seed_everything(torch.device("cpu"), config.seed)
    head = create_head(config.loss, inventory)
    frequency_bins, input_dim = extractor.network_input_sizes
    network = create_network(config.model, frequency_bins, input_dim, head.width)
    return attach_encoder(network, extractor, config.finetune), head


def create_head(loss_settings: Mapping[str, Any], inventory: Inventory | None = None) -> Head:
    """Return the head that the `loss` settings describe, by default over TIMIT's phones."""
    options: dict[str, Any] = {**LOSS_DEFAULTS, **loss_settings}
    name = options.pop("kind")
    timit_phone_count = options.pop("phones")
    # Every loss has the settings in LOSS_DEFAULTS, but a head gets only those that it takes.
    accepted_arguments = inspect.signature(find_head(name)).parameters
    for key in LOSS_DEFAULTS:
        if key not in accepted_arguments:
            options.pop(key, None)
    try:
        return build_head(name, inventory or timit_inventory(timit_phone_count), options)
    except ConfigError as error:
        raise ConfigError(f"loss={name}: {error}") from None


def create_network(
    model_settings: Mapping[str, Any], frequency_bins: int, input_dim: int, output_dim: int
) -> nn.Module:
    """Return the network that the `model` settings describe.

    `frequency_bins` is the number of values in one frame, before deltas and frame stacking. It is
    the default for `model.conv_bins`, the size of the frequency axis of 2-D convolutions.
    """
    arguments = {**model_settings, "input_dim": input_dim, "output_dim": output_dim}
    name = arguments.pop("name")
    if "conv_bins" in arguments and arguments["conv_bins"] is None:
        arguments["conv_bins"] = frequency_bins
    try:
        return NetConstructor(name, arguments).get()
    except ConfigError as error:
        raise ConfigError(f"model={name}: {error}") from None


def cache_features(
    config: TrainConfig, corpus: Corpus, extractor: FeatureExtractor
) -> FeatureCache:
    """Return a cache filled with the features of the train split, its augmented copies, and dev."""
    feature_cache = FeatureCache(config.data.cache, extractor)
    feature_cache.fill(corpus.split("train"), config.augment)
    feature_cache.fill(corpus.split("dev"))
    return feature_cache


def build_targets(
    config: TrainConfig, corpus: Corpus, head: Head, feature_cache: FeatureCache
) -> TrainingTargets:
    """Return the training targets.

    If the loss needs phone start and end times and some utterances lack them, the result is a
    `FlatStartTargets`. It estimates them with an HMM-GMM, which the caller must train or restore.
    """
    utterances = corpus.split("train")
    all_have_times = all(utterance.times is not None for utterance in utterances)
    if all_have_times or not head.uses_times:
        return TrainingTargets(utterances, head.inventory)

    # The HMM-GMM reads the default log-mel features, whichever features the network reads.
    log_mel_settings = FeatureSettings()
    log_mel_cache = feature_cache
    network_feature_settings = feature_cache.extractor.settings
    if network_feature_settings.extractor_settings != log_mel_settings.extractor_settings:
        extractor = build_extractor(
            log_mel_settings, torch.device("cpu"), cache_dir=config.data.cache
        )
        log_mel_cache = FeatureCache(config.data.cache, extractor)
        log_mel_cache.fill(utterances)
    return FlatStartTargets(utterances, head.inventory, corpus.lexicon, log_mel_cache)
