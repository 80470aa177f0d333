"""A whole training run, from its settings to a finished run folder.

`train` lists the stages of a run in order. One training step is in trainer.py.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from speech.data.batches import TrainingBatches
from speech.data.corpora.combining import add_other_corpora
from speech.data.corpora.corpus import Corpus
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus, open_corpus
from speech.data.dataset import TrainingSet
from speech.devices import describe_device
from speech.errors import Interrupted, require
from speech.evaluation.results import Results
from speech.model.model import Model
from speech.plugins import import_plugins
from speech.text.lexicon import save_oov_dictionary
from speech.training.callbacks.base import Callback, build_named_callbacks
from speech.training.callbacks.standard import build_callbacks
from speech.training.checks import CorpusLocation, check_config, resolve_paths
from speech.training.distributed import ProcessGroup
from speech.training.gradients import DivergedError
from speech.training.job import Job, start_job
from speech.training.new_run import NewRun
from speech.training.resuming import ResumedRun
from speech.training.settings import TrainConfig
from speech.training.trainer import TIMITTrainer, get_trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What `train` returns.

    Attributes:
        folder: The run folder.
        dev: The best checkpoint's results on the dev split.
        trained: False if the run had already finished, so that this call did nothing.
    """

    folder: Path
    dev: Results
    trained: bool = True


def train(
    config: TrainConfig, folder: str | Path | None = None, callbacks: Sequence[Callback] = ()
) -> Run:
    """Train a phone recogniser, and return its run folder and its dev results.

    `folder` is by default a new one under outputs/, or that of the run to resume. `callbacks` run
    after those that the config names. On Ctrl-C, this function finishes the current step, saves the
    run, and raises KeyboardInterrupt.
    """
    require(isinstance(config, TrainConfig), "train takes the settings that load_config returns.")
    with start_job(config, folder) as job:
        # 1. Start a new run, or resume the one in the folder.
        starter = choose_start(config, job)
        if starter.has_finished:
            return Run(job.folder.path, job.read_results(), trained=False)
        config = starter.config

        # 2. Refuse wrong settings before any slow work, and before anything is written.
        import_plugins(config.plugins)
        check_config(config)
        user_callbacks = [*build_named_callbacks(config.callbacks), *callbacks]
        corpus_location = locate_corpus(config.data)
        config = resolve_paths(config, corpus_location, job.folder.path)

        # 3. Lock the run folder, and open its log.
        job.lock_folder()
        starter.claim_folder(config, job)
        job.open_log()

        # 4. Read the corpus, compute its features and targets, and build the model.
        corpus = load_corpus(corpus_location, config.data, job)
        setup = starter.set_up(config, corpus, job.device)

        # 5. Build the trainer, and restore its saved state if the run is resumed.
        training_set = TrainingSet(setup.targets, setup.feature_cache, setup.model, config.augment)
        batches = build_batches(config, training_set, job.group, job.device)
        all_callbacks = build_callbacks(config, corpus, setup, job, user_callbacks)
        trainer = build_trainer(config, setup.model, batches, all_callbacks, job.group)
        starter.restore(trainer)
        del starter  # It holds a whole checkpoint in memory.
        job.write_config(config)  # A resumed run's settings are written only after all checks.

        # 6. Train. The callbacks score the dev split, save the checkpoints and write the results.
        log_training_plan(config, trainer)
        run_trainer(trainer, job)
        return Run(job.folder.path, job.read_results())


def choose_start(config: TrainConfig, job: Job) -> NewRun | ResumedRun:
    """Decide whether to resume. A run that was killed before its first checkpoint starts again."""
    if job.is_continuation and job.folder.has_checkpoint:
        return ResumedRun(config, job.folder)
    return NewRun.from_config(config)


def load_corpus(location: CorpusLocation, settings: DataSettings, job: Job) -> Corpus:
    """Read the main corpus, and add the corpora in `data.others` to it.

    Pronunciations that were predicted for out-of-vocabulary (OOV) words are saved in the run
    folder, so that the user can correct them.
    """
    corpus = add_other_corpora(open_corpus(location, settings), settings)
    if job.group.is_main and corpus.lexicon:
        oov_dictionary = save_oov_dictionary(corpus.lexicon.oov_pronunciations, job.folder.path)
        if oov_dictionary:
            logger.info(
                "Unknown words are in %s. Correct it, and give it as data.dictionary=FILE.",
                oov_dictionary,
            )
    return corpus


def build_batches(
    config: TrainConfig, training_set: TrainingSet, group: ProcessGroup, device: torch.device
) -> TrainingBatches:
    """Return this process's augmented batches of the training set. Each step takes one batch."""
    settings = config.trainer
    # The settings give the size of a micro-batch, and the trainer splits each batch into those.
    step_utterances = settings.batch_size * settings.accumulate
    step_seconds = None
    if settings.batch_seconds is not None:
        step_seconds = settings.batch_seconds * settings.accumulate
    return TrainingBatches(
        training_set, step_utterances, config.seed, group.rank, group.size, step_seconds, device
    )


def build_trainer(
    config: TrainConfig,
    model: Model,
    batches: TrainingBatches,
    callbacks: Sequence[Callback],
    group: ProcessGroup,
) -> TIMITTrainer:
    """Return a TIMITTrainer, or the subclass that `register_trainer` has named for the network."""
    trainer_class = get_trainer(config.model["name"])
    return trainer_class(
        model.network,
        batches,
        objective=model.head,
        optimizer=config.optimizer,
        settings=config.trainer.to_loop_settings(),
        callbacks=callbacks,
        seed=config.seed,
        group=group,
    )


def log_training_plan(config: TrainConfig, trainer: TIMITTrainer) -> None:
    """Log the device, the network, the trainer and the length of the run."""
    device = describe_device(trainer.device)
    if trainer.group.size > 1:
        device += f", {trainer.group.size} processes"
    parameter_count = sum(parameter.numel() for parameter in trainer.network.parameters())
    logger.info("Device: %s, in %s", device, trainer.precision)
    logger.info("Network: %s, %s parameters", config.model["name"], f"{parameter_count:,}")
    logger.info("Trainer: %s", type(trainer).__name__)
    logger.info("Training for %d steps, %d in an epoch", trainer.last_step, len(trainer.batches))


def run_trainer(trainer: TIMITTrainer, job: Job) -> None:
    """Run the training loop. Raise if the run diverges, or if a signal stops it before its end."""
    try:
        trainer.train()
    except DivergedError as error:
        advice = f"The last good checkpoint is {job.folder.last}: start from it with init_from."
        raise DivergedError(f"{error} {advice}") from None
    if not trainer.finished:
        logger.info("Stopped and saved at step %d.", trainer.global_step)
        # torchrun kills all processes once one has exited, so wait until the main one has saved.
        job.group.barrier()
        raise Interrupted(job.folder.path, trainer.signal)
