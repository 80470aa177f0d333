"""Hidden layers of a frozen wav2vec 2.0 encoder as features."""

import hashlib
import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.errors import CheckpointError, ConfigError, import_extra, require
from speech.features.extractor import Extractor, FrameGrid, speech_level
from speech.features.settings import FeatureSettings
from speech.files import user_path

_MODEL_TYPES = ("wav2vec2", "hubert", "wavlm")

logger = logging.getLogger(__name__)


class PretrainedEncoder(Extractor):
    """Layer n is the output of the n-th transformer layer; layer 0 is the first one's input."""

    def __init__(
        self, settings: FeatureSettings, device: torch.device, fingerprint: str | None = None
    ) -> None:
        self.settings, self.device = settings, device
        self._model = _load(settings.encoder)
        config, deepest = self._model.config, max(settings.layers)
        require(
            deepest <= config.num_hidden_layers,
            f"`layers` go up to {config.num_hidden_layers} in {settings.encoder}",
        )
        del self._model.encoder.layers[max(deepest, 1) :]
        self._fingerprint = _fingerprint(self._model)
        if fingerprint not in (None, self._fingerprint):
            raise CheckpointError(
                f"{settings.encoder}: its weights differ from the encoder that this checkpoint "
                "was trained on. Name the original one with `encoder=PATH`."
            )
        self._model.requires_grad_(False).eval().to(device)
        self.planes, self.bins = len(settings.layers), config.hidden_size
        strides = config.conv_stride
        self._window = 1 + sum(
            (kernel - 1) * math.prod(strides[:depth])
            for depth, kernel in enumerate(config.conv_kernel)
        )
        self.grid = FrameGrid(math.prod(strides), self._window / 2)

    def frame_count(self, samples: int) -> int:
        return 1 + max(samples - self._window, 0) // self.grid.hop

    def state_dict(self) -> dict[str, Tensor | str]:
        return {"fingerprint": self._fingerprint}

    @torch.no_grad()
    def __call__(self, samples: np.ndarray, warp: float = 1.0) -> Tensor:
        wave = torch.as_tensor(samples, dtype=torch.float32, device=self.device)
        wave = functional.pad(wave - wave.mean(), (0, max(self._window - len(wave), 0)))
        power = wave.unfold(0, self._window, self.grid.hop).square().mean(1)
        level, speech_weights = speech_level(power, self.grid.hop)
        wave = wave / level.sqrt()
        frames = torch.cat(self._hidden_layers(wave), dim=1)
        if self.settings.normalize == "utterance":
            frames -= speech_weights @ frames
        return frames

    def _hidden_layers(self, wave: Tensor) -> list[Tensor]:
        # Hooks, because `hidden_states` would put the final layer norm on the last layer kept.
        layers, found = self._model.encoder.layers, []
        hooks = [layers[0].register_forward_pre_hook(lambda _, inputs: found.append(inputs[0]))]
        hooks += [
            layer.register_forward_hook(
                lambda _, __, output: found.append(output[0] if type(output) is tuple else output)
            )
            for layer in layers
        ]
        try:
            self._model(wave[None])
        finally:
            for hook in hooks:
                hook.remove()
        return [found[layer][0] for layer in self.settings.layers]


def _load(name: str) -> Any:
    transformers = import_extra("transformers", "pretrained", "A pretrained encoder")
    folder, log = user_path(name), transformers.utils.logging
    source = str(folder) if folder.is_dir() else name
    verbosity, had_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()  # It would warn of the output head, which is not wanted here.
    log.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            options = {"trust_remote_code": False, "dtype": torch.float32}
            try:  # The network is used only for an encoder that is not here yet.
                model = transformers.AutoModel.from_pretrained(
                    source, local_files_only=True, **options
                )
            except OSError:
                if folder.is_dir():
                    raise
                logger.info("Downloading the encoder %s from Hugging Face", name)
                model = transformers.AutoModel.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"{name}: the encoder cannot be loaded ({str(error).splitlines()[0]}) "
            "Give a Hugging Face id, or a folder with config.json and the weights."
        ) from error
    finally:
        log.set_verbosity(verbosity)
        if had_bars:
            log.enable_progress_bar()
    kind = model.config.model_type
    require(kind in _MODEL_TYPES, f"{name}: is a {kind} model. Use {', '.join(_MODEL_TYPES)}.")
    return model


def _fingerprint(model: Any) -> str:
    """A hash of the weights in use. It leaves out their names, which vary with the library."""
    digests = [
        hashlib.sha256(weight.contiguous().numpy().data).digest()
        for name, weight in model.state_dict().items()
        if name != "masked_spec_embed"  # Unused, and random where the checkpoint has none.
    ]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:32]
