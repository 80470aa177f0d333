"""Compose a config with Hydra.

A config has three layers, and each replaces values of the one before:

1. the defaults of the settings classes, `TrainConfig` or `EvaluateConfig`;
2. the YAML files that conf/train.yaml or conf/evaluate.yaml lists, one from each config group;
3. the user's overrides, such as `optimizer.lr=1e-3`.

A config group is a subfolder of conf/, such as model/. Each of its files is one choice, which an
override such as `model=mgru` selects.
"""

from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from speech.evaluation.settings import EvaluateConfig
from speech.training.settings import TrainConfig

_PACKAGE_DIR = Path(__file__).parent.parent
# A wheel has conf/ inside the package, and a checkout has it beside the package.
CONF_DIR = (
    _PACKAGE_DIR / "conf" if (_PACKAGE_DIR / "conf").is_dir() else _PACKAGE_DIR.parent / "conf"
)

# In its list of folders to search, Hydra labels the folder from `--config-dir` with this name.
CONFIG_DIR_PROVIDER = "command-line"

# `model.name` selects the network, and `loss.kind` the head (the output layer and its loss).
# The other keys of these two groups are options, which the network or the head gets as arguments.
OPTION_GROUPS = {"model": "name", "loss": "kind"}

_SETTINGS_CLASSES = {"train": TrainConfig, "evaluate": EvaluateConfig}


def get_default_settings(command: str) -> dict[str, Any]:
    """Return the default settings of the command "train" or "evaluate", as nested dicts.

    They are read from the fields, because neither class can be built from its defaults alone.
    """
    defaults = {}
    for field in fields(_SETTINGS_CLASSES[command]):
        if field.name == "overrides":  # A record of the command line, which the user does not set.
            continue
        default: Any = field.default
        if field.default_factory is not MISSING:
            default = field.default_factory()
        if is_dataclass(type(default)):
            default = asdict(default)
        defaults[field.name] = default
    return defaults


def register_defaults(command: str) -> None:
    """Register a command's defaults with Hydra, as `train_defaults` or `evaluate_defaults`.

    Hydra refuses an override of a key that no layer has ("struct mode"). That is turned off for
    `model` and `loss`, so that the user can set an argument that the YAML file does not mention.
    mistakes.py checks those names against the network or the head instead.
    """
    defaults = OmegaConf.create(get_default_settings(command))
    if command == "train":
        for group in OPTION_GROUPS:
            OmegaConf.set_struct(defaults[group], False)
    ConfigStore.instance().store(f"{command}_defaults", defaults, package="_global_")


def find_user_config_dir() -> Path | None:
    """Return the conf/ in the working folder, or None if there is none or it is the built-in one.

    This is the default for `--config-dir`, and for the argument `config_dir` of `load_config`.
    """
    config_dir = Path("conf").resolve()
    if config_dir.is_dir() and config_dir != CONF_DIR.resolve():
        return config_dir
    return None


def create_config_loader(config_dir: Path | None) -> ConfigLoaderImpl:
    """Return a Hydra loader that finds training's YAML files where train.py finds them.

    It searches the built-in conf/ first and then `config_dir`, as with Hydra's `--config-dir`.
    So the user's folder adds choices, and cannot replace a built-in file of the same name.
    """
    setup_globals()  # Defines interpolations such as ${now:...}.
    register_defaults("train")
    search_path = create_config_search_path(str(CONF_DIR))
    if config_dir is not None:
        # "schema" is the last entry of the search path, and this goes just before it.
        search_path.prepend(CONFIG_DIR_PROVIDER, f"file://{config_dir}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def compose_config(overrides: Sequence[str], config_dir: Path | None) -> DictConfig:
    """Return conf/train.yaml with `overrides` applied. Its key `hydra` holds Hydra's settings.

    `hydra.compose` is not used, because it needs Hydra's global state, and so fails when the
    caller is itself a Hydra application.
    """
    loader = create_config_loader(config_dir)
    return loader.load_configuration("train", list(overrides), RunMode.RUN, from_shell=False)


def to_plain_settings(composed: DictConfig) -> dict[str, Any]:
    """Return a composed config as dicts and lists, with each ${...} resolved and no `hydra` key."""
    keys = [str(key) for key in composed if key != "hydra"]
    without_hydra = OmegaConf.masked_copy(composed, keys)
    settings = OmegaConf.to_container(without_hydra, resolve=True, throw_on_missing=True)
    return cast(dict[str, Any], settings)


def read_builtin_options(group: str) -> dict[str, set[str]]:
    """Return the keys that each built-in YAML file of a config group sets, by the file's name.

    For the group "model", the result looks like `{"cbhg": {"bank_size", ...}, ...}`.
    """
    options_by_choice = {}
    for file in sorted(CONF_DIR.glob(f"{group}/*.yaml")):
        content = cast(DictConfig, OmegaConf.load(file))
        # A file that also changes other groups holds this group's keys under the group's name.
        options = content.get(group, content)
        options_by_choice[file.stem] = set(options) - {"defaults"}
    return options_by_choice
