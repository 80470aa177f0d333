"""ForwardContext: where a forward pass leaves its losses, monitors and outputs."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn

import speech.monitors as measure
from speech.monitors import Monitors

_STACK: ContextVar[tuple["ForwardContext", ...]] = ContextVar("forward_contexts", default=())


def get_forward_context() -> "ForwardContext":
    """The innermost open context. With none open it is a throwaway, so modules work anywhere."""
    stack = _STACK.get()
    return stack[-1] if stack else ForwardContext(training=False)


class ForwardContext:
    def __init__(self, training: bool = True) -> None:
        self.training = training
        self.loss: Tensor | None = None
        self.monitors: Monitors = {}
        self.outputs: dict[str, Any] = {}
        self.hyperparameters: dict[str, Any] = {}

    def __enter__(self) -> Self:
        _STACK.set((*_STACK.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _STACK.set(_STACK.get()[:-1])

    def as_default(self) -> Self:
        return self

    def copy_for_micro_batch(self) -> "ForwardContext":
        """Return a new training context that starts from this one's hyperparameters and loss.

        The trainer opens one context around a step and runs each micro-batch in such a copy, so
        what a callback sets or adds in `before_step` reaches that step. The copy starts with no
        monitors and no outputs, and changing it does not change this context.
        """
        context = ForwardContext(training=True)
        context.hyperparameters = dict(self.hyperparameters)
        context.loss = self.loss
        return context

    def add_loss(
        self, loss: Tensor | float, key: str | None = None, accumulate: bool | float = True
    ) -> Self:
        """Add `accumulate * loss` to the total, and the unweighted loss to `loss/<key>`."""
        loss = torch.as_tensor(loss)
        if accumulate:
            weighted = loss if accumulate is True else accumulate * loss
            self.loss = weighted if self.loss is None else self.loss + weighted
        if key is not None:
            earlier, value = self.monitors.get(f"loss/{key}"), loss.detach().clone()
            self.monitors[f"loss/{key}"] = value if earlier is None else earlier + value
        return self

    def add_accuracy(self, value: Tensor | float, key: str) -> Self:
        return self.update_monitors({f"accuracy/{key}": value})

    def add_output(self, output: Any, key: str) -> Self:
        self.outputs[key] = output
        return self

    def update_monitors(self, monitors: Mapping[str, Tensor | float]) -> Self:
        for key, value in monitors.items():
            self.monitors[key] = torch.as_tensor(value).detach()
        return self

    def update_mo(self, monitors: Mapping[str, Tensor | float], outputs: Mapping[str, Any]) -> Self:
        self.outputs.update(outputs)
        return self.update_monitors(monitors)

    def set_hyperparameter(self, key: str, value: Any) -> Self:
        self.hyperparameters[key] = value
        return self

    def get_hyperparameter(self, key: str, default: Any = None) -> Any:
        return self.hyperparameters.get(key, default)

    def finalize(self) -> tuple[Tensor, Monitors, dict[str, Any]]:
        """The total loss, the monitors and the outputs, in training and evaluation alike."""
        return torch.zeros(()) if self.loss is None else self.loss, self.monitors, self.outputs

    def classification_accuracy(
        self, prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        return self.update_monitors(measure.classification_accuracy(prediction, label, name, mask))

    def binary_classification_accuracy(
        self, probability: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        monitors = measure.binary_classification_accuracy(probability, label, name, mask)
        return self.update_monitors(monitors)

    def regression_accuracy(
        self, prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        return self.update_monitors(measure.regression_accuracy(prediction, label, name, mask))

    def monitor_rms(self, tensors: dict[str, Tensor], mask: Tensor | None = None) -> Self:
        return self.update_monitors(measure.monitor_rms(tensors, mask))

    def monitor_param_saturation(self, model: nn.Module) -> Self:
        return self.update_monitors(measure.monitor_param_saturation(model))

    def monitor_param_rms(self, model: nn.Module) -> Self:
        return self.update_monitors(measure.monitor_param_rms(model))

    def monitor_param_gradrms(self, model: nn.Module) -> Self:
        return self.update_monitors(measure.monitor_param_gradrms(model))

    def monitor_param_gradrms_ratio(self, model: nn.Module) -> Self:
        return self.update_monitors(measure.monitor_param_gradrms_ratio(model))
