"""Add a run's best model to the package as a ready model.

Run it as: python -m speech.model.ready RUN NAME
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speech.model.checkpoint import load_checkpoint, save_checkpoint
from speech.model.ready import READY_MODELS_FOLDER


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. It never replaces an existing ready model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder or a checkpoint")
    parser.add_argument("name", help="the name by which users will load the model")
    options = parser.parse_args(arguments)
    destination = READY_MODELS_FOLDER / f"{options.name}.pt"
    if destination.exists():
        parser.error(f"{destination} exists, and its users rely on it. Choose another name.")
    publish_model(options.run, destination)


def publish_model(run: str | Path, destination: Path) -> None:
    """Write a run's model to `destination`, without its training state or this machine's paths."""
    checkpoint = load_checkpoint(run)
    checkpoint.pop("resume", None)
    _replace_local_paths(checkpoint["run"])
    save_checkpoint(checkpoint, destination)


def _replace_local_paths(run_record: dict[str, Any]) -> None:
    """Replace the data paths in a checkpoint's `run` entry with the default ones under data/.

    The main corpus is assumed to be Mini LibriSpeech. `data.others` holds any additional corpora.
    """
    run_record["corpus"]["root"] = "data/mini-librispeech"

    data_settings = run_record["config"]["data"]
    data_settings["root"] = None
    data_settings["cache_dir"] = "data/cache"
    for corpus_name, corpus_settings in data_settings.get("others", {}).items():
        corpus_settings["root"] = f"data/{corpus_name}"

    augment_settings = run_record["config"]["augment"]
    if augment_settings.get("sound_folder"):
        augment_settings["sound_folder"] = "data/sounds"


if __name__ == "__main__":
    main()
