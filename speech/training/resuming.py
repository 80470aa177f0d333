"""What may change when a run goes on, and whether anything is left of it."""

from typing import Any

from speech.errors import require
from speech.evaluation.settings import normalise_setting_key
from speech.model.run_folder import RunFolder, has_finished
from speech.plain_data import flatten_keys
from speech.training.callbacks.evaluation import EarlyStopping
from speech.training.settings import CHANGEABLE_ON_RESUME, TrainConfig, TrainerSettings
from speech.training.trainer import Trainer


def check_resume_settings(before: TrainConfig, now: TrainConfig) -> None:
    old, new, allowed = (
        flatten_keys(before.record()),
        flatten_keys(now.record()),
        set(CHANGEABLE_ON_RESUME),
    )
    if now.trainer.max_epochs > before.trainer.max_epochs:
        allowed.add("trainer.max_epochs")
    if _step_size(now.trainer) == _step_size(before.trainer):  # The way out of too little memory.
        allowed |= {"trainer.batch_size", "trainer.batch_seconds", "trainer.accumulate"}
    if now.trainer.precision == "float32":  # For a move to hardware that lacks the first one.
        allowed.add("trainer.precision")
    refused = [
        f"{key} ({old.get(key)} to {new.get(key)})"
        for key in {**old, **new}
        if normalise_setting_key(key) not in allowed and old.get(key) != new.get(key)
    ]
    require(
        not refused,
        f"These changes would alter the run: {', '.join(refused)}. Leave them out, or start a "
        "new run from its weights with init_from.",
    )


def _step_size(settings: TrainerSettings) -> tuple[bool, float]:
    size = settings.batch_seconds or settings.batch_size
    return settings.batch_seconds is None, size * settings.accumulate


def is_extended(before: TrainConfig, now: TrainConfig) -> bool:
    old, new = before.trainer, now.trainer
    return (old.max_epochs, old.max_steps) != (new.max_epochs, new.max_steps)


def is_finished(
    folder: RunFolder, state: dict[str, Any], before: TrainConfig, now: TrainConfig
) -> bool:
    if not is_extended(before, now):
        whole = folder.best.is_file() and (folder.report.is_file() or not before.report)
        return state["finished"] and whole and folder.results.is_file() and has_finished(folder)
    limit, step = now.trainer.max_steps, state["global_step"]
    require(
        limit is None or limit > step,
        f"The run is at step {step}, so trainer.max_steps={limit} leaves nothing to do. "
        f"Raise it, or "
        "set trainer.max_steps=null.",
    )
    return False


def lift_early_stop(trainer: Trainer) -> None:
    for callback in trainer.callbacks:
        if trainer.stopped and isinstance(callback, EarlyStopping):
            callback.stalls = 0
    trainer.stopped = False
