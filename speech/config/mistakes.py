"""Find the mistakes in a user's overrides, and explain them. There are three kinds.

1. Hydra itself refuses a misspelt key or a missing file. But for the key it advises adding a `+`,
   and for the file it prints its whole search path. `translate_hydra_errors` rewrites these errors.
2. Any argument of the network's factory or of the head's class can be set, as with
   `model.dropout=0.1`, whether or not its YAML file mentions it. So Hydra cannot notice a misspelt
   option, and `check_option_names` does.
3. A setting may exist, and still mean nothing to the chosen features or loss.
   `refuse_overrides_without_effect` finds those.

`check_option_names` looks only at names in overrides. `speech.plugins.check_options` checks all the
options, with their types, when the network or the head is built. That can be late: after an encoder
has been loaded, or after a sweep's jobs have waited in a cluster's queue.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from speech.config.composing import (
    CONF_DIR,
    OPTION_GROUPS,
    get_default_settings,
    read_builtin_options,
)
from speech.config.overrides import get_key, is_option_key
from speech.errors import ConfigError, UnknownNameError, suggest_name
from speech.plain_data import flatten_keys
from speech.plugins import import_plugins
from speech.training.settings import TrainConfig

# The user chooses the names under these keys, so a new name there need not be a mistake.
_USER_NAMED_PREFIXES = ("callbacks.", "data.others.")
# Training passes these arguments itself.
_SUPPLIED_ARGUMENTS = ("input_dim", "output_dim", "inventory")
# These keys, like the config groups, can decide which network and head a job has.
_SELECTOR_KEYS = ("model.name", "loss.kind", "plugins", "init_from")
# Every loss has these keys, but these built-in losses do not read them.
_KEYS_IGNORED_BY_LOSS = {
    "frame": ["loss.ctc_weight"],
    "ctc": ["loss.ctc_weight", "loss.label_smoothing"],
    "transducer": ["loss.label_smoothing"],
}


# ---- Mistakes that Hydra finds ----


@contextmanager
def translate_hydra_errors(command: str, overrides: Sequence[str]) -> Iterator[None]:
    """Raise a ConfigError in place of any error from Hydra or OmegaConf about these overrides."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(_describe_hydra_error(error, command, overrides)) from error


def _describe_hydra_error(error: Exception, command: str, overrides: Sequence[str]) -> str:
    """Return the message for the user. It is Hydra's own where that is clear enough."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        return _describe_missing_file(error.missing_cfg_file, error.options)
    unknown_key = _find_unknown_key(error, overrides)
    if unknown_key is not None:
        return _describe_unknown_key(unknown_key, command)
    return str(error).strip()


def _describe_missing_file(config_name: str, choices: Sequence[str] | None) -> str:
    """Return the message for a missing file such as `model/lstm`, with the valid `choices`."""
    if not choices:
        return f"There is no config file {config_name}. Check the name, and any defaults list."
    group, _, choice = config_name.rpartition("/")
    return f"{group}={choice} does not exist. Choose from: {', '.join(choices)}."


def _find_unknown_key(error: Exception, overrides: Sequence[str]) -> str | None:
    """Return the key of the override that Hydra refused as unknown, or None for other errors."""
    cause = error.__cause__
    if not isinstance(cause, ConfigAttributeError | ConfigKeyError):
        return None
    # OmegaConf stops at the first part that it does not know: `optimiser` in `optimiser.lr`.
    unknown_part = str(cause.full_key)
    for override in overrides:
        key = get_key(override)
        if key == unknown_part or key.startswith(f"{unknown_part}."):
            return key
    return unknown_part  # The key came from `hydra.sweeper.params` in a YAML file.


def _describe_unknown_key(key: str, command: str) -> str:
    """Return a message that suggests the command's setting with the most similar name."""
    known_keys = set(flatten_keys(get_default_settings(command)))
    if command == "train":
        if key.startswith(_USER_NAMED_PREFIXES):
            return f"{key} is not a setting yet. To add it, write a plus before it: +{key}=..."
        known_keys |= {path.name for path in CONF_DIR.iterdir() if path.is_dir()}
        for options in read_builtin_options("model").values():
            known_keys |= {f"model.{option}" for option in options}
    return f"{key} is not a setting. {suggest_name(key, known_keys)}"


