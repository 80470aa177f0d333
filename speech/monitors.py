"""Compute monitors: the accuracies and statistics that are logged during training.

A monitor is a detached scalar tensor under a key such as `accuracy/frame`. The functions here only
return monitors. `ForwardContext` has methods of the same names that also record them.

A `mask` is true at an utterance's frames and false at padding. It covers the leading dimensions of
the values, so a (batch, frames) mask fits (batch, frames, channels) values.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

Monitors = dict[str, Tensor]

_MIN_PARAMETER_RMS = 1e-8  # Avoids a division by zero for a parameter that is all zeros.


def classification_accuracy(
    prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """Return the share of predictions that equal their label, as `accuracy/<name>`.

    `prediction` holds either class indices in the shape of `label`, or scores with one more
    dimension, the last, for the classes.
    """
    if prediction.ndim > label.ndim:
        prediction = prediction.detach().argmax(-1)
    return {_format_accuracy_key(name): _masked_mean(prediction == label, mask)}


def binary_classification_accuracy(
    probability: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """Return the accuracy at a threshold of 0.5, as `accuracy/<name>`, and the saturation.

    `accuracy/<name>/saturation` is the mean distance of a probability from the nearer of 0 and 1.
    """
    key = _format_accuracy_key(name)
    is_correct = (probability > 0.5) == (label > 0.5)
    distance_from_certainty = torch.minimum(probability, 1 - probability)
    return {
        key: _masked_mean(is_correct, mask),
        f"{key}/saturation": _masked_mean(distance_from_certainty, mask),
    }


def regression_accuracy(
    prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """Return the mean absolute error as `l1`, and half the mean squared error as `l2`."""
    key = _format_accuracy_key(name)
    error = prediction.detach() - label
    return {
        f"{key}/l1": _masked_mean(error.abs(), mask),
        f"{key}/l2": _masked_mean(0.5 * error.square(), mask),
    }


def monitor_rms(tensors: dict[str, Tensor], mask: Tensor | None = None) -> Monitors:
    """Return the root mean square (RMS) of each tensor, as `rms/<name>`."""
    return {f"rms/{name}": _rms(tensor, mask) for name, tensor in tensors.items()}


def monitor_param_saturation(model: nn.Module) -> Monitors:
    """Return the mean distance of each parameter's sigmoid from 0 or 1, whichever is nearer.

    For a parameter that is the logit of a gate, a value near 0 means that the gate is saturated.
    The keys are `sat/<name>`.
    """
    # sigmoid(-|x|) is the smaller of sigmoid(x) and 1 - sigmoid(x).
    return {
        f"sat/{name}": _masked_mean(torch.sigmoid(-parameter.detach().abs()))
        for name, parameter in model.named_parameters()
    }


def monitor_param_rms(model: nn.Module) -> Monitors:
    """Return the RMS of each parameter, as `param/rms/<name>`."""
    return {f"param/rms/{name}": _rms(parameter) for name, parameter in model.named_parameters()}


def monitor_param_gradrms(model: nn.Module) -> Monitors:
    """Return the RMS of the gradient of each parameter that has one, as `param/gradrms/<name>`."""
    return {f"param/gradrms/{name}": _rms(gradient) for name, _, gradient in _iter_gradients(model)}


def monitor_param_gradrms_ratio(model: nn.Module) -> Monitors:
    """Return each gradient's RMS divided by its parameter's, as `param/gradrmsratio/<name>`."""
    monitors = {}
    for name, parameter, gradient in _iter_gradients(model):
        parameter_rms = _rms(parameter).clamp(min=_MIN_PARAMETER_RMS)
        monitors[f"param/gradrmsratio/{name}"] = _rms(gradient) / parameter_rms
    return monitors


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
