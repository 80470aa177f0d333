"""Remembering which plugins (Python files) the user has given in a run's `plugins` setting.

A run folder lists its plugins, and importing them runs their code. The folder may come from
someone else, so resuming imports them only if this user has named them for this run before.

This is recorded by an empty marker file in the user's state folder (~/.local/state on Linux), where
a downloaded run cannot put one. Its name is a hash of the plugin paths and of a random token that
the run folder holds. So the marker is still found after the run folder has moved.
"""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path


def trust_plugins(token_file: Path, plugins: Sequence[str]) -> None:
    """Record that the user has named these plugins for the run that `token_file` belongs to."""
    if not plugins:
        return
    with suppress(OSError):  # Without a marker, the user must name the plugins again to resume.
        if not token_file.exists():
            token_file.write_text(secrets.token_hex(16))
        marker = _get_marker_path(token_file, plugins)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def are_plugins_trusted(token_file: Path, plugins: Sequence[str]) -> bool:
    """Return whether `trust_plugins` was called for exactly these plugins and this run."""
    if not plugins:
        return True
    return token_file.is_file() and _get_marker_path(token_file, plugins).exists()


def _get_marker_path(token_file: Path, plugins: Sequence[str]) -> Path:
    identity = ascii((token_file.read_bytes(), list(plugins)))
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return user_state_path("timit-speech", appauthor=False) / "plugins" / digest
