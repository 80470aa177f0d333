"""A whole training run, from its settings to a finished run folder.

`train` lists the stages of a run in order, and the functions below it follow that order. One
training step is in trainer.py.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from speech.data.acoustics import list_noise_files
from speech.data.batches import TrainingBatches
from speech.data.corpora.combining import add_other_corpora, locate_other_corpus
from speech.data.corpora.corpus import Corpus, CorpusFolder, CorpusLocation
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.sources import locate_corpus, open_corpus, refuse_writing_into
from speech.data.dataset import TrainingSet
from speech.devices import describe_device
from speech.errors import Interrupted, require, setting
from speech.evaluation.results import Results
from speech.files import expand_path
from speech.model.model import Model
from speech.model.ready import find_ready_model
from speech.plugins import import_plugins
from speech.text.lexicon import OOV_DICTIONARY_NAME, save_pronunciations
from speech.training.callbacks.base import Callback, build_named_callbacks
from speech.training.callbacks.monitoring import import_tensorboard
from speech.training.callbacks.standard import build_callbacks
from speech.training.distributed import ProcessGroup
from speech.training.job import Job, start_job
from speech.training.new_run import NewRun
from speech.training.optimization import DivergedError
from speech.training.resuming import ResumedRun
from speech.training.run_setup import create_head, create_network
from speech.training.settings import TrainConfig
from speech.training.trainer import TIMITTrainer, get_trainer

# These augmentations cut or mix utterances, so the audio no longer matches its phone sequence.
FRAME_LOSS_ONLY_AUGMENTATIONS = ("crop_frames", "cutmix_probability", "excerpt_probability")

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


def check_config(config: TrainConfig) -> None:
    """Raise now for wrong settings that would otherwise fail after the features are computed.

    The network and the head (the module that computes the loss) check their own arguments, so one
    of each is built and discarded.
    """
    head = create_head(config.loss)
    head.decoder_class(config.decoder.kind)  # It raises if the head has no such decoder.
    if head.uses_sequence:
        for key in FRAME_LOSS_ONLY_AUGMENTATIONS:
            require(
                not getattr(config.augment, key),
                f"augment.{key} needs loss=frame, or another loss of frames. Set augment.{key}=0.",
            )
    features = config.features
    if features.kind != "wav2vec2":  # An encoder's output size is known only once it is loaded.
        # `deltas` is 0, 1 or 2, and `stack` is the number of frames that are joined into one.
        input_dim = (1 + features.deltas) * features.filterbank_bins * features.stack
        create_network(config.model, features.filterbank_bins, input_dim, head.width)
    if config.augment.sound_probability:
        list_noise_files(config.augment.sound_folder)  # It raises if there are none.
    if config.tensorboard:
        import_tensorboard()


def resolve_paths(
    config: TrainConfig, corpus_location: CorpusLocation, run_folder: Path
) -> TrainConfig:
    """Return the config with absolute paths, and refuse to write into any of its corpora.

    With absolute paths, the run can be resumed or evaluated from any working directory.
    """
    other_locations = {name: locate_other_corpus(config.data, name) for name in config.data.others}
    for location in (corpus_location, *other_locations.values()):
        refuse_writing_into(location, run_folder, setting("folder"))
        refuse_writing_into(location, config.data.cache, "data.cache_dir")

    encoder = config.features.encoder
    if expand_path(encoder).is_dir():  # Otherwise it is a Hugging Face id.
        encoder = _make_absolute(encoder)
    init_from = config.init_from
    # A ready model is a pretrained one that comes with this package. Its name is not a path.
    if init_from and not find_ready_model(expand_path(init_from)):
        init_from = _make_absolute(init_from)
    sound_folder = _make_absolute_if_set(config.augment.sound_folder)
    return replace(
        config,
        data=_resolve_data_paths(config.data, corpus_location, other_locations),
        augment=replace(config.augment, sound_folder=sound_folder),
        features=replace(config.features, encoder=encoder),
        plugins=tuple(_make_absolute(plugin) for plugin in config.plugins),
        init_from=init_from,
    )


def _resolve_data_paths(
    settings: DataSettings, location: CorpusLocation, other_locations: dict[str, CorpusLocation]
) -> DataSettings:
    """Return data settings that name the corpora that were found, so that no search is repeated."""
    source = settings.source
    if isinstance(location, CorpusFolder):
        source = location.source
    elif location.is_generated:
        source = "synthetic"
    others = {
        name: replace(other_corpus, root=str(other_locations[name].location))
        for name, other_corpus in settings.others.items()
    }
    return replace(
        settings,
        root=str(location.location),
        source=source,
        dictionary=_make_absolute_if_set(settings.dictionary),
        phones=_make_absolute_if_set(settings.phones),
        others=others,
    )


def _make_absolute(path: str) -> str:
    return str(expand_path(path).resolve())


def _make_absolute_if_set(path: str | None) -> str | None:
    return _make_absolute(path) if path else path


def load_corpus(location: CorpusLocation, settings: DataSettings, job: Job) -> Corpus:
    """Read the main corpus, and add the corpora in `data.others` to it.

    Pronunciations that were predicted for out-of-vocabulary (OOV) words are saved in the run
    folder, so that the user can correct them.
    """
    corpus = add_other_corpora(open_corpus(location, settings), settings)
    if job.group.is_main and corpus.lexicon:
        path = job.folder.path / OOV_DICTIONARY_NAME
        oov_dictionary = save_pronunciations(corpus.lexicon.oov_pronunciations, path)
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
