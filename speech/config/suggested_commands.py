"""Format the shell commands that messages suggest, such as the one that resumes a run."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path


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
