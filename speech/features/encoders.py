"""Load a pretrained wav2vec 2.0, HuBERT or WavLM encoder with the transformers library.

The library is an optional dependency, so its models are annotated as `Any`.
"""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from speech.errors import ConfigError, require
from speech.huggingface import load_optional_pretrained, load_pretrained, quiet_transformers

_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm")
# The parts that compute features. A weights file may hold other parts too, such as a CTC layer.
_USED_WEIGHT_PREFIXES = ("feature_extractor.", "feature_projection.", "encoder.")
# The vector that replaces masked frames in training. Some weights files do not have it.
_MASK_EMBEDDING = "masked_spec_embed"
_FINGERPRINT_HEX_DIGITS = 32


def load_encoder(name: str) -> Any:
    """Return the pretrained encoder `name`, which is a Hugging Face id or a local folder.

    Raise ConfigError if it is of an unsupported type, or if a weight that it needs was not loaded.
    """
    with _use_transformers() as transformers:
        try:
            encoder, loading_info = load_pretrained(
                transformers.AutoModel,
                name,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # Mismatches are reported more clearly below.
            )
        except Exception as error:  # The error for a damaged file depends on the file's format.
            cause = (str(error) or repr(error)).splitlines()[0]
            raise ConfigError(
                f"{name}: the encoder cannot be loaded ({cause}). "
                "Give a Hugging Face id, which needs the network the first time, or a folder with "
                "config.json and whole weights. If a file was cut short, download it again."
            ) from error

    model_type = encoder.config.model_type
    require(
        model_type in _MODEL_TYPES,
        f"{name}: is a {model_type} model. Use {', '.join(_MODEL_TYPES)}.",
    )
    unloaded_keys = _list_unloaded_keys(loading_info)
    _check_used_weights_loaded(name, model_type, unloaded_keys)
    if _MASK_EMBEDDING in unloaded_keys:  # The library has filled it with arbitrary values.
        nn.init.zeros_(encoder.masked_spec_embed)
    # A checkpoint may store this config, so it should not hold a path into this machine's cache.
    encoder.config.name_or_path = name
    return encoder


def _list_unloaded_keys(loading_info: dict[str, Any]) -> list[str]:
    """Return the names of the weights that were missing, unexpected or of the wrong shape."""
    mismatched_keys = [mismatch[0] for mismatch in loading_info["mismatched_keys"]]
    return [*loading_info["missing_keys"], *loading_info["unexpected_keys"], *mismatched_keys]


def _check_used_weights_loaded(name: str, model_type: str, unloaded_keys: list[str]) -> None:
    """Raise ConfigError if any of `unloaded_keys` belongs to a part that computes features."""
    used_keys = []
    for key in unloaded_keys:
        # A model with an output layer stores its encoder under a prefix, such as "wav2vec2.".
        if key.removeprefix(f"{model_type}.").startswith(_USED_WEIGHT_PREFIXES):
            used_keys.append(key)
    if used_keys:
        raise ConfigError(
            f"{name}: its weights do not match its config.json: {len(used_keys)} are missing, "
            f"spare or of another shape, such as {min(used_keys)}. Take both files from one model."
        )


def expects_normalised_waveform(name: str) -> bool:
    """Return whether the encoder `name` was trained on waveforms of mean 0 and variance 1.

    Most encoders were, so that is the answer for one without a preprocessor_config.json.
    """
    with _use_transformers() as transformers:
        preprocessor = load_optional_pretrained(
            transformers.Wav2Vec2FeatureExtractor, name, "preprocessor_config.json"
        )
    return preprocessor is None or bool(preprocessor.do_normalize)


def build_untrained_encoder(config_json: str) -> Any:
    """Return an encoder with random weights, of the architecture that `config_json` describes.

    The JSON comes from a checkpoint, and opening a checkpoint must not run code. The settings that
    all transformers models share can name code to import or download, so they are ignored.
    """
    stored_config = json.loads(config_json)
    model_type = stored_config.get("model_type")
    require(model_type in _MODEL_TYPES, "its encoder is of an unknown kind")
    with _use_transformers() as transformers:
        config_class = transformers.CONFIG_MAPPING[model_type]
        accepted_keys = inspect.signature(config_class).parameters.keys()
        shared_keys = inspect.signature(transformers.PreTrainedConfig).parameters.keys()
        architecture_keys = (accepted_keys - shared_keys) & stored_config.keys()
        config = config_class(**{key: stored_config[key] for key in architecture_keys})
        return transformers.AutoModel.from_config(config)


def replace_attention(encoder: Any, attend: Callable[..., Any]) -> None:
    """Make `encoder` call `attend`, a function for the library's `AttentionInterface`."""
    with _use_transformers() as transformers:
        transformers.AttentionInterface.register(attend.__name__, attend)
        encoder.set_attn_implementation(attend.__name__)


def fingerprint_weights(module: nn.Module) -> str:
    """Return a hash of the weights of `module`, which must be on the CPU.

    The hash ignores their names and their order, which vary between versions of transformers.
    """
    digests = []
    for name, weight in module.state_dict().items():
        if name != _MASK_EMBEDDING:  # It does not affect the features, and it may be random.
            digests.append(hashlib.sha256(weight.contiguous().numpy().data).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:_FINGERPRINT_HEX_DIGITS]


def compute_receptive_field(kernel_sizes: Sequence[int], strides: Sequence[int]) -> int:
    """Return how many input samples affect one output frame of a stack of convolutions."""
    receptive_field = 1
    input_hop = 1  # The number of samples between two inputs of the current convolution.
    for kernel_size, stride in zip(kernel_sizes, strides, strict=True):
        receptive_field += (kernel_size - 1) * input_hop
        input_hop *= stride
    return receptive_field


@contextmanager
def _use_transformers() -> Iterator[Any]:
    """Yield the transformers module, and restore torch's random state afterwards.

    Building a model draws random numbers, which must not change the results of a seeded run.
    """
    with (
        # The text names what needs the library, in the error for when it is not installed.
        quiet_transformers("A pretrained encoder") as transformers,
        torch.random.fork_rng(devices=[]),
    ):
        yield transformers
