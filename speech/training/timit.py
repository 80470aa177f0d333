"""One optimisation step of a phone recogniser, on one device or several."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from speech.context import ForwardContext
from speech.data.batches import Feed, split_feed, to_device
from speech.errors import TrainingError, require_fraction, require_positive
from speech.networks.constructor import find_factory
from speech.networks.data_parallel import DataParallel
from speech.training.callbacks.base import Callback
from speech.training.distributed import Group
from speech.training.objective import Objective
from speech.training.optimizer import OptimizerSettings
from speech.training.seeding import deterministic_algorithms, reseed
from speech.training.trainer import BatchSource, Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainerSettings:
    """conf/train.yaml explains each setting."""

    max_epochs: int = 20
    max_steps: int | None = None
    batch_size: int = 4
    accumulate: int = 1
    clip_norm: float | None = 5.0
    ema_decay: float = 0.0
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    deterministic: bool = False
    data_parallel: bool = False
    max_skipped_steps: int = 10
    eval_every_epochs: int = 1
    eval_every_steps: int | None = None
    eval_batch_size: int = 16
    patience: int | None = None
    save_every_steps: int | None = None
    save_every_minutes: float = 5.0
    monitor_every_steps: int | None = None

    def __post_init__(self) -> None:
        numbers = {key: value for key, value in vars(self).items() if type(value) in (int, float)}
        require_fraction(ema_decay=numbers.pop("ema_decay"))
        require_positive(**numbers)


class DivergedError(TrainingError):
    """Too many steps in a row were not finite."""


class TIMITTrainer(Trainer):
    """Trains `network` on the device it is on.

    `after_step` gets `loss`, `monitors`, `outputs`, `frames` and `skipped`.
    """

    def __init__(
        self,
        network: nn.Module,
        batches: BatchSource,
        *,
        objective: Objective | None = None,
        optimizer: OptimizerSettings | None = None,
        settings: TrainerSettings | None = None,
        callbacks: Sequence[Callback] = (),
        seed: int = 1,
        group: Group | None = None,
    ) -> None:
        self.settings = settings = settings or TrainerSettings()
        self.objective, self.schedule = objective or Objective(), optimizer or OptimizerSettings()
        self.network, self.seed = network, seed
        self.device = next(network.parameters()).device
        self.optimizer = self.schedule.build(network)
        self.lr_scale = 1.0
        self._skipped_in_a_row = 0
        self._dtype = _autocast_dtype(settings.precision, self.device)
        self._scaler = torch.GradScaler(self.device.type, 2**12, enabled=self._dtype == torch.half)
        super().__init__(batches, settings.max_epochs, settings.max_steps, callbacks, group)
        self._parallel = network
        if self.group.size > 1:
            self._parallel = DistributedDataParallel(network)
        elif settings.data_parallel and self.device.type == "cuda":
            own_first = sorted(
                range(torch.cuda.device_count()), key=lambda i: i != self.device.index
            )
            self._parallel = DataParallel(network, own_first)

    def train(self) -> None:
        with deterministic_algorithms(self.settings.deterministic):
            super().train()

    def _begin_step(self) -> None:
        super()._begin_step()
        reseed(self.device, self.seed, self.global_step, self.group.rank)

    def run_step(self, feed_dict: Feed) -> dict[str, Any]:
        rate = self.schedule.rate(self.global_step, len(self.batches), self.planned_steps)
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = self.lr_scale * rate
        buffers = {name: buffer.clone() for name, buffer in self.network.named_buffers()}
        tensors, outputs = self.compute_gradients(feed_dict)
        self._scaler.unscale_(self.optimizer)
        limit = self.settings.clip_norm or math.inf
        tensors["grad_norm"] = nn.utils.clip_grad_norm_(self.network.parameters(), limit)
        # The step's one wait for the device. These values are equal on every rank.
        monitors = dict(zip(tensors, torch.stack([*tensors.values()]).tolist(), strict=True))
        skipped = not math.isfinite(monitors["loss"] + monitors["grad_norm"])
        if skipped:
            for name, buffer in self.network.named_buffers():
                buffer.copy_(buffers[name])
            self._note_skip(feed_dict, monitors)
        else:
            self._skipped_in_a_row = 0
            self.optimizer.step()
        self._scaler.update()
        monitors.update(frames=round(monitors["frames"]), lr=self.lr_scale * rate, skipped=skipped)
        summary = {key: monitors[key] for key in ("loss", "frames", "skipped")}
        return {**summary, "monitors": monitors, "outputs": outputs}

    def compute_gradients(self, feed: Feed) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Set the gradients to those of the mean loss over all frames of all parts and ranks."""
        self.network.train().zero_grad()
        parts = split_feed(feed, self.settings.accumulate)
        counts = [0 if feed.get("is_filler") else int(part["lengths"].sum()) for part in parts]
        frames = self.group.sum(torch.full((), float(sum(counts)), device=self.device))
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for part, count in zip(parts, counts, strict=True):
            defer = isinstance(self._parallel, DistributedDataParallel) and part is not parts[-1]
            with self._parallel.no_sync() if defer else nullcontext():  # type: ignore[operator]
                loss, monitors, outputs = self.forward(to_device(part, self.device))
                # DDP averages over the ranks, so the share is scaled back up by their number.
                self._scaler.scale(loss * (count * self.group.size / frames)).backward()
            for key, value in {"loss": loss.detach(), **monitors}.items():
                totals[key] += value.float().mean() * (count / frames)
        keys = sorted(totals)
        summed = self.group.sum(torch.stack([totals[key] for key in keys]))
        return {**dict(zip(keys, summed, strict=True)), "frames": frames}, outputs

    def forward(self, feed: Feed) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
        with ForwardContext(training=True) as context:
            with torch.autocast(self.device.type, self._dtype, enabled=self._dtype is not None):
                logits = self._parallel(feed["features"], feed["lengths"])
            self.objective(logits, feed)
            return context.add_output(logits.detach(), "logits").finalize()

    def _note_skip(self, feed: Feed, monitors: dict[str, float]) -> None:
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
            "optimizer": self.optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "lr_scale": self.lr_scale,
            "skipped_in_a_row": self._skipped_in_a_row,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self.lr_scale, self._skipped_in_a_row = state["lr_scale"], state["skipped_in_a_row"]
        super().load_state_dict(state)


def _autocast_dtype(precision: str, device: torch.device) -> torch.dtype | None:
    if precision == "auto" and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)


def get_trainer(name: str) -> type[TIMITTrainer]:
    """The trainer class for a registered network."""
    find_factory(name)
    return TIMITTrainer
