"""Phone recognisers for TIMIT. The names exported here are the supported interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speech.checkpoint import get_loadable_checkpoint
    from speech.context import ForwardContext, get_forward_context
    from speech.errors import SpeechError
    from speech.factory import get_networks
    from speech.inference.recognizer import Recognizer
    from speech.networks.cbhg import CBHGNet
    from speech.networks.constructor import NetConstructor, model_constructor
    from speech.networks.mgru import MinimalGRUNet
    from speech.training.callbacks.base import Callback, ProxyCallback
    from speech.training.callbacks.registry import register_callback
    from speech.training.callbacks.triggers import (
        EnableCallbackIf,
        PeriodicCallback,
        PeriodicTrigger,
    )
    from speech.training.timit import TIMITTrainer, get_trainer

__all__ = [
    "CBHGNet",
    "Callback",
    "EnableCallbackIf",
    "ForwardContext",
    "MinimalGRUNet",
    "NetConstructor",
    "PeriodicCallback",
    "PeriodicTrigger",
    "ProxyCallback",
    "Recognizer",
    "SpeechError",
    "TIMITTrainer",
    "get_forward_context",
    "get_loadable_checkpoint",
    "get_networks",
    "get_trainer",
    "model_constructor",
    "register_callback",
]

# Imported on first use, so that `speech --help` does not wait for torch.
_EXPORTS = {
    "checkpoint": ["get_loadable_checkpoint"],
    "context": ["ForwardContext", "get_forward_context"],
    "errors": ["SpeechError"],
    "factory": ["get_networks"],
    "inference.recognizer": ["Recognizer"],
    "networks.cbhg": ["CBHGNet"],
    "networks.constructor": ["NetConstructor", "model_constructor"],
    "networks.mgru": ["MinimalGRUNet"],
    "training.callbacks.base": ["Callback", "ProxyCallback"],
    "training.callbacks.registry": ["register_callback"],
    "training.callbacks.triggers": ["EnableCallbackIf", "PeriodicCallback", "PeriodicTrigger"],
    "training.timit": ["TIMITTrainer", "get_trainer"],
}


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"speech.{module}"), name)
    raise AttributeError(f"module 'speech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
