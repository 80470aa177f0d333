"""The training loop, and one training step of a phone recogniser.

`TIMITTrainer.run_step` is one step, and `TIMITTrainer.compute_loss` is its forward pass. `Trainer`
is the loop around the steps. Evaluating, saving and logging are callbacks, which
callbacks/standard.py lists in order.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn, optim

from speech.context import ForwardContext, get_forward_context
from speech.data.batches import LoaderBatches, move_batch, split_batch, subsample_labels
from speech.devices import disable_tf32
from speech.errors import require
from speech.heads.head import Batch, Head
from speech.networks.interface import find_factory, get_stride, run_network
from speech.seeding import deterministic_algorithms, seed_everything
from speech.training.callbacks.base import Callback
from speech.training.distributed import GradientSync, ProcessGroup, spread_over_gpus
from speech.training.optimization import (
    LOSS_COUNT,
    GradientAccumulator,
    MixedPrecision,
    NonFiniteGuard,
    build_optimizer,
    compute_learning_rate,
    set_learning_rate,
)
from speech.training.run_setup import create_head
from speech.training.settings import LoopSettings, OptimizerSettings, TrainConfig


class BatchSource(Protocol):
    """Gives the same batches again from any position, so that a run can resume within an epoch."""

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""

    def epoch(self, epoch: int, start: int = 0) -> Iterable[Batch]:
        """Return the batches of one epoch, without the first `start` of them."""


class Trainer(ABC):
    """Calls `run_step` on each batch, and the callbacks' hooks around it.

    Attributes:
        global_step, epoch_num: The current step and epoch. They count from 1, and are 0 before
            training starts.
        completed_epochs: The number of epochs that have run to their end.
        planned_steps: The steps in `max_epochs` epochs. The learning-rate schedule spans these.
        last_step: The step at which training ends: `planned_steps`, or `max_steps` if smaller.
        monitors: The numbers that are logged for the latest step. Callbacks may add to them.
        stopped: Whether `stop` has ended the run, as early stopping does.
        signal: The number of the signal that interrupted the run, or 0.
    """

    def __init__(
        self,
        batches: BatchSource,
        max_epochs: int,
        max_steps: int | None = None,
        callbacks: Sequence[Callback] = (),
        group: ProcessGroup | None = None,
    ) -> None:
        self.batches = batches
        self.group = group or ProcessGroup()
        self.planned_steps = max_epochs * len(batches)
        self.last_step = min(self.planned_steps, max_steps or self.planned_steps)
        self.global_step = 0
        self.epoch_num = 0
        self.completed_epochs = 0
        self.monitors: dict[str, float] = {}
        self.stopped = False
        self.signal = 0
        # A `writer_only` callback runs only in the main process, which writes the files.
        self.callbacks = [
            callback for callback in callbacks if self.group.is_main or not callback.writer_only
        ]
        for callback in self.callbacks:
            callback.set_trainer(self)

    def train(self) -> None:
        """Train until the last step, a call to `stop`, or a signal."""
        with ExitStack() as cleanup:
            for callback in self.callbacks:
                cleanup.callback(callback.close)
            self._call_hook("before_train")
            # A run that was saved right after an epoch's last step must still end that epoch.
            while self._is_at_epoch_end or self._should_continue():
                self._run_epoch()
            self._call_hook("after_train")

    def _run_epoch(self) -> None:
        """Run the steps that remain of the current epoch."""
        self.epoch_num = self.completed_epochs + 1
        self._call_hook("before_epoch")
        for batch in self.batches.epoch(self.epoch_num, self._steps_into_epoch):
            self.global_step += 1
            self._seed_step()
            # In `before_step`, a callback can put hyperparameters and losses into this context.
            # Each forward pass of the step starts from a copy of it.
            with ForwardContext(training=True):
                self._call_hook("before_step", batch)
                step_output = self.run_step(batch)
            step_and_epoch = {"step": self.global_step, "epoch": self.epoch_num}
            self.monitors = step_and_epoch | step_output["monitors"]
            self._call_hook("after_step", step_output)
            self._call_hook("trigger_step")
            if not self._should_continue():
                break
        self._call_hook("after_epoch")
        if self._is_at_epoch_end:
            self.completed_epochs += 1
            self._call_hook("trigger_epoch")

    @abstractmethod
    def run_step(self, feed_dict: Batch) -> dict[str, Any]:
        """Train on one batch. The returned dict holds `monitors`, a dict of numbers to log."""

    @abstractmethod
    def _seed_step(self) -> None:
        """Seed the random generators for the current step."""

    def stop(self) -> None:
        """End the run after the current step."""
        self.stopped = True

    @property
    def finished(self) -> bool:
        """Whether the run has reached its end. An interrupted run has not."""
        return self.stopped or self.global_step >= self.last_step

    @property
    def _steps_into_epoch(self) -> int:
        return self.global_step - self.completed_epochs * len(self.batches)

    @property
    def _is_at_epoch_end(self) -> bool:
        return self._steps_into_epoch == len(self.batches)

    def _should_continue(self) -> bool:
        """Return whether to take another step.

        If one process stops, all must. Otherwise the others would wait for its gradients forever.
        """
        any_stopped, signal = self.group.max(self.stopped, self.signal)
        if any_stopped:
            self.stopped = True
        if signal:
            self.signal = signal
            return False
        return not self.finished

    def _call_hook(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)

    def state_dict(self) -> dict[str, Any]:
        """Return the position in the run, and the state of each callback under its name."""
        callback_states: dict[str, Any] = {}
        for callback in self.callbacks:
            state = callback.state_dict()
            if not state:
                continue
            require(
                callback.name not in callback_states,
                f"Two callbacks with state are named {callback.name}. Set one's .name.",
            )
            callback_states[callback.name] = state
        return {
            "global_step": self.global_step,
            "epoch_num": self.epoch_num,
            "completed_epochs": self.completed_epochs,
            "monitors": self.monitors,
            "stopped": self.stopped,
            "callbacks": callback_states,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.global_step = state["global_step"]
        self.epoch_num = state["epoch_num"]
        self.completed_epochs = state["completed_epochs"]
        self.monitors = state["monitors"]
        self.stopped = state["stopped"]
        for callback in self.callbacks:
            if callback.name in state["callbacks"]:
                callback.load_state_dict(state["callbacks"][callback.name])


class TIMITTrainer(Trainer):
    """Trains a network with the loss of a head, on the device that the network is on.

    To change the loss, override `compute_loss` in a subclass. `register_trainer` makes train.py
    use that subclass.

    Args:
        network: A module that maps `(features, lengths)` to one output vector for each frame.
        batches: A `BatchSource`, a DataLoader or a list. docs/python.md lists a batch's keys.
        objective: The `Head` that computes the loss, or its name, such as "ctc". The default is
            frame-level cross-entropy over as many classes as the network has outputs.
        optimizer: Settings from which to build an optimiser and its learning-rate schedule, or a
            torch optimiser, whose learning rates are then left alone.
        settings: The number of epochs, gradient accumulation, clipping and so on.
        callbacks: Their hooks are called in the order of this list.
        seed: Together with the step number, it seeds every step.
        group: The processes of a torchrun job. The default is this process alone.
        changes: Fields of `settings` to replace, such as `max_epochs=3`.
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
        self.settings = (settings or LoopSettings()).with_changes(changes)
        self.seed = seed
        self.network = network
        self.device = next(network.parameters()).device
        if isinstance(objective, Head):
            self.head = objective.to(self.device)
        else:
            self.head = create_head({"kind": objective or "frame"}).to(self.device)
        # The default loss accepts any number of outputs.
        self._required_output_dim = None if objective is None else self.head.width
        self._trained_modules = nn.ModuleList([network, self.head])

        self.lr_scale = 1.0  # Callbacks may change this factor on the scheduled learning rate.
        # The settings of the learning-rate schedule, or None if the caller gave a torch optimiser.
        self.schedule: OptimizerSettings | None = None
        if isinstance(optimizer, optim.Optimizer):
            self.optimizer = optimizer
        else:
            self.schedule = optimizer or OptimizerSettings()
            self.optimizer = build_optimizer(self.schedule, network, self.head)

        if not hasattr(batches, "epoch"):  # It is a DataLoader or a list, and not a BatchSource.
            batches = LoaderBatches(batches, seed)
        require(len(batches) > 0, "There are no batches to train on.")
        self.mixed_precision = MixedPrecision(self.settings.precision, self.device)
        super().__init__(
            batches, self.settings.max_epochs, self.settings.max_steps, callbacks, group
        )

        self._non_finite_guard = NonFiniteGuard(
            self._trained_modules, self.settings.max_skipped_steps, self.group
        )
        self._gradient_sync = GradientSync(network, self.head, self.group)
        self._parallel_network = network
        if self.settings.data_parallel and self.group.size == 1:
            self._parallel_network = spread_over_gpus(network, self.device)

    def run_step(self, feed_dict: Batch) -> dict[str, Any]:
        """Update the weights on one batch.

        Returns the `output_dict` that `Callback.after_step` gets: the `loss`, the number of input
        `frames`, whether the step was `skipped`, and the forward pass's `monitors` and `outputs`.
        """
        if self.global_step == 1:
            self.mixed_precision.fall_back_if_unsupported(self.network, self.head, feed_dict)
        step_lr = self._update_learning_rate()
        self._non_finite_guard.save_buffers()

        monitor_tensors, outputs = self.compute_gradients(feed_dict)
        monitor_tensors["grad_norm"] = self._clip_gradients()
        monitors = _convert_to_floats(monitor_tensors)

        # All processes have the same loss and gradient norm, so they skip the same steps.
        is_finite = math.isfinite(monitors["loss"]) and math.isfinite(monitors["grad_norm"])
        if is_finite:
            self.optimizer.step()
            self._non_finite_guard.accept_step()
        else:
            self._non_finite_guard.skip_step(self.global_step, feed_dict, monitors)
        self.mixed_precision.loss_scaler.update()

        monitors.update(frames=round(monitors["frames"]), lr=step_lr, skipped=not is_finite)
        return {
            "loss": monitors["loss"],
            "frames": monitors["frames"],
            "skipped": monitors["skipped"],
            "monitors": monitors,
            "outputs": outputs,
        }

    def compute_gradients(self, feed: Batch) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Run the forward and backward passes of the batch `feed`. Return its monitors and outputs.

        Afterwards each `.grad` is that of the mean loss over all micro-batches and processes.
        """
        self._trained_modules.train()
        self._trained_modules.zero_grad()
        self._gradient_sync.broadcast_buffers()
        step_context = get_forward_context()
        accumulator = GradientAccumulator(
            feed, step_context, self.mixed_precision, self._gradient_sync
        )
        micro_batches = self._split_into_micro_batches(feed)
        for micro_batch in micro_batches:
            # The context sums this loss with any that the network or a callback has added.
            with step_context.copy_for_micro_batch() as context:
                context.add_loss(self.compute_loss(micro_batch))
            accumulator.backward(micro_batch, context, is_last=micro_batch is micro_batches[-1])
        return accumulator.finish(self._trained_modules.parameters())

    def compute_loss(self, batch: Batch) -> Tensor:
        """Run the network on one micro-batch, and return the head's mean loss.

        `batch["features"]` is (batch, frames, input_dim), and `batch["lengths"]` is (batch,).
        Afterwards `get_forward_context().outputs["logits"]` holds the network's outputs, of shape
        (batch, output frames, outputs). They are not detached, so another loss can use them.
        """
        with self.mixed_precision.autocast():
            logits, output_lengths = run_network(
                self._parallel_network, batch["features"], batch["lengths"]
            )
        self._check_output_dim(logits.shape[2])
        loss_sum, loss_count = self.head.loss(logits, {**batch, "lengths": output_lengths})
        context = get_forward_context()
        context.add_output(logits, "logits")
        context.add_output(loss_count, LOSS_COUNT)
        return loss_sum / loss_count

    def train(self) -> None:
        """Train until the last step, a call to `stop`, or a signal."""
        with disable_tf32(), deterministic_algorithms(self.settings.deterministic):
            super().train()

    @property
    def precision(self) -> str:
        """The precision of the forward pass: "float32", "bfloat16" or "float16"."""
        return self.mixed_precision.name

    def _seed_step(self) -> None:
        """Seed the generators from the step number, so that resuming need not restore them."""
        seed_everything(self.device, self.seed, self.global_step, self.group.rank)

    def _update_learning_rate(self) -> float:
        """Give the optimiser the learning rate of the current step, and return that rate."""
        if self.schedule is not None:
            scheduled_lr = compute_learning_rate(
                self.schedule, self.global_step, len(self.batches), self.planned_steps
            )
            set_learning_rate(self.optimizer, self.lr_scale * scheduled_lr)
        return float(self.optimizer.param_groups[0]["lr"])

    def _split_into_micro_batches(self, batch: Batch) -> list[Batch]:
        """Return up to `accumulate` micro-batches on the device, with a label per output frame."""
        required_keys = []
        if self.head.uses_times:
            required_keys += ["labels"]
        if self.head.uses_sequence:
            required_keys += ["phones", "phone_lengths"]
        require(
            all(key in batch for key in required_keys),
            f"This loss needs batches with {', '.join(required_keys)}.",
        )
        stride = get_stride(self.network)
        batch = subsample_labels(batch, stride)
        micro_batches = split_batch(batch, self.settings.accumulate, stride)
        return [move_batch(micro_batch, self.device) for micro_batch in micro_batches]

    def _check_output_dim(self, output_dim: int) -> None:
        require(
            self._required_output_dim in (None, output_dim),
            f"This loss needs {self._required_output_dim} outputs, and the network has "
            f"{output_dim}. Build it with that output_dim.",
        )

    def _clip_gradients(self) -> Tensor:
        """Undo float16's loss scaling, clip the gradients, and return their unclipped norm."""
        self.mixed_precision.loss_scaler.unscale_(self.optimizer)
        max_norm = self.settings.clip_norm or math.inf
        return nn.utils.clip_grad_norm_(self._trained_modules.parameters(), max_norm)

    def state_dict(self) -> dict[str, Any]:
        """Return all that a new trainer needs to continue exactly where this one is."""
        return {
            **super().state_dict(),
            "weights": self.network.state_dict(),
            "head": self.head.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.mixed_precision.loss_scaler.state_dict(),
            "precision": self.precision,
            "lr_scale": self.lr_scale,
            "skipped_in_a_row": self._non_finite_guard.consecutive_skips,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self.network.load_state_dict(state["weights"])
        self.head.load_state_dict(state["head"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.mixed_precision.restore(state["precision"], state["scaler"])
        self.lr_scale = state["lr_scale"]
        self._non_finite_guard.consecutive_skips = state["skipped_in_a_row"]
        super().load_state_dict(state)


def _convert_to_floats(scalars: dict[str, Tensor]) -> dict[str, float]:
    """Return scalar tensors as numbers. They are copied together, to wait for the GPU only once."""
    values = torch.stack(list(scalars.values())).tolist()
    return dict(zip(scalars, values, strict=True))


TrainerClass = TypeVar("TrainerClass", bound=type[TIMITTrainer])

_TRAINERS_BY_NETWORK: dict[str, type[TIMITTrainer]] = {}


def register_trainer(name: str) -> Callable[[TrainerClass], TrainerClass]:
    """Return a class decorator that makes a TIMITTrainer subclass train the network `name`.

    A later registration for the same network replaces an earlier one.
    """
    require(
        isinstance(name, str),
        'register_trainer takes the name of a network, as in @register_trainer("cbhg").',
    )

    def register(trainer_class: TrainerClass) -> TrainerClass:
        require(
            isinstance(trainer_class, type) and issubclass(trainer_class, TIMITTrainer),
            f"The trainer for {name} must be a subclass of speech.TIMITTrainer.",
        )
        _TRAINERS_BY_NETWORK[name] = trainer_class
        return trainer_class

    return register


def get_trainer(name: str) -> type[TIMITTrainer]:
    """Return the trainer class that is registered for the network `name`, or else TIMITTrainer."""
    find_factory(name)  # It raises for an unknown network.
    return _TRAINERS_BY_NETWORK.get(name, TIMITTrainer)