# ---- Misspelt options of the network or the head ----


def check_option_names(keys: Iterable[str], settings: Mapping[Any, Any]) -> None:
    """Raise a ConfigError for a `model.` or `loss.` key that the network or head does not take.

    Other keys are ignored. If there is an option to check, this imports torch and the files in
    `settings["plugins"]`. That runs their code, so pass only plugins that the user trusts.
    """
    for key in filter(is_option_key, keys):
        import_plugins(settings["plugins"])
        group, option = key.split(".")[:2]
        choice = settings[group].get(OPTION_GROUPS[group])
        valid_options = _list_valid_options(group, choice)
        if valid_options is not None and option not in valid_options:
            raise ConfigError(_describe_unknown_option(group, choice, option, valid_options))


def check_sweep_option_names(sweep_config: DictConfig, loader: ConfigLoader) -> None:
    """Check the option names for each network and head of a sweep, before any job starts.

    `sweep_config` is the config that Hydra composed for the whole sweep, with `loader`.
    """
    yaml_sweep_params = OmegaConf.select(sweep_config, "hydra.sweeper.params") or {}
    override_texts = [f"{key}={values}" for key, values in yaml_sweep_params.items()]
    override_texts += sweep_config.hydra.overrides.task
    overrides = OverridesParser.create(loader).parse_overrides(override_texts)
    option_keys = [
        override.key_or_group
        for override in overrides
        if is_option_key(override.key_or_group) and not override.is_delete()
    ]
    if not option_keys:
        return

    # Only these overrides are expanded, as others may be continuous ranges, such as interval(0,1).
    selector_keys = {*_SELECTOR_KEYS, *loader.list_groups("")}
    selector_overrides = [
        override
        for override in overrides
        if override.key_or_group.partition("/")[0] in selector_keys  # A group may be nested.
    ]
    # Without a maximum size, Hydra returns all the combinations in one batch.
    (combinations,) = BasicSweeper.split_arguments(selector_overrides, max_batch_size=None)
    for combination in combinations:
        job_config = loader.load_sweep_config(sweep_config, combination)
        if job_config.init_from:  # Its checkpoint chooses the network, so the job does the check.
            continue
        # Keys that the YAML files have need no check, so most sweeps are launched without torch.
        new_keys = [key for key in option_keys if not _has_option(job_config, key)]
        check_option_names(new_keys, job_config)


def _has_option(composed: DictConfig, key: str) -> bool:
    """Return whether the config already has an option such as `model.dropout`."""
    group, option = key.split(".")[:2]
    return option in composed[group]


def _list_valid_options(group: str, choice: str) -> list[str] | None:
    """Return the options of the network or the head named `choice`, or None if they are unknown.

    They are unknown if it takes `**kwargs`, or if nothing has that name yet. The second case is
    not an error here, because a script may register the name between `load_config` and `train`.
    """
    # These import torch, which `--help` must not wait for.
    from speech.heads.head import find_head
    from speech.networks.interface import find_factory

    try:
        constructor = find_factory(choice) if group == "model" else find_head(choice)
    except UnknownNameError:
        return None
    parameters = inspect.signature(constructor).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    # Some settings, such as loss.phones, are valid for every choice in the group.
    options = {*parameters, *get_default_settings("train")[group]}
    return sorted(options - {*_SUPPLIED_ARGUMENTS, OPTION_GROUPS[group]})


def _describe_unknown_option(group: str, choice: str, option: str, valid_options: list[str]) -> str:
    """Return a message that names the built-in choices with this option, or a similar option."""
    builtin_options = read_builtin_options(group)
    owners = [f"{group}={name}" for name, options in builtin_options.items() if option in options]
    if owners:
        return (
            f"{group}.{option} is not a setting of the chosen {group}, but of "
            f"{' and '.join(owners)}. The options of {choice} are: {', '.join(valid_options)}."
        )
    return f"{group}={choice}: {option} is not an option. {suggest_name(option, valid_options)}"


# ---- Settings that would have no effect ----


def refuse_overrides_without_effect(config: TrainConfig, overrides: Sequence[str]) -> None:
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
