"""Decide the settings of a run that continues with `resume=RUN_DIR`.

They are the settings that the run recorded, with the user's changes. The files in conf/ are not
read, as they may have been edited since the run began. Two things are refused here: a change to a
setting that must stay fixed, such as the seed, and plugin files that the user has never listed in
`plugins=` for this run. Such files are not trusted, because importing them runs their code.

The rest is in speech/training. It holds the rule for which settings may change, and the record of
the plugins that the user has named. It also checks that the corpus is the same, finds out whether
any steps are left, and restores the weights and the rest of the state.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString

from speech.config.mistakes import check_option_names
from speech.config.overrides import format_resume_command, get_key, is_option_key
from speech.errors import ConfigError, TrainingError, require, suggest_name
from speech.evaluation.settings import normalise_setting_key
from speech.files import expand_path, read_text
from speech.model.checkpoint import load_last_checkpoint
from speech.model.migrations import migrate_config
from speech.model.run_folder import RunFolder
from speech.plain_data import flatten_keys, from_plain_data
from speech.plugins import are_plugins_trusted
from speech.training.resuming import check_resume_settings
from speech.training.settings import CHANGEABLE_ON_RESUME, TrainConfig

# The key that records each config group's choice. In the other groups it is `kind`.
_CHOICE_KEYS = {"model": "name", "data": "source", "optimizer": "name"}


def load_resumed_config(overrides: Sequence[str]) -> TrainConfig:
    """Return the settings of the run that `resume=` names, changed by the other overrides."""
    changes = parse_changes(overrides)
    run = _find_run_folder(expand_path(str(changes.pop("resume"))))
    requested_folder = Path(str(changes.pop("hydra.run.dir", run.path)))
    require(
        requested_folder.resolve() == run.path,
        "A resumed run stays in its folder. Leave out hydra.run.dir.",
    )
    settings = read_run_settings(run)
    if "plugins" not in changes:
        require_trusted_plugins(settings["plugins"], [run], run.path)
    return build_resumed_config(run.path, settings, changes, overrides)


def parse_changes(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the overrides as `{key: value}`. Refuse flags, and sweeps such as `seed=1,2`."""
    flags = [override for override in overrides if override.startswith("-")]
    require(not flags, f"resume takes only KEY=VALUE settings, not {' '.join(flags)}.")
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    swept = [str(override.input_line) for override in parsed if override.is_sweep_override()]
    require(not swept, f"resume takes one value for each setting, not {' '.join(swept)}.")

    changes = {}
    for override in parsed:
        value = override.value()
        changes[override.key_or_group] = value.text if isinstance(value, QuotedString) else value
    return changes


def read_run_settings(run: RunFolder) -> dict[str, Any]:
    """Return the settings that a run has recorded, as nested dicts.

    They come from its checkpoint, so that editing config.yaml cannot change a started run.
    Only a run that stopped before its first checkpoint takes them from config.yaml.
    """
    yaml_settings = read_config_yaml(run)
    with _translate_damage_errors(run.config):
        # These two always come from config.yaml. A checkpoint must never choose code to import,
        # and it does not record the overrides.
        plugins = list(yaml_settings.get("plugins", []))
        overrides = list(yaml_settings.get("overrides", []))
        if not run.has_checkpoint:
            return {**migrate_config(yaml_settings), "plugins": plugins, "overrides": overrides}
    checkpoint_settings = load_last_checkpoint(run)["run"]["config"]
    return {**checkpoint_settings, "plugins": plugins, "overrides": overrides}


def read_config_yaml(run: RunFolder) -> dict[str, Any]:
    """Return the content of a run's config.yaml, or an empty dict if it has none."""
    if not run.config.is_file():
        return {}
    with _translate_damage_errors(run.config):
        content = yaml.safe_load(read_text(run.config))
        return {**content}  # This raises a TypeError if the content is not a mapping.


def require_trusted_plugins(
    plugins: Sequence[str], runs: Sequence[RunFolder], resumed_folder: Path
) -> None:
    """Raise an error unless this user has named exactly these plugins for one of the `runs`.

    A folder may come from someone else, and importing a plugin runs its code. The error holds the
    command that names the plugins and resumes `resumed_folder`, the folder of a run or sweep.
    """
    if plugins and not any(are_plugins_trusted(run.plugin_token, plugins) for run in runs):
        raise TrainingError(
            f"{resumed_folder}: its settings list Python files that you have not named for it, so "
            "they were not imported. If you trust them, go on with:\n"
            f"  {format_resume_command(resumed_folder, plugins)}"
        )


