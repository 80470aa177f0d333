"""Features from a pretrained wav2vec 2.0, HuBERT or WavLM encoder.

Such an encoder is a stack of convolutions over the waveform, followed by a transformer (Baevski et
al., 2020, "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech Representations").
There are two ways to use it:

- `FrozenEncoder` runs both parts, and its features are the outputs of some transformer layers.
  `EncoderWithFilterbank` appends log-mel energies to them, at the filterbank's frame rate.
- `EncoderConvolutions` runs only the convolutions. The transformer is then fine-tuned as a part of
  the network: see speech/model/finetuning.py.
"""

import copy
import math
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.audio import FrameGrid
from speech.devices import disable_tf32
from speech.errors import CheckpointError, require, setting
from speech.features.encoders import (
    build_untrained_encoder,
    compute_receptive_field,
    expects_normalised_waveform,
    fingerprint_weights,
    load_encoder,
)
from speech.features.extractor import FeatureExtractor, measure_speech_level
from speech.features.filterbank import Filterbank
from speech.features.quantisation import quantise_encoder, supports_int8
from speech.features.settings import FeatureSettings

# What Wav2Vec2FeatureExtractor adds to the variance when it normalises a waveform.
_WAVEFORM_VARIANCE_EPSILON = 1e-7
# The hooks of a frozen encoder append to `_recording.hidden_states`. Each thread has its own list.
_recording = threading.local()


class _EncoderExtractor(FeatureExtractor):
    """What `FrozenEncoder` and `EncoderConvolutions` share: frame times and the waveform."""

    # Whether the encoder's input is normalised to mean 0 and variance 1. With None, which only an
    # older checkpoint of a FrozenEncoder gives, it is scaled to a speech level of 1 instead.
    _normalises_waveform: bool | None

    def __init__(self, settings: FeatureSettings, device: torch.device, encoder: Any) -> None:
        self.settings = settings
        self.device = device
        self._encoder = encoder.requires_grad_(False).eval()
        strides = encoder.config.conv_stride
        self._window_samples = compute_receptive_field(encoder.config.conv_kernel, strides)
        self.grid = FrameGrid(hop=math.prod(strides), offset=self._window_samples / 2)

    def frame_count(self, sample_count: int) -> int:
        return 1 + max(sample_count - self._window_samples, 0) // self.grid.hop

    def _remove_layers_above(self, last_layer: int, setting_name: str) -> None:
        """Delete the transformer layers after `last_layer`. An error names `setting_name`."""
        layer_count = self._encoder.config.num_hidden_layers
        require(
            last_layer <= layer_count,
            f"{setting_name} can go up to {layer_count} in {self.settings.encoder}",
        )
        # Layer 0 is read at the input of layer 1, so layer 1 always stays.
        del self._encoder.encoder.layers[max(last_layer, 1) :]

    def _prepare_waveform(self, samples: np.ndarray | Tensor) -> Tensor:
        """Return `samples` as a tensor on the device, normalised if the encoder expects that."""
        waveform = torch.as_tensor(samples, dtype=torch.float32, device=self.device)
        if self._normalises_waveform:
            return functional.layer_norm(waveform, waveform.shape, eps=_WAVEFORM_VARIANCE_EPSILON)
        return waveform

    def _pad_to_one_frame(self, waveform: Tensor) -> Tensor:
        """Append zeros to a waveform that is too short to give a frame."""
        missing_samples = max(self._window_samples - len(waveform), 0)
        return functional.pad(waveform, (0, missing_samples))


