"""Fine-tuning: a new run that starts from an earlier model."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from speech.errors import require
from speech.features.settings import FeatureSettings
from speech.heads.head import Head
from speech.model.checkpoint import load_weights
from speech.model.finetuning import FineTunedNetwork, without_encoder
from speech.model.migrations import UNKNOWN_ANCESTOR
from speech.model.model import Model
from speech.networks import NetConstructor
from speech.networks.interface import run_network
from speech.plain_data import from_plain_data
from speech.text.arpabet import unstressed
from speech.text.inventory import IPA, Inventory
from speech.text.phone_sets import canonical
from speech.training.parts import new_head
from speech.training.settings import TrainConfig

logger = logging.getLogger(__name__)


def refuse_conflicts(config: TrainConfig, source: dict[str, Any]) -> None:
    """Any setting may change but those that would make the old weights mean something else."""
    old_features = from_plain_data(FeatureSettings, source["features"]["settings"])
    old = {"model": source["run"]["config"]["model"], "features": asdict(old_features)}
    new = {"model": config.model, "features": asdict(config.features)}
    changed = {"model": _changed_options(config.model, source)}
    changed["features"] = [
        key for key in old["features"] if key in (*old_features.in_use, "finetune")
    ]
    old["loss"], new["loss"] = source["run"]["config"]["loss"], config.loss
    head = new_head(config.loss, from_plain_data(Inventory, source["inventory"]))
    same_width = head.width == source["constructor"]["arguments"]["output_dim"]
    changed["loss"] = ["states", *([] if same_width else ["kind"])]
    conflicts = [
        f"{group}.{key} ({old[group].get(key)} there, {new[group].get(key)} here)"
        for group, keys in changed.items()
        for key in keys
        if old[group].get(key) != new[group].get(key)
    ]
    require(
        not conflicts,
        f"init_from carries on the model in {config.init_from}, and these settings would make "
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


def carry_over(old: Model, network: nn.Module, head: Head, source: str | Path) -> None:
    """Give a new network and head the old weights. Outputs for phones that are new stay new."""
    if isinstance(network, FineTunedNetwork) and isinstance(old.network, FineTunedNetwork):
        load_weights(network.encoder, old.network.encoder.state_dict(), source)
    network, weights = without_encoder(network), without_encoder(old.network).state_dict()
    if head.inventory.phones == old.inventory.phones:
        if old.head.record["name"] == head.record["name"]:
            load_weights(head, old.head.state_dict(), source)
        return load_weights(network, weights, source)
    rows, old_rows = _shared_outputs(head, old.head)
    # A network with one more output shows which of the weights belong to outputs.
    record = cast(NetConstructor, network.constructor)
    wider = NetConstructor(record.name, {**record.arguments, "output_dim": head.width + 1})
    wider_weights = wider.get().state_dict()
    for key, fresh in network.state_dict().items():
        if key in weights and wider_weights[key].shape != fresh.shape:
            earlier, weights[key] = weights[key].cpu(), fresh.clone()
            if (len(fresh), fresh.shape[1:]) == (head.width, earlier.shape[1:]):
                weights[key][rows] = earlier[old_rows]
    load_weights(network, weights, source)
    kept = len({head.output_names()[row][0] for row in rows} & set(head.inventory.phones))
    logger.info(
        "%d of the %d phones keep their outputs, and the rest start anew", kept, len(head.inventory)
    )


def _shared_outputs(new: Head, old: Head) -> tuple[list[int], list[int]]:
    """Phones are the same if they are written alike, or else alike in IPA.

    A new one that is written for or before another, as a flap or a closure is, starts as that one.
    """
    habits = new.inventory.transcription
    ranked = [(at, own, p) for p, ways in habits.variants.items() for at, own in enumerate(ways)]
    parents = {own: unstressed(parent) for _, own, parent in sorted(ranked, reverse=True)}
    parents |= {closure: parent for parent, closure in habits.closures.items()}

    def in_ipa(phone: str, head: Head) -> str:
        return phone and canonical(head.inventory.fold(phone, IPA) or phone)

    by_name = {name: row for row, name in enumerate(old.output_names())}
    silence = old.inventory.phones[old.inventory.silence]
    # Of several phones with one symbol the last wins, so the usual silence goes last.
    ordered = sorted(by_name.items(), key=lambda item: item[0][0] == silence)
    by_sound = {(in_ipa(phone, old), rest): row for (phone, rest), row in ordered}
    rows, old_rows = [], []
    for row, (phone, rest) in enumerate(new.output_names()):
        for own in (phone, parents.get(phone, phone)):
            old_row = by_name.get((own, rest), by_sound.get((in_ipa(own, new), rest)))
            if old_row is not None:
                rows.append(row)
                old_rows.append(old_row)
                break
    return rows, old_rows


def ancestors_of(source: dict[str, Any]) -> list[dict[str, Any]]:
    """All the corpora that these weights have learned from, for the notes on later scores."""
    if "run" not in source:
        return [UNKNOWN_ANCESTOR]
    corpus = source["run"]["corpus"]
    own = {key: corpus[key] for key in ("kind", "train_speakers")}
    return [*source["run"]["ancestors"], {**own, "fingerprint": corpus["fingerprints"]["train"]}]
