"""Read, adapt and write overrides, the KEY=VALUE arguments of `train` and `evaluate`.

An override is one argument such as `optimizer.lr=1e-3`. A prefix changes its meaning: `+` adds a
key, `++` adds or replaces it, and `~` deletes it.

Hydra cannot parse `~`, spaces, brackets, accents or `=` in an unquoted value, and has no hook to
change that. Paths often hold them, so `prepare_overrides` quotes them before Hydra sees them.

In the other direction, `format_resume_command` and `format_evaluate_command` write the overrides
for a folder into a command that a message can suggest.
"""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from speech.config.composing import (
    OPTION_GROUPS,
    get_default_settings,
)
from speech.errors import require
from speech.files import expand_path
from speech.plain_data import flatten_keys

# The settings whose value is a path, and so must be quoted.
_PATH_KEYS = {
    "checkpoint",
    "data.cache_dir",
    "data.dictionary",
    "data.phones",
    "data.root",
    "encoder",
    "features.encoder",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "init_from",
    "resume",
}


# ---- Reading overrides ----


def get_key(override: str) -> str:
    """Return an override's key without any prefix: `model.size` for `+model.size=3`."""
    return override.partition("=")[0].lstrip("+~")


def has_key(overrides: Sequence[str], key: str) -> bool:
    """Return whether any of the overrides names `key`."""
    return any(get_key(override) == key for override in overrides)


def is_option_key(key: str) -> bool:
    """Return whether a key such as `model.dropout` is an option of the network or the head."""
    group, _, option = key.partition(".")
    return group in OPTION_GROUPS and option not in ("", OPTION_GROUPS[group])


def asks_to_resume(overrides: Sequence[str]) -> bool:
    """Return whether the overrides name a folder with `resume=`."""
    return any(
        override.startswith("resume=") and override != "resume=null" for override in overrides
    )


# ---- Adapting overrides to Hydra's grammar ----


def prepare_overrides(command: str, overrides: Sequence[str], is_sweep: bool = False) -> list[str]:
    """Return the user's overrides, in the same order, rewritten so that Hydra accepts them.

    `command` is "train" or "evaluate". With `is_sweep`, commas may separate several paths.
    Flags such as `-m`, and overrides that were prepared before, pass through unchanged.
    """
    overrides = _allow_needless_plus(command, overrides)
    return [_quote_paths(override, is_sweep) for override in overrides]


def _allow_needless_plus(command: str, overrides: Sequence[str]) -> list[str]:
    """Replace `+` by `++` for keys that may exist already without the user knowing it.

    Hydra refuses to add a key that exists. But most keys come from the settings classes, and are
    in no YAML file. Also, with `init_from`, Hydra sees the default `model` and `loss`. They are
    placeholders, which the checkpoint's settings replace later.
    """
    keys_with_defaults = {key for key in flatten_keys(get_default_settings(command)) if "." in key}
    has_placeholders = has_key(overrides, "init_from")
    adapted = []
    for override in overrides:
        key = get_key(override)
        is_placeholder = has_placeholders and is_option_key(key)
        if override.startswith("+") and (key in keys_with_defaults or is_placeholder):
            override = "++" + override.lstrip("+")
        adapted.append(override)
    return adapted


def _quote_paths(override: str, is_sweep: bool) -> str:
    """Return the override with each path in its value quoted.

    A path may hold brackets or commas, which Hydra reads as a list or as a sweep. So a value that
    names an existing file or folder is taken as one path.
    """
    prefixed_key, equals_sign, value = override.partition("=")
    is_quoted = re.fullmatch(r"'.*'|\".*\"", value) is not None
    if not equals_sign or value == "null" or is_quoted:
        return override

    key = get_key(override)
    is_list = value.startswith("[") and value.endswith("]") and not expand_path(value).exists()
    if key == "plugins" or (key == "checkpoint" and is_list):
        if is_sweep and "],[" in value:  # A sweep over lists, such as plugins=[a.py],[b.py].
            return override
        paths = value[1:-1].split(",") if is_list else [value]
        return f"{prefixed_key}={_format_path_list(paths)}"

    if key not in _PATH_KEYS:
        return override
    require(bool(value), f"{prefixed_key}= has no value. Is a shell variable unset?")
    can_be_swept = is_sweep and not prefixed_key.startswith("hydra.")
    paths = [value]
    if can_be_swept and not expand_path(value).exists():
        paths = value.split(",")
    return f"{prefixed_key}={','.join(_quote_path(path) for path in paths)}"


def _format_path_list(paths: Sequence[str]) -> str:
    """Return a list in Hydra's grammar, such as `['a.py','b.py']`. Paths may be quoted already."""
    unquoted_paths = [path.strip().strip("'\"") for path in paths]
    quoted_paths = [_quote_path(path) for path in unquoted_paths if path]
    return f"[{','.join(quoted_paths)}]"


def _quote_path(path: str) -> str:
    """Return a path in quotes, with `~` expanded. Some shells do not expand it after `=`."""
    if path.startswith("~"):
        path = str(expand_path(path))
    return QuotedString(path, Quote.single).with_quotes()


# ---- Writing the commands that messages suggest ----


def format_resume_command(folder: Path, plugins: Sequence[str] = ()) -> str:
    """Return the shell command that resumes the run or the sweep in `folder`."""
    return _format_command("train", f"resume={shorten_path(folder)}", plugins)


def format_evaluate_command(checkpoint: Path, plugins: Sequence[str] = ()) -> str:
    """Return the shell command that scores a checkpoint, a run or a sweep."""
    return _format_command("evaluate", f"checkpoint={shorten_path(checkpoint)}", plugins)


def shorten_path(path: Path) -> Path:
    """Return `path` relative to the working folder if it is inside it, and otherwise unchanged."""
    if path.is_relative_to(Path.cwd()):
        return path.relative_to(Path.cwd())
    return path


def _format_command(command: str, override: str, plugins: Sequence[str]) -> str:
    """Return a command in the form that the user chose: `python train.py` or `speech train`."""
    running_script = Path(sys.argv[0])
    if running_script.name in ("train.py", "evaluate.py"):
        words = ["python", str(running_script.with_name(f"{command}.py")), override]
    else:
        words = ["speech", command, override]
    if plugins:
        words.append(f"plugins=[{','.join(plugins)}]")
    return shlex.join(words)
