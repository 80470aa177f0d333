"""Importing the files in which users define their own networks, heads and callbacks."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from speech.errors import ConfigError
from speech.files import user_path


def import_plugins(files: Iterable[str | Path]) -> None:
    """Run each file once per process. Only the user names these, never a checkpoint."""
    for file in files:
        path = user_path(file).resolve()
        name = f"speech_plugin_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
        if name in sys.modules:
            continue
        spec = importlib.util.spec_from_file_location(name, path) if path.is_file() else None
        if spec is None or spec.loader is None:
            raise ConfigError(f"{file}: no such Python file. Give the plugin's path, with .py.")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
