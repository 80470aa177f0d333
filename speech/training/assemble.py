"""Building a run's model, batches, callbacks and trainer from its config."""

import time
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from speech import provenance
from speech.audio.levels import is_wideband
from speech.data.batches import TrainingBatches
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.utterance import sample_evenly
from speech.data.dataset import TrainingSet
from speech.data.feature_cache import FeatureCache
from speech.data.targets import TrainingTargets
from speech.errors import CorpusError, require, setting
from speech.evaluation.evaluator import Evaluator, ScoredUtterance
from speech.evaluation.results import build_results
from speech.evaluation.scoring import PhoneScorer
from speech.features.build import build_extractor
from speech.features.cmvn import CMVN
from speech.features.settings import FeatureSettings
from speech.heads.head import Head
from speech.model.checkpoint import load_weights
from speech.model.finetuning import with_encoder
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.networks.interface import get_stride
from speech.seeding import seed_everything
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory
from speech.training.callbacks.averaging import WeightAveraging
from speech.training.callbacks.base import Callback
from speech.training.callbacks.evaluation import DevEvaluation, EarlyStopping, HalveOnPlateau
from speech.training.callbacks.final import FinalScore
from speech.training.callbacks.metrics import MetricsFile, ParameterMonitor, TensorBoard
from speech.training.callbacks.progress import EpochLog, ProgressBar
from speech.training.callbacks.saving import BestCheckpoint, LastCheckpoint, StopOnSignal
from speech.training.callbacks.triggers import PeriodicTrigger
from speech.training.distributed import ProcessGroup
from speech.training.flat_start.realigning import Realigning
from speech.training.flat_start.targets import FlatStartTargets
from speech.training.init_from import ancestors_of, carry_over
from speech.training.parts import new_head, new_network
from speech.training.settings import LOSS_DEFAULTS, LoopSettings, TrainConfig
from speech.training.step import get_trainer


