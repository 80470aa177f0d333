"""Composing conf/ with Hydra, over the defaults that the settings classes hold."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speech.config.overrides import key_of, quote_paths
from speech.errors import ConfigError, suggest_name
from speech.evaluation.settings import EvaluateConfig
from speech.plain_data import flatten_keys
from speech.training.settings import TrainConfig

_PACKAGE = Path(__file__).parent.parent
# A checkout has conf/ beside the package, and a wheel has it inside.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def defaults_of(command: str) -> dict[str, Any]:
    values = {}
    for field in fields(TrainConfig if command == "train" else EvaluateConfig):
        value = field.default if field.default_factory is MISSING else field.default_factory()
        values[field.name] = asdict(value) if is_dataclass(value) else value  # type: ignore[arg-type]
    values.pop("overrides", None)
    return values


def prepare(command: str, overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Offer Hydra the defaults, under the name that conf/ gives them, and fit the overrides."""
    defaults = defaults_of(command)
    ConfigStore.instance().store(f"{command}_defaults", defaults, package="_global_")
    known = {key for key in flatten_keys(defaults) if "." in key}
    # A plus adds a key, and Hydra refuses it for one that has a default.
    forced = [f"++{o.lstrip('+')}" if o[:1] == "+" and key_of(o) in known else o for o in overrides]
    if "init_from" in map(key_of, overrides):  # Its checkpoint says which of these there are.
        forced = [re.sub(r"^\+*(?=(model|loss)\.)", "++", override) for override in forced]
    return [quote_paths(override, sweeping) for override in forced]


def own_config_dir() -> Path | None:
    """A conf/ in the working folder joins the built-in one."""
    own = Path("conf").resolve()
    return own if own.is_dir() and own != CONF_DIR.resolve() else None


def config_loader(config_dir: Path | None) -> ConfigLoaderImpl:
    setup_globals()
    search_path = create_config_search_path(str(CONF_DIR))
    if config_dir is not None:
        search_path.prepend("command-line", f"file://{config_dir}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def compose(overrides: Sequence[str], config_dir: Path | None) -> DictConfig:
    """Not `hydra.compose`, which needs Hydra's global state, and so fails inside a Hydra app."""
    loader = config_loader(config_dir)
    return loader.load_configuration("train", list(overrides), RunMode.RUN, from_shell=False)


def plain(config: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return dict(OmegaConf.to_container(own, resolve=True, throw_on_missing=True))  # type: ignore[arg-type]


@contextmanager
def explaining_hydra(command: str) -> Iterator[None]:
    """Hydra's own messages advise adding a misspelt key with a plus."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(_explain(error, command)) from error


def _explain(error: Exception, command: str) -> str:
    message = str(error).split("Config search path")[0].strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={choice} does not exist. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", message):
        known = set(flatten_keys(defaults_of(command)))
        if command == "train":
            known |= {path.name for path in CONF_DIR.iterdir() if path.is_dir()}
            for file in CONF_DIR.glob("model/*.yaml"):
                known |= {f"model.{key!s}" for key in OmegaConf.load(file) if key != "defaults"}
        if unknown[1] in known:
            return f"{unknown[1]} is not a setting of the chosen {unknown[1].split('.')[0]}."
        return f"{unknown[1]} is not a setting. {suggest_name(unknown[1], known)}"
    return message