class FrozenEncoder(_EncoderExtractor):
    """Extracts the outputs of the transformer layers in `features.layers`, concatenated.

    Layer n is the output of the n-th transformer layer, and layer 0 is the input of the first.

    `state` is the `state_dict()` that a checkpoint stored, or None for a new model. It holds only a
    hash of the weights (their fingerprint), so the checkpoint needs the encoder's files.
    """

    def __init__(
        self, settings: FeatureSettings, device: torch.device, state: dict[str, Any] | None = None
    ) -> None:
        super().__init__(settings, device, load_encoder(settings.encoder))
        self._remove_layers_above(max(settings.layers), "features.layers")
        self._fingerprint = fingerprint_weights(self._encoder)
        if state:
            self._check_fingerprint(state["fingerprint"])
            # A checkpoint without this key was trained on waveforms that were divided by their
            # speech level. The value None selects that scaling.
            self._normalises_waveform = state.get("normalises")
        else:
            self._normalises_waveform = expects_normalised_waveform(settings.encoder)
        self._encoder.to(device)
        if settings.precision == "int8":
            self.cache_dtype = np.float16  # It rounds far less than the integers do.
            if supports_int8(device):
                quantise_encoder(self._encoder)
                self.is_faster_on_one_core_each = True
        self._add_recording_hooks()
        self.planes = len(settings.layers)
        self.bins = self._encoder.config.hidden_size

    def _check_fingerprint(self, stored_fingerprint: str) -> None:
        """Raise CheckpointError unless the encoder's weights have the checkpoint's hash."""
        if stored_fingerprint != self._fingerprint:
            raise CheckpointError(
                f"{self.settings.encoder}: its weights differ from the encoder that this "
                "checkpoint was trained on. Name the original one with "
                f"{setting('encoder', 'PATH')}."
            )

    @disable_tf32()
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return the (frames, layers * hidden_size) features of `samples`. `warp` is ignored."""
        waveform = self._prepare_waveform(samples)
        centred = self._pad_to_one_frame(waveform - waveform.mean())
        frame_power = centred.unfold(0, self._window_samples, self.grid.hop).square().mean(1)
        speech_level = measure_speech_level(frame_power, self.grid.hop)

        if self._normalises_waveform is None:
            encoder_input = centred / speech_level.power.sqrt()
        else:
            encoder_input = self._pad_to_one_frame(waveform)
        hidden_states = self._compute_hidden_states(encoder_input)
        frames = torch.cat([hidden_states[layer] for layer in self.settings.layers], dim=1)

        if self.settings.normalize == "utterance":
            frames = frames - speech_level.frame_weights @ frames
        return frames

    def _add_recording_hooks(self) -> None:
        """Make the transformer record its input, and the output of each layer.

        The library's `output_hidden_states` would apply the encoder's final layer norm to the last
        layer that was kept, although it is not the real last layer.
        """

        def record_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            _recording.hidden_states.append(inputs[0])

        def record_output(layer: nn.Module, inputs: Any, output: Any) -> None:
            _recording.hidden_states.append(output[0] if isinstance(output, tuple) else output)

        layers = self._encoder.encoder.layers
        layers[0].register_forward_pre_hook(record_input)
        for layer in layers:
            layer.register_forward_hook(record_output)

    def _compute_hidden_states(self, waveform: Tensor) -> list[Tensor]:
        """Run the encoder, and return layers 0, 1, 2 and so on, each as (frames, hidden_size)."""
        _recording.hidden_states = []
        try:
            self._encoder(waveform.unsqueeze(0))
            return [batch.squeeze(0) for batch in _recording.hidden_states]
        finally:
            del _recording.hidden_states

    def state_dict(self) -> dict[str, Any]:
        """Return what identifies the encoder. A checkpoint does not hold its frozen weights."""
        state: dict[str, Any] = {"fingerprint": self._fingerprint}
        if self._normalises_waveform is not None:
            state["normalises"] = self._normalises_waveform
        return state


class EncoderWithFilterbank(FeatureExtractor):
    """Extracts a frozen encoder's features and log-mel energies, for `features.with_fbank=true`.

    The encoder's frames, usually 20 ms apart, are too coarse for phone boundaries. So they are
    interpolated to the filterbank's frames, and the filterbank shows where the spectrum changes.
    """

    def __init__(self, encoder: FrozenEncoder, filterbank: Filterbank) -> None:
        self._encoder = encoder
        self._filterbank = filterbank
        self.settings = encoder.settings
        self.device = encoder.device
        self.cache_dtype = encoder.cache_dtype
        self.is_faster_on_one_core_each = encoder.is_faster_on_one_core_each
        self.grid = filterbank.grid
        self.planes = 1
        self.bins = encoder.dim + filterbank.dim

    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return (frames, dim): the encoder's values, then the filterbank's. `warp` is ignored."""
        return self.extract_from(samples, first_frame=0)

    def extract_from(self, samples: np.ndarray | Tensor, first_frame: int) -> Tensor:
        """Return the features from `first_frame` on. The slow encoder skips the earlier audio."""
        log_mel = self._filterbank(samples)[first_frame:]
        encoded = self._encoder(samples[first_frame * self.grid.hop :])
        encoded = self._interpolate(encoded, len(log_mel))
        return torch.cat([encoded, log_mel], dim=1)

    def _interpolate(self, encoded: Tensor, frame_count: int) -> Tensor:
        """Return the encoder's frames, interpolated linearly at each of the filterbank's frames."""
        encoder_grid = self._encoder.grid
        centres = torch.as_tensor(self.grid.centres(frame_count), device=self.device)
        positions = (centres - encoder_grid.offset) / encoder_grid.hop
        positions = positions.clamp(0, len(encoded) - 1)
        before = encoded[positions.floor().long()]
        after = encoded[positions.ceil().long()]
        return torch.lerp(before, after, positions.frac().float()[:, None])

    def frame_count(self, sample_count: int) -> int:
        """Return the number of the filterbank's frames."""
        return self._filterbank.frame_count(sample_count)

    def state_dict(self) -> dict[str, Any]:
        """Return what identifies the encoder, and the mel filters."""
        return self._encoder.state_dict() | self._filterbank.state_dict()

    def get_gain_and_tilt_offsets(self) -> np.ndarray:
        """Return the filterbank's offsets, after zeros for the encoder's values."""
        parts = (self._encoder, self._filterbank)
        return np.hstack([part.get_gain_and_tilt_offsets() for part in parts])


