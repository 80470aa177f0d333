"""Resuming a run from its checkpoints/last.pt.

Resuming restores:

- The model's features, CMVN, phone inventory and decoder, in `ResumedRun.set_up`.
- The run's record: the corpora of any `init_from` models, and the training time so far, also in
  `set_up`.
- The trained weights of the network and the head, the optimiser's state, the precision with
  float16's loss scale, the factor by which callbacks have scaled the learning rate, and the count
  of skipped steps, in `TIMITTrainer.load_state_dict`.
- The step and the epoch, and each callback's state, in `Trainer.load_state_dict`. Those states
  include the moving average of the weights, the best dev phone error rate, the counter of early
  stopping, and the HMM-GMM and alignments of a corpus without phone boundaries (a flat start).
- Which GPU kernels the run had chosen, in `ResumedRun.restore`.

Random states and the position in the data are not stored. They are computed from the run's seed and
the step number. The scheduled learning rate is computed from the step number too.

The settings are the checkpoint's. speech/config/resume.py reads them and applies the user's
changes, and `check_resume_settings` refuses any change that would alter the run.

A changed corpus is refused too. But if only the text front end's rules have changed since the run
began, it continues with the current reference phones. speech/data/corpora/changes.py tells which.
"""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from speech.data.corpora.changes import SplitChange, explain_rule_change, find_split_change
from speech.data.corpora.corpus import Corpus
from speech.data.feature_cache import FeatureCache
from speech.errors import CorpusError, TrainingError, require
from speech.evaluation.settings import normalise_setting_key
from speech.model.checkpoint import load_last_checkpoint
from speech.model.model import Model
from speech.model.run_folder import RunFolder, has_finished
from speech.networks.kernels.backends import kernel_choices
from speech.plain_data import flatten_keys, from_plain_data
from speech.training.callbacks.evaluation import EarlyStopping
from speech.training.init_from import transfer_weights
from speech.training.job import Job
from speech.training.new_run import estimate_cmvn
from speech.training.run_setup import (
    RunRecord,
    RunSetup,
    build_targets,
    cache_features,
    create_network_and_head,
    describe_corpus,
)
from speech.training.settings import CHANGEABLE_ON_RESUME, TrainConfig, TrainerSettings
from speech.training.trainer import TIMITTrainer

# How far two measurements of the same audio's CMVN may differ, in standard deviations of the
# features. It allows for the rounding of another machine.
_CMVN_TOLERANCE = 1e-3

logger = logging.getLogger(__name__)


class ResumedRun:
    """Prepares a run that continues from its last checkpoint. It has the same methods as `NewRun`.

    Attributes:
        config: The settings to continue with.
        has_finished: Whether nothing is left to do.
    """

    def __init__(self, config: TrainConfig, folder: RunFolder) -> None:
        self._folder = folder
        self._checkpoint = load_last_checkpoint(folder)
        saved_config = from_plain_data(TrainConfig, self._checkpoint["run"]["config"])
        if config.init_from:
            # If the original command is run again, its path may be relative. The saved one is
            # absolute, and the difference must not count as a changed setting.
            config = replace(config, init_from=saved_config.init_from)
        check_resume_settings(saved_config, config)
        self.config = config

        state = self._checkpoint["resume"]
        self._has_new_run_length = _is_run_length_changed(saved_config.trainer, config.trainer)
        if self._has_new_run_length:
            _check_steps_remain(config.trainer.max_steps, state["global_step"])
            self.has_finished = False
        else:
            self.has_finished = state["finished"] and _has_final_files(folder, saved_config.report)

    def claim_folder(self, config: TrainConfig, job: Job) -> None:
        """Read last.pt again, as another job may have saved it before the folder was locked."""
        self._checkpoint = load_last_checkpoint(self._folder)
        steps_by_rank = job.group.gather([self._checkpoint["run"]["step"]])
        if len(set(steps_by_rank)) > 1:
            raise TrainingError(
                f"{self._folder.path}: differs between nodes. Put it on a shared disk."
            )

    def set_up(self, config: TrainConfig, corpus: Corpus, device: torch.device) -> RunSetup:
        """Check that the corpus is unchanged, and rebuild the model that the checkpoint holds."""
        saved_record = self._checkpoint["run"]
        train_change = _check_same_split(corpus, "train", saved_record["corpus"])
        _check_same_split(corpus, "dev", saved_record["corpus"])

        model = self._restore_model(config, device)
        feature_cache = cache_features(config, corpus, model.extractor)
        if train_change is SplitChange.RULES_OR_FILES:
            _check_same_audio(config, corpus, model, feature_cache)
        # The Realigning callback restores a flat start's HMM-GMM and alignments into these targets.
        targets = build_targets(config, corpus, model.head, feature_cache)
        record = RunRecord(
            config, describe_corpus(corpus), saved_record["ancestors"], saved_record.get("seconds")
        )
        return RunSetup(model, feature_cache, targets, record)

    def _restore_model(self, config: TrainConfig, device: torch.device) -> Model:
        """Return the saved model, with a network that is built from the settings.

        A loaded network is set up for inference. It lacks settings such as `model.backend` and
        those under `finetune`.
        """
        path = self._folder.last
        saved_model = Model.from_checkpoint(self._checkpoint, path, device, config.features.encoder)
        network, head = create_network_and_head(
            config, saved_model.extractor, saved_model.inventory
        )
        transfer_weights(saved_model, network, head, path)
        return replace(
            saved_model,
            network=network.to(device),
            head=head.to(device),
            decoder=replace(saved_model.decoder, head=head),
        )

    def restore(self, trainer: TIMITTrainer) -> None:
        """Give the trainer and its callbacks the state that `LastCheckpoint` saved."""
        state = self._checkpoint["resume"]
        trainer.load_state_dict(state)
        kernel_choices.update(state["kernel_races"])  # The GPU kernels that were timed as fastest.
        _warn_if_trainer_changed(state.get("trainer"), type(trainer).__name__)
        if self._has_new_run_length and trainer.stopped:
            _undo_early_stop(trainer)
        logger.info("Resuming after step %d", trainer.global_step)


