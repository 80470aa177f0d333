"""The contract between a network and the rest of the project: how it is built and called.

A network is an `nn.Module`. Its factory is a function or class that is registered by name with
`model_constructor`. The factory builds it from `input_dim`, `output_dim` and the keys of its YAML
file, all of which must be plain data: None, booleans, numbers and strings, and lists, tuples and
dicts of those. A checkpoint stores the factory's name and these arguments, and no code. Loading the
checkpoint builds the network again with the factory of that name.

`run_network` calls it as `network(features, lengths)`:

- `features` is (batch, frames, input_dim), with padding after the end of each utterance.
- `lengths` is (batch,), and counts each utterance's real frames, which are those before its
  padding. It is on the CPU, except under DataParallel, which moves it to each replica's GPU.
- The result is the logits, (batch, frames, output_dim), in any floating-point type, or the tuple
  `(logits, lengths)`. Logits at padding frames are ignored.

Padding should not change the logits of a real frame, or an utterance's result would depend on its
batch. `forward` may add losses, and values to log, through `speech.context.get_forward_context()`.

Two attributes are optional:

- `stride`, an integer, declares that the network gives one output frame for every `stride` input
  frames. Output frame j covers the input frames `j * stride` to `(j + 1) * stride - 1`.
  Such a network returns `(logits, lengths)`, with the lengths counted in output frames. It may
  lose frames at the end, as unpadded convolutions do. Its last frame is then repeated.
- `has_unused_parameters = True` tells DistributedDataParallel that some steps leave parameters
  without a gradient, for example because layers are skipped at random. Without it, every parameter
  must take part in the loss of every step of a `torchrun` job.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar, get_type_hints

import torch
from torch import Tensor, nn

from speech.devices import send_to_device
from speech.errors import ConfigError, UnknownNameError, require, setting, translate_memory_errors
from speech.plain_data import copy_plain_data
from speech.plugins import check_options

# The built-in networks refuse larger sizes, so that a mistyped size cannot use up all the memory.
MAX_LAYERS = 1_000
MAX_WEIGHTS = 1_000_000_000

FrameCount = TypeVar("FrameCount", int, Tensor)
FactoryArguments = ParamSpec("FactoryArguments")
FactoryResult = TypeVar("FactoryResult")

_FACTORIES: dict[str, Callable[..., Any]] = {}


# ---- Registering and building a network ----


@dataclass(frozen=True)
class NetConstructor:
    """The name of a registered factory and its arguments, which together describe a network.

    It names no module to import, so a checkpoint cannot make the program run other code.
    """

    name: str
    arguments: dict[str, Any]

    def get(self) -> nn.Module:
        """Build the network, with newly initialised weights."""
        factory = find_factory(self.name)
        arguments = copy_plain_data(self.arguments, self.name)
        check_options(factory, arguments, self.name)
        with translate_memory_errors(f"The network {self.name} is too large. Lower its sizes."):
            factory_result = _call_with_recorded_arguments(factory, arguments)
            return _extract_network(factory_result)


def model_constructor(
    factory: Callable[FactoryArguments, FactoryResult],
) -> Callable[FactoryArguments, FactoryResult]:
    """Register a function that builds a network, under the function's name. It is a decorator.

    The function returns a module, or a tuple that begins with one. That module gains the attribute
    `constructor`, a `NetConstructor` with all the arguments of the call, including the defaults.

        @model_constructor
        def my_net(input_dim: int, output_dim: int, hidden_size: int = 256):
            return MyNet(input_dim, output_dim, hidden_size)
    """
    name = factory.__name__
    signature = inspect.signature(factory)
    if name in _FACTORIES and _FACTORIES[name].__module__.startswith("speech."):
        raise ConfigError(f"The network name '{name}' is built in. Rename your factory.")

    @functools.wraps(factory)
    def build(*args: FactoryArguments.args, **kwargs: FactoryArguments.kwargs) -> FactoryResult:
        arguments = _record_arguments(signature.bind(*args, **kwargs), name)
        result = factory(*args, **kwargs)
        network = _extract_network(result)
        network.constructor = NetConstructor(name, arguments)  # type: ignore[assignment]
        return result

    _FACTORIES[name] = build
    return build


def register_class(name: str, network_class: type[nn.Module], **defaults: Any) -> None:
    """Register a class as the factory `name`. `defaults` replace those of its `__init__`."""
    factory: Any = functools.partial(network_class, **defaults)
    factory.__name__ = name
    factory.__module__ = network_class.__module__
    factory.__annotations__ = get_type_hints(network_class.__init__)
    model_constructor(factory)


def find_factory(name: str) -> Callable[..., Any]:
    """Return the factory that is registered as `name`, or raise `UnknownNameError`."""
    if name not in _FACTORIES:
        raise UnknownNameError(
            f"No network is registered as '{name}'. Known networks: "
            f"{', '.join(sorted(_FACTORIES))}. For your own, name the file that defines it "
            f"with {setting('plugins', '[my_net.py]')}."
        )
    return _FACTORIES[name]


def require_weights_within_limit(estimated_weights: int, **sizes: object) -> None:
    """Raise if a network would have too many weights. The message lists the arguments `sizes`."""
    listed_sizes = ", ".join(f"{name}={value}" for name, value in sizes.items())
    require(
        estimated_weights <= MAX_WEIGHTS,
        f"{listed_sizes} would make about {estimated_weights:,} weights, and the limit is "
        f"{MAX_WEIGHTS:,}. Lower these sizes.",
    )


def _extract_network(factory_result: Any) -> nn.Module:
    """Return the module that a factory returned, either alone or first in a tuple."""
    network = factory_result[0] if isinstance(factory_result, tuple) else factory_result
    if not isinstance(network, nn.Module):
        raise ConfigError(f"A network factory must return a torch module, not {network!r}.")
    return network


def _record_arguments(call: inspect.BoundArguments, factory_name: str) -> dict[str, Any]:
    """Return a copy of every argument of `call` by its name, including the defaults.

    The values of `*args` are recorded as one sequence, and those of `**kwargs` one by one.
    """
    call.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in call.arguments.items():
        plain_value = copy_plain_data(value, f"The argument '{name}' of {factory_name}")
        if call.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(plain_value)
        else:
            arguments[name] = plain_value
    return arguments


def _call_with_recorded_arguments(factory: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Call `factory` with the result of `_record_arguments`.

    Positional-only arguments and `*args` cannot be passed by name, so this passes arguments by
    position wherever the signature allows it.
    """
    positional = []
    keywords = dict(arguments)
    for name, parameter in inspect.signature(factory).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional.extend(keywords.pop(name, ()))
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            positional.append(keywords.pop(name, parameter.default))
    return factory(*positional, **keywords)