class Assembly:
    """A trainer with its data and callbacks.

    It starts from the checkpoint `earlier`: its own when `resuming`, or that of `init_from`.
    """

    def __init__(
        self,
        config: TrainConfig,
        corpus: Corpus,
        folder: RunFolder,
        device: torch.device,
        group: ProcessGroup,
        own_callbacks: Sequence[Callback],
        earlier: dict[str, Any],
        resuming: bool,
    ) -> None:
        self.config, self.corpus, self.folder, self.group = config, corpus, folder, group
        self._corpus_record = _describe_corpus(corpus)
        if resuming:
            self._check_same_corpus(earlier["run"]["corpus"])
            self._ancestors = earlier["run"]["ancestors"]
        else:
            self._ancestors = ancestors_of(earlier) if earlier else []
        model, examples = self._build_model(device, earlier, resuming)
        self._earlier_seconds = earlier["run"].get("seconds") if resuming else 0.0
        self._started = time.monotonic()

        settings = config.trainer
        batch_size = settings.batch_size * settings.accumulate
        seconds = settings.batch_seconds and settings.batch_seconds * settings.accumulate
        age = earlier.get("run", {}).get("step", 0)
        self.trainer = get_trainer(config.model["name"])(
            model.network,
            TrainingBatches(
                examples, batch_size, config.seed, group.rank, group.size, seconds, device
            ),
            objective=model.head,
            optimizer=config.optimizer,
            callbacks=self._callbacks(model, own_callbacks, age),
            seed=config.seed,
            group=group,
            **{field.name: getattr(settings, field.name) for field in fields(LoopSettings)},
        )
        if resuming:
            self.trainer.load_state_dict(earlier["resume"])

    def _build_model(
        self, device: torch.device, earlier: dict[str, Any], resuming: bool
    ) -> tuple[Model, TrainingSet]:
        config, train = self.config, self.corpus.split("train")
        source = self.folder.last if resuming else config.init_from or ""
        cache_dir, old = config.data.cache, None
        if "format_version" in earlier:
            old = Model.from_checkpoint(earlier, source, device, config.features.encoder)
        extractor = (
            old.extractor if old else build_extractor(config.features, device, None, cache_dir)
        )

        seed_everything(torch.device("cpu"), config.seed)
        head = new_head(config.loss, old.inventory if old and resuming else self._inventory(old))
        top = new_network(config.model, *extractor.network_input, head.width)
        network = with_encoder(top, extractor, config.finetune)
        if old:
            carry_over(old, network, head, source)
        elif earlier:
            load_weights(top, earlier["net"], source)

        self.cache = FeatureCache(cache_dir, extractor)
        self.cache.fill(train, config.augment)
        self.cache.fill(self.corpus.split("dev"))
        if config.features.finetune:  # The encoder expects its convolutions' output as it is.
            statistics = CMVN(np.zeros(1, np.float32), np.ones(1, np.float32))
        else:
            statistics = old.cmvn if old else self.cache.cmvn(sample_evenly(train))
        self.targets = targets = self._targets(head, resuming)
        if old and resuming:
            decoder = replace(old.decoder, head=head)
        else:
            grid = extractor.grid.stacked(config.features.stack * get_stride(network))
            counts = targets.counts(head, grid, config.decoder)
            decoder = head.decoder_class(config.decoder.kind).untuned(head, counts, config.decoder)
        wideband = old.wideband if old and resuming else self._needs_the_whole_band()
        model = Model(extractor, statistics, network.to(device), head.to(device), decoder, wideband)
        return model, TrainingSet(targets, self.cache, model, config.augment)

    def _needs_the_whole_band(self) -> bool:
        bands = [is_wideband(u.read()) for u in sample_evenly(self.corpus.split("train"), 8)]
        return bands.count(False) < len(bands) / 4 and not self.config.augment.telephone_probability

    def _inventory(self, old: Model | None) -> Inventory:
        """An earlier model keeps its own, as long as that has all of this corpus's phones."""
        own, size = self.corpus.inventory, {**LOSS_DEFAULTS, **self.config.loss}["phones"]
        if own is timit_inventory():
            own = timit_inventory(size)
        else:
            asked = size != LOSS_DEFAULTS["phones"] and old is None
            require(
                not asked,
                f"loss.phones is for TIMIT's labels. List others in {setting('phones', 'FILE')}.",
            )
        if old and old.inventory.name == own.name and set(own.phones) <= set(old.inventory.phones):
            return old.inventory
        return own

    def _targets(self, head: Head, resuming: bool) -> TrainingTargets:
        train, cache = self.corpus.split("train"), self.cache
        if not head.uses_times or all(utterance.times is not None for utterance in train):
            return TrainingTargets(train, head.inventory)
        if cache.extractor.settings.extracted != (plain := FeatureSettings()).extracted:
            root = self.config.data.cache
            cache = FeatureCache(root, build_extractor(plain, torch.device("cpu"), None, root))
            cache.fill(train)
        targets = FlatStartTargets(train, head.inventory, self.corpus.lexicon, cache)
        if not resuming:
            targets.start_flat(self.config.realign)
        return targets

    def _callbacks(self, trained: Model, own: Sequence[Callback], age: int) -> list[Callback]:
        config, settings, folder = self.config, self.config.trainer, self.folder
        callbacks: list[Callback] = [StopOnSignal()]
        self.model = trained  # The one that is scored and saved.
        if settings.ema_decay:
            averaging = WeightAveraging(trained, settings.ema_decay, age)
            self.model = averaging.averaged
            callbacks.append(averaging)

        if isinstance(self.targets, FlatStartTargets):
            realigning = Realigning(
                self.targets,
                self.model,
                self.cache,
                settings.eval_batch_size,
                config.realign.sharpen,
            )
            callbacks.append(PeriodicTrigger(realigning, config.realign.every_epochs))

        self._scoring = PhoneScorer(trained.inventory, self.corpus, "dev", config.protocol)
        share = self.corpus.split("dev")[self.group.rank :: self.group.size]
        evaluator = Evaluator(
            share, self.cache, self._scoring, settings.eval_batch_size, self.group.gather
        )
        evaluation = DevEvaluation(self.model, evaluator, self.corpus.split("dev"), self._summarise)
        callbacks += [
            PeriodicTrigger(evaluation, settings.eval_every_epochs, settings.eval_every_steps),
            BestCheckpoint(folder.best, self._snapshot, folder.results, evaluation),
            EpochLog("dev (generated speech)" if self.corpus.kind == "synthetic" else "dev"),
            ProgressBar(),
        ]
        if config.optimizer.schedule == "plateau":
            callbacks.append(HalveOnPlateau(config.optimizer.plateau_patience))
        if settings.patience:
            callbacks.append(EarlyStopping(settings.patience))
        if period := settings.monitor_every_steps:
            callbacks.append(PeriodicTrigger(ParameterMonitor(), every_k_steps=period))
        callbacks += [*own, MetricsFile(folder.metrics)]
        if config.tensorboard:
            callbacks.append(TensorBoard(folder.path / "tensorboard"))
        periods = settings.save_every_steps, settings.save_every_minutes
        # Before the last save, so that a run counts as finished only once it has its results.
        callbacks.append(FinalScore(config, self.corpus, self.cache, folder, self._seconds))
        return [*callbacks, LastCheckpoint(folder.last, self._snapshot, *periods)]

    def _seconds(self) -> float | None:
        """Over all sittings. None if an earlier one recorded no time."""
        if self._earlier_seconds is None:
            return None
        return round(self._earlier_seconds + time.monotonic() - self._started, 2)

    def _record(self) -> dict[str, Any]:
        return {
            "config": self.config.record(),
            "corpus": self._corpus_record,
            "ancestors": self._ancestors,
            "epoch": self.trainer.epoch_num,
            "step": self.trainer.global_step,
            "seconds": self._seconds(),
            "commit": provenance.git_commit(),
            "versions": provenance.library_versions(),
        }

    def _snapshot(self) -> dict[str, Any]:
        return {**self.model.to_checkpoint(), "run": self._record()}

    def _summarise(self, outcomes: Sequence[ScoredUtterance]) -> dict[str, Any]:
        scored = outcomes, self.model, self.corpus, "dev", self._scoring
        return build_results(*scored, self._record(), finished=False)

    def _check_same_corpus(self, before: dict[str, Any]) -> None:
        for split in ("train", "dev"):
            if before["fingerprints"][split] != self._corpus_record["fingerprints"][split]:
                raise CorpusError(
                    f"{self.corpus.root}: its {split} split is not the one this run began with. "
                    "Set data.root to the original corpus, with its dictionary, "
                    "or start a new run with init_from."
                )


def _describe_corpus(corpus: Corpus) -> dict[str, Any]:
    return {
        "kind": corpus.kind,
        "root": str(corpus.root),
        "fingerprints": {split: corpus.fingerprint(split) for split in corpus.splits},
        "train_speakers": sorted({utterance.speaker for utterance in corpus.split("train")}),
        "deviations": corpus.deviations(),
    }
