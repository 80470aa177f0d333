"""A new network or head, from its settings."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import nn

from speech.errors import ConfigError
from speech.heads.head import Head, build_head, find_head
from speech.networks import NetConstructor
from speech.text.inventory import Inventory
from speech.text.timit import timit_inventory
from speech.training.settings import LOSS_DEFAULTS


def new_head(loss: Mapping[str, Any], inventory: Inventory | None = None) -> Head:
    options: dict[str, Any] = {**LOSS_DEFAULTS, **loss}
    name, size = options.pop("kind"), options.pop("phones")
    taken = inspect.signature(find_head(name)).parameters
    options = {key: v for key, v in options.items() if key in taken or key not in LOSS_DEFAULTS}
    with _naming(f"loss={name}"):
        return build_head(name, inventory or timit_inventory(size), options)


def new_network(model: Mapping[str, Any], bins: int, input_dim: int, output_dim: int) -> nn.Module:
    options = {**model, "input_dim": input_dim, "output_dim": output_dim}
    name = options.pop("name")
    if options.get("conv_bins", 0) is None:
        options["conv_bins"] = bins
    with _naming(f"model={name}"):
        return NetConstructor(name, options).get()


@contextmanager
def _naming(choice: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{choice}: {error}") from None
