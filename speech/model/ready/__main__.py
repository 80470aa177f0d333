"""Put a run's best model into the package: python -m speech.model.ready RUN_DIR NAME"""

import argparse
from pathlib import Path

from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.model.ready import FOLDER


def publish(run: str | Path, target: Path) -> None:
    """Without its training state, and without the paths of the machine that trained it."""
    checkpoint = load_checkpoint(run)
    checkpoint.pop("resume", None)
    record = checkpoint["run"]
    record["corpus"]["root"] = "data/mini-librispeech"
    record["config"]["data"] |= {"root": None, "cache_dir": "data/cache"}
    for name, other in record["config"]["data"].get("others", {}).items():
        other["root"] = f"data/{name}"
    augment = record["config"]["augment"]
    augment["sound_folder"] = augment.get("sound_folder") and "data/sounds"
    save_checkpoint(checkpoint, target)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name")
    options = parser.parse_args()
    if (target := FOLDER / f"{options.name}.pt").exists():
        parser.error(f"{target} exists, and its users rely on it. Choose another name.")
    publish(options.run, target)