def build_resumed_config(
    folder: Path, settings: dict[str, Any], changes: dict[str, Any], overrides: Sequence[str]
) -> TrainConfig:
    """Apply `changes` to the recorded `settings` of the run in `folder`, and return the config.

    `settings` is modified in place. `changes` is the parsed form of `overrides`. The plugins may be
    imported, so they must be trusted or among the changes. Raises a ConfigError for a change to a
    setting that must stay fixed.
    """
    original_config = from_plain_data(TrainConfig, settings)
    repeated_keys = _find_repeated_keys(overrides, original_config.overrides)
    recorded_keys = set(flatten_keys(settings))
    added_options = []
    for key, value in changes.items():
        if key in repeated_keys:
            continue
        if is_option_key(key) and key not in recorded_keys:
            added_options.append(key)
        else:
            _set_nested_value(settings, _find_recorded_key(key, recorded_keys), value)

    config = from_plain_data(TrainConfig, {**settings, "resume": folder})
    if added_options:
        # Each is either misspelt, or a real argument that this run has left at its default.
        check_option_names(added_options, config.record())
        raise ConfigError(_describe_refused_change(added_options[0]))
    check_resume_settings(original_config, config)
    return config


def is_changeable_on_resume(key: str) -> bool:
    """Return whether a resumed run accepts any new value for this key."""
    return normalise_setting_key(key) in CHANGEABLE_ON_RESUME


def _find_run_folder(path: Path) -> RunFolder:
    """Return the run that `path` names, by its folder or by its checkpoints/last.pt."""
    path = path.resolve()
    run = RunFolder(path.parent.parent if path.name == "last.pt" else path)
    if not run.config.is_file() and not run.last.is_file():
        raise TrainingError(
            f"{path}: not a run folder: it has no config.yaml or checkpoints/last.pt. Name the "
            "folder that train printed, or give a sweep's to train.py. To start from a "
            "checkpoint's weights, use init_from."
        )
    return run


def _find_repeated_keys(overrides: Sequence[str], original_overrides: Sequence[str]) -> set[str]:
    """Return the keys whose override only repeats the command that started the run.

    The user may give that command again with `resume=` added, so its `experiment=sample` must not
    count as a change. A setting that may change on resume is never counted as repeated, because an
    earlier resume may have given it another value.
    """
    # Of several overrides with one key, the last one counts.
    original_by_key = {get_key(override): override for override in original_overrides}
    current_by_key = {get_key(override): override for override in overrides}
    return {
        key
        for key, override in current_by_key.items()
        if override == original_by_key.get(key) and not is_changeable_on_resume(key)
    }


def _find_recorded_key(key: str, recorded_keys: set[str]) -> str:
    """Return the recorded setting that an override's key changes: `model.name` for `model`."""
    choice_key = f"{key}.{_CHOICE_KEYS.get(key, 'kind')}"
    if choice_key in recorded_keys:
        return choice_key
    if key in recorded_keys:
        return key
    # A group such as `augment` records no choice that could be compared.
    groups = {recorded_key.partition(".")[0] for recorded_key in recorded_keys}
    if key in groups or key == "experiment":
        raise ConfigError(_describe_refused_change(key))
    raise ConfigError(f"{key} is not a setting. {suggest_name(key, recorded_keys)}")


def _set_nested_value(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set `settings["a"]["b"]` to `value`, for the dotted key "a.b"."""
    *groups, name = dotted_key.split(".")
    for group in groups:
        settings = settings[group]
    settings[name] = value


def _describe_refused_change(key: str) -> str:
    """Return the message for a setting that a resumed run cannot change."""
    return (
        f"This change would alter the run: {key}. Leave it out, or start a new run "
        "from its weights with init_from."
    )


@contextmanager
def _translate_damage_errors(config_file: Path) -> Iterator[None]:
    """Turn errors from invalid YAML, or from a wrong structure, into a TrainingError."""
    try:
        yield
    except (yaml.YAMLError, AttributeError, TypeError, KeyError) as error:
        raise TrainingError(f"{config_file}: damaged. Delete it and resume again.") from error