def check_resume_settings(saved_config: TrainConfig, new_config: TrainConfig) -> None:
    """Raise if the new settings would change what the saved run learns."""
    changeable_keys = _list_changeable_keys(saved_config.trainer, new_config.trainer)
    saved_values = flatten_keys(saved_config.record())
    new_values = flatten_keys(new_config.record())
    refused_changes = []
    for key in saved_values | new_values:
        is_changed = saved_values.get(key) != new_values.get(key)
        if is_changed and normalise_setting_key(key) not in changeable_keys:
            refused_changes.append(f"{key} ({saved_values.get(key)} to {new_values.get(key)})")
    require(
        not refused_changes,
        f"These changes would alter the run: {', '.join(refused_changes)}. Leave them out, or "
        "start a new run from its weights with init_from.",
    )


def _list_changeable_keys(saved: TrainerSettings, new: TrainerSettings) -> set[str]:
    """Return the keys of the settings that may differ between `saved` and `new`."""
    keys = set(CHANGEABLE_ON_RESUME)
    if new.max_epochs > saved.max_epochs:
        keys.add("trainer.max_epochs")
    if _get_data_per_step(new) == _get_data_per_step(saved):
        # Smaller micro-batches let a run continue after it ran out of memory.
        keys |= {"trainer.batch_size", "trainer.batch_seconds", "trainer.accumulate"}
    if new.precision == "float32":
        # This lets a run move to hardware that lacks the precision that it began with.
        keys.add("trainer.precision")
    return keys


def _get_data_per_step(settings: TrainerSettings) -> tuple[float, str]:
    """Return how much data one step takes, with its unit."""
    if settings.batch_seconds is None:
        return settings.batch_size * settings.accumulate, "utterances"
    return settings.batch_seconds * settings.accumulate, "seconds"


def _is_run_length_changed(saved: TrainerSettings, new: TrainerSettings) -> bool:
    return saved.max_epochs != new.max_epochs or saved.max_steps != new.max_steps


def _check_steps_remain(max_steps: int | None, saved_step: int) -> None:
    """Raise if the saved run has already reached `max_steps`."""
    require(
        max_steps is None or max_steps > saved_step,
        f"The run is at step {saved_step}, so trainer.max_steps={max_steps} leaves nothing to do. "
        "Raise it, or set trainer.max_steps=null.",
    )


def _has_final_files(folder: RunFolder, needs_report: bool) -> bool:
    """Return whether all that a finished run writes is there. If not, resuming writes it again."""
    if needs_report and not folder.report.is_file():
        return False
    return folder.best.is_file() and folder.results.is_file() and has_finished(folder)


def _check_same_split(corpus: Corpus, split: str, saved_corpus: dict[str, Any]) -> SplitChange:
    """Raise if a split's audio or labels have changed. Warn of any other change, and return it."""
    change = find_split_change(corpus, split, saved_corpus)
    if change is SplitChange.FILES:
        raise _build_changed_split_error(corpus, split)
    if change is not SplitChange.NOTHING:
        logger.warning("%s", explain_rule_change(corpus, split, change))
    return change


def _check_same_audio(
    config: TrainConfig, corpus: Corpus, model: Model, feature_cache: FeatureCache
) -> None:
    """Raise if the training audio does not give the CMVN that the run measured when it began.

    This notices most changes of the audio where the checkpoint's fingerprints cannot.
    """
    if config.init_from:  # Its CMVN may have been measured on another corpus.
        return
    cmvn = estimate_cmvn(config, corpus.split("train"), feature_cache)
    differences = np.abs([cmvn.mean - model.cmvn.mean, cmvn.deviation - model.cmvn.deviation])
    if np.any(differences > _CMVN_TOLERANCE * model.cmvn.deviation):
        raise _build_changed_split_error(corpus, "train")


def _build_changed_split_error(corpus: Corpus, split: str) -> CorpusError:
    return CorpusError(
        f"{corpus.root}: its {split} split is not the one this run began with. "
        "Set data.root to the original corpus, with its dictionary, "
        "or start a new run with init_from."
    )


def _warn_if_trainer_changed(saved_name: str | None, current_name: str) -> None:
    """Warn if the run continues with another trainer class. `saved_name` is None if unknown."""
    if saved_name not in (None, current_name):
        logger.warning(
            "This run was trained by %s, and continues with %s. If you did not intend that, "
            "register its trainer before you resume, or name its file in plugins=[FILE.py].",
            saved_name,
            current_name,
        )


def _undo_early_stop(trainer: TIMITTrainer) -> None:
    """Let a run that had stopped early continue, and reset the counter of early stopping."""
    trainer.stopped = False
    for callback in trainer.callbacks:
        if isinstance(callback, EarlyStopping):
            callback.evaluations_since_best = 0
