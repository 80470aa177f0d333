"""`init_from=`: the model's settings come from its checkpoint, unless the user gave others."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from speech.config.overrides import key_of
from speech.model.checkpoint import load_checkpoint
from speech.plain_data import flatten_keys

_CHOICE_KEYS = {"model": "name", "features": "kind", "loss": "kind"}


def inherit_settings(values: dict[str, Any], hydra: DictConfig) -> None:
    """What the user did give stays, and training refuses it if it conflicts."""
    checkpoint = load_checkpoint(str(values["init_from"]))
    if "run" not in checkpoint:  # Bare weights have no settings.
        return
    source, given = checkpoint["run"]["config"], _given_keys(hydra)
    for group, choice in _CHOICE_KEYS.items():
        own, old = values[group], source[group]
        kept = {key: value for key, value in own.items() if f"{group}.{key}" in given}
        if given & {group, f"{group}.{choice}"} and own[choice] != old[choice]:
            phones = {"phones": old["phones"]} if group == "loss" else {}
            values[group] = {**own, **phones, **kept}
        else:
            values[group] = {**old, **kept}
    if "backend" in values["model"] and "model.backend" not in given:
        values["model"]["backend"] = "auto"  # One that was forced may not exist here.
    # These two follow the loss and the features in conf/, whose files were not composed now.
    if values["loss"]["kind"] == source["loss"]["kind"] != "frame":
        _follow(values, source, given, "crop_frames")
    if values["features"]["kind"] == "wav2vec2":
        _follow(values, source, given, "vtlp")


def _follow(values: dict[str, Any], source: dict[str, Any], given: set[str], key: str) -> None:
    if f"augment.{key}" not in given:
        values["augment"][key] = min(values["augment"][key], source["augment"][key])


def _given_keys(hydra: DictConfig) -> set[str]:
    """The keys and groups that the overrides or the chosen experiment name."""
    folders = [Path(own.path) for own in hydra.runtime.config_sources if own.schema == "file"]
    experiment = hydra.runtime.choices.get("experiment")
    return {*map(key_of, hydra.overrides.task), *_experiment_keys(experiment, folders)}


def _experiment_keys(name: str | None, folders: list[Path]) -> set[str]:
    """With those of the experiments that it builds on."""
    files = (folder / "experiment" / f"{name}.yaml" for folder in folders)
    if not name or not (file := next(filter(Path.is_file, files), None)):
        return set()
    content: Any = OmegaConf.to_container(OmegaConf.load(file))
    keys: set[str] = set()
    for entry in content.pop("defaults", []):
        if isinstance(entry, dict):
            keys |= {key.rpartition("/")[2] for key in entry}
        elif entry != name:
            keys |= _experiment_keys(entry, folders)
    return keys | set(flatten_keys(content))
