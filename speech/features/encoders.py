"""Getting a wav2vec 2.0, HuBERT or WavLM model from transformers."""

import hashlib
import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from speech.errors import ConfigError, require
from speech.huggingface import load_pretrained, quiet_transformers

_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm")
_USED_PARTS = ("feature_extractor.", "feature_projection.", "encoder.")


@contextmanager
def _quiet_transformers() -> Iterator[Any]:
    with quiet_transformers("A pretrained encoder") as library, torch.random.fork_rng(devices=[]):
        yield library


def load_encoder(name: str) -> Any:
    with _quiet_transformers() as transformers:
        try:
            model, report = load_pretrained(
                transformers.AutoModel,
                name,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused below, by name.
            )
        except Exception as error:  # Each format of weights has errors of its own for a cut file.
            cause = (str(error) or repr(error)).splitlines()[0]
            raise ConfigError(
                f"{name}: the encoder cannot be loaded ({cause}). "
                "Give a Hugging Face id, or a folder with config.json and whole weights. If a "
                "file was cut short, download it again."
            ) from error
    kind = model.config.model_type
    require(kind in _MODEL_TYPES, f"{name}: is a {kind} model. Use {', '.join(_MODEL_TYPES)}.")
    keys = [*report["missing_keys"], *report["unexpected_keys"]]
    keys += [key for key, *_ in report["mismatched_keys"]]
    misfits = sorted(key for key in keys if key.removeprefix(f"{kind}.").startswith(_USED_PARTS))
    require(
        not misfits,
        f"{name}: its weights do not match its config.json: {len(misfits)} are missing, spare or "
        f"of another shape, such as {min(misfits, default='')}. Take both files from one model.",
    )
    if "masked_spec_embed" in keys:
        nn.init.zeros_(model.masked_spec_embed)
    return model


def normalises_its_input(name: str) -> bool:
    """Whether the model was trained on waveforms of unit variance. Most were."""
    with _quiet_transformers() as transformers:
        try:
            return bool(load_pretrained(transformers.Wav2Vec2FeatureExtractor, name).do_normalize)
        except OSError:  # It has no preprocessor_config.json.
            return True


def blank_encoder(description: str) -> Any:
    """A model of the shape that a config's JSON describes. Nothing in it can name code to run."""
    values = json.loads(description)
    require(values.get("model_type") in _MODEL_TYPES, "its encoder is of an unknown kind")
    with _quiet_transformers() as transformers:
        config = transformers.CONFIG_MAPPING[values["model_type"]]
        general = inspect.signature(transformers.PreTrainedConfig).parameters
        own = values.keys() & inspect.signature(config).parameters.keys() - general.keys()
        return transformers.AutoModel.from_config(config(**{key: values[key] for key in own}))


def fingerprint(model: nn.Module) -> str:
    """A hash of the weights in use. It leaves out their names, which vary with the library."""
    digests = [
        hashlib.sha256(weight.contiguous().numpy().data).digest()
        for name, weight in model.state_dict().items()
        if name != "masked_spec_embed"  # Unused, and random where the checkpoint has none.
    ]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:32]
