"""The callbacks of a run, in order. This is the only place that decides that order."""

from collections.abc import Sequence

from speech.data.corpora.corpus import Corpus
from speech.model.finetuning import FineTunedNetwork
from speech.training.callbacks.base import Callback, PeriodicTrigger
from speech.training.callbacks.evaluation import DevEvaluation, EarlyStopping, HalveOnPlateau
from speech.training.callbacks.monitoring import (
    EpochLog,
    MetricsFile,
    ParameterMonitor,
    ProgressBar,
    TensorBoard,
)
from speech.training.callbacks.saving import (
    BestCheckpoint,
    FinalResults,
    LastCheckpoint,
    StopOnSignal,
)
from speech.training.callbacks.weights import FreezeEncoder, WeightAveraging
from speech.training.flat_start.targets import FlatStartTargets, Realigning
from speech.training.job import Job
from speech.training.run_setup import RunSetup
from speech.training.settings import TrainConfig


def build_callbacks(
    config: TrainConfig,
    corpus: Corpus,
    setup: RunSetup,
    job: Job,
    user_callbacks: Sequence[Callback],
) -> list[Callback]:
    """Return all callbacks of a run.

    The trainer calls each hook on the callbacks in list order. Each numbered group below uses what
    the groups before it have done in the same hook.
    """
    settings = config.trainer
    folder = job.folder

    # 1. Catch Ctrl-C before any other callback starts its work.
    callbacks: list[Callback] = [StopOnSignal()]

    # 2. Freeze the encoder and average the weights. Later callbacks use the averaged model, if any.
    model = setup.model
    if isinstance(model.network, FineTunedNetwork):
        callbacks.append(FreezeEncoder(model.network, config.finetune.frozen_epochs))
    if settings.ema_decay:
        averaging = WeightAveraging(model, settings.ema_decay, setup.pretraining_steps)
        callbacks.append(averaging)
        model = averaging.averaged_model

    # 3. If the corpus has no phone boundaries, estimate them again with the network. This updates
    # the decoder, so it precedes the evaluation.
    if isinstance(setup.targets, FlatStartTargets):
        realigning = Realigning(
            setup.targets,
            model,
            setup.feature_cache,
            settings.eval_batch_size,
            config.realign.sharpen,
        )
        callbacks.append(PeriodicTrigger(realigning, every_k_epochs=config.realign.every_epochs))

    # 4. Score the dev split, which puts its phone error rate into `trainer.monitors["dev/per"]`.
    evaluation = DevEvaluation(config, corpus, model, setup.feature_cache, setup.record, job.group)
    callbacks.append(
        PeriodicTrigger(evaluation, settings.eval_every_epochs, settings.eval_every_steps)
    )

    # 5. Act on `dev/per`.
    dev_label = "dev (generated speech)" if corpus.kind == "synthetic" else "dev"
    callbacks.append(BestCheckpoint(folder, model, setup.record, evaluation))
    callbacks.append(EpochLog(dev_label))
    callbacks.append(ProgressBar())
    if config.optimizer.schedule == "plateau":
        callbacks.append(HalveOnPlateau(config.optimizer.plateau_patience))
    if settings.patience:
        callbacks.append(EarlyStopping(settings.patience))

    # 6. Add further monitors. The user's callbacks see all of the built-in ones.
    if settings.monitor_every_steps:
        callbacks.append(
            PeriodicTrigger(ParameterMonitor(), every_k_steps=settings.monitor_every_steps)
        )
    callbacks.extend(user_callbacks)

    # 7. Write the monitors, now that they are complete.
    callbacks.append(MetricsFile(folder.metrics))
    if config.tensorboard:
        callbacks.append(TensorBoard(folder.path / "tensorboard"))

    # 8. At the end of the run, score best.pt, and write a report that reads the metrics file.
    callbacks.append(FinalResults(config, corpus, setup.feature_cache, setup.record, folder))

    # 9. Save last.pt, with the state of all other callbacks. It marks the run as finished, which
    # must not happen before the results exist.
    callbacks.append(
        LastCheckpoint(
            folder.last, model, setup.record, settings.save_every_steps, settings.save_every_minutes
        )
    )
    return callbacks