# ---- Calling a network ----


def run_network(network: nn.Module, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Call `network`, check its result against the contract, and return the logits and lengths.

    The logits are (batch, output_frames, output_dim), in float32 or wider. Every utterance has
    `length / stride` output frames, rounded up, even if the network lost some at the end.
    """
    result = network(features, lengths)
    logits, returned_lengths = result if isinstance(result, tuple) else (result, lengths)
    returned_lengths = torch.as_tensor(returned_lengths).cpu()

    stride = get_stride(network)
    output_lengths = count_output_frames(lengths, stride)
    output_frames = count_output_frames(features.shape[1], stride)
    if not _is_valid_result(logits, returned_lengths, output_lengths, stride):
        raise ConfigError(
            f"The network must return ({len(features)}, {output_frames}, outputs) for features of "
            f"{tuple(features.shape)}, not {_get_shape(logits)}. One that lowers the frame rate "
            "needs an integer attribute stride, and returns (outputs, lengths)."
        )
    if logits.shape[1] != output_frames or (returned_lengths < output_lengths).any():
        logits = _repeat_last_frames(logits, returned_lengths, output_frames)
    return logits.to(torch.promote_types(logits.dtype, torch.float32)), output_lengths


def get_stride(network: nn.Module) -> int:
    """Return the number of input frames for each output frame, or 1 if none is declared.

    `network` may be wrapped in DataParallel.
    """
    stride = getattr(network, "stride", None)
    if stride is None and isinstance(network, nn.DataParallel):
        return get_stride(network.module)
    return stride if isinstance(stride, int) else 1


def count_output_frames(input_frames: FrameCount, stride: int) -> FrameCount:
    """Return `input_frames / stride`, rounded up."""
    return (input_frames + stride - 1) // stride


def _get_shape(logits: Any) -> tuple[int, ...]:
    """Return the shape of `logits`, or () if the network returned something that has none."""
    return tuple(getattr(logits, "shape", ()))


def _is_valid_result(
    logits: Any, returned_lengths: Tensor, expected_lengths: Tensor, stride: int
) -> bool:
    """Return whether a network's logits and lengths fit the batch that it was given."""
    shape = _get_shape(logits)
    if len(shape) != 3 or shape[0] != len(expected_lengths):
        return False
    if returned_lengths.shape != expected_lengths.shape:
        return False
    if stride <= 1 and (returned_lengths != expected_lengths).any():
        return False  # Only a network with a stride may lose frames.
    max_lengths = expected_lengths.clamp(max=shape[1])
    return bool(((returned_lengths > 0) & (returned_lengths <= max_lengths)).all())


def _repeat_last_frames(logits: Tensor, lengths: Tensor, frame_count: int) -> Tensor:
    """Extend every utterance to `frame_count` frames by repeating its last real frame.

    (batch, frames, output_dim) -> (batch, frame_count, output_dim)
    """
    source_frames = torch.minimum(torch.arange(frame_count), lengths[:, None] - 1)
    source_frames = send_to_device(source_frames, logits.device)
    return logits.take_along_dim(source_frames[..., None], dim=1)
