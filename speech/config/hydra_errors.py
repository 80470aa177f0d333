"""Turn Hydra's exceptions into errors that name the user's mistake.

For a misspelt key, Hydra advises adding it with a `+`. For a missing file, it prints its whole
search path. The messages for these two are written here, from the exception's attributes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from speech.config.composing import CONF_DIR, get_default_settings, read_builtin_options
from speech.config.overrides import get_key
from speech.errors import ConfigError, suggest_name
from speech.plain_data import flatten_keys

# The user chooses the names under these keys, so a new name there need not be a mistake.
_USER_NAMED_PREFIXES = ("callbacks.", "data.others.")


@contextmanager
def translate_hydra_errors(command: str, overrides: Sequence[str]) -> Iterator[None]:
    """Raise a ConfigError in place of any error from Hydra or OmegaConf about these overrides."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(_describe_error(error, command, overrides)) from error


def _describe_error(error: Exception, command: str, overrides: Sequence[str]) -> str:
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
