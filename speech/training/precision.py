import logging

import torch

from speech.devices import is_cuda


def has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. Elsewhere it is slower than float32."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def fastest_precision(device: torch.device) -> str:
    if is_cuda(device):
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float16"
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def resumed_precision(began_with: str | None, device: torch.device) -> str:
    """None is a run from before precisions were recorded, when a CPU always took float32."""
    if began_with is None:
        return fastest_precision(device) if is_cuda(device) else "float32"
    if device.type == "cpu" and began_with not in ("float32", fastest_precision(device)):
        logger.warning(
            "This run keeps the %s that it began with, which is slow on this processor. To "
            "change that, resume with trainer.precision=float32.",
            began_with,
        )
    return began_with


logger = logging.getLogger(__name__)
AUTOCAST_DTYPES = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
