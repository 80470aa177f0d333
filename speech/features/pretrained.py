"""Features from a pretrained encoder: its frozen layers, or only its convolutions."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from speech.audio import FrameGrid
from speech.devices import disable_tf32
from speech.errors import CheckpointError, require, setting
from speech.features.encoders import blank_encoder, fingerprint, load_encoder, normalises_its_input
from speech.features.extractor import FeatureExtractor, speech_level
from speech.features.settings import FeatureSettings


class _Pretrained(FeatureExtractor):
    _normalises: bool | None

    def __init__(self, settings: FeatureSettings, device: torch.device, model: Any) -> None:
        self.settings, self.device, self._model = (
            settings,
            device,
            model.requires_grad_(False).eval(),
        )
        strides = model.config.conv_stride
        self._window = 1 + sum(
            (kernel - 1) * math.prod(strides[:depth])
            for depth, kernel in enumerate(model.config.conv_kernel)
        )
        self.grid = FrameGrid(math.prod(strides), self._window / 2)

    def frame_count(self, samples: int) -> int:
        return 1 + max(samples - self._window, 0) // self.grid.hop

    def _keep_layers(self, count: int, setting: str) -> None:
        most = self._model.config.num_hidden_layers
        require(count <= most, f"features.{setting} can go up to {most} in {self.settings.encoder}")
        del self._model.encoder.layers[max(count, 1) :]

    def _prepared(self, samples: np.ndarray | Tensor) -> Tensor:
        wave = torch.as_tensor(samples, dtype=torch.float32, device=self.device)
        return functional.layer_norm(wave, wave.shape, eps=1e-7) if self._normalises else wave

    def _padded(self, wave: Tensor) -> Tensor:
        return functional.pad(wave, (0, max(self._window - len(wave), 0)))


class PretrainedEncoder(_Pretrained):
    """Layer n is the output of the n-th transformer layer; layer 0 is the first one's input."""

    def __init__(
        self, settings: FeatureSettings, device: torch.device, state: dict[str, Any] | None = None
    ) -> None:
        super().__init__(settings, device, load_encoder(settings.encoder))
        self._keep_layers(max(settings.layers), "layers")
        self._fingerprint = fingerprint(self._model)
        if state and state["fingerprint"] != self._fingerprint:
            raise CheckpointError(
                f"{settings.encoder}: its weights differ from the encoder that this checkpoint "
                f"was trained on. Name the original one with {setting('encoder', 'PATH')}."
            )
        # None is a checkpoint that was trained on waves scaled by their speech level.
        self._normalises = (
            state.get("normalises") if state else normalises_its_input(settings.encoder)
        )
        self._model.to(device)
        self.planes, self.bins = len(settings.layers), self._model.config.hidden_size

    def state_dict(self) -> dict[str, Any]:
        scaling = {} if self._normalises is None else {"normalises": self._normalises}
        return {"fingerprint": self._fingerprint, **scaling}

    @disable_tf32()
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        wave = self._prepared(samples)
        centred = self._padded(wave - wave.mean())
        power = centred.unfold(0, self._window, self.grid.hop).square().mean(1)
        level, speech_weights = speech_level(power, self.grid.hop)
        wave = centred / level.sqrt() if self._normalises is None else self._padded(wave)
        frames = torch.cat(self._hidden_layers(wave), dim=1)
        if self.settings.normalize == "utterance":
            frames = frames - speech_weights @ frames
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


class EncoderConvolutions(_Pretrained):
    """For fine-tuning. These stay frozen, so their output is cached, and the rest is trained.

    Its state holds their weights, so a checkpoint does not need the original encoder. It gives
    `fineness` frames for each of the encoder's own, which are too coarse for phone boundaries.
    """

    def __init__(
        self, settings: FeatureSettings, device: torch.device, state: dict[str, Any] | None = None
    ) -> None:
        model = blank_encoder(state["config"]) if state else load_encoder(settings.encoder)
        super().__init__(settings, device, model)
        self._keep_layers(settings.keep_layers or model.config.num_hidden_layers, "keep_layers")
        model.config.num_hidden_layers = len(model.encoder.layers)
        self._convolutions = model.feature_extractor
        if state:
            self._convolutions.load_state_dict(state["weights"])
        self._normalises = state["normalises"] if state else normalises_its_input(settings.encoder)
        self._fingerprint = fingerprint(self._convolutions.cpu())
        self._convolutions.to(device)
        last = self._convolutions.conv_layers[-1].conv
        self.fineness, last.stride = model.config.conv_stride[-1], (1,)
        self.grid = FrameGrid(self.grid.hop // self.fineness, self.grid.offset)
        self.planes, self.bins = 1, model.config.conv_dim[-1]

    @property
    def network_input(self) -> tuple[int, int]:
        inputs = self._model.config.hidden_size + self.bins
        return inputs, inputs

    def new_transformer(self) -> Any:
        """A copy of the rest of the model, to be trained."""
        model = copy.deepcopy(self._model)
        del model.feature_extractor
        return model.requires_grad_(True)

    def state_dict(self) -> dict[str, Any]:
        return {
            "config": self._model.config.to_json_string(use_diff=False),
            "normalises": self._normalises,
            "weights": self._convolutions.state_dict(),
        }

    @property
    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"normalises": self._normalises, "hop": self.grid.hop}, {
            "convolutions": self._fingerprint
        }

    @disable_tf32()
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        return self._convolutions(self._padded(self._prepared(samples))[None])[0].T.contiguous()
