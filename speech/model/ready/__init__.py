"""The models that come with the package. A name never passes to other phones or another rate."""

from pathlib import Path

FOLDER = Path(__file__).parent


def find_ready_model(name: Path) -> Path | None:
    """The file that a bare name such as `english` stands for, unless the user has her own.

    A folder of that name is hers if it is a run's. One of recordings or results is not in the way.
    """
    own = name.is_file() or (name / "config.yaml").exists() or any(name.glob("*.pt"))
    if len(name.parts) != 1 or own or (name / "checkpoints").exists():
        return None
    return next((file for file in FOLDER.glob("*.pt") if file.stem == name.name), None)
