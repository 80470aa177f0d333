"""Pure functions that give monitors: detached scalar tensors under slash-separated keys.

A `mask` is true at real frames and covers the leading dimensions of the values.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

Monitors = dict[str, Tensor]


def masked_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    values = values.detach().float()
    if mask is None:
        return values.mean()
    mask = mask.bool().reshape(mask.shape + (1,) * (values.ndim - mask.ndim)).expand_as(values)
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def _rms(values: Tensor, mask: Tensor | None = None) -> Tensor:
    return masked_mean(values.detach().float().square(), mask).sqrt()


def _key(name: str) -> str:
    return f"accuracy/{name}" if name else "accuracy"


def classification_accuracy(
    prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """`prediction` holds classes, or scores in one more dimension than `label` has."""
    if prediction.ndim > label.ndim:
        prediction = prediction.detach().argmax(-1)
    return {_key(name): masked_mean(prediction == label, mask)}


def binary_classification_accuracy(
    probability: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """Also gives the saturation: the mean distance of a probability from 0 or 1."""
    return {
        _key(name): masked_mean((probability > 0.5) == (label > 0.5), mask),
        f"{_key(name)}/saturation": masked_mean(torch.minimum(probability, 1 - probability), mask),
    }


def regression_accuracy(
    prediction: Tensor, label: Tensor, name: str = "", mask: Tensor | None = None
) -> Monitors:
    """The mean absolute error, and half the mean squared error."""
    error = prediction.detach() - label
    return {
        f"{_key(name)}/l1": masked_mean(error.abs(), mask),
        f"{_key(name)}/l2": masked_mean(0.5 * error.square(), mask),
    }


def monitor_rms(tensors: dict[str, Tensor], mask: Tensor | None = None) -> Monitors:
    return {f"rms/{name}": _rms(tensor, mask) for name, tensor in tensors.items()}


def monitor_param_saturation(model: nn.Module) -> Monitors:
    """How far each parameter, read as the logit of a gate, leaves that gate from 0 or 1."""
    return {
        f"sat/{name}": masked_mean(torch.sigmoid(-parameter.detach().abs()))
        for name, parameter in model.named_parameters()
    }


def monitor_param_rms(model: nn.Module) -> Monitors:
    return {f"param/rms/{name}": _rms(parameter) for name, parameter in model.named_parameters()}


def monitor_param_gradrms(model: nn.Module) -> Monitors:
    return {f"param/gradrms/{name}": _rms(grad) for name, _, grad in _with_gradients(model)}


def monitor_param_gradrms_ratio(model: nn.Module) -> Monitors:
    return {
        f"param/gradrmsratio/{name}": _rms(grad) / _rms(parameter).clamp(min=1e-8)
        for name, parameter, grad in _with_gradients(model)
    }


def _with_gradients(model: nn.Module) -> Iterator[tuple[str, Tensor, Tensor]]:
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            yield name, parameter, parameter.grad
