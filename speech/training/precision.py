"""Which precision a run's forward pass has."""

import logging

import torch

from speech.hardware.devices import is_card
from speech.hardware.processor import has_bfloat16

AUTOCAST = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}

logger = logging.getLogger(__name__)


def fastest_precision(device: torch.device) -> str:
    if is_card(device):
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def resumed_precision(began_with: str | None, device: torch.device) -> str:
    """None is a run from before precisions were recorded, when a CPU always took float32."""
    if began_with is None:
        return fastest_precision(device) if is_card(device) else "float32"
    if device.type == "cpu" and began_with not in ("float32", fastest_precision(device)):
        logger.warning(
            "This run keeps the %s that it began with, which is slow on this processor. To "
            "change that, resume with `precision=float32`.",
            began_with,
        )
    return began_with
