"""train(): from a config to a finished run folder."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import yaml

from speech.cluster import forward_preemption_signal, is_requeued, process_rank, record_job_id
from speech.data.acoustics import list_noise_files
from speech.data.corpora.combining import add_other_corpora
from speech.data.corpora.corpus import CorpusFolder
from speech.data.corpora.formats.timit_tree import TimitTree
from speech.data.corpora.sources import locate_corpus, open_corpus, refuse_writing_into
from speech.devices import choose_device, describe_device, translate_memory_errors
from speech.errors import (
    Interrupted,
    TrainingError,
    naming_settings,
    require,
    setting,
    translate_os_errors,
)
from speech.evaluation.results import Results
from speech.files import expand_path, timestamped_folder, write_text
from speech.logs import console_log, file_log
from speech.model.checkpoint import load_checkpoint, load_last_checkpoint
from speech.model.ready import find_ready_model
from speech.model.run_folder import RunFolder
from speech.plain_data import copy_plain_data, from_plain_data
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.lexicon import save_guesses
from speech.training.assemble import Assembly
from speech.training.callbacks.base import Callback, build_callback
from speech.training.callbacks.metrics import TensorBoard
from speech.training.distributed import ProcessGroup, join_group, own_device
from speech.training.init_from import refuse_conflicts
from speech.training.parts import new_head, new_network
from speech.training.resuming import (
    check_resume_settings,
    is_extended,
    is_finished,
    lift_early_stop,
)
from speech.training.settings import SETTING_NAMES, TrainConfig
from speech.training.step import DivergedError
from speech.training.trusted_plugins import remember_plugins

_MEMORY_ADVICE = (
    "Lower trainer.batch_size or trainer.batch_seconds and raise trainer.accumulate by the "
    "same factor, or lower "
    "trainer.eval_batch_size. A resumed run accepts both."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """`dev` holds the best checkpoint's scores. `trained` is false if nothing was left to do."""

    folder: Path
    dev: Results
    trained: bool = True


def train(
    config: TrainConfig, folder: str | Path | None = None, callbacks: Sequence[Callback] = ()
) -> Run:
    """Train in `folder`: by default a new one under outputs/, or that of the run to resume.

    On Ctrl-C it finishes the step, saves, and raises KeyboardInterrupt.
    """
    require(isinstance(config, TrainConfig), "train takes the settings that load_config returns.")
    level = logging.ERROR if process_rank() else logging.INFO
    with ExitStack() as stack:
        for manager in (
            naming_settings(SETTING_NAMES),
            console_log(level),
            preserve_random_states(),
        ):
            stack.enter_context(manager)
        stack.enter_context(translate_os_errors())
        path = expand_path(folder or config.resume or timestamped_folder("outputs")).absolute()
        elsewhere = config.resume and expand_path(config.resume).resolve() != path.resolve()
        require(not elsewhere, f"A resumed run stays in its folder. Leave out {setting('folder')}.")
        device = choose_device(own_device(choose_device(config.trainer.device)))
        group = stack.enter_context(join_group(device))
        run_folder = RunFolder(group.gather([path])[0])
        if not config.resume and all(group.gather([is_requeued(run_folder.job)])):
            config = replace(config, resume=str(run_folder.path))
        try:
            trained = _train_in(run_folder, config, callbacks, device, group)
        except Interrupted as stop:
            forward_preemption_signal(stop.signal)
            raise
        own = [run_folder.results.read_text(encoding="utf-8")] if group.is_main else []
        return Run(run_folder.path, Results(json.loads(group.gather(own)[0])), trained)


def _train_in(
    folder: RunFolder,
    config: TrainConfig,
    callbacks: Sequence[Callback],
    device: torch.device,
    group: ProcessGroup,
) -> bool:
    resuming, extended = bool(config.resume) and folder.holds_a_run, False
    source = folder.last if resuming else config.init_from
    if resuming:
        before, state = _read_progress(folder)
        config = replace(config, init_from=config.init_from and before.init_from)
        check_resume_settings(before, config)
        if is_finished(folder, state, before, config):
            return False
        extended = is_extended(before, config)
    earlier = load_checkpoint(source) if source and not resuming else {}
    callbacks = [*_check_before_work(config, earlier), *callbacks]
    tree = locate_corpus(config.data)
    others = {name: locate_corpus(config.data.of_other(name)) for name in config.data.others}
    for place in (tree, *others.values()):
        refuse_writing_into(place, folder.path, setting("folder"))
        refuse_writing_into(place, config.data.cache, "data.cache_dir")
    config = _with_resolved_paths(config, tree, others)
    with ExitStack() as stack:
        if group.is_main:
            stack.enter_context(folder.claim(bool(config.resume)))
            stack.enter_context(file_log(folder.log))
            if not resuming:
                write_config(folder, config)
        group.gather([])  # No rank reads the folder before the writer holds it.
        stack.enter_context(translate_memory_errors(_MEMORY_ADVICE))
        logger.info("Run folder: %s", folder.path)
        corpus = add_other_corpora(open_corpus(tree, config.data), config.data)
        if (
            group.is_main
            and corpus.lexicon
            and (guesses := save_guesses(corpus.lexicon.guesses, folder.path))
        ):
            logger.info(
                "Unknown words are in %s. Correct it, and give it as data.dictionary=FILE.",
                guesses,
            )
        if resuming:
            earlier = load_checkpoint(folder.last)  # Again, now that no other process can write.
        if len(set(group.gather([resuming and earlier["run"]["step"]]))) > 1:
            raise TrainingError(f"{folder.path}: differs between nodes. Put it on a shared disk.")
        run = Assembly(config, corpus, folder, device, group, callbacks, earlier, resuming)
        del earlier
        if extended:
            lift_early_stop(run.trainer)
        if group.is_main:
            write_config(folder, config)
        _run_to_the_end(run, resuming)
    return True


