"""Decide the settings of a new run that starts from a checkpoint, with `init_from=`.

The groups `model`, `features` and `loss` take the checkpoint's values in place of those in conf/.
A value that the user chose, in an override or in a file of conf/experiment/, is kept.

Nothing is refused here. Training later compares the result with the checkpoint, refuses any
setting that the weights do not fit, and loads the weights.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from speech.config.overrides import get_key
from speech.model.checkpoint import load_checkpoint
from speech.plain_data import flatten_keys

# Each inherited group, with the key in it that names the choice, as in `model.name`.
_CHOICE_KEYS = {"model": "name", "features": "kind", "loss": "kind"}


def inherit_settings(settings: dict[str, Any], hydra_config: DictConfig) -> None:
    """Replace values in `settings`, in place, by those of the `init_from` checkpoint.

    `hydra_config` holds Hydra's own settings, which list the overrides and the experiment.
    """
    checkpoint = load_checkpoint(str(settings["init_from"]))
    if "run" not in checkpoint:  # The file holds only weights, and no settings of a run.
        return
    checkpoint_settings = checkpoint["run"]["config"]
    user_keys = _find_user_keys(hydra_config)

    for group in _CHOICE_KEYS:
        settings[group] = _merge_group(
            group, settings[group], checkpoint_settings[group], user_keys
        )
    if "backend" in settings["model"] and "model.backend" not in user_keys:
        # The checkpoint's run may have required a fused kernel that this machine cannot run.
        settings["model"]["backend"] = "auto"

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
    choice_key = _CHOICE_KEYS[group]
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
