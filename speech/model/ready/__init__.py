"""The ready models: trained checkpoints that are installed with the package, such as `english`.

Users rely on a model's phones and frame rate, so a model that changes either gets a new name.
"""

from pathlib import Path

READY_MODELS_FOLDER = Path(__file__).parent


def find_ready_model(name: Path) -> Path | None:
    """Return the file of the ready model called `name`, or None if there is no such model.

    The result is also None if the current folder has a file or a run folder of that name, as the
    user probably means that one. Any other folder of that name, such as one of audio, is ignored.
    """
    if len(name.parts) != 1 or _is_checkpoint_or_run(name):
        return None
    for model_file in READY_MODELS_FOLDER.glob("*.pt"):
        if model_file.stem == name.name:
            return model_file
    return None


def _is_checkpoint_or_run(path: Path) -> bool:
    """Return whether `path` is a file, a run folder or a folder of checkpoints."""
    return (
        path.is_file()
        or (path / "config.yaml").exists()
        or (path / "checkpoints").exists()
        or any(path.glob("*.pt"))
    )
