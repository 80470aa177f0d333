"""Check that overrides such as `model.dropout=0.1` name real arguments of the network or the head.

Any argument of the network's factory or of the head's class can be set, whether or not its YAML
file mentions it. So Hydra cannot notice a misspelt one, and the names are checked here.

Only the names in overrides are checked. `speech.plugins.check_options` checks all the options, with
their types, when the network or the head is built. That can be late: after a pretrained encoder has
been loaded, or after a sweep's jobs have waited in a cluster's queue.
"""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from speech.config.composing import OPTION_GROUPS, get_default_settings, read_builtin_options
from speech.config.overrides import is_option_key
from speech.errors import ConfigError, UnknownNameError, suggest_name
from speech.plugins import import_plugins

# Training passes these arguments itself.
_SUPPLIED_ARGUMENTS = ("input_dim", "output_dim", "inventory")
# These keys, like the config groups, can decide which network and head a job has.
_KEYS_THAT_CHOOSE = ("model.name", "loss.kind", "plugins", "init_from")


def check_option_names(keys: Iterable[str], settings: Mapping[Any, Any]) -> None:
    """Raise a ConfigError if a `model.` or `loss.` key is no option of what `settings` choose.

    Other keys are ignored. If there is an option to check, this imports torch and the files in
    `settings["plugins"]`, so the caller must know that the user has named those files.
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
    swept_in_files = OmegaConf.select(sweep_config, "hydra.sweeper.params") or {}
    lines = [f"{key}={values}" for key, values in swept_in_files.items()]
    lines += sweep_config.hydra.overrides.task
    overrides = OverridesParser.create(loader).parse_overrides(lines)
    option_keys = [
        override.key_or_group
        for override in overrides
        if is_option_key(override.key_or_group) and not override.is_delete()
    ]
    if not option_keys:
        return

    # The other overrides are left out, as some have endless values, such as interval(0,1).
    choosing_keys = {*_KEYS_THAT_CHOOSE, *loader.list_groups("")}
    choices = [
        override
        for override in overrides
        if override.key_or_group.partition("/")[0] in choosing_keys  # A group may be nested.
    ]
    (combinations,) = BasicSweeper.split_arguments(choices, max_batch_size=None)
    for combination in combinations:
        job_config = loader.load_sweep_config(sweep_config, combination)
        if job_config.init_from:  # Its checkpoint chooses the network, so the job does the check.
            continue
        # Keys that the YAML files have need no check, so most sweeps are launched without torch.
        new_keys = [key for key in option_keys if not _has_option(job_config, key)]
        check_option_names(new_keys, job_config)


def _has_option(composed: DictConfig, key: str) -> bool:
    group, option = key.split(".")[:2]
    return option in composed[group]


def _list_valid_options(group: str, choice: str) -> list[str] | None:
    """Return the options of the network or the head named `choice`, or None if any may be valid.

    That is so if it takes `**kwargs`. It is also so if nothing has that name yet, because a script
    may register it between `load_config` and `train`. If it does not, training says so.
    """
    # These import torch, which `--help` must not wait for.
    from speech.heads.head import find_head
    from speech.networks.registry import find_factory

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
    """Return a message that names the built-in owner of the option, or else the nearest option."""
    builtin_options = read_builtin_options(group)
    owners = [f"{group}={name}" for name, options in builtin_options.items() if option in options]
    if owners:
        return (
            f"{group}.{option} is not a setting of the chosen {group}, but of "
            f"{' and '.join(owners)}. The options of {choice} are: {', '.join(valid_options)}."
        )
    return f"{group}={choice}: {option} is not an option. {suggest_name(option, valid_options)}"
