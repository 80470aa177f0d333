"""Load the typed settings of a training run from the overrides that train.py takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from speech.config.composing import compose_config, find_user_config_dir, to_plain_settings
from speech.config.options import check_option_names
from speech.config.overrides import (
    asks_to_resume,
    get_key,
    prepare_overrides,
    translate_hydra_errors,
)
from speech.errors import ConfigError, naming_settings, require
from speech.files import expand_path
from speech.plain_data import from_plain_data
from speech.training.settings import SETTING_NAMES, TrainConfig

# Every loss has these keys, but these built-in losses do not read them.
_KEYS_IGNORED_BY_LOSS = {
    "frame": ["loss.ctc_weight"],
    "ctc": ["loss.ctc_weight", "loss.label_smoothing"],
    "transducer": ["loss.label_smoothing"],
}


def load_config(*overrides: str, config_dir: str | Path | None = None) -> TrainConfig:
    """Return the settings that train.py would use with these overrides.

        config = load_config("experiment=sample", "seed=2")

    `config_dir` is a folder of further YAML files, laid out like the built-in conf/. By default it
    is the conf/ in the working folder, if there is one. With `resume=RUN_DIR`, the settings are
    those of that run, and no file in either folder is read.

    A misspelt or invalid setting raises a ConfigError. To check a `model.` or `loss.` override,
    the files in `plugins` are imported.
    """
    with translate_hydra_errors("train", overrides), naming_settings(SETTING_NAMES):
        prepared_overrides = prepare_overrides("train", overrides)
        if asks_to_resume(prepared_overrides):
            # This imports torch, which `--help` must not wait for.
            from speech.config.resume import load_resumed_config

            return load_resumed_config(prepared_overrides)

        require(
            not any(get_key(override).startswith("hydra.run.") for override in overrides),
            "Give the run's folder to train, as in train(config, 'outputs/a').",
        )
        composed = compose_config(prepared_overrides, _choose_config_dir(config_dir))
        return convert_composed_config(composed, composed.hydra)


def convert_composed_config(composed: DictConfig, hydra_config: DictConfig) -> TrainConfig:
    """Return the checked settings of a new run, from the config that Hydra composed.

    To check option names, this may import the config's plugins. So use it only for a command that
    the user typed. `hydra_config` holds Hydra's own settings, which list the overrides.
    """
    config = build_train_config(to_plain_settings(composed), hydra_config)
    # An override that starts with `~` deletes its key, and needs no check.
    assignments = [override for override in config.overrides if not override.startswith("~")]
    assigned_keys = [get_key(override) for override in assignments]
    check_option_names(assigned_keys, config.record())
    return config


def build_train_config(settings: dict[str, Any], hydra_config: DictConfig) -> TrainConfig:
    """Return the plain `settings` of a new run as a TrainConfig, after applying any `init_from`.

    This imports no plugin file, so settings from someone else's folder cannot run code here.
    """
    overrides = list(hydra_config.overrides.task)
    with naming_settings(SETTING_NAMES):
        require(not settings["resume"], "Give resume=RUN_DIR as an override, not in a YAML file.")
        if settings["init_from"]:
            # This imports torch, which `--help` must not wait for.
            from speech.config.inherit import inherit_settings

            inherit_settings(settings, hydra_config)
        config = from_plain_data(TrainConfig, {**settings, "overrides": overrides})
    _refuse_overrides_without_effect(config, overrides)
    return config


def _choose_config_dir(config_dir: str | Path | None) -> Path | None:
    """Return the absolute path of the user's folder of YAML files, or None if there is none."""
    if not config_dir:
        return find_user_config_dir()
    path = expand_path(config_dir).resolve()
    require(path.is_dir(), f"{config_dir}: no such folder. Check config_dir.")
    return path


def _refuse_overrides_without_effect(config: TrainConfig, overrides: Sequence[str]) -> None:
    """Raise a ConfigError if an override sets what the chosen features or loss would ignore."""
    features = config.features
    used_feature_settings = set(features.relevant_names)
    if features.kind == "wav2vec2":
        used_feature_settings |= {"encoder", "finetune"}
    ignored_keys = [
        f"features.{name}" for name in vars(features) if name not in used_feature_settings
    ]
    if not config.init_from:  # With `init_from`, the user may not know the checkpoint's loss.
        ignored_keys += _KEYS_IGNORED_BY_LOSS.get(config.loss["kind"], [])

    for override in overrides:
        # A leading `+` is kept, so `+KEY=VALUE` matches nothing below and skips these checks.
        key = override.partition("=")[0]
        group = key.partition(".")[0]
        if key in ignored_keys:
            raise ConfigError(f"{key} is not a setting of the chosen {group}.")
        if key.startswith("finetune.") and not features.finetune:
            raise ConfigError(
                f"{key} is not a setting of the chosen features. It needs features.finetune=true."
            )
