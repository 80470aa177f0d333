"""Building a run's objects from its config."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from speech import provenance
from speech.checkpoint import load_checkpoint, load_weights
from speech.cli.schema import TrainConfig
from speech.data.batches import Batches
from speech.data.cache import FeatureCache
from speech.data.corpus import Corpus
from speech.data.examples import TrainingSet
from speech.errors import ConfigError, CorpusError
from speech.evaluation.decoder import Decoder
from speech.evaluation.evaluator import Evaluator, Outcome
from speech.evaluation.results import summarise
from speech.evaluation.system import System
from speech.features import Extractor, build_extractor
from speech.files import user_path
from speech.networks import NetConstructor
from speech.training.callbacks.averaging import WeightAveraging
from speech.training.callbacks.base import Callback
from speech.training.callbacks.evaluation import DevEvaluation, EarlyStopping, HalveOnPlateau
from speech.training.callbacks.metrics import MetricsFile, ParameterMonitor, TensorBoard
from speech.training.callbacks.progress import EpochLog, ProgressBar
from speech.training.callbacks.saving import BestCheckpoint, LastCheckpoint
from speech.training.callbacks.signals import StopOnSignal
from speech.training.callbacks.triggers import PeriodicTrigger
from speech.training.distributed import Group
from speech.training.run_folder import RunFolder
from speech.training.seeding import reseed
from speech.training.timit import get_trainer


def build_network(config: TrainConfig, planes: int, bins: int) -> nn.Module:
    options = dict(config.model)
    name = options.pop("name")
    if options.get("conv_bins", 0) is None:
        options["conv_bins"] = bins
    sizes = {
        "input_dim": planes * bins * config.features.stack,
        "output_dim": config.loss.layout.dim,
    }
    reseed(torch.device("cpu"), config.seed)
    try:
        return NetConstructor(name, {**options, **sizes}).get()
    except ConfigError as error:
        raise ConfigError(f"model={name}: {error}") from None


class Run:
    """A trainer with its data and callbacks, new or restored from the checkpoint `saved`."""

    def __init__(
        self,
        config: TrainConfig,
        corpus: Corpus,
        folder: RunFolder,
        device: torch.device,
        group: Group,
        own_callbacks: Sequence[Callback] = (),
        saved: dict[str, Any] | None = None,
    ) -> None:
        self.config, self.corpus, self.folder, self.group = config, corpus, folder, group
        self._corpus_record = _describe_corpus(corpus)
        dev, settings = corpus.split("dev"), config.trainer
        cache_dir, restored = user_path(config.data.cache_dir), None
        if saved is None:
            extractor = build_extractor(config.features, device, cache_dir=cache_dir)
            network = self._new_network(extractor).to(device)
        else:
            self._check_same_corpus(saved["run"]["corpus"])
            restored = System.from_checkpoint(saved, folder.last, device, config.features.encoder)
            extractor = restored.extractor
            network = build_network(config, extractor.planes, extractor.bins).to(device)

        self.cache, layout = FeatureCache(cache_dir, extractor), config.loss.layout
        statistics = restored.statistics if restored else None
        examples = TrainingSet(
            corpus.split("train"), self.cache, layout, config.augment, statistics
        )
        self.cache.fill(dev)
        targets, grid = list(examples.targets.values()), extractor.grid.stacked(examples.stack)
        decoder = (
            restored.decoder
            if restored
            else Decoder.estimate(targets, layout, grid, config.decoder)
        )
        self.system = System(network, extractor, examples.statistics, decoder)

        batch_size = settings.batch_size * settings.accumulate
        self.trainer = get_trainer(config.model["name"])(
            network,
            Batches(examples, batch_size, config.seed, group.rank, group.size),
            objective=config.loss,
            optimizer=config.optimizer,
            settings=settings,
            callbacks=self._callbacks(own_callbacks),
            seed=config.seed,
            group=group,
        )
        if saved is not None:
            self.trainer.load_state_dict(saved["resume"])

    def _new_network(self, extractor: Extractor) -> nn.Module:
        network = build_network(self.config, extractor.planes, extractor.bins)
        if source := self.config.init_from:
            load_weights(network, load_checkpoint(source)["net"], source)
        return network

    def _callbacks(self, own: Sequence[Callback]) -> list[Callback]:
        config, settings, folder = self.config, self.config.trainer, self.folder
        callbacks: list[Callback] = [StopOnSignal()]
        if settings.ema_decay:
            averaging = WeightAveraging(self.system.network, settings.ema_decay)
            self.system.network = averaging.averaged
            callbacks.append(averaging)

        share = self.corpus.split("dev")[self.group.rank :: self.group.size]
        evaluator = Evaluator(
            share, self.cache, config.protocol, settings.eval_batch_size, self.group.gather
        )
        evaluation = DevEvaluation(self.system, evaluator, self._summarise)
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
        return [*callbacks, LastCheckpoint(folder.last, self._snapshot, *periods)]

    def _record(self) -> dict[str, Any]:
        return {
            "config": asdict(self.config),
            "corpus": self._corpus_record,
            "epoch": self.trainer.epoch_num,
            "step": self.trainer.global_step,
            "commit": provenance.commit(),
            "versions": provenance.versions(),
        }

    def _snapshot(self) -> dict[str, Any]:
        return {**self.system.to_checkpoint(), "run": self._record()}

    def _summarise(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        protocol = self.config.protocol
        return summarise(outcomes, self.system, self.corpus, "dev", protocol, self._record())

    def _check_same_corpus(self, before: dict[str, Any]) -> None:
        for split in ("train", "dev"):
            if before["fingerprints"][split] != self._corpus_record["fingerprints"][split]:
                raise CorpusError(
                    f"{self.corpus.root}: its {split} split is not the one this run began with. "
                    "Set data.root to the original corpus, or start a new run with init_from."
                )


def _describe_corpus(corpus: Corpus) -> dict[str, Any]:
    return {
        "kind": corpus.kind,
        "root": str(corpus.root),
        "fingerprints": {split: corpus.fingerprint(split) for split in corpus.splits},
        "train_speakers": sorted({utterance.speaker for utterance in corpus.split("train")}),
        "deviations": corpus.deviations(),
    }
