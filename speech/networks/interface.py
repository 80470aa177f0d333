"""What every network must keep to: how it is called, and how large it may be."""

import torch
from torch import Tensor, nn

from speech.devices import send_to_device
from speech.errors import require

MAX_LAYERS = 1_000
MAX_WEIGHTS = 1_000_000_000


def get_stride(network: nn.Module) -> int:
    """How many input frames make one output frame. Wrappers are looked through."""
    stride = getattr(network, "stride", None)
    if stride is None and isinstance(network, nn.DataParallel):
        return get_stride(network.module)
    return stride if isinstance(stride, int) else 1


def run_network(network: nn.Module, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Outputs in at least float32, with one frame for every `stride` or part of it, and lengths.

    Unpadded convolutions lose frames at the end. The last frame then stands in for those.
    """
    stride, result = get_stride(network), network(features, lengths)
    outputs, given = result if isinstance(result, tuple) else (result, lengths)
    wanted, width = -(-lengths // stride), -(-features.shape[1] // stride)
    given, shape = torch.as_tensor(given).cpu(), tuple(getattr(outputs, "shape", ()))
    require(
        len(shape) == 3
        and shape[0] == len(features)
        and given.shape == wanted.shape
        and bool(((given > 0) & (given <= wanted.clamp(max=shape[1]))).all())
        and (stride > 1 or bool((given == wanted).all())),
        f"The network must return ({len(features)}, {width}, outputs) for features of "
        f"{tuple(features.shape)}, not {shape}. One that lowers the frame rate needs an integer "
        "attribute stride, and returns (outputs, lengths).",
    )
    if shape[1] != width or bool((given < wanted).any()):
        frames = send_to_device(
            torch.minimum(torch.arange(width), given[:, None] - 1), outputs.device
        )
        outputs = outputs.take_along_dim(frames[..., None], dim=1)
    return outputs.to(torch.promote_types(outputs.dtype, torch.float32)), wanted


def require_buildable(weights: int, **sizes: object) -> None:
    """`sizes` are the options that `weights` grows with."""
    named = ", ".join(f"{name}={value}" for name, value in sizes.items())
    require(
        weights <= MAX_WEIGHTS,
        f"{named} would make about {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. "
        "Lower these sizes.",
    )
