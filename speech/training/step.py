"""One optimisation step of a phone recogniser, on one device or several."""

import copy
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn.parallel import DistributedDataParallel

from speech.context import ForwardContext
from speech.data.micro_batches import LoaderBatches, move_batch, split_batch, subsample_labels
from speech.devices import disable_tf32, is_cuda
from speech.errors import ConfigError, TrainingError, require
from speech.heads.head import Batch, Head
from speech.model.finetuning import FineTunedNetwork, without_encoder
from speech.networks.data_parallel import DataParallel
from speech.networks.interface import get_stride, run_network
from speech.networks.kernels.backends import kernel_choices
from speech.networks.registry import find_factory
from speech.plain_data import from_plain_data
from speech.seeding import deterministic_algorithms, seed_everything
from speech.training.callbacks.base import Callback
from speech.training.distributed import ProcessGroup
from speech.training.optimizer import build_optimizer, learning_rate
from speech.training.parts import new_head
from speech.training.precision import AUTOCAST_DTYPES, fastest_precision, resumed_precision
from speech.training.settings import LoopSettings, OptimizerSettings, TrainConfig, TrainerSettings
from speech.training.trainer import Trainer

logger = logging.getLogger(__name__)


class DivergedError(TrainingError):
    """Too many steps in a row were not finite."""


class _Objective(nn.Module):
    """The network and its head as one module, so that DDP sees the parameters of both."""

    def __init__(self, network: nn.Module, head: Head, width: int | None) -> None:
        super().__init__()
        self.network, self.head, self.width = network, head, width
        self.dtype: torch.dtype | None = None

    def forward(self, feed: Batch) -> tuple[Tensor, Tensor | int, Tensor]:
        features = feed["features"]
        with torch.autocast(features.device.type, self.dtype, enabled=self.dtype is not None):
            outputs, lengths = run_network(self.network, features, feed["lengths"])
        require(
            self.width in (None, outputs.shape[2]),
            f"This loss needs {self.width} outputs, and the network has {outputs.shape[2]}. "
            "Build it with that output_dim.",
        )
        return *self.head.loss(outputs, {**feed, "lengths": lengths}), outputs


