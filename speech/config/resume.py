"""`resume=RUN_DIR`: that run's own config, with the user's changes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from speech.config.overrides import command_line, key_of
from speech.errors import ConfigError, TrainingError, require, suggest_name
from speech.evaluation.settings import normalise_setting_key
from speech.files import expand_path, read_text
from speech.model.checkpoint import load_last_checkpoint
from speech.model.migrations import migrate_config
from speech.model.run_folder import RunFolder
from speech.plain_data import flatten_keys, from_plain_data
from speech.training.resuming import check_resume_settings
from speech.training.settings import CHANGEABLE_ON_RESUME, TrainConfig
from speech.training.trusted_plugins import are_plugins_trusted

_CHOICE_KEYS = {"model": "name", "data": "source", "optimizer": "name"}


def resumed_config(arguments: list[str]) -> TrainConfig:
    changes = parse_changes(arguments)
    folder = _find_run(expand_path(str(changes.pop("resume"))))
    elsewhere = Path(str(changes.pop("hydra.run.dir", folder.path))).resolve() != folder.path
    require(not elsewhere, "A resumed run stays in its folder. Leave out hydra.run.dir.")
    values = run_settings(folder)
    if "plugins" not in changes:
        require_named(values["plugins"], [folder], folder.path)
    return changed(values, changes, arguments, folder.path)


def parse_changes(arguments: Sequence[str]) -> dict[str, Any]:
    flags = [argument for argument in arguments if argument.startswith("-")]
    require(not flags, f"resume takes only KEY=VALUE settings, not {' '.join(flags)}.")
    parsed = OverridesParser.create().parse_overrides(list(arguments))
    swept = [str(override.input_line) for override in parsed if override.is_sweep_override()]
    require(not swept, f"resume takes one value for each setting, not {' '.join(swept)}.")
    changes = {override.key_or_group: override.value() for override in parsed}
    return {key: getattr(value, "text", value) for key, value in changes.items()}


def require_named(plugins: Sequence[str], runs: Sequence[RunFolder], resumed: Path) -> None:
    if plugins and not any(are_plugins_trusted(run.token, plugins) for run in runs):
        raise TrainingError(
            f"{resumed}: its settings list Python files that you have not named for it, so they "
            "were not imported. If you trust them, go on with:\n  "
            + command_line("train", "resume", resumed, plugins)
        )


def changed(
    values: dict[str, Any], changes: dict[str, Any], arguments: Sequence[str], folder: Path
) -> TrainConfig:
    before = from_plain_data(TrainConfig, values)
    # The first command may be given again, with resume= added.
    first = {key_of(line): line for line in before.overrides}
    for key, line in {key_of(line): line for line in arguments}.items():
        if line == first.get(key) and normalise_setting_key(key) not in CHANGEABLE_ON_RESUME:
            changes.pop(key, None)
    _apply(changes, values)
    config = from_plain_data(TrainConfig, {**values, "resume": folder})
    check_resume_settings(before, config)
    return config


def _find_run(path: Path) -> RunFolder:
    path = path.resolve()
    folder = RunFolder(path.parent.parent if path.name == "last.pt" else path)
    if not folder.config.is_file() and not folder.last.is_file():
        raise TrainingError(
            f"{path}: not a run folder: it has no config.yaml or checkpoints/last.pt. Name the "
            "folder that train printed, or give a sweep's to train.py. To start from a "
            "checkpoint's weights, use init_from."
        )
    return folder


def run_settings(folder: RunFolder) -> dict[str, Any]:
    """They are the checkpoint's, so that editing config.yaml cannot change a run half way."""
    written = written_settings(folder)
    with _reading(folder.config):
        # A checkpoint never chooses code to import.
        typed = {key: list(written.get(key, [])) for key in ("plugins", "overrides")}
        if not folder.holds_a_run:
            return {**migrate_config(written), **typed}
    return {**load_last_checkpoint(folder)["run"]["config"], **typed}


def written_settings(folder: RunFolder) -> dict[str, Any]:
    with _reading(folder.config):
        return {**yaml.safe_load(read_text(folder.config))} if folder.config.is_file() else {}


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, AttributeError, TypeError, KeyError) as error:
        raise TrainingError(f"{file}: damaged. Delete it and resume again.") from error


def _apply(changes: dict[str, Any], values: dict[str, Any]) -> None:
    known = flatten_keys(values)
    for key, value in changes.items():
        choice = f"{key}.{_CHOICE_KEYS.get(key, 'kind')}"
        if choice in known:  # `model=mgru` says what `model.name=mgru` does.
            key = choice
        if key not in known:
            if key in values or key == "experiment":
                raise ConfigError(
                    f"This change would alter the run: {key}. Leave it out, or start a new run "
                    "from its weights with init_from."
                )
            raise ConfigError(f"{key} is not a setting. {suggest_name(key, known)}")
        *groups, name = key.split(".")
        place = values
        for group in groups:
            place = place[group]
        place[name] = value
