"""`resume=RUN_DIR`: go on with that run's own config."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from speech.checkpoint import load_checkpoint
from speech.cli.overrides import command_line, key_of
from speech.cli.schema import TrainConfig
from speech.cli.train import announce_best, train
from speech.errors import ConfigError, TrainingError, require, suggest
from speech.evaluation.comparison import INCIDENTAL_SETTINGS
from speech.files import read_text, user_path
from speech.records import flatten, from_plain
from speech.training.launcher import launched_rank
from speech.training.run_folder import RunFolder

# An encoder may move, as its weights are checked against the checkpoint's record.
_FREE = INCIDENTAL_SETTINGS | {"features.encoder", "model.backend"}
_LIMITS = ("max_epochs", "max_steps")


class _Progress(NamedTuple):
    step: int
    finished: bool


def resume(arguments: list[str]) -> None:
    flags = [argument for argument in arguments if argument.startswith("-")]
    require(not flags, f"resume takes only KEY=VALUE settings, not {' '.join(flags)}.")
    parsed = OverridesParser.create().parse_overrides(arguments)
    changes = {override.key_or_group: override.value() for override in parsed}
    changes = {key: getattr(value, "text", value) for key, value in changes.items()}
    folder = _find_run(user_path(str(changes.pop("resume"))))
    elsewhere = Path(str(changes.pop("hydra.run.dir", folder.path))).resolve() != folder.path
    require(not elsewhere, "A resumed run stays in its folder. Leave out hydra.run.dir.")

    values, overrides, progress = _read_run(folder)
    before = flatten(values)
    # The first command may be given again, with resume= added.
    first = {key_of(line): line for line in overrides}
    for key, line in {key_of(line): line for line in arguments}.items():
        if line == first.get(key) and key not in _FREE:
            changes.pop(key, None)
    _apply(changes, values)
    from_plain(TrainConfig, values)

    if progress and _is_finished(folder, progress, values["trainer"], before):
        if launched_rank() == 0:
            more = command_line("train", "resume", folder.path)
            limit = "max_steps" if values["trainer"]["max_steps"] else "max_epochs"
            print(f"This run has finished. To extend it: {more} trainer.{limit}=N")
            announce_best(folder)
        return
    train(values, folder.path, overrides, resuming=True)


def _find_run(path: Path) -> RunFolder:
    path = path.resolve()
    folder = RunFolder(path.parent.parent if path.name == "last.pt" else path)
    if not folder.config.is_file() and not folder.last.is_file():
        raise TrainingError(
            f"{path}: not a run folder: it has no config.yaml or checkpoints/last.pt. Name the "
            "folder that train printed. To start from a checkpoint's weights, use init_from."
        )
    return folder


def _read_run(folder: RunFolder) -> tuple[dict[str, Any], list[str], _Progress | None]:
    """The config is the checkpoint's, so that editing config.yaml cannot change a run half way."""
    try:
        written = yaml.safe_load(read_text(folder.config)) if folder.config.is_file() else {}
        overrides = written.pop("overrides", [])
    except (yaml.YAMLError, AttributeError, TypeError) as error:
        raise TrainingError(f"{folder.config}: damaged. Delete it and resume again.") from error
    if not folder.holds_a_run:
        return written, overrides, None
    checkpoint = load_checkpoint(folder.last)
    if "resume" not in checkpoint:
        raise TrainingError(f"{folder.last}: has no training state. Use init_from instead.")
    # A checkpoint never chooses code to import.
    values = {**checkpoint["run"]["config"], "plugins": written.get("plugins", [])}
    state = checkpoint["resume"]
    return values, overrides, _Progress(state["global_step"], state["finished"])


def _apply(changes: dict[str, Any], values: dict[str, Any]) -> None:
    before = flatten(values)
    chosen = {"model": "name", "data": "source", "optimizer": "name"}
    for group in values.keys() & changes.keys():  # `model=mgru` says what `model.name` does.
        if isinstance(values[group], dict) and f"{group}.{chosen.get(group, 'kind')}" in before:
            changes[f"{group}.{chosen.get(group, 'kind')}"] = changes.pop(group)
    refused = []
    for key, value in changes.items():
        if key not in before and key not in values and key != "experiment":
            raise ConfigError(f"{key} is not a setting. {suggest(key, before)}")
        if before.get(key) == (tuple(value) if isinstance(value, list) else value):
            continue
        if not _may_change(key, value, {**before, **changes}, before):
            refused.append(f"{key} ({before[key]} to {value})" if key in before else key)
            continue
        *groups, name = key.split(".")
        (values[groups[0]] if groups else values)[name] = value
    require(
        not refused,
        f"These changes would alter the run: {', '.join(refused)}. Leave them out, or start a "
        "new run from its weights with init_from.",
    )


def _may_change(key: str, value: Any, after: dict[str, Any], before: dict[str, Any]) -> bool:
    if key == "trainer.max_epochs":
        return not isinstance(value, int) or value > before[key]
    if key in ("trainer.batch_size", "trainer.accumulate"):  # The way out of too little memory.
        size, parts = "trainer.batch_size", "trainer.accumulate"
        numbers = isinstance(after[size], int) and isinstance(after[parts], int)
        return numbers and after[size] * after[parts] == before[size] * before[parts]
    return key in _FREE or key == "trainer.max_steps"


def _is_finished(
    folder: RunFolder, progress: _Progress, trainer: dict[str, Any], before: dict[str, Any]
) -> bool:
    if all(trainer[key] == before[f"trainer.{key}"] for key in _LIMITS):
        return progress.finished and (folder.report.is_file() or not before["report"])
    limit = trainer["max_steps"]
    require(
        limit is None or limit > progress.step,
        f"The run is at step {progress.step}, so trainer.max_steps={limit} leaves nothing "
        "to do. Raise it, or set trainer.max_steps=null.",
    )
    return False
