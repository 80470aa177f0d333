"""A pretrained encoder's transformer and a network on top of it, trained as one."""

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
    """It reads the output of the encoder's convolutions. While `frozen`, only `top` learns.

    The transformer takes one in every `fineness` frames, and `top` gets its output beside them all.
    """

    def __init__(
        self, encoder: Any, top: nn.Module, fineness: int, settings: FinetuneSettings
    ) -> None:
        super().__init__()
        self.encoder, self.top, self.settings, self.frozen = encoder, top, settings, False
        self.fineness, self.stride, self.constructor = fineness, get_stride(top), top.constructor
        encoder.config.layerdrop = 0.0  # Every process of a job must train the same layers.
        if getattr(encoder, "masked_spec_embed", None) is None:
            encoder.masked_spec_embed = nn.Parameter(torch.zeros(encoder.config.hidden_size))
        encoder.adapter = None
        if settings.gradient_checkpointing:
            encoder.gradient_checkpointing_enable({"use_reentrant": False})

    def forward(self, features: Tensor, lengths: Tensor) -> Any:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.frozen):
            projected = self.encoder.feature_projection(features[:, :: self.fineness])
            frames = projected[0] if isinstance(projected, tuple) else projected
            masked = self._random_spans(frames) if self.training else frames.new_zeros(1, 1).bool()
            frames = torch.where(masked[..., None], self.encoder.masked_spec_embed, frames)
            real = torch.arange(frames.shape[1]) * self.fineness < lengths.cpu()[:, None]
            frames = self.encoder.encoder(
                frames, attention_mask=send_to_device(real, frames.device)
            )[0]
        heard = frames.repeat_interleave(self.fineness, 1)[:, : features.shape[1]]
        if self.training:  # Or the network would learn to do without the transformer there.
            hidden = masked.repeat_interleave(self.fineness, 1)[:, : features.shape[1]]
            features = features * ~hidden[..., None]
        both = [functional.layer_norm(own, own.shape[-1:]) for own in (heard, features)]
        return self.top(torch.cat(both, dim=-1), lengths)

    def _random_spans(self, frames: Tensor) -> Tensor:
        span, (batch, count, _) = self.settings.mask_frames, frames.shape
        draws = torch.rand(batch, count + span - 1, device=frames.device)
        return (draws < self.settings.mask_share / span).unfold(1, span, 1).any(-1)


def with_encoder(
    top: nn.Module, extractor: FeatureExtractor, settings: FinetuneSettings
) -> nn.Module:
    """All that is trained on this extractor's features."""
    if isinstance(extractor, EncoderConvolutions):
        return FineTunedNetwork(extractor.new_transformer(), top, extractor.fineness, settings)
    return top


def without_encoder(network: nn.Module) -> nn.Module:
    return network.top if isinstance(network, FineTunedNetwork) else network
