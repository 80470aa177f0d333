"""Creating a head and a network with random weights, from the `loss` and `model` settings.

The network maps features to outputs. The head computes the loss from those outputs, and its `width`
is the number of outputs that it needs for each frame.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from speech.errors import ConfigError
from speech.features.extractor import FeatureExtractor
from speech.heads.head import Head, build_head, find_head
from speech.model.finetuning import attach_encoder
from speech.networks import NetConstructor
from speech.seeding import seed_everything
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory
from speech.training.settings import LOSS_DEFAULTS, TrainConfig


def create_network_and_head(
    config: TrainConfig, extractor: FeatureExtractor, inventory: Inventory
) -> tuple[nn.Module, Head]:
    """Return a run's network and head on the CPU, initialised from the run's seed.

    The network's input size follows from the features, and its output size from the head. When
    a pretrained encoder is fine-tuned, the returned network contains that encoder.
    """
    seed_everything(torch.device("cpu"), config.seed)
    head = create_head(config.loss, inventory)
    frequency_bins, input_dim = extractor.network_input_sizes
    network = create_network(config.model, frequency_bins, input_dim, head.width)
    return attach_encoder(network, extractor, config.finetune), head


def create_head(loss_settings: Mapping[str, Any], inventory: Inventory | None = None) -> Head:
    """Return the head that the `loss` settings describe, by default over TIMIT's phones."""
    options: dict[str, Any] = {**LOSS_DEFAULTS, **loss_settings}
    name = options.pop("kind")
    timit_phone_count = options.pop("phones")
    # Every loss has the settings in LOSS_DEFAULTS, but a head gets only those that it takes.
    accepted_arguments = inspect.signature(find_head(name)).parameters
    for key in LOSS_DEFAULTS:
        if key not in accepted_arguments:
            options.pop(key, None)
    try:
        return build_head(name, inventory or timit_inventory(timit_phone_count), options)
    except ConfigError as error:
        raise ConfigError(f"loss={name}: {error}") from None


def create_network(
    model_settings: Mapping[str, Any], frequency_bins: int, input_dim: int, output_dim: int
) -> nn.Module:
    """Return the network that the `model` settings describe.

    `frequency_bins` is the number of values in one frame, before deltas and frame stacking. It is
    the default for `model.conv_bins`, the size of the frequency axis of 2-D convolutions.
    """
    arguments = {**model_settings, "input_dim": input_dim, "output_dim": output_dim}
    name = arguments.pop("name")
    if "conv_bins" in arguments and arguments["conv_bins"] is None:
        arguments["conv_bins"] = frequency_bins
    try:
        return NetConstructor(name, arguments).get()
    except ConfigError as error:
        raise ConfigError(f"model={name}: {error}") from None
