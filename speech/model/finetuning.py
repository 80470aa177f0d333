"""Fine-tune a pretrained encoder: train its transformer together with the network after it.

This is `features.finetune=true`. The encoder's convolutions stay frozen, and act as the feature
extractor: see `EncoderConvolutions` in speech/features/pretrained.py.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from speech.devices import send_to_device
from speech.features.extractor import FeatureExtractor
from speech.features.pretrained import EncoderConvolutions
from speech.features.settings import FinetuneSettings
from speech.networks.interface import get_stride


class FineTunedNetwork(nn.Module):
    """A pretrained transformer, `encoder`, followed by an ordinary network such as CBHG, `top`.

    The input is the output of the encoder's convolutions. Its frame rate is
    `frames_per_encoder_frame` times the rate that the transformer was pretrained on: usually one
    frame every 10 ms, in place of 20 ms. So the transformer reads only the first frame of each
    group. `top` reads every input frame, concatenated with the transformer's output for its group.

    While `frozen` is true, only `top` learns. Training sets it for `finetune.frozen_epochs`.
    """

    # A frozen encoder gets no gradient, and DistributedDataParallel must be told to expect that.
    has_unused_parameters = True

    def __init__(
        self,
        encoder: Any,
        network: nn.Module,
        frames_per_encoder_frame: int,
        settings: FinetuneSettings,
    ) -> None:
        super().__init__()
        # The names `encoder` and `top` are part of the parameter names in last.pt.
        self.encoder = encoder
        self.top = network
        self.frames_per_encoder_frame = frames_per_encoder_frame
        self.settings = settings
        self.frozen = False
        self.stride = get_stride(network)  # Input frames per output frame.
        self.constructor = network.constructor  # The name and the arguments that rebuild `top`.

        # LayerDrop skips layers at random, but distributed processes must all run the same ones.
        encoder.config.layerdrop = 0.0
        # An encoder that is configured without masking has no vector to put in masked frames.
        if getattr(encoder, "masked_spec_embed", None) is None:
            encoder.masked_spec_embed = nn.Parameter(torch.zeros(encoder.config.hidden_size))
        encoder.adapter = None  # Some encoders end in these extra layers, which are not used here.
        if settings.gradient_checkpointing:
            encoder.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, features: Tensor, lengths: Tensor) -> Any:
        """Return the output of `top` for (batch, frames, channels) features of (batch,) lengths."""
        frame_count = features.shape[1]
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.frozen):
            encoded, is_masked = self._run_transformer(features, lengths)
        encoded = self._upsample(encoded, frame_count)
        if is_masked is not None:
            # Hide the same frames here, or `top` would learn to ignore the transformer.
            features = features.masked_fill(self._upsample(is_masked, frame_count), 0)

        encoded = functional.layer_norm(encoded, encoded.shape[-1:])
        features = functional.layer_norm(features, features.shape[-1:])
        return self.top(torch.cat([encoded, features], dim=-1), lengths)

    def _run_transformer(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the transformer's output, (batch, encoder frames, hidden_size), and the time mask.

        The mask is (batch, encoder frames, 1), or None in evaluation mode, where nothing is masked.
        """
        frames = self.encoder.feature_projection(features[:, :: self.frames_per_encoder_frame])
        if isinstance(frames, tuple):  # wav2vec 2.0 and WavLM also return the normalised input.
            frames = frames[0]

        is_masked = None
        if self.training:
            is_masked = self._draw_time_mask(frames)
            frames = torch.where(is_masked, self.encoder.masked_spec_embed, frames)

        input_positions = torch.arange(frames.shape[1]) * self.frames_per_encoder_frame
        is_real_frame = input_positions < lengths.cpu()[:, None]  # The others are padding.
        attention_mask = send_to_device(is_real_frame, frames.device)
        # In the transformers library, a model's `encoder` attribute is its transformer layers.
        return self.encoder.encoder(frames, attention_mask=attention_mask)[0], is_masked

    def _draw_time_mask(self, frames: Tensor) -> Tensor:
        """Return (batch, encoder frames, 1) booleans that are true in randomly placed spans.

        This is the time masking of wav2vec 2.0, which resembles SpecAugment's. Spans may overlap.
        """
        batch_size, frame_count, _ = frames.shape
        span_frames = self.settings.mask_frames
        start_probability = self.settings.mask_share / span_frames
        # A span may start before the first frame, so that all frames are masked equally often.
        draws = torch.rand(batch_size, frame_count + span_frames - 1, device=frames.device)
        is_span_start = draws < start_probability
        return is_span_start.unfold(1, span_frames, 1).any(-1, keepdim=True)

    def _upsample(self, encoder_frames: Tensor, frame_count: int) -> Tensor:
        """Repeat each of the transformer's frames, to match the `frame_count` input frames."""
        repeated = encoder_frames.repeat_interleave(self.frames_per_encoder_frame, dim=1)
        return repeated[:, :frame_count]


def attach_encoder(
    network: nn.Module, extractor: FeatureExtractor, settings: FinetuneSettings
) -> nn.Module:
    """Return `network` inside a `FineTunedNetwork` when fine-tuning, or else unchanged."""
    if not isinstance(extractor, EncoderConvolutions):
        return network
    transformer = extractor.copy_transformer()
    return FineTunedNetwork(transformer, network, extractor.frames_per_encoder_frame, settings)


def strip_encoder(network: nn.Module) -> nn.Module:
    """Return the network that was passed to `attach_encoder`."""
    if isinstance(network, FineTunedNetwork):
        return network.top
    return network