def _read_progress(folder: RunFolder) -> tuple[TrainConfig, dict[str, Any]]:
    checkpoint = load_last_checkpoint(folder)
    position = {key: checkpoint["resume"][key] for key in ("finished", "global_step")}
    return from_plain_data(TrainConfig, checkpoint["run"]["config"]), position


def _check_before_work(config: TrainConfig, inherited: dict[str, Any]) -> list[Callback]:
    import_plugins(config.plugins)
    head, features = new_head(config.loss), config.features
    head.decoder_class(config.decoder.kind)
    for key in ("crop_frames", "cutmix_probability", "excerpt_probability"):
        fits = not (head.uses_sequence and getattr(config.augment, key))
        require(
            fits, f"augment.{key} needs loss=frame, or another loss of frames. Set augment.{key}=0."
        )
    if "format_version" in inherited:
        refuse_conflicts(config, inherited)
    if features.kind != "wav2vec2":  # An encoder's width is known only once it has been loaded.
        bins = features.filterbank_bins
        new_network(config.model, bins, (1 + features.deltas) * bins * features.stack, head.width)
    if config.augment.sound_probability:
        list_noise_files(config.augment.sound_folder)
    if config.tensorboard:
        TensorBoard.library()
    return [build_callback(name, options or {}) for name, options in config.callbacks.items()]


def _with_resolved_paths(
    config: TrainConfig, tree: TimitTree | CorpusFolder, others: dict[str, TimitTree | CorpusFolder]
) -> TrainConfig:
    """Paths that still hold when the run is resumed or evaluated from another folder."""

    def absolute(path: str) -> str:
        return str(expand_path(path).resolve())

    start, sounds = config.init_from, config.augment.sound_folder
    encoder, source = config.features.encoder, config.data.source
    source = (
        tree.source if isinstance(tree, CorpusFolder) else "synthetic" if tree.generated else source
    )
    return replace(
        config,
        data=replace(
            config.data,
            root=str(tree.location),
            source=source,
            dictionary=config.data.dictionary and absolute(config.data.dictionary),
            phones=config.data.phones and absolute(config.data.phones),
            others={
                name: replace(other, root=str(others[name].location))
                for name, other in config.data.others.items()
            },
        ),
        augment=replace(config.augment, sound_folder=sounds and absolute(sounds)),
        features=replace(
            config.features,
            encoder=absolute(encoder) if Path(absolute(encoder)).is_dir() else encoder,
        ),
        plugins=tuple(map(absolute, config.plugins)),
        init_from=absolute(start) if start and not find_ready_model(expand_path(start)) else start,
    )


def write_config(folder: RunFolder, config: TrainConfig) -> None:
    values = copy_plain_data(
        {**config.record(), "overrides": config.overrides}, "config", {tuple: list}
    )
    record_job_id(folder.job)
    remember_plugins(folder.token, config.plugins)
    write_text(folder.config, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def _run_to_the_end(run: Assembly, resuming: bool) -> None:
    trainer, folder, group = run.trainer, run.folder, run.group
    processes = f", {group.size} processes" if group.size > 1 else ""
    parameters = sum(parameter.numel() for parameter in trainer.network.parameters())
    logger.info(
        "Device: %s%s, in %s", describe_device(trainer.device), processes, trainer.precision
    )
    logger.info("Network: %s, %s parameters", run.config.model["name"], f"{parameters:,}")
    if resuming:
        logger.info("Resuming after step %d", trainer.global_step)
    elif run.config.init_from:
        logger.info("Carrying on the model of %s", run.config.init_from)
    logger.info("Training for %d steps, %d in an epoch", trainer.last_step, len(trainer.batches))
    try:
        trainer.train()
    except DivergedError as error:
        advice = f"The last good checkpoint is {folder.last}: start from it with init_from."
        raise DivergedError(f"{error} {advice}") from None
    if not trainer.finished:
        logger.info("Stopped and saved at step %d.", trainer.global_step)
        group.gather([])  # torchrun ends all ranks once one has left, so wait for the save.
        raise Interrupted(folder.path, trainer.signal)
