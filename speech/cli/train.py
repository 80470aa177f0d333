"""`train`: from a config to a finished run folder."""

import json
import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from speech.checkpoint import find_checkpoint, load_checkpoint
from speech.cli.assemble import Run, build_network
from speech.cli.logs import console_log, file_log
from speech.cli.overrides import command_line
from speech.cli.schema import TrainConfig
from speech.data.corpus import Corpus
from speech.data.discovery import Tree
from speech.data.sources import locate_corpus, open_corpus, refuse_writing_into
from speech.devices import choose_device, describe_device, explain_memory_errors
from speech.errors import TrainingError, require
from speech.evaluation.evaluator import Evaluator
from speech.evaluation.results import headline, summarise
from speech.evaluation.system import System
from speech.files import user_path, write_json, write_text
from speech.plugins import import_plugins
from speech.records import copy_plain, from_plain
from speech.training.callbacks.base import Callback
from speech.training.callbacks.evaluation import EarlyStopping
from speech.training.callbacks.metrics import TensorBoard, read_metrics
from speech.training.callbacks.registry import build_callback
from speech.training.distributed import Group, join_group, own_device
from speech.training.launcher import launched_rank
from speech.training.run_folder import RunFolder
from speech.training.timit import DivergedError
from speech.training.trainer import Trainer

_MEMORY_ADVICE = (
    "Lower trainer.batch_size and raise trainer.accumulate by the same factor, or lower "
    "trainer.eval_batch_size. A resumed run accepts both."
)

logger = logging.getLogger(__name__)


def train(
    values: dict[str, Any], path: Path, overrides: Sequence[str] = (), resuming: bool = False
) -> float:
    """Train in the folder `path`, and return the best dev PER."""
    config = from_plain(TrainConfig, values)
    device = choose_device(own_device(choose_device(config.trainer.device)))
    own_callbacks = _check_before_work(config, resuming)
    with ExitStack() as stack:
        if launched_rank():
            stack.enter_context(console_log(logging.ERROR))
        group = stack.enter_context(join_group(device))
        folder = RunFolder(group.gather([path])[0])
        tree = locate_corpus(config.data)
        refuse_writing_into(tree, folder.path, "hydra.run.dir")
        refuse_writing_into(tree, user_path(config.data.cache_dir), "data.cache_dir")
        config = _with_resolved_paths(config, tree)
        if group.is_writer:
            stack.enter_context(folder.claim(resuming))
            stack.enter_context(file_log(folder.log))
            if not folder.holds_a_run:
                _write_config(folder, config, overrides)
        group.gather([])  # No rank reads the folder before the writer holds it.
        logger.info("Run folder: %s", folder.path)
        corpus = open_corpus(tree, config.data)
        with explain_memory_errors(_MEMORY_ADVICE):
            run = _restore_or_start(config, corpus, folder, device, group, own_callbacks)
            if group.is_writer:
                _write_config(folder, config, overrides)
            _train(run)
            if group.is_writer and config.report:
                _write_report(run)
        return announce_best(folder) if group.is_writer else float("nan")


def _check_before_work(config: TrainConfig, resuming: bool) -> list[Callback]:
    require(config.resume is None, "Give resume=RUN_DIR on the command line, not in a YAML file.")
    import_plugins(config.plugins)
    features = config.features
    if features.kind != "wav2vec2":  # An encoder's width is known only once it has been loaded.
        build_network(config, 1 + features.deltas, features.filterbank_bins)
    if config.init_from and not resuming:
        find_checkpoint(config.init_from)
    if config.tensorboard:
        TensorBoard.library()
    return [build_callback(name, options or {}) for name, options in config.callbacks.items()]


def _with_resolved_paths(config: TrainConfig, tree: Tree) -> TrainConfig:
    """Paths that still hold when the run is resumed or evaluated from another folder."""

    def absolute(path: str) -> str:
        return str(user_path(path).resolve())

    encoder = config.features.encoder
    return replace(
        config,
        data=replace(
            config.data,
            root=str(tree.location),
            source="synthetic" if tree.generated else config.data.source,
        ),
        features=replace(
            config.features,
            encoder=absolute(encoder) if Path(absolute(encoder)).is_dir() else encoder,
        ),
        plugins=tuple(map(absolute, config.plugins)),
        init_from=config.init_from and absolute(config.init_from),
    )


