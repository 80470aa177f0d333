"""Mixed-precision training: choosing the precision of the forward pass, and scaling the loss."""

import copy
import logging
from typing import Any

import torch
from torch import nn

from speech.context import ForwardContext
from speech.data.micro_batches import subsample_labels
from speech.devices import is_cuda
from speech.heads.head import Batch, Head
from speech.model.finetuning import strip_encoder
from speech.networks.interface import get_stride, run_network

AUTOCAST_DTYPES = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
INITIAL_LOSS_SCALE = 2**12
MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)  # NVIDIA Ampere

logger = logging.getLogger(__name__)


class MixedPrecision:
    """The precision of a trainer's forward pass. The weights and the loss stay in float32.

    Attributes:
        name: "float32", "bfloat16" or "float16".
        loss_scaler: Keeps float16 gradients from underflowing. It is off in the other precisions.
    """

    def __init__(self, requested_precision: str, device: torch.device) -> None:
        self.device = device
        self._is_automatic = requested_precision == "auto"
        self._set_precision(
            choose_fastest_precision(device) if self._is_automatic else requested_precision
        )

    def _set_precision(self, name: str) -> None:
        self.name = name
        self.loss_scaler = torch.GradScaler(
            self.device.type, INITIAL_LOSS_SCALE, enabled=name == "float16"
        )

    def autocast(self) -> torch.autocast:
        """Return the context manager in which the network runs."""
        dtype = AUTOCAST_DTYPES[self.name]
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def fall_back_if_unsupported(self, network: nn.Module, head: Head, batch: Batch) -> None:
        """Change to float32 if `auto` chose bfloat16 on a CPU and a user's network fails in it.

        Code that was written for a CPU has often never run under autocast. The test runs on
        copies, so it changes no weights, batch-norm statistics or random state.
        """
        if not self._is_automatic or self.device.type != "cpu" or self.name == "float32":
            return
        is_built_in = type(strip_encoder(network)).__module__.startswith("speech.")
        if is_built_in:
            return
        try:
            with torch.random.fork_rng(devices=[]), ForwardContext():
                self._run_forward_and_backward(copy.deepcopy(network), copy.deepcopy(head), batch)
        except Exception as error:  # If the precision is not the cause, the real step raises again.
            logger.info("Training in float32, as the network failed in bfloat16: %s", error)
            self._set_precision("float32")

    def _run_forward_and_backward(self, network: nn.Module, head: Head, batch: Batch) -> None:
        batch = subsample_labels(batch, get_stride(network))
        with self.autocast():
            logits, lengths = run_network(network.train(), batch["features"], batch["lengths"])
        loss_sum, _ = head.train().loss(logits, {**batch, "lengths": lengths})
        loss_sum.backward()

    def restore(self, saved_precision: str | None, scaler_state: dict[str, Any]) -> None:
        """Continue in the precision of a saved run, unless the user has asked for another."""
        if self._is_automatic:
            self._set_precision(_choose_resumed_precision(saved_precision, self.device))
        if scaler_state:
            self.loss_scaler.load_state_dict(scaler_state)


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU multiplies bfloat16 natively. If not, float32 is faster."""
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def choose_fastest_precision(device: torch.device) -> str:
    """Return the precision that `trainer.precision=auto` takes on this device."""
    if is_cuda(device):
        if torch.cuda.get_device_capability(device) >= MIN_BFLOAT16_COMPUTE_CAPABILITY:
            return "bfloat16"
        return "float16"
    if device.type == "cpu" and cpu_has_bfloat16():
        return "bfloat16"
    return "float32"


def _choose_resumed_precision(saved_precision: str | None, device: torch.device) -> str:
    """Return the precision that a run began with, so that resuming does not change its results."""
    if saved_precision is None:
        # Checkpoints of format version 1 do not record it. On a CPU, those runs used float32.
        return choose_fastest_precision(device) if is_cuda(device) else "float32"
    if device.type == "cpu" and saved_precision not in (
        "float32",
        choose_fastest_precision(device),
    ):
        logger.warning(
            "This run keeps the %s that it began with, which is slow on this processor. To "
            "change that, resume with trainer.precision=float32.",
            saved_precision,
        )
    return saved_precision
