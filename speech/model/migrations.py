"""Bringing a checkpoint of any earlier format up to today's, one version at a time.

To change the format, append a step to `_STEPS`, and add a fixture for the new version.
"""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speech.errors import CheckpointError
from speech.text.timit import timit_inventory

Checkpoint = dict[str, Any]

# What a run started from, where the source did not say what it was trained on.
UNKNOWN_ANCESTOR: dict[str, Any] = {"kind": None, "fingerprint": None, "train_speakers": []}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Give a recorded config the settings that came after it, as its run had them."""
    data, features = {"legacy_rules": True, **config["data"]}, _unfiltered(config["features"])
    return {**config, "data": data, "features": features}


def _unfiltered(features: dict[str, Any]) -> dict[str, Any]:
    return {"highpass_hz": 0.0, **features}


def _add_inventory_and_head(old: Checkpoint) -> Checkpoint:
    outputs, run = old.pop("outputs"), old["run"]
    name = "joint" if outputs["frame"] and outputs["ctc"] else "ctc" if outputs["ctc"] else "frame"
    taken = {"frame": ["label_smoothing"], "ctc": [], "joint": ["label_smoothing", "ctc_weight"]}
    options = {key: run["config"]["loss"][key] for key in taken[name]}
    ancestors = [UNKNOWN_ANCESTOR] if run["config"]["init_from"] else []
    if resume := old.get("resume"):
        callbacks = dict(resume["callbacks"])
        if averaging := callbacks.get("WeightAveraging"):
            callbacks["WeightAveraging"] = {**averaging, "head": {}, "age": 0}
        added: dict[str, Any] = {"head": {}, "precision": "float16" if resume["scaler"] else None}
        old["resume"] = {**resume, **added, "kernel_races": {}, "callbacks": callbacks}
    return {
        **old,
        "features": {
            **old["features"],
            "wideband": True,
            "settings": _unfiltered(old["features"]["settings"]),
        },
        "encoder": {},
        "inventory": asdict(timit_inventory(outputs["phones"])),
        "head": {"name": name, "options": {"states": outputs["states"], **options}, "weights": {}},
        "run": {**run, "config": migrate_config(run["config"]), "ancestors": ancestors},
    }


def _add_scorer(old: Checkpoint) -> Checkpoint:
    """The settings that came with it are off by default, as they were for such a run."""
    return {**old, "scorer": {}}


_STEPS: list[Callable[[Checkpoint], Checkpoint]] = [_add_inventory_and_head, _add_scorer]

FORMAT_VERSION = 1 + len(_STEPS)


def migrate(checkpoint: Checkpoint, source: Path) -> Checkpoint:
    version = checkpoint["format_version"]
    try:
        for step in _STEPS[max(version, 1) - 1 :]:
            checkpoint = step(dict(checkpoint))
    except (KeyError, TypeError) as error:
        raise CheckpointError(
            f"{source}: is not a whole checkpoint of format version {version} ({error!r}). "
            "Use one that train.py wrote."
        ) from error
    return {**checkpoint, "format_version": FORMAT_VERSION}
