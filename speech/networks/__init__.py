"""Networks map (batch, frames, inputs) and lengths to (batch, frames, outputs)."""

from speech.networks.cbhg import CBHGNet
from speech.networks.constructor import NetConstructor, model_constructor
from speech.networks.mgru import MinimalGRUNet

__all__ = ["CBHGNet", "MinimalGRUNet", "NetConstructor", "model_constructor"]
