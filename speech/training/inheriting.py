"""Starting a new run from an earlier model: the same model, carried on."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from speech.errors import require
from speech.features.settings import FeatureSettings
from speech.losses.head import Head
from speech.model.migrations import UNKNOWN_ANCESTOR
from speech.networks import NetConstructor
from speech.networks.calling import run_network
from speech.runtime.records import from_plain
from speech.training.settings import TrainConfig


def refuse_conflicts(config: TrainConfig, head: Head, source: dict[str, Any]) -> None:
    """Any setting may change but those that would make the old weights mean something else."""
    old_features = from_plain(FeatureSettings, source["features"]["settings"])
    old = {"model": source["run"]["config"]["model"], "features": asdict(old_features)}
    new = {"model": config.model, "features": asdict(config.features)}
    changed = {"model": _changed_options(config.model, source)}
    changed["features"] = [key for key in old["features"] if key in old_features.in_use]
    old["loss"], new["loss"] = source["run"]["config"]["loss"], config.loss
    same_width = head.width == source["constructor"]["arguments"]["output_dim"]
    changed["loss"] = ["phones", "states", *([] if same_width else ["kind"])]
    conflicts = [
        f"{group}.{key} ({old[group].get(key)} there, {new[group].get(key)} here)"
        for group, keys in changed.items()
        for key in keys
        if old[group].get(key) != new[group].get(key)
    ]
    require(
        not conflicts,
        f"`init_from` carries on the model in {config.init_from}, and these settings would make "
        f"it another: {', '.join(conflicts)}. Leave them out.",
    )


def _changed_options(model: dict[str, Any], source: dict[str, Any]) -> list[str]:
    """Tried out, as only that tells a user's dropout rate from her activation function."""
    name, arguments = source["constructor"]["name"], source["constructor"]["arguments"]
    if model["name"] != name:
        return ["name"]
    before = source["run"]["config"]["model"]
    changes = {k: v for k, v in model.items() if k != "backend" and v != before.get(k)}
    if not changes:
        return []
    features = torch.randn(1, 32, arguments["input_dim"])

    def outputs(**change: Any) -> Tensor:
        network = NetConstructor(name, {**arguments, **change}).get()
        network.load_state_dict(source["net"])
        with torch.no_grad():
            return run_network(network.eval(), features, torch.tensor([32]))[0]

    def is_harmless(key: str) -> bool:
        try:
            return torch.allclose(outputs(**{key: changes[key]}), expected, atol=1e-4)
        except RuntimeError:  # The weights do not fit.
            return False

    expected = outputs()
    return [key for key in changes if not is_harmless(key)]


def ancestors_of(source: dict[str, Any]) -> list[dict[str, Any]]:
    """All the corpora that these weights have learned from, for the notes on later scores."""
    if "run" not in source:
        return [UNKNOWN_ANCESTOR]
    corpus = source["run"]["corpus"]
    own = {key: corpus[key] for key in ("kind", "train_speakers")}
    return [*source["run"]["ancestors"], {**own, "fingerprint": corpus["fingerprints"]["train"]}]
