"""Making paths, as users type them, fit Hydra's override grammar.

Hydra cannot parse `~`, spaces, brackets, accents or `=` in a bare value, and has no hook for that.
"""

import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from speech.errors import require
from speech.files import expand_path

_PATH_KEYS = {
    "checkpoint", "resume", "init_from", "encoder", "features.encoder", "data.root",
    "data.cache_dir", "data.dictionary", "data.phones", "hydra.run.dir", "hydra.sweep.dir",
}  # fmt: skip


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quote_paths(override: str, sweeping: bool) -> str:
    """Quote a path's value. A comma separates paths only in a sweep, and only if none has it."""
    key, equals, value = override.partition("=")
    if not equals or value == "null" or re.fullmatch(r"'.*'|\".*\"", value):
        return override
    bracketed = re.fullmatch(r"\[.*\]", value) and not expand_path(value).exists()
    if key_of(key) == "plugins" or (key_of(key) == "checkpoint" and bracketed):
        if sweeping and "],[" in value:
            return override
        listed = value[1:-1].split(",") if bracketed else [value]
        names = (name.strip().strip("'\"") for name in listed)
        return f"{key}=[{','.join(_quoted(name) for name in names if name)}]"
    if key_of(key) not in _PATH_KEYS:
        return override
    require(bool(value), f"{key}= has no value. Is a shell variable unset?")
    several = sweeping and not key.startswith("hydra.") and not expand_path(value).exists()
    return f"{key}={','.join(map(_quoted, value.split(',') if several else [value]))}"


def _quoted(path: str) -> str:
    if path.startswith("~"):
        path = str(expand_path(path))
    return QuotedString(path, Quote.single).with_quotes()


def command_line(command: str, key: str, path: Path, plugins: Sequence[str] = ()) -> str:
    """A command to paste into a shell, in the style this one was started in."""
    started_as = Path(sys.argv[0])
    program = ["speech", command]
    if started_as.name in ("train.py", "evaluate.py"):
        program = ["python", str(started_as.with_name(f"{command}.py"))]
    named = [f"plugins=[{','.join(plugins)}]"] if plugins else []
    return shlex.join([*program, f"{key}={nearby(path)}", *named])


def nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
