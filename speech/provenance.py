"""Report which code is running, so that each result can record what produced it."""

import functools
import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

_DISTRIBUTION = "timit-speech"  # This package's name for pip.
_LIBRARIES = (_DISTRIBUTION, "torch", "numpy", "librosa", "soundfile", "kaldialign", "hydra-core")


@functools.cache
def library_versions() -> dict[str, str | None]:
    """Return the versions of Python, this package and the libraries that affect a result.

    The version of a library that is not installed is None.
    """
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = None
    return versions


@functools.cache
def git_commit() -> str | None:
    """Return the hash of this package's git commit, with `-dirty` if files have been edited.

    Return None if the commit is unknown, as it is after an installation from a wheel.
    """
    project_folder = Path(__file__).parents[1]
    try:
        if (project_folder / ".git").exists():
            return _read_checkout_commit(project_folder)
        return _read_installed_commit()
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None


def _read_checkout_commit(project_folder: Path) -> str:
    """Return the hash of the commit that is checked out, with `-dirty` if files were edited."""
    # With every tag excluded, `git describe` prints the hash.
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    output = subprocess.check_output(
        command, cwd=project_folder, text=True, stderr=subprocess.DEVNULL
    )
    return output.strip()


def _read_installed_commit() -> str | None:
    """Return the commit that pip recorded if it installed the package from a git URL (PEP 610)."""
    direct_url = metadata.distribution(_DISTRIBUTION).read_text("direct_url.json")
    return json.loads(direct_url or "{}").get("vcs_info", {}).get("commit_id")
