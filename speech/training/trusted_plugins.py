"""Which plugin files this user named for a run.

The record is kept in the user's own state folder, so that a run folder cannot vouch for itself.
A random token in the run folder finds the record again after a move.
"""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path


def remember_plugins(token: Path, plugins: Sequence[str]) -> None:
    if plugins:
        with suppress(OSError):  # Without a record, resuming only asks for the files again.
            if not token.exists():
                token.write_text(secrets.token_hex(16))
            record = _record(token, plugins)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def are_plugins_trusted(token: Path, plugins: Sequence[str]) -> bool:
    return not plugins or (token.is_file() and _record(token, plugins).exists())


def _record(token: Path, plugins: Sequence[str]) -> Path:
    digest = hashlib.sha256(ascii((token.read_bytes(), list(plugins))).encode())
    return user_state_path("timit-speech", appauthor=False) / "plugins" / digest.hexdigest()