class EncoderConvolutions(_EncoderExtractor):
    """Extracts the output of the encoder's convolutions, for `features.finetune=true`.

    The convolutions stay frozen, so their output can be cached. Their weights are in `state`, the
    `state_dict()` that a checkpoint stored, so a checkpoint does not need the encoder's files.

    The encoder's frames, usually 20 ms apart, are too coarse for phone boundaries. The last
    convolution therefore runs with stride 1. That gives `frames_per_encoder_frame` frames, usually
    2, for each original frame, and the first of each group equals the original.
    """

    def __init__(
        self, settings: FeatureSettings, device: torch.device, state: dict[str, Any] | None = None
    ) -> None:
        if state:
            encoder = build_untrained_encoder(state["config"])
            encoder.feature_extractor.load_state_dict(state["weights"])
            self._normalises_waveform = state["normalises"]
        else:
            encoder = load_encoder(settings.encoder)
            self._normalises_waveform = expects_normalised_waveform(settings.encoder)
        super().__init__(settings, device, encoder)
        last_layer = settings.keep_layers or encoder.config.num_hidden_layers
        self._remove_layers_above(last_layer, "features.keep_layers")
        encoder.config.num_hidden_layers = len(encoder.encoder.layers)

        self._convolutions = encoder.feature_extractor
        self._fingerprint = fingerprint_weights(self._convolutions.cpu())
        self._convolutions.to(device)
        self.planes = 1
        self.bins = encoder.config.conv_dim[-1]

        self.frames_per_encoder_frame = encoder.config.conv_stride[-1]
        self._convolutions.conv_layers[-1].conv.stride = (1,)
        self.grid = FrameGrid(self.grid.hop // self.frames_per_encoder_frame, self.grid.offset)

    @disable_tf32()
    def __call__(self, samples: np.ndarray | Tensor, warp: float = 1.0) -> Tensor:
        """Return the (frames, channels) output of the convolutions. `warp` is ignored."""
        waveform = self._pad_to_one_frame(self._prepare_waveform(samples))
        channels_first = self._convolutions(waveform.unsqueeze(0)).squeeze(0)
        return channels_first.T.contiguous()

    def copy_transformer(self) -> Any:
        """Return a trainable copy of the encoder without its convolutions."""
        transformer = copy.deepcopy(self._encoder)
        del transformer.feature_extractor
        return transformer.requires_grad_(True)

    @property
    def network_input_sizes(self) -> tuple[int, int]:
        """The size of the network's input, twice, because it is not divided into planes.

        That input is the transformer's output concatenated with these features.
        """
        input_dim = self._encoder.config.hidden_size + self.bins
        return input_dim, input_dim

    @property
    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings and the hash of the weights that determine the convolutions' output."""
        settings = {"normalises": self._normalises_waveform, "hop": self.grid.hop}
        return settings, {"convolutions": self._fingerprint}

    def state_dict(self) -> dict[str, Any]:
        """Return the encoder's configuration, and the weights of its convolutions."""
        return {
            "config": self._encoder.config.to_json_string(use_diff=False),
            "normalises": self._normalises_waveform,
            "weights": self._convolutions.state_dict(),
        }
