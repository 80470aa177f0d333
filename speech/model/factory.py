"""`get_networks`: build a network by its name, with new weights or with those of a checkpoint."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from speech.devices import choose_device
from speech.errors import CheckpointError
from speech.model.checkpoint import load_checkpoint, load_weights
from speech.networks import NetConstructor
from speech.networks.data_parallel import DataParallel
from speech.networks.interface import find_factory


def get_networks(
    name: str,
    checkpoint_path: str | Path | None = "",
    is_cuda: bool | None = None,
    is_multi_gpu: bool = False,
    **options: Any,
) -> nn.Module:
    """Build and return one network: the one that is registered as `name`, such as "cbhg".

    Args:
        name: The name of a built-in network, or of a factory (a function that builds a network)
            that is decorated with `@model_constructor`.
        checkpoint_path: A checkpoint, a run folder or a state dict to take the weights from. It
            may have been saved from DataParallel: `load_checkpoint` removes the `module.` prefix.
        is_cuda: Whether to put the network on the GPU. None uses the GPU if there is one.
        is_multi_gpu: Whether to wrap the network in DataParallel, after its weights are loaded.
        options: Arguments for the network's factory. They override those that a checkpoint records.
    """
    find_factory(name)  # Raises for an unknown name, before any other argument is checked.
    if is_cuda is None:
        device = choose_device("auto")
    else:
        device = choose_device("cuda" if is_cuda else "cpu")

    if checkpoint_path:
        network = restore_network(load_checkpoint(checkpoint_path), checkpoint_path, name, options)
    else:
        network = NetConstructor(name, options).get()
    network.to(device)
    if is_multi_gpu:
        return _wrap_in_data_parallel(network, device)
    return network


def restore_network(
    checkpoint: dict[str, Any], source: str | Path, name: str, options: dict[str, Any]
) -> nn.Module:
    """Build the network `name` on the CPU, and load the weights of `checkpoint` into it.

    `options` override the factory arguments that the checkpoint records. A plain state dict records
    none. `source` is the checkpoint's path, for error messages.
    """
    # The factory's name, and the arguments with which it built the saved network.
    constructor = checkpoint.get("constructor", {"name": name, "arguments": {}})
    if constructor["name"] != name:
        raise CheckpointError(
            f"{source}: holds the network '{constructor['name']}', not '{name}'. Ask for that name."
        )
    overrides = dict(options)
    # In a config, conv_bins=None means "as many as the features have". The checkpoint has recorded
    # that number, so None must not replace it.
    if "conv_bins" in overrides and overrides["conv_bins"] is None:
        del overrides["conv_bins"]
    network = NetConstructor(name, {**constructor["arguments"], **overrides}).get()
    load_weights(network, checkpoint["net"], source)
    return network


def _wrap_in_data_parallel(network: nn.Module, device: torch.device) -> nn.Module:
    """Return `network` inside DataParallel, which uses no GPU if `device` is the CPU."""
    wrapper = DataParallel(network)
    wrapper.constructor = network.constructor
    if device.type == "cpu":  # DataParallel takes any GPU that exists, and may move the network.
        wrapper.device_ids = []
        network.cpu()
    return wrapper