def _write_config(folder: RunFolder, config: TrainConfig, overrides: Sequence[str]) -> None:
    values = copy_plain({**asdict(config), "overrides": overrides}, "config", {tuple: list})
    write_text(folder.config, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def _restore_or_start(
    config: TrainConfig,
    corpus: Corpus,
    folder: RunFolder,
    device: torch.device,
    group: Group,
    callbacks: list[Callback],
) -> Run:
    saved = load_checkpoint(folder.last) if folder.holds_a_run else None
    if len(set(group.gather([saved and saved["run"]["step"]]))) > 1:
        raise TrainingError(f"{folder.path}: differs between nodes. Put it on a shared disk.")
    run = Run(config, corpus, folder, device, group, callbacks, saved)
    trainer, processes = run.trainer, f", {group.size} processes" if group.size > 1 else ""
    parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
    logger.info("Device: %s%s", describe_device(device), processes)
    logger.info("Network: %s, %s parameters", config.model["name"], f"{parameters:,}")
    if saved is not None:
        logger.info("Resuming after step %d", trainer.global_step)
        earlier = saved["run"]["config"]["trainer"]
        if any(earlier[key] != getattr(config.trainer, key) for key in ("max_epochs", "max_steps")):
            _lift_early_stop(trainer)
    logger.info("Training for %d steps, %d in an epoch", trainer.last_step, len(trainer.batches))
    return run


def _lift_early_stop(trainer: Trainer) -> None:
    for callback in trainer.callbacks:
        if trainer.stopped and isinstance(callback, EarlyStopping):
            callback.stalls = 0
    trainer.stopped = False


def _train(run: Run) -> None:
    trainer, folder = run.trainer, run.folder
    try:
        trainer.train()
    except DivergedError as error:
        advice = f"The last good checkpoint is {folder.last}: start from it with init_from."
        raise DivergedError(f"{error} {advice}") from None
    if not trainer.finished:
        resume = command_line("train", "resume", folder.path)
        logger.info("Stopped and saved at step %d. Go on with:\n  %s", trainer.global_step, resume)
        run.group.gather([])  # torchrun ends all ranks once one has left, so wait for the save.
        raise SystemExit(128 + trainer.signal)
    if run.group.is_writer and not folder.best.exists():
        raise DivergedError("No dev score was finite. Lower optimizer.lr, or use model=sligru.")


def _write_report(run: Run) -> None:
    """Score the best checkpoint on dev once more, now with boundaries and pictures."""
    from speech.evaluation.report import write_report  # matplotlib is slow to import.

    config, folder, best = run.config, run.folder, load_checkpoint(run.folder.best)
    system = System.from_checkpoint(best, folder.best, run.trainer.device, config.features.encoder)
    dev, batch_size = run.corpus.split("dev"), config.trainer.eval_batch_size
    outcomes = Evaluator(dev, run.cache, config.protocol, batch_size).run(system, boundaries=True)
    record = {**best["run"], "config": asdict(config)}
    results = summarise(outcomes, system, run.corpus, "dev", config.protocol, record)
    write_json(folder.results, results)
    write_report(folder.report, results, outcomes, system, run.cache, read_metrics(folder.metrics))
    logger.info("Report: %s", folder.report)


def announce_best(folder: RunFolder) -> float:
    results = json.loads(folder.results.read_text(encoding="utf-8"))
    best = f"Best, at epoch {results['epoch']}: {headline(results)}"
    command = command_line("evaluate", "checkpoint", folder.best)
    if plugins := results["config"]["plugins"]:
        command += " " + shlex.quote(f"plugins=[{','.join(plugins)}]")
    logger.info("%s", best, extra={"console": False})
    print(f"{best}\nEvaluate it with:\n  {command}", flush=True)
    return results["per"]
