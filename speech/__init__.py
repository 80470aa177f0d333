"""Phone recognisers for TIMIT and for other speech.

The names that are exported here are the supported interface, and the submodules are internal. To
read the code, start with training/train.py for training, or with inference/recognizer.py for using
a model.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speech.config.loading import load_config
    from speech.context import ForwardContext, get_forward_context
    from speech.decoding.decoder import Decoder
    from speech.errors import SpeechError
    from speech.evaluation.evaluate import evaluate
    from speech.exporting.export import export
    from speech.heads.head import Head, register_head
    from speech.inference.recognizer import Recognizer
    from speech.model.checkpoint import get_loadable_checkpoint
    from speech.model.differentiable import load_model
    from speech.model.factory import get_networks
    from speech.networks.cbhg import CBHGNet
    from speech.networks.interface import NetConstructor, model_constructor
    from speech.networks.mgru import MinimalGRUNet
    from speech.text.inventory import Inventory
    from speech.training.adaptation.adapt import adapt
    from speech.training.callbacks.base import (
        Callback,
        EnableCallbackIf,
        PeriodicCallback,
        PeriodicTrigger,
        ProxyCallback,
        register_callback,
    )
    from speech.training.train import train
    from speech.training.trainer import TIMITTrainer, get_trainer, register_trainer

# The exported names, by their module. Each is imported on first use, so that `speech --help` does
# not wait for torch. The imports above show the same names to editors and type checkers.
_EXPORTS = {
    "config.loading": ["load_config"],
    "context": ["ForwardContext", "get_forward_context"],
    "decoding.decoder": ["Decoder"],
    "errors": ["SpeechError"],
    "evaluation.evaluate": ["evaluate"],
    "exporting.export": ["export"],
    "inference.recognizer": ["Recognizer"],
    "heads.head": ["Head", "register_head"],
    "model.checkpoint": ["get_loadable_checkpoint"],
    "model.differentiable": ["load_model"],
    "model.factory": ["get_networks"],
    "networks.cbhg": ["CBHGNet"],
    "networks.interface": ["NetConstructor", "model_constructor"],
    "networks.mgru": ["MinimalGRUNet"],
    "text.inventory": ["Inventory"],
    "training.adaptation.adapt": ["adapt"],
    "training.callbacks.base": [
        "Callback",
        "ProxyCallback",
        "register_callback",
        "EnableCallbackIf",
        "PeriodicCallback",
        "PeriodicTrigger",
    ],
    "training.train": ["train"],
    "training.trainer": ["TIMITTrainer", "get_trainer", "register_trainer"],
}
__all__ = sorted(name for names in _EXPORTS.values() for name in names)


def __getattr__(name: str) -> Any:
    """Import an exported name from its module."""
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"speech.{module}"), name)
    raise AttributeError(f"module 'speech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
