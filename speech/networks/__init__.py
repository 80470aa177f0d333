"""Networks map (batch, frames, inputs) and lengths to (batch, frames, outputs)."""

from speech.networks.cbhg import CBHGNet
from speech.networks.mgru import MinimalGRUNet
from speech.networks.registry import NetConstructor, model_constructor

__all__ = ["CBHGNet", "MinimalGRUNet", "NetConstructor", "model_constructor"]
