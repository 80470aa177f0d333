"""get_networks: a network by name, or from a checkpoint."""

from pathlib import Path
from typing import Any

from torch import nn

from speech.devices import choose_device
from speech.errors import CheckpointError
from speech.model.checkpoint import load_checkpoint, load_weights
from speech.networks import NetConstructor
from speech.networks.data_parallel import DataParallel
from speech.networks.registry import find_factory


def get_networks(
    name: str,
    checkpoint_path: str | Path | None = "",
    is_cuda: bool | None = None,
    is_multi_gpu: bool = False,
    **options: Any,
) -> nn.Module:
    """Build the network `name`. `options` go to its factory, over those a checkpoint records.

    `is_cuda=None` takes the GPU when there is one. `is_multi_gpu` wraps it in DataParallel.
    """
    find_factory(name)
    device = choose_device("auto" if is_cuda is None else "cuda" if is_cuda else "cpu")
    if checkpoint_path:
        network = rebuild_network(load_checkpoint(checkpoint_path), checkpoint_path, name, options)
    else:
        network = NetConstructor(name, options).get()
    network.to(device)
    if not is_multi_gpu:
        return network
    parallel = DataParallel(network)
    parallel.constructor = network.constructor
    if device.type == "cpu":  # DataParallel helps itself to a GPU.
        parallel.device_ids = []
        network.cpu()
    return parallel


def rebuild_network(
    checkpoint: dict[str, Any], source: str | Path, name: str, options: dict[str, Any]
) -> nn.Module:
    record = checkpoint.get("constructor", {"name": name, "arguments": {}})
    if record["name"] != name:
        raise CheckpointError(
            f"{source}: holds the network '{record['name']}', not '{name}'. Ask for that name."
        )
    if options.get("conv_bins", 0) is None:  # It follows the features, as the record did.
        options = {key: value for key, value in options.items() if key != "conv_bins"}
    network = NetConstructor(name, {**record["arguments"], **options}).get()
    load_weights(network, checkpoint["net"], source)
    return network
