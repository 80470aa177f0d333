"""The extractor that a set of feature settings describes."""

from pathlib import Path

import torch
from torch import Tensor

from speech.features.extractor import Extractor
from speech.features.filterbank import Filterbank, mel_filters
from speech.features.pretrained import PretrainedEncoder
from speech.features.settings import FeatureSettings


def build_extractor(
    settings: FeatureSettings,
    device: torch.device,
    state: dict[str, Tensor | str] | None = None,
    cache_dir: Path | None = None,
) -> Extractor:
    """`state` is an earlier extractor's `state_dict()`, from a checkpoint."""
    if settings.kind == "wav2vec2":
        return PretrainedEncoder(settings, device, str(state["fingerprint"]) if state else None)
    filters = torch.as_tensor(state["filters"]) if state else mel_filters(settings, cache_dir)
    return Filterbank(settings, filters, device)
