"""The extractor that a set of feature settings describes."""

from pathlib import Path
from typing import Any

import torch

from speech.features.extractor import FeatureExtractor
from speech.features.filterbank import Filterbank, mel_filters
from speech.features.pretrained import EncoderConvolutions, PretrainedEncoder
from speech.features.settings import FeatureSettings


def build_extractor(
    settings: FeatureSettings,
    device: torch.device,
    state: dict[str, Any] | None = None,
    cache_dir: Path | None = None,
) -> FeatureExtractor:
    """`state` is an earlier extractor's `state_dict()`, from a checkpoint."""
    if settings.kind == "wav2vec2":
        kind = EncoderConvolutions if settings.finetune else PretrainedEncoder
        return kind(settings, device, state)
    filters = torch.as_tensor(state["filters"]) if state else mel_filters(settings, cache_dir)
    return Filterbank(settings, filters, device)
