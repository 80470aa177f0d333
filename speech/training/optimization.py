"""All that a training step uses to update the weights.

`build_optimizer` makes the optimiser, and `compute_learning_rate` is its schedule.
`TIMITTrainer.run_step` uses the three classes here in this order:

- `MixedPrecision` chooses the precision of the forward pass, and scales a float16 loss.
- `GradientAccumulator` backpropagates the loss of each micro-batch, and averages the gradients.
- `NonFiniteGuard` undoes a step whose loss or gradient is not finite.

A micro-batch is the part of a batch that goes through the network at once. Its forward pass leaves
its loss, its monitors (scalars to log) and its other outputs in a `ForwardContext`.
"""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn, optim

from speech.context import ForwardContext
from speech.data.batches import subsample_labels
from speech.devices import cpu_has_bfloat16, is_cuda
from speech.errors import TrainingError
from speech.heads.head import Batch, Head
from speech.model.finetuning import FineTunedNetwork, strip_encoder
from speech.networks.interface import get_stride, run_network
from speech.training.distributed import GradientSync, ProcessGroup
from speech.training.settings import OptimizerSettings

ADAM_BETA2 = 0.99
# The key under which a parameter group keeps its learning rate as a multiple of the scheduled one.
# Checkpoints store it.
LR_FACTOR_KEY = "share"
AUTOCAST_DTYPES = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
INITIAL_LOSS_SCALE = 2**12
MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)  # NVIDIA Ampere
# A key in `ForwardContext.outputs`: the number of terms (usually frames) that the loss averages.
LOSS_COUNT = "loss_count"
logger = logging.getLogger(__name__)


def build_optimizer(
    settings: OptimizerSettings, network: nn.Module, head: nn.Module
) -> optim.Optimizer:
    """Return an optimiser for the parameters of a network and its head."""
    parameter_groups = _group_parameters(settings, network, head)
    if settings.name in ("adamw", "adam"):
        adam_class = optim.AdamW if settings.name == "adamw" else optim.Adam
        betas = (settings.momentum, ADAM_BETA2)
        return adam_class(parameter_groups, settings.lr, betas=betas, fused=True)
    optimizer_class = optim.RMSprop if settings.name == "rmsprop" else optim.SGD
    return optimizer_class(parameter_groups, settings.lr, momentum=settings.momentum)


def _group_parameters(
    settings: OptimizerSettings, network: nn.Module, head: nn.Module
) -> list[dict[str, Any]]:
    """Return the parameter groups. A pretrained encoder has a learning rate of its own."""
    all_parameters = nn.ModuleList([network, head]).parameters()
    trainable = [parameter for parameter in all_parameters if parameter.requires_grad]
    if not isinstance(network, FineTunedNetwork):
        return _group_by_weight_decay(trainable, settings.weight_decay, lr_factor=1.0)

    encoder_parameters = list(network.encoder.parameters())
    in_encoder = set(encoder_parameters)
    other_parameters = [parameter for parameter in trainable if parameter not in in_encoder]
    encoder_lr_factor = network.settings.encoder_lr / settings.lr
    return [
        *_group_by_weight_decay(other_parameters, settings.weight_decay, lr_factor=1.0),
        *_group_by_weight_decay(encoder_parameters, settings.weight_decay, encoder_lr_factor),
    ]


def _group_by_weight_decay(
    parameters: Sequence[nn.Parameter], weight_decay: float, lr_factor: float
) -> list[dict[str, Any]]:
    """Return a group with weight decay, and one without it for 1-D parameters such as biases."""
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    return [
        {"params": matrices, "weight_decay": weight_decay, LR_FACTOR_KEY: lr_factor},
        {"params": vectors, "weight_decay": 0.0, LR_FACTOR_KEY: lr_factor},
    ]


def compute_learning_rate(
    settings: OptimizerSettings, step: int, steps_per_epoch: int, planned_steps: int
) -> float:
    """Return the scheduled learning rate of a step, which counts from 1.

    The schedule is `planned_steps` long, and a linear warm-up takes at most half of it. Then the
    rate decays along a cosine or stays constant. For `schedule=plateau`, the callback
    HalveOnPlateau scales that constant rate.
    """
    warmup_steps = min(settings.warmup_epochs * steps_per_epoch, planned_steps / 2)
    if step < warmup_steps:
        return settings.lr * step / warmup_steps
    if settings.schedule != "cosine":
        return settings.lr
    angle = math.pi * (step - warmup_steps) / (planned_steps - warmup_steps)
    cosine_decay = (1 + math.cos(angle)) / 2  # It falls from 1 to 0.
    return settings.lr * (settings.final_lr_ratio + (1 - settings.final_lr_ratio) * cosine_decay)


def set_learning_rate(optimizer: optim.Optimizer, lr: float) -> None:
    """Set the learning rate of each parameter group to `lr` times that group's factor."""
    for parameter_group in optimizer.param_groups:
        parameter_group["lr"] = lr * parameter_group.get(LR_FACTOR_KEY, 1.0)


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
    is_fast = saved_precision in ("float32", choose_fastest_precision(device))
    if device.type == "cpu" and not is_fast:
        logger.warning(
            "This run keeps the %s that it began with, which is slow on this processor. To "
            "change that, resume with trainer.precision=float32.",
            saved_precision,
        )
    return saved_precision


