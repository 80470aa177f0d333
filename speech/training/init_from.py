"""Transfer learning with `init_from`: giving a new network the weights of a trained model.

That model is called the source here. Its phones may differ from those of the new run.
"""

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
from speech.model.finetuning import FineTunedNetwork, strip_encoder
from speech.model.migrations import UNKNOWN_ANCESTOR
from speech.model.model import Model
from speech.networks import NetConstructor
from speech.networks.interface import run_network
from speech.plain_data import from_plain_data
from speech.text.arpabet import remove_stress
from speech.text.inventory import IPA, Inventory
from speech.text.phone_map import map_phone
from speech.text.phone_sets import NOISE, SILENCE, normalise_phone
from speech.training.run_setup import create_head
from speech.training.settings import TrainConfig

# Two networks count as the same if, on PROBE_FRAMES frames of random features, their outputs are
# equal within the absolute tolerance PROBE_TOLERANCE.
PROBE_FRAMES = 32
PROBE_TOLERANCE = 1e-4

logger = logging.getLogger(__name__)


def is_full_checkpoint(checkpoint: dict[str, Any]) -> bool:
    """Return whether train.py wrote this checkpoint. Any other has only weights, under `net`."""
    return "format_version" in checkpoint


def list_ancestors(checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each corpus that a checkpoint's weights were trained on, oldest first.

    These corpora are a run's ancestors. Evaluation uses them to warn when a model is scored on
    speakers that it was trained on.
    """
    if not is_full_checkpoint(checkpoint):
        return [UNKNOWN_ANCESTOR]
    corpus = checkpoint["run"]["corpus"]
    parent = {
        "kind": corpus["kind"],
        "train_speakers": corpus["train_speakers"],
        "fingerprint": corpus["fingerprints"]["train"],
    }
    return [*checkpoint["run"]["ancestors"], parent]


def check_same_architecture(config: TrainConfig, checkpoint: dict[str, Any]) -> None:
    """Raise if a setting would make the source's weights compute something else."""
    source_config = checkpoint["run"]["config"]
    source_features = from_plain_data(FeatureSettings, checkpoint["features"]["settings"])
    model_keys = _find_changed_network_arguments(config.model, checkpoint)
    feature_keys = list(dict.fromkeys([*source_features.relevant_names, "finetune"]))
    loss_keys = ["states"]  # The number of states of each phone.
    head = create_head(config.loss, from_plain_data(Inventory, checkpoint["inventory"]))
    # The kind of loss may change if the new one needs the same number of network outputs.
    if head.width != checkpoint["constructor"]["arguments"]["output_dim"]:
        loss_keys.append("kind")

    conflicts = [
        *_describe_conflicts("model", model_keys, source_config["model"], config.model),
        *_describe_conflicts(
            "features", feature_keys, asdict(source_features), asdict(config.features)
        ),
        *_describe_conflicts("loss", loss_keys, source_config["loss"], config.loss),
    ]
    require(
        not conflicts,
        f"init_from carries on the model in {config.init_from}, and these settings would make "
        f"it another: {', '.join(conflicts)}. Leave them out.",
    )


def _describe_conflicts(
    section: str, keys: list[str], source_values: dict[str, Any], new_values: dict[str, Any]
) -> list[str]:
    """Return a phrase for each key whose value has changed, in a config section such as `model`."""
    return [
        f"{section}.{key} ({source_values.get(key)} there, {new_values.get(key)} here)"
        for key in keys
        if source_values.get(key) != new_values.get(key)
    ]


def _find_changed_network_arguments(
    model_settings: dict[str, Any], checkpoint: dict[str, Any]
) -> list[str]:
    """Return the `model.` settings whose new values change the network's outputs in eval mode.

    For example, a new dropout rate leaves them the same, and a new activation function does not.
    A user's network does not declare which is which, so each new value is tried on random features.
    """
    if model_settings["name"] != checkpoint["constructor"]["name"]:
        return ["name"]
    source_settings = checkpoint["run"]["config"]["model"]
    changes = {
        key: value
        for key, value in model_settings.items()
        # The backend only chooses between implementations of the same computation.
        if key != "backend" and value != source_settings.get(key)
    }
    if not changes:
        return []

    features = torch.randn(1, PROBE_FRAMES, checkpoint["constructor"]["arguments"]["input_dim"])
    source_outputs = _run_source_network(checkpoint, features, changes={})
    changed_keys = []
    for key, value in changes.items():
        try:
            outputs = _run_source_network(checkpoint, features, {key: value})
            is_same = torch.allclose(outputs, source_outputs, atol=PROBE_TOLERANCE)
        except RuntimeError:  # The weights no longer fit.
            is_same = False
        if not is_same:
            changed_keys.append(key)
    return changed_keys


@torch.no_grad()
def _run_source_network(
    checkpoint: dict[str, Any], features: Tensor, changes: dict[str, Any]
) -> Tensor:
    """Return the outputs of a checkpoint's network, built with some of its arguments changed."""
    constructor = checkpoint["constructor"]
    network = NetConstructor(constructor["name"], constructor["arguments"] | changes).get()
    network.load_state_dict(checkpoint["net"])
    outputs, _ = run_network(network.eval(), features, torch.tensor([features.shape[1]]))
    return outputs


def transfer_weights(
    source: Model, network: nn.Module, head: Head, source_path: str | Path
) -> None:
    """Copy a model's weights into a new network and head.

    If their phones differ, each output that the source also has keeps its weights. The other
    outputs, and any weights of the head itself, keep their random initialisation.
    """
    if isinstance(network, FineTunedNetwork) and isinstance(source.network, FineTunedNetwork):
        load_weights(network.encoder, source.network.encoder.state_dict(), source_path)
    network = strip_encoder(network)
    weights = strip_encoder(source.network).state_dict()

    if head.inventory.phones == source.inventory.phones:
        if head.record["name"] == source.head.record["name"]:
            load_weights(head, source.head.state_dict(), source_path)
        load_weights(network, weights, source_path)
        return

    source_row_by_row = _match_outputs(head, source.head)
    initial_weights = network.state_dict()
    for key in _find_output_layer_keys(network, head.width):
        if key in weights:  # `load_weights` reports one that is missing.
            weights[key] = _copy_rows(
                weights[key], initial_weights[key], source_row_by_row, head.width
            )
    load_weights(network, weights, source_path)

    output_names = head.output_names()
    matched_names = [output_names[row] for row in source_row_by_row]
    matched_phones = {phone for phone, _ in matched_names if phone in head.inventory.phones}
    logger.info(
        "%d of the %d phones keep their outputs, and the rest start anew",
        len(matched_phones),
        len(head.inventory),
    )


def _find_output_layer_keys(network: nn.Module, output_dim: int) -> list[str]:
    """Return the state dict keys of the tensors whose shape depends on the number of outputs.

    They are found by building the same network with one more output, which works for any network.
    """
    constructor = cast(NetConstructor, network.constructor)
    wider_arguments = {**constructor.arguments, "output_dim": output_dim + 1}
    wider_weights = NetConstructor(constructor.name, wider_arguments).get().state_dict()
    return [
        key
        for key, tensor in network.state_dict().items()
        if wider_weights[key].shape != tensor.shape
    ]


def _copy_rows(
    source_tensor: Tensor,
    initial_tensor: Tensor,
    source_row_by_row: dict[int, int],
    output_dim: int,
) -> Tensor:
    """Return `initial_tensor` with the source's row for each matched output.

    A tensor that does not have one row for each output is returned as it was initialised.
    """
    merged = initial_tensor.clone()
    if len(merged) == output_dim and merged.shape[1:] == source_tensor.shape[1:]:
        merged[list(source_row_by_row)] = source_tensor.cpu()[list(source_row_by_row.values())]
    return merged


def _match_outputs(head: Head, source_head: Head) -> dict[int, int]:
    """Return a map from the index of each output of `head` to that of the source's matching output.

    Two phones match if they have the same label, or else the same IPA symbol. A phone without a
    match uses the match of its base phone: TIMIT's flap `dx` and closure `tcl` start from the
    source's `t`. A phone of another language starts from the source's nearest phone. Outputs that
    still have no match are left out.
    """
    # An output's name is `(phone, tag)`. The tag is the phone's state number, or a word like "ctc".
    source_outputs = source_head.output_names()
    rows_by_label = {output: row for row, output in enumerate(source_outputs)}
    silence_label = source_head.inventory.phones[source_head.inventory.silence]
    # Several pauses share one IPA symbol. The main silence comes last, so it overwrites the others.
    outputs_with_silence_last = sorted(rows_by_label, key=lambda output: output[0] == silence_label)
    rows_by_ipa = {
        (_convert_to_ipa(phone, source_head.inventory), tag): rows_by_label[phone, tag]
        for phone, tag in outputs_with_silence_last
    }

    def find_source_row(phone: str, tag: object) -> int | None:
        if (phone, tag) in rows_by_label:
            return rows_by_label[phone, tag]
        return rows_by_ipa.get((_convert_to_ipa(phone, head.inventory), tag))

    base_phones = _find_base_phones(head.inventory)
    source_row_by_row = {}
    for row, (phone, tag) in enumerate(head.output_names()):
        source_row = find_source_row(phone, tag)
        is_speech_phone = head.inventory.language and phone not in ("", SILENCE, NOISE)
        if is_speech_phone and (nearest_phones := map_phone(phone, source_head.inventory)):
            source_row = find_source_row(nearest_phones[0], tag)
        if source_row is None and phone in base_phones:
            source_row = find_source_row(base_phones[phone], tag)
        if source_row is not None:
            source_row_by_row[row] = source_row
    return source_row_by_row


def _find_base_phones(inventory: Inventory) -> dict[str, str]:
    """Return the base phone of each allophone and stop closure: its phone in the dictionary."""
    transcription = inventory.transcription
    # Several phones may list one allophone. Its base is the phone in whose list it comes earliest.
    # The reverse sort puts that phone last, so that it overwrites the others.
    candidates = [
        (position, allophone, dictionary_phone)
        for dictionary_phone, allophones in transcription.variants.items()
        for position, allophone in enumerate(allophones)
    ]
    base_phones = {}
    for _, allophone, dictionary_phone in sorted(candidates, reverse=True):
        base_phones[allophone] = remove_stress(dictionary_phone)
    for stop, closure in transcription.closures.items():
        base_phones[closure] = stop
    return base_phones


def _convert_to_ipa(phone: str, inventory: Inventory) -> str:
    """Return a phone's IPA symbol. An output with no phone, such as CTC's blank, stays empty."""
    if not phone:
        return phone
    return normalise_phone(inventory.fold(phone, IPA) or phone)
