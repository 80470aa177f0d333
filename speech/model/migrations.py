"""Migrate a checkpoint from an older format to the current one, one version at a time.

To change the format, append a function to `_MIGRATIONS`, and add a run of the new version to
tests/fixtures. docs/checkpoints.md says what each version holds.
"""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speech.errors import CheckpointError
from speech.text.timit import timit_inventory

Checkpoint = dict[str, Any]

# A run may start from another run's weights (`init_from`). Its checkpoint's `ancestors` list then
# describes the corpora that those weights were trained on. This entry stands for an unknown corpus.
UNKNOWN_ANCESTOR: dict[str, Any] = {"kind": None, "fingerprint": None, "train_speakers": []}


def migrate(checkpoint: Checkpoint, source: Path) -> Checkpoint:
    """Return `checkpoint` in the current format. `source` is its path, for the error message."""
    version = checkpoint["format_version"]
    first_needed = max(version - 1, 0)  # _MIGRATIONS[0] starts from version 1.
    try:
        for migration in _MIGRATIONS[first_needed:]:
            checkpoint = migration(checkpoint)
    except (KeyError, TypeError) as error:
        raise CheckpointError(
            f"{source}: is not a whole checkpoint of format version {version} ({error!r}). "
            "Use one that train.py wrote."
        ) from error
    return {**checkpoint, "format_version": FORMAT_VERSION}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a run's recorded config, with the settings that did not exist in version 1.

    They get the values that reproduce a run of version 1, which differ from the current defaults.
    For example, `data.legacy_rules` reads the corpus as version 1 did. A config that already has
    these settings keeps its values.
    """
    return {
        **config,
        "data": {"legacy_rules": True, **config["data"]},
        "features": _migrate_feature_settings(config["features"]),
    }


def _migrate_feature_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Turn the high-pass filter off in settings that were recorded before it existed."""
    return {"highpass_hz": 0.0, **settings}


def _migrate_version_1_to_2(checkpoint: Checkpoint) -> Checkpoint:
    """Replace `outputs` with `inventory` and `head`, and add the other keys of version 2."""
    migrated = dict(checkpoint)
    outputs = migrated.pop("outputs")
    run = checkpoint["run"]
    features = checkpoint["features"]

    migrated["features"] = {
        **features,
        "wideband": True,  # The training speech is taken not to be telephone speech.
        "settings": _migrate_feature_settings(features["settings"]),
    }
    migrated["encoder"] = {}
    migrated["inventory"] = asdict(timit_inventory(outputs["phones"]))
    migrated["head"] = _describe_version_1_head(outputs, run["config"]["loss"])
    migrated["run"] = {
        **run,
        "config": migrate_config(run["config"]),
        "ancestors": [UNKNOWN_ANCESTOR] if run["config"]["init_from"] else [],
    }
    if checkpoint.get("resume"):
        migrated["resume"] = _migrate_version_1_training_state(checkpoint["resume"])
    return migrated


def _describe_version_1_head(
    outputs: dict[str, Any], loss_settings: dict[str, Any]
) -> dict[str, Any]:
    """Return the `head` entry for a network with frame outputs, CTC outputs or both."""
    options = {"states": outputs["states"]}  # The number of states per phone.
    if outputs["frame"] and outputs["ctc"]:
        name = "joint"
        options["label_smoothing"] = loss_settings["label_smoothing"]
        options["ctc_weight"] = loss_settings["ctc_weight"]
    elif outputs["ctc"]:
        name = "ctc"
    else:
        name = "frame"
        options["label_smoothing"] = loss_settings["label_smoothing"]
    return {"name": name, "options": options, "weights": {}}


def _migrate_version_1_training_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the `resume` entry of a last.pt, with the keys that version 2 added."""
    callbacks = dict(state["callbacks"])
    if callbacks.get("WeightAveraging"):
        # `age` counts the training steps that the weights had before this run.
        callbacks["WeightAveraging"] = {**callbacks["WeightAveraging"], "head": {}, "age": 0}
    return {
        **state,
        "head": {},
        "precision": "float16" if state["scaler"] else None,  # Only float16 uses a gradient scaler.
        "kernel_races": {},  # The GPU kernels that were chosen by benchmarking.
        "callbacks": callbacks,
    }


def _migrate_version_2_to_3(checkpoint: Checkpoint) -> Checkpoint:
    """Add an empty pronunciation scorer.

    The settings that version 3 added are off by default, so the config needs no change.
    """
    return {**checkpoint, "scorer": {}}


def _migrate_version_3_to_4(checkpoint: Checkpoint) -> Checkpoint:
    """Give the model the default costs of alignment.

    The feature settings that version 4 added are off by default, so the config needs no change.
    """
    return {**checkpoint, "costs": {}}


# Each function returns a new dict, and does not change the one that it is given.
_MIGRATIONS: list[Callable[[Checkpoint], Checkpoint]] = [
    _migrate_version_1_to_2,
    _migrate_version_2_to_3,
    _migrate_version_3_to_4,
]

FORMAT_VERSION = 1 + len(_MIGRATIONS)