class GradientAccumulator:
    """Sums the gradients of one step's micro-batches into the gradient of their mean loss.

    A micro-batch's loss is a mean over its own terms, so it is weighted by their count. The total
    count is known only after the last forward pass. Until then each count is divided by the step's
    number of frames, which keeps the gradients in the range of float16. `finish` then divides by
    the sum of the weights.

    `step_context` is the forward context in which callbacks ran their `before_step`.
    """

    def __init__(
        self,
        batch: Batch,
        step_context: ForwardContext,
        mixed_precision: MixedPrecision,
        gradient_sync: GradientSync,
    ) -> None:
        self._step_context = step_context
        self._loss_scaler = mixed_precision.loss_scaler
        self._gradient_sync = gradient_sync
        self._group = gradient_sync.group
        self._device = mixed_precision.device
        # A batch may have fewer utterances than there are processes. A process that is left without
        # one gets a filler: a copy of another process's utterance, whose loss has weight 0.
        self._is_filler = bool(batch.get("is_filler"))
        process_frames = 0 if self._is_filler else int(batch["lengths"].sum())
        self._step_frame_count = self._group.sum(self._make_scalar(process_frames))
        self._weight_sum = self._make_scalar(0)
        self._weighted_monitor_sums: dict[str, Tensor] = {}
        self._last_outputs: dict[str, Any] = {}

    def backward(self, micro_batch: Batch, context: ForwardContext, is_last: bool) -> None:
        """Run the backward pass of the loss that a micro-batch's forward context has collected.

        `is_last` says whether this is the last micro-batch of the step.
        """
        loss, monitors, outputs = context.finalize()
        # A `compute_loss` that reports no count is assumed to average over the input frames.
        loss_count = outputs.pop(LOSS_COUNT, int(micro_batch["lengths"].sum()))
        if self._is_filler:
            loss_count = 0
        weight = loss_count / self._step_frame_count

        # The processes' gradients are averaged, so this factor turns that average into a sum.
        weighted_loss = loss * (weight * self._group.size)
        weighted_loss = self._gradient_sync.prepare_backward(weighted_loss, is_last)
        # A loss that a callback added is part of every micro-batch's loss, so its graph must stay.
        is_graph_needed_again = self._step_context.loss is not None and not is_last
        self._loss_scaler.scale(weighted_loss).backward(retain_graph=is_graph_needed_again)

        self._weight_sum += weight
        for key, value in {"loss": loss.detach(), **monitors}.items():
            monitor_sum = self._weighted_monitor_sums.setdefault(key, self._make_scalar(0))
            monitor_sum += value.float().mean() * weight
        self._last_outputs = outputs
        if "logits" in outputs:  # Callbacks get them without their graph.
            self._last_outputs = {**outputs, "logits": outputs["logits"].detach()}

    def finish(
        self, parameters: Iterable[nn.Parameter]
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Turn the summed gradients into a mean, and return the step's monitors and outputs.

        The monitors are means over all micro-batches and processes, and `frames` is the number of
        input frames. The outputs are those of the last micro-batch.
        """
        keys = sorted(self._weighted_monitor_sums)
        process_sums = [self._weight_sum, *(self._weighted_monitor_sums[key] for key in keys)]
        sums = self._group.sum(torch.stack(process_sums))
        total_weight = sums[0]
        mean_monitors = dict(zip(keys, sums[1:] / total_weight, strict=True))

        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        torch._foreach_div_(gradients, total_weight)

        # These are not averaged over processes, as a callback may run in the main one alone.
        # Adding a zero that is on the device moves a callback's CPU value there.
        callback_monitors = {
            key: self._make_scalar(0) + value.float().mean()
            for key, value in self._step_context.monitors.items()
        }
        monitors = {**callback_monitors, **mean_monitors, "frames": self._step_frame_count}
        return monitors, self._step_context.outputs | self._last_outputs

    def _make_scalar(self, value: float) -> Tensor:
        """Return a float scalar on the device. `torch.tensor` would wait for queued GPU work."""
        return torch.full((), float(value), device=self._device)


class DivergedError(TrainingError):
    """Too many steps in a row had a loss or a gradient that was not finite."""


class NonFiniteGuard:
    """Restores the buffers after a non-finite loss or gradient, and ends a run that has diverged.

    The trainer skips such a step's weight update. But the forward pass has already changed
    buffers, such as batch norm's running statistics.
    """

    def __init__(self, modules: nn.Module, max_skipped_steps: int, group: ProcessGroup) -> None:
        self.consecutive_skips = 0
        self._modules = modules
        self._max_skipped_steps = max_skipped_steps
        self._group = group
        self._saved_buffers: list[Tensor] = []

    def save_buffers(self) -> None:
        """Copy the buffers, before a step's forward pass changes them."""
        self._saved_buffers = [buffer.clone() for buffer in self._modules.buffers()]

    def accept_step(self) -> None:
        """Reset the count of consecutive skipped steps, after a finite step."""
        self.consecutive_skips = 0

    def skip_step(self, step: int, batch: Batch, monitors: dict[str, float]) -> None:
        """Restore the buffers and log the step's utterances. Raise after too many such steps."""
        for buffer, saved_buffer in zip(self._modules.buffers(), self._saved_buffers, strict=True):
            buffer.copy_(saved_buffer)
        utterance_ids = sorted(set(self._group.gather(batch.get("ids", []))))
        logger.warning(
            "Step %d is skipped: loss %.4g, gradient norm %.4g. Its utterances: %s",
            step,
            monitors["loss"],
            monitors["grad_norm"],
            ", ".join(utterance_ids),
        )
        self.consecutive_skips += 1
        if self.consecutive_skips >= self._max_skipped_steps:
            raise DivergedError(
                f"{self.consecutive_skips} steps in a row had a non-finite loss or gradient. Lower "
                "optimizer.lr, or try model=sligru or trainer.precision=float32."
            )