class TIMITTrainer(Trainer):
    """Trains `network` on the device it is on. docs/python.md describes the arguments.

    `changes` are fields of LoopSettings, such as `max_epochs=3`. `after_step` gets `loss`,
    `monitors`, `outputs`, `frames` and `skipped`.
    """

    def __init__(
        self,
        network: nn.Module,
        batches: Any,
        *,
        objective: Head | str | None = None,
        optimizer: optim.Optimizer | OptimizerSettings | None = None,
        settings: LoopSettings | None = None,
        callbacks: Sequence[Callback] = (),
        seed: int = TrainConfig.seed,
        group: ProcessGroup | None = None,
        **changes: Any,
    ) -> None:
        self.settings = settings = _loop_settings(settings or LoopSettings(), changes)
        self.network, self.seed = network, seed
        self.device = next(network.parameters()).device
        any_width = objective is None  # Plain cross-entropy takes any number of classes.
        if not isinstance(objective, Head):
            objective = new_head({"kind": objective} if objective else {})
        self.head = objective.to(self.device)
        self._objective = _Objective(network, self.head, None if any_width else self.head.width)
        self._tuned = network if isinstance(network, FineTunedNetwork) else None
        self.schedule = None  # A torch optimiser keeps the rates that its owner gives it.
        if not isinstance(optimizer, optim.Optimizer):
            self.schedule = optimizer or OptimizerSettings()
            optimizer = build_optimizer(self.schedule, self._objective.parameters(), self._tuned)
        self.optimizer, self.lr_scale, self._skipped_in_a_row = optimizer, 1.0, 0
        chosen = settings.precision
        self._set_precision(fastest_precision(self.device) if chosen == "auto" else chosen)
        batches = batches if hasattr(batches, "epoch") else LoaderBatches(batches, seed)
        require(len(batches) > 0, "There are no batches to train on.")
        super().__init__(batches, settings.max_epochs, settings.max_steps, callbacks, group)
        self._parallel: nn.Module = self._objective
        if self.group.size > 1:
            self._parallel = DistributedDataParallel(
                self._objective, find_unused_parameters=self._tuned is not None
            )
        elif settings.data_parallel and is_cuda(self.device):
            cards = sorted(range(torch.cuda.device_count()), key=lambda i: i != self.device.index)
            self._objective.network = DataParallel(network, cards)

    def _set_precision(self, precision: str) -> None:
        self.precision, self._objective.dtype = precision, AUTOCAST_DTYPES[precision]
        self._scaler = torch.GradScaler(self.device.type, 2**12, enabled=precision == "float16")

    def _try_out_precision(self, feed: Batch) -> None:
        """A user's network may never have met autocast. It then stays in float32 on the CPU."""
        chosen_here = self.settings.precision == "auto" and self.device.type == "cpu"
        built_in = type(without_encoder(self.network)).__module__.startswith("speech.")
        if self.precision == "float32" or built_in or not chosen_here:
            return
        try:
            with torch.random.fork_rng([]), ForwardContext():
                trial = copy.deepcopy(self._objective).train()
                trial(subsample_labels(feed, get_stride(self.network)))[0].backward()
        except Exception as error:  # Any other fault is raised again by the real step.
            logger.info("Training in float32, as the network failed in bfloat16: %s", error)
            self._set_precision("float32")

    @disable_tf32()
    def train(self) -> None:
        with deterministic_algorithms(self.settings.deterministic):
            super().train()

    def _begin_step(self) -> None:
        super()._begin_step()
        seed_everything(self.device, self.seed, self.global_step, self.group.rank)

    def run_step(self, feed_dict: Batch) -> dict[str, Any]:
        if self.global_step == 1:
            self._try_out_precision(feed_dict)
        if self.schedule is not None:
            position = self.global_step, len(self.batches), self.planned_steps
            scheduled = self.lr_scale * learning_rate(self.schedule, *position)
            for parameters in self.optimizer.param_groups:
                parameters["lr"] = scheduled * parameters.get("share", 1.0)
        if self._tuned is not None:
            frozen_steps = self._tuned.settings.frozen_epochs * len(self.batches)
            self._tuned.frozen = self.global_step <= frozen_steps
        rate = float(self.optimizer.param_groups[0]["lr"])
        buffers = [buffer.clone() for buffer in self._objective.buffers()]
        tensors, outputs = self.compute_gradients(feed_dict)
        self._scaler.unscale_(self.optimizer)
        limit = self.settings.clip_norm or math.inf
        tensors["grad_norm"] = nn.utils.clip_grad_norm_(self._objective.parameters(), limit)
        # The step's one wait for the device. These values are equal on every rank.
        monitors = dict(zip(tensors, torch.stack([*tensors.values()]).tolist(), strict=True))
        skipped = not math.isfinite(monitors["loss"] + monitors["grad_norm"])
        if skipped:
            for buffer, before in zip(self._objective.buffers(), buffers, strict=True):
                buffer.copy_(before)
            self._note_skip(feed_dict, monitors)
        else:
            self._skipped_in_a_row = 0
            self.optimizer.step()
        self._scaler.update()
        monitors.update(frames=round(monitors["frames"]), lr=rate, skipped=skipped)
        summary = {key: monitors[key] for key in ("loss", "frames", "skipped")}
        return {**summary, "monitors": monitors, "outputs": outputs}

    def compute_gradients(self, feed: Batch) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Set the gradients to those of the mean loss over all parts and ranks."""
        self._objective.train().zero_grad()
        needed = ["labels"] * self.head.uses_times
        needed += ["phones", "phone_lengths"] * self.head.uses_sequence
        require(feed.keys() >= set(needed), f"This loss needs batches with {', '.join(needed)}.")
        stride, real = get_stride(self.network), not feed.get("is_filler")
        parts = split_batch(subsample_labels(feed, stride), self.settings.accumulate, stride)
        own_frames = float(real * int(feed["lengths"].sum()))
        frames = self.group.sum(torch.full((), own_frames, device=self.device))
        # What the head counts is known only afterwards. Until then the frames stand in for it.
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for part in parts:
            defer = isinstance(self._parallel, DistributedDataParallel) and part is not parts[-1]
            with self._parallel.no_sync() if defer else nullcontext():  # type: ignore[operator]
                loss, count, monitors, outputs = self._forward(move_batch(part, self.device))
                share = real * count / frames
                # DDP averages over the ranks, so the share is scaled back up by their number.
                self._scaler.scale(loss * (share * self.group.size)).backward()
            totals["share"] += share
            for key, value in {"loss": loss.detach(), **monitors}.items():
                totals[key] += value.float().mean() * share
        keys = sorted(totals)
        summed = self.group.sum(torch.stack([totals[key] for key in keys]))
        whole = summed[keys.index("share")]
        gradients = [p.grad for p in self._objective.parameters() if p.grad is not None]
        torch._foreach_div_(gradients, whole)
        means = {
            key: value for key, value in zip(keys, summed / whole, strict=True) if key != "share"
        }
        return {**means, "frames": frames}, outputs

    def _forward(
        self, feed: Batch
    ) -> tuple[Tensor, Tensor | int, dict[str, Tensor], dict[str, Any]]:
        with ForwardContext(training=True) as context:
            total, count, logits = self._parallel(feed)
            context.add_loss(total / count).add_output(logits.detach(), "logits")
            loss, monitors, outputs = context.finalize()
        return loss, count, monitors, outputs

    def _note_skip(self, feed: Batch, monitors: dict[str, float]) -> None:
        utterances = ", ".join(sorted(set(self.group.gather(feed.get("ids", [])))))
        logger.warning(
            "Step %d is skipped: loss %.4g, gradient norm %.4g. Its utterances: %s",
            *(self.global_step, monitors["loss"], monitors["grad_norm"], utterances),
        )
        self._skipped_in_a_row += 1
        if self._skipped_in_a_row >= self.settings.max_skipped_steps:
            raise DivergedError(
                f"{self._skipped_in_a_row} steps in a row had a non-finite loss or gradient. Lower "
                "optimizer.lr, or try model=sligru or trainer.precision=float32."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            **super().state_dict(),
            "weights": self.network.state_dict(),
            "head": self.head.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "precision": self.precision,
            "kernel_races": dict(kernel_choices),
            "lr_scale": self.lr_scale,
            "skipped_in_a_row": self._skipped_in_a_row,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["weights"])
        self.head.load_state_dict(state["head"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.settings.precision == "auto":
            self._set_precision(resumed_precision(state["precision"], self.device))
        kernel_choices.update(state["kernel_races"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.lr_scale, self._skipped_in_a_row = state["lr_scale"], state["skipped_in_a_row"]
        super().load_state_dict(state)


def _loop_settings(settings: LoopSettings, changes: dict[str, Any]) -> LoopSettings:
    values = {**vars(settings), **changes}
    if foreign := values.keys() & vars(TrainerSettings()).keys() - vars(LoopSettings()).keys():
        raise ConfigError(
            f"TIMITTrainer does not act on {', '.join(sorted(foreign))}. Use speech.train, or "
            "leave that to your DataLoader and callbacks."
        )
    return from_plain_data(LoopSettings, values)


def get_trainer(name: str) -> type[TIMITTrainer]:
    """The trainer class for a registered network."""
    find_factory(name)
    return TIMITTrainer
