"""Build the feature extractor that the config's `features.*` settings describe."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from speech.features.extractor import FeatureExtractor
from speech.features.filterbank import Filterbank, load_mel_filters
from speech.features.pretrained import EncoderConvolutions, EncoderWithFilterbank, FrozenEncoder
from speech.features.settings import FeatureSettings


def build_extractor(
    settings: FeatureSettings,
    device: torch.device,
    state: dict[str, Any] | None = None,
    cache_dir: Path | None = None,
) -> FeatureExtractor:
    """Return the extractor for `settings`, which computes on `device`.

    `state` is an extractor's `state_dict()` from a checkpoint. With it, the new extractor gives the
    features that the checkpoint was trained on. `cache_dir` keeps the mel filters between runs.
    """
    if settings.finetune:
        return EncoderConvolutions(settings, device, state)
    if settings.kind != "wav2vec2":
        return _build_filterbank(settings, device, state, cache_dir)
    encoder = FrozenEncoder(settings, device, state)
    if settings.with_fbank:
        filterbank = _build_filterbank(replace(settings, kind="fbank"), device, state, cache_dir)
        return EncoderWithFilterbank(encoder, filterbank)
    return encoder


def _build_filterbank(
    settings: FeatureSettings,
    device: torch.device,
    state: dict[str, Any] | None,
    cache_dir: Path | None,
) -> Filterbank:
    if state:  # A checkpoint stores the mel filters that it was trained with.
        return Filterbank(settings, torch.as_tensor(state["filters"]), device)
    return Filterbank(settings, load_mel_filters(settings, cache_dir), device)
