"""ForwardContext collects the losses, monitors and outputs of one forward pass.

A monitor is a detached scalar tensor that is logged during training, under a key such as
`accuracy/frame`. The trainer opens a context around each forward pass. Any module can then add to
it, without changing what its `forward` returns:

    get_forward_context().add_loss(hidden.square().mean(), "activity", accumulate=0.01)

The context also has methods that compute common monitors: accuracies, and statistics of tensors,
parameters and gradients.
"""

from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import Tensor, nn

Monitors = dict[str, Tensor]

_MIN_PARAMETER_RMS = 1e-8  # Avoids a division by zero for a parameter that is all zeros.

# The innermost context is last. Each thread has a separate stack, because DataParallel runs each
# replica of the network in its own thread.
_OPEN_CONTEXTS: ContextVar[tuple["ForwardContext", ...]] = ContextVar("open_contexts", default=())


def get_forward_context() -> "ForwardContext":
    """Return the innermost open context.

    If none is open, return a new context that nothing reads. A module that adds a loss therefore
    also works outside the trainer.
    """
    open_contexts = _OPEN_CONTEXTS.get()
    return open_contexts[-1] if open_contexts else ForwardContext(training=False)


class ForwardContext:
    """The losses, monitors and outputs of one forward pass. Open it in a `with` statement.

    The methods that record something return the context, so calls can be chained.

    Where a method takes a `mask`, the mask is true at an utterance's frames and false at padding.
    It covers the leading dimensions of the values, so a (batch, frames) mask fits
    (batch, frames, channels) values.

    Attributes:
        training: Whether the forward pass belongs to a training step.
        loss: The weighted sum of the added losses, or None before the first is added.
        monitors: Detached scalars to log, under keys such as `loss/ctc`.
        outputs: Any other results, which callbacks receive after the step.
        hyperparameters: Values that the trainer or a callback passes to the modules.
    """

    def __init__(self, training: bool = True) -> None:
        self.training = training
        self.loss: Tensor | None = None
        self.monitors: Monitors = {}
        self.outputs: dict[str, Any] = {}
        self.hyperparameters: dict[str, Any] = {}

    def __enter__(self) -> Self:
        _OPEN_CONTEXTS.set((*_OPEN_CONTEXTS.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _OPEN_CONTEXTS.set(_OPEN_CONTEXTS.get()[:-1])

    def as_default(self) -> Self:
        """Return this context. `with context.as_default():` means the same as `with context:`."""
        return self

    def copy_for_micro_batch(self) -> "ForwardContext":
        """Return a new training context that starts from this one's hyperparameters and loss.

        A step can accumulate the gradients of several micro-batches. The trainer opens one context
        around the step, and runs each micro-batch in a copy. Each forward pass thus sees what
        `Callback.before_step` has set or added. The copy starts with no monitors and no outputs,
        and changing it does not change this context.
        """
        context = ForwardContext(training=True)
        context.hyperparameters = dict(self.hyperparameters)
        context.loss = self.loss
        return context

    def add_loss(
        self, loss: Tensor | float, key: str | None = None, accumulate: bool | float = True
    ) -> Self:
        """Add a scalar loss to the total that is trained on.

        Args:
            loss: The loss, as a mean over frames.
            key: If given, the unweighted loss is also summed into the monitor `loss/<key>`.
            accumulate: The loss's weight in the total. True is 1, and False only monitors it.
        """
        loss = torch.as_tensor(loss)
        if accumulate:
            weighted_loss = loss if accumulate is True else accumulate * loss
            # The sum is a new tensor, because a micro-batch's context shares its starting loss.
            self.loss = weighted_loss if self.loss is None else self.loss + weighted_loss
        if key is not None:
            monitor_key = f"loss/{key}"
            monitored_loss = loss.detach().clone()
            if monitor_key in self.monitors:
                monitored_loss = self.monitors[monitor_key] + monitored_loss
            self.monitors[monitor_key] = monitored_loss
        return self

    def add_accuracy(self, value: Tensor | float, key: str) -> Self:
        """Set the monitor `accuracy/<key>`."""
        return self.update_monitors({f"accuracy/{key}": value})

    def add_output(self, output: Any, key: str) -> Self:
        """Set the output `key`. It is stored as it is, with any gradient."""
        self.outputs[key] = output
        return self

    def update_monitors(self, monitors: Mapping[str, Tensor | float]) -> Self:
        """Set several monitors. They stay on their device, so this does not wait for the GPU."""
        for key, value in monitors.items():
            self.monitors[key] = torch.as_tensor(value).detach()
        return self

    def update_mo(self, monitors: Mapping[str, Tensor | float], outputs: Mapping[str, Any]) -> Self:
        """Set several monitors and outputs at once. `mo` stands for monitors and outputs."""
        self.outputs.update(outputs)
        return self.update_monitors(monitors)

    def set_hyperparameter(self, key: str, value: Any) -> Self:
        """Store a value that any module can read with `get_hyperparameter`."""
        self.hyperparameters[key] = value
        return self

    def get_hyperparameter(self, key: str, default: Any = None) -> Any:
        """Return the value that `set_hyperparameter` stored under `key`, or else `default`."""
        return self.hyperparameters.get(key, default)

    def finalize(self) -> tuple[Tensor, Monitors, dict[str, Any]]:
        """Return the total loss, the monitors and the outputs, in training and in evaluation.

        The loss is 0 if none was added.
        """
        loss = torch.zeros(()) if self.loss is None else self.loss
        return loss, self.monitors, self.outputs

    def classification_accuracy(
        self, prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        """Set `accuracy/<name>` to the share of predictions that equal their label.

        `prediction` holds either class indices in the shape of `label`, or scores with one more
        dimension, the last, for the classes.
        """
        if prediction.ndim > label.ndim:
            prediction = prediction.detach().argmax(-1)
        self.monitors[_format_accuracy_key(name)] = _masked_mean(prediction == label, mask)
        return self

    def binary_classification_accuracy(
        self, probability: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        """Set `accuracy/<name>` to the accuracy at a threshold of 0.5, for labels of 0 and 1.

        Also set `accuracy/<name>/saturation` to the mean distance of a probability from the nearer
        of 0 and 1.
        """
        key = _format_accuracy_key(name)
        is_correct = (probability > 0.5) == (label > 0.5)
        distance_from_certainty = torch.minimum(probability, 1 - probability)
        self.monitors[key] = _masked_mean(is_correct, mask)
        self.monitors[f"{key}/saturation"] = _masked_mean(distance_from_certainty, mask)
        return self

    def regression_accuracy(
        self, prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
    ) -> Self:
        """Set `accuracy/<name>/l1` to the mean absolute error.

        Also set `accuracy/<name>/l2` to half the mean squared error.
        """
        key = _format_accuracy_key(name)
        error = prediction.detach() - label
        self.monitors[f"{key}/l1"] = _masked_mean(error.abs(), mask)
        self.monitors[f"{key}/l2"] = _masked_mean(0.5 * error.square(), mask)
        return self

    def monitor_rms(self, tensors: dict[str, Tensor], mask: Tensor | None = None) -> Self:
        """Set `rms/<name>` to the root mean square (RMS) of each tensor."""
        for name, tensor in tensors.items():
            self.monitors[f"rms/{name}"] = _rms(tensor, mask)
        return self

    def monitor_param_saturation(self, model: nn.Module) -> Self:
        """Set `sat/<name>` to the mean distance of each parameter's sigmoid from 0 or 1.

        For a parameter that is the logit of a gate, a value near 0 means a saturated gate.
        """
        for name, parameter in model.named_parameters():
            # sigmoid(-|x|) is the smaller of sigmoid(x) and 1 - sigmoid(x).
            self.monitors[f"sat/{name}"] = _masked_mean(torch.sigmoid(-parameter.detach().abs()))
        return self

    def monitor_param_rms(self, model: nn.Module) -> Self:
        """Set `param/rms/<name>` to the RMS of each parameter."""
        for name, parameter in model.named_parameters():
            self.monitors[f"param/rms/{name}"] = _rms(parameter)
        return self

    def monitor_param_gradrms(self, model: nn.Module) -> Self:
        """Set `param/gradrms/<name>` to the RMS of the gradient of each parameter that has one."""
        for name, _, gradient in _iter_gradients(model):
            self.monitors[f"param/gradrms/{name}"] = _rms(gradient)
        return self

    def monitor_param_gradrms_ratio(self, model: nn.Module) -> Self:
        """Set `param/gradrmsratio/<name>` to each gradient's RMS divided by its parameter's."""
        for name, parameter, gradient in _iter_gradients(model):
            parameter_rms = _rms(parameter).clamp(min=_MIN_PARAMETER_RMS)
            self.monitors[f"param/gradrmsratio/{name}"] = _rms(gradient) / parameter_rms
        return self


def _iter_gradients(model: nn.Module) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Yield the name, the value and the gradient of each parameter that has a gradient."""
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            yield name, parameter, parameter.grad


def _format_accuracy_key(name: str) -> str:
    return f"accuracy/{name}" if name else "accuracy"


def _rms(values: Tensor, mask: Tensor | None = None) -> Tensor:
    return _masked_mean(values.detach().float().square(), mask).sqrt()


def _masked_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the detached float32 mean of the values outside the padding, or 0 if none are."""
    values = values.detach().float()
    if mask is None:
        return values.mean()
    trailing_dimensions = (1,) * (values.ndim - mask.ndim)
    mask = mask.bool().reshape(mask.shape + trailing_dimensions).expand_as(values)
    # Padding may hold NaN, which a multiplication by the mask would keep.
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)
