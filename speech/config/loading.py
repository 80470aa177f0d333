"""load_config: train.py's overrides in, typed settings out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from speech.config.composing import compose, explaining_hydra, own_config_dir, plain, prepare
from speech.config.overrides import key_of
from speech.errors import naming_settings, require
from speech.files import expand_path
from speech.plain_data import from_plain_data
from speech.training.settings import SETTING_NAMES, TrainConfig

# Settings that these built-in choices would ignore.
_UNUSED = {
    "frame": ["ctc_weight"],
    "ctc": ["ctc_weight", "label_smoothing"],
    "transducer": ["label_smoothing"],
}


def load_config(*overrides: str, config_dir: str | Path | None = None) -> TrainConfig:
    """As in `load_config("experiment=sample", "seed=2")`. `config_dir` joins the built-in conf/."""
    with explaining_hydra("train"), naming_settings(SETTING_NAMES):
        prepared = prepare("train", overrides)
        if asks_to_resume(prepared):
            from speech.config.resume import resumed_config  # It needs torch, and --help does not.

            return resumed_config(prepared)
        placed = [key for key in map(key_of, prepared) if key.startswith("hydra.run.")]
        require(not placed, "Give the run's folder to train, as in train(config, 'outputs/a').")
        own = expand_path(config_dir).resolve() if config_dir else own_config_dir()
        require(own is None or own.is_dir(), f"{config_dir}: no such folder. Check config_dir.")
        composed = compose(prepared, own)
        return typed_config(plain(composed), composed.hydra)


def asks_to_resume(overrides: Sequence[str]) -> bool:
    return any(re.match("resume=(?!null$)", override) for override in overrides)


def typed_config(values: dict[str, Any], hydra: DictConfig) -> TrainConfig:
    """`hydra` is Hydra's own part of the composed config, which says what the user chose."""
    overrides = list(hydra.overrides.task)
    with naming_settings(SETTING_NAMES):
        require(not values["resume"], "Give resume=RUN_DIR as an override, not in a YAML file.")
        if values["init_from"]:
            from speech.config.inherit import inherit_settings  # It needs torch too.

            inherit_settings(values, hydra)
        config = from_plain_data(TrainConfig, {**values, "overrides": overrides})
    features = config.features
    used = [*features.in_use, *["encoder", "finetune"] * (features.kind == "wav2vec2")]
    unused = [f"features.{key}" for key in vars(features) if key not in used]
    unused += [f"finetune.{key}" for key in vars(config.finetune) if not features.finetune]
    unused += [f"loss.{key}" for key in _UNUSED.get(config.loss["kind"], [])]
    for key in (override.partition("=")[0] for override in overrides):
        group = key.split(".")[0].replace("finetune", "features. It needs features.finetune=true")
        require(key not in unused, f"{key} is not a setting of the chosen {group}.")
    return config
