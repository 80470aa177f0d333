"""Which code produced a result."""

import functools
import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

_DISTRIBUTION = "timit-speech"
_LIBRARIES = (_DISTRIBUTION, "torch", "numpy", "librosa", "soundfile", "kaldialign", "hydra-core")


@functools.cache
def library_versions() -> dict[str, str | None]:
    return {"python": platform.python_version(), **{name: _version(name) for name in _LIBRARIES}}


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def git_commit() -> str | None:
    """This package's commit, with `-dirty` after edits. None when it was installed from a wheel."""
    project = Path(__file__).parents[1]
    try:
        if (project / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=project, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = metadata.distribution(_DISTRIBUTION).read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None
