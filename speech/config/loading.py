"""Load the typed settings of a training run from the overrides that train.py takes.

A new run's settings are composed from conf/. With `init_from=CHECKPOINT`, the run then inherits the
network, the features and the loss of that checkpoint. With `resume=RUN_DIR`, resume.py reads the
settings from that folder instead.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from speech.config.composing import compose_config, find_user_config_dir, to_plain_settings
from speech.config.mistakes import (
    check_option_names,
    refuse_overrides_without_effect,
    translate_hydra_errors,
)
from speech.config.overrides import (
    asks_to_resume,
    get_key,
    prepare_overrides,
)
from speech.errors import naming_settings, require
from speech.files import expand_path
from speech.plain_data import flatten_keys, from_plain_data
from speech.training.settings import SETTING_NAMES, TrainConfig

# Each group that `init_from` inherits, with its key that names the choice, as in `model.name`.
_INHERITED_GROUPS = {"model": "name", "features": "kind", "loss": "kind"}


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
            _inherit_settings(settings, hydra_config)
        config = from_plain_data(TrainConfig, {**settings, "overrides": overrides})
    refuse_overrides_without_effect(config, overrides)
    return config


def _choose_config_dir(config_dir: str | Path | None) -> Path | None:
    """Return the absolute path of the user's folder of YAML files, or None if there is none."""
    if not config_dir:
        return find_user_config_dir()
    path = expand_path(config_dir).resolve()
    require(path.is_dir(), f"{config_dir}: no such folder. Check config_dir.")
    return path


# ---- Inheriting the settings of the `init_from` checkpoint ----


def _inherit_settings(settings: dict[str, Any], hydra_config: DictConfig) -> None:
    """Replace values in `settings`, in place, by those of the `init_from` checkpoint.

    The groups `model`, `features` and `loss` take the checkpoint's values in place of those in
    conf/, and so does `data.language`. A value that the user chose, in an override or in a file of
    conf/experiment/, is kept.
    `hydra_config` holds Hydra's own settings, which list the overrides and the experiment.

    Nothing is refused here. Training later compares the result with the checkpoint, refuses any
    setting that the weights do not fit, and loads the weights.
    """
    # This imports torch, which `--help` must not wait for.
    from speech.model.checkpoint import load_checkpoint

    checkpoint = load_checkpoint(str(settings["init_from"]))
    if "run" not in checkpoint:  # The file holds only weights, and no settings of a run.
        return
    checkpoint_settings = checkpoint["run"]["config"]
    user_keys = _find_user_keys(hydra_config)

    for group in _INHERITED_GROUPS:
        settings[group] = _merge_group(
            group, settings[group], checkpoint_settings[group], user_keys
        )
    if "backend" in settings["model"] and "model.backend" not in user_keys:
        # The checkpoint's run may have required a fused kernel that this machine cannot run.
        settings["model"]["backend"] = "auto"

    if "data.language" not in user_keys and not settings["data"]["language"]:
        settings["data"]["language"] = checkpoint["inventory"].get("language")

    augment = settings["augment"]
    for name in _list_augmentations_to_cap(settings, checkpoint_settings):
        if f"augment.{name}" not in user_keys:
            augment[name] = min(augment[name], checkpoint_settings["augment"][name])


def _merge_group(
    group: str, composed: dict[str, Any], inherited: dict[str, Any], user_keys: set[str]
) -> dict[str, Any]:
    """Return one group's settings: the `inherited` ones, with the user's values from `composed`.

    If the user chose a different network, kind of features or loss, as with `loss=joint`, the
    checkpoint's options do not apply to it. Then the `composed` settings are kept.
    """
    user_values = {key: value for key, value in composed.items() if f"{group}.{key}" in user_keys}
    choice_key = _INHERITED_GROUPS[group]
    user_made_choice = group in user_keys or f"{group}.{choice_key}" in user_keys
    if not user_made_choice or composed[choice_key] == inherited[choice_key]:
        return {**inherited, **user_values}
    if group == "loss":  # Another loss still trains the same outputs, so the phone set stays.
        return {**composed, "phones": inherited["phones"], **user_values}
    return composed


def _list_augmentations_to_cap(
    settings: dict[str, Any], checkpoint_settings: dict[str, Any]
) -> list[str]:
    """Return the `augment` settings that must not exceed those of the checkpoint's run.

    The YAML file of a sequence loss, such as CTC, turns off the random cropping of utterances. The
    file of a pretrained encoder turns off vocal tract length perturbation (VTLP). Those files are
    not read when the loss or the features are inherited, so these values must be inherited too.
    """
    names = []
    loss_kind = settings["loss"]["kind"]
    if loss_kind != "frame" and loss_kind == checkpoint_settings["loss"]["kind"]:
        names.append("crop_frames")
    if settings["features"]["kind"] == "wav2vec2":
        names.append("vtlp")
    return names


def _find_user_keys(hydra_config: DictConfig) -> set[str]:
    """Return the dotted keys and the config groups that the overrides or the experiment name."""
    user_keys = {get_key(override) for override in hydra_config.overrides.task}
    experiment = hydra_config.runtime.choices.get("experiment")
    if experiment:
        sources = hydra_config.runtime.config_sources
        config_dirs = [Path(source.path) for source in sources if source.schema == "file"]
        user_keys |= _read_experiment_keys(experiment, config_dirs)
    return user_keys


def _read_experiment_keys(experiment: str, config_dirs: Sequence[Path]) -> set[str]:
    """Return the keys and groups that an experiment names, with those of any that it builds on."""
    candidates = [config_dir / "experiment" / f"{experiment}.yaml" for config_dir in config_dirs]
    files = [candidate for candidate in candidates if candidate.is_file()]
    if not files:  # An entry of a defaults list need not be a file: Hydra's `_self_` is not.
        return set()
    content: Any = OmegaConf.to_container(OmegaConf.load(files[0]))  # Hydra takes the first too.
    defaults_list = content.pop("defaults", [])
    keys = set(flatten_keys(content))
    for entry in defaults_list:
        if isinstance(entry, dict):  # {"override /model": "mgru"} names the group `model`.
            keys |= {group_path.rpartition("/")[2] for group_path in entry}
        elif entry != experiment:
            keys |= _read_experiment_keys(entry, config_dirs)
    return keys
