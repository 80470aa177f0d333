"""Starting a new run, from random weights or from those of the checkpoint in `init_from`.

`train` calls the methods of `NewRun`. `ResumedRun`, in resuming.py, has the same methods.

A model is built in two stages. An `InitialModel` holds the parts that need no training data.
`build_model` then adds the parts that are estimated from the training utterances.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from speech.audio.levels import is_wideband
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.data.feature_cache import FeatureCache
from speech.data.settings import AugmentSettings
from speech.data.targets import TrainingTargets
from speech.decoding.costs import Costs
from speech.decoding.decoder import Decoder
from speech.errors import require
from speech.features.build import build_extractor
from speech.features.cmvn import CMVN
from speech.features.extractor import FeatureExtractor
from speech.heads.head import Head
from speech.model.checkpoint import load_checkpoint, load_weights
from speech.model.finetuning import strip_encoder
from speech.model.model import Model
from speech.networks.interface import get_stride
from speech.plugins import import_plugins
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory
from speech.training.flat_start.targets import FlatStartTargets
from speech.training.init_from import (
    check_same_architecture,
    is_full_checkpoint,
    list_ancestors,
    transfer_weights,
)
from speech.training.job import Job
from speech.training.run_setup import (
    RunRecord,
    RunSetup,
    build_targets,
    cache_features,
    create_network_and_head,
    describe_corpus,
)
from speech.training.settings import LOSS_DEFAULTS, TrainConfig
from speech.training.trainer import TIMITTrainer

BANDWIDTH_SAMPLE_SIZE = 8  # The number of utterances whose bandwidth is measured.
# A corpus counts as wideband if less than this fraction of those utterances is telephone-band.
MAX_NARROWBAND_SHARE = 0.25

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InitialModel:
    """The parts of a model that a new run starts with, either random or copied from `init_from`.

    Attributes:
        cmvn: The mean and variance normalisation that the weights were trained with, if known.
        ancestors: The corpora that the weights were trained on.
        pretraining_steps: The steps for which they were trained.
        costs: The costs of alignment that were fitted for them.
    """

    extractor: FeatureExtractor
    network: nn.Module
    head: Head
    cmvn: CMVN | None
    ancestors: list[dict[str, Any]]
    pretraining_steps: int = 0
    costs: Costs = field(default_factory=Costs)


class NewRun:
    """Prepares a run that starts at step 0. `init_checkpoint` is the loaded `init_from`, if set."""

    has_finished = False

    def __init__(self, config: TrainConfig, init_checkpoint: dict[str, Any] | None = None) -> None:
        self.config = config
        self._init_checkpoint = init_checkpoint

    @classmethod
    def from_config(cls, config: TrainConfig) -> "NewRun":
        """Load the checkpoint in `init_from`, if any, and check that the settings fit it."""
        if not config.init_from:
            return cls(config)
        checkpoint = load_checkpoint(config.init_from)
        if is_full_checkpoint(checkpoint):
            import_plugins(config.plugins)  # The check builds the network and the head.
            check_same_architecture(config, checkpoint)
        return cls(config, checkpoint)

    def claim_folder(self, config: TrainConfig, job: Job) -> None:
        """Refuse to overwrite another run, and write the settings.

        They are written this early so that a run that is killed while it computes its features can
        be resumed too.
        """
        if not job.is_continuation:
            job.folder.require_unused()
        job.write_config(config)

    def set_up(self, config: TrainConfig, corpus: Corpus, device: torch.device) -> RunSetup:
        """Compute the features and the targets, and build the model."""
        initial = self._initialise_model(config, corpus.inventory, device)
        feature_cache = cache_features(config, corpus, initial.extractor)
        targets = build_targets(config, corpus, initial.head, feature_cache)
        if isinstance(targets, FlatStartTargets):
            # The corpus lacks phone start and end times, so train an HMM-GMM to estimate them.
            targets.start_flat(config.realign)
        model = build_model(config, initial, targets, feature_cache, device)
        record = RunRecord(config, describe_corpus(corpus), initial.ancestors)
        return RunSetup(model, feature_cache, targets, record, initial.pretraining_steps)

    def restore(self, trainer: TIMITTrainer) -> None:
        """Do nothing, as a new run has no training state."""

    def _initialise_model(
        self, config: TrainConfig, corpus_inventory: Inventory, device: torch.device
    ) -> InitialModel:
        """Start from random weights, from a file of weights only, or from a full checkpoint."""
        checkpoint = self._init_checkpoint
        if checkpoint is None:
            return _initialise_randomly(config, corpus_inventory, device)
        logger.info("Starting from the model of %s", config.init_from)
        if not is_full_checkpoint(checkpoint):
            return _initialise_from_weights(config, corpus_inventory, device, checkpoint)
        source_name = str(config.init_from)
        source = Model.from_checkpoint(checkpoint, source_name, device, config.features.encoder)
        inventory = _choose_inventory(config, corpus_inventory)
        if covers_phones(source.inventory, inventory):
            # The model keeps the phones that this corpus lacks.
            inventory = replace(source.inventory, language=inventory.language)
        return initialise_from_model(config, inventory, source, checkpoint)


def _initialise_randomly(
    config: TrainConfig, corpus_inventory: Inventory, device: torch.device
) -> InitialModel:
    """Return a network and a head with random weights."""
    if corpus_inventory is not timit_inventory():
        require(
            _get_timit_phone_count(config) == LOSS_DEFAULTS["phones"],
            "loss.phones is for TIMIT's labels. List others in data.phones=FILE.",
        )
    extractor = build_extractor(config.features, device, cache_dir=config.data.cache)
    inventory = _choose_inventory(config, corpus_inventory)
    network, head = create_network_and_head(config, extractor, inventory)
    return InitialModel(extractor, network, head, cmvn=None, ancestors=[])


def _initialise_from_weights(
    config: TrainConfig,
    corpus_inventory: Inventory,
    device: torch.device,
    checkpoint: dict[str, Any],
) -> InitialModel:
    """Return the network that the settings describe, loaded from a file of weights only."""
    fresh = _initialise_randomly(config, corpus_inventory, device)
    load_weights(strip_encoder(fresh.network), checkpoint["net"], str(config.init_from))
    ancestors = list_ancestors(checkpoint)
    return InitialModel(fresh.extractor, fresh.network, fresh.head, None, ancestors)


def initialise_from_model(
    config: TrainConfig, inventory: Inventory, source: Model, checkpoint: dict[str, Any]
) -> InitialModel:
    """Return a network and a head for `inventory`, with the weights, features and CMVN of `source`.

    `source` is the model in `checkpoint`. Its weights are copied, so training does not change it.
    """
    network, head = create_network_and_head(config, source.extractor, inventory)
    transfer_weights(source, network, head, str(config.init_from))
    return InitialModel(
        source.extractor,
        network,
        head,
        source.cmvn,
        list_ancestors(checkpoint),
        pretraining_steps=checkpoint["run"]["step"],
        costs=source.costs,
    )


def covers_phones(source_inventory: Inventory, inventory: Inventory) -> bool:
    """Return whether `source_inventory` is the same phone set, and has all of these phones."""
    is_same_phone_set = source_inventory.name == inventory.name
    return is_same_phone_set and set(inventory.phones) <= set(source_inventory.phones)


def _choose_inventory(config: TrainConfig, corpus_inventory: Inventory) -> Inventory:
    """Return the corpus's phones. TIMIT's 61 are folded to the number in `loss.phones`."""
    if corpus_inventory is timit_inventory():
        return timit_inventory(_get_timit_phone_count(config))
    return corpus_inventory


def _get_timit_phone_count(config: TrainConfig) -> int:
    return config.loss.get("phones", LOSS_DEFAULTS["phones"])


def build_model(
    config: TrainConfig,
    initial: InitialModel,
    targets: TrainingTargets,
    feature_cache: FeatureCache,
    device: torch.device,
) -> Model:
    """Return the model to train, with a decoder and any missing CMVN from the training set."""
    return Model(
        initial.extractor,
        initial.cmvn or estimate_cmvn(config, targets.utterances, feature_cache),
        initial.network.to(device),
        initial.head.to(device),
        estimate_decoder(config, initial, targets),
        is_trained_on_wideband_only(targets.utterances, config.augment),
        costs=initial.costs,
    )


def estimate_cmvn(
    config: TrainConfig, utterances: Sequence[Utterance], feature_cache: FeatureCache
) -> CMVN:
    """Return the mean and variance normalisation (CMVN) of the unaugmented training features."""
    if config.features.finetune:
        # The encoder's transformer expects the output of its convolutions unchanged, so the
        # mean is 0 and the scale is 1.
        return CMVN(np.zeros(1, np.float32), np.ones(1, np.float32))
    return feature_cache.measure_cmvn(sample_evenly(utterances))


def estimate_decoder(
    config: TrainConfig, initial: InitialModel, targets: TrainingTargets
) -> Decoder:
    """Return the decoder, which searches the network's outputs for the best phone sequence.

    Its phone n-gram, priors and durations are estimated from the training targets. Its
    language-model weight and insertion penalty are tuned later, on the dev split.
    """
    frames_per_output = config.features.stack * get_stride(initial.network)
    # The grid says where in the audio each output frame of the network lies.
    output_grid = initial.extractor.grid.stacked(frames_per_output)
    phone_counts = targets.count_phones(initial.head, output_grid, config.decoder)
    decoder_class = initial.head.decoder_class(config.decoder.kind)
    return decoder_class.untuned(initial.head, phone_counts, config.decoder)


def is_trained_on_wideband_only(utterances: Sequence[Utterance], augment: AugmentSettings) -> bool:
    """Return whether the training data, with augmentation, has almost no telephone-band audio.

    Such a model does worse on telephone speech, so inference warns about it.
    """
    if augment.telephone_probability > 0:
        return False
    sample = sample_evenly(utterances, BANDWIDTH_SAMPLE_SIZE)
    # `is_wideband` is None for a recording that is too short to tell.
    wideband_flags = [is_wideband(utterance.read()) for utterance in sample]
    return wideband_flags.count(False) / len(sample) < MAX_NARROWBAND_SHARE
