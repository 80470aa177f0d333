"""A whole recogniser: features, network and decoder, as one checkpoint holds them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from speech.data.batches import pad
from speech.data.targets import OutputLayout
from speech.errors import CheckpointError, ConfigError
from speech.evaluation.decoder import Decoder
from speech.factory import rebuild_network
from speech.features import Extractor, FeatureSettings, build_extractor
from speech.features.extractor import FrameGrid
from speech.features.standardise import Statistics, stack_frames
from speech.networks import NetConstructor
from speech.records import from_plain


@dataclass
class System:
    network: nn.Module
    extractor: Extractor
    statistics: Statistics
    decoder: Decoder

    @property
    def layout(self) -> OutputLayout:
        return self.decoder.layout

    @property
    def grid(self) -> FrameGrid:
        """Where the network's output frames lie."""
        return self.extractor.grid.stacked(self.extractor.settings.stack)

    @torch.no_grad()
    def log_probs(self, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Extracted features -> (frames, layout.dim) for each, in full precision."""
        stack = self.extractor.settings.stack
        inputs = [stack_frames(self.statistics.apply(frames), stack) for frames in features]
        lengths = [len(frames) for frames in inputs]
        was_training = self.network.training
        try:
            logits = self.network.eval()(
                pad(inputs).to(self.extractor.device), torch.tensor(lengths)
            )
        finally:
            self.network.train(was_training)
        heads = logits.float().tensor_split([self.layout.frame_dim], dim=-1)
        joined = torch.cat([head.log_softmax(-1) for head in heads], dim=-1).cpu().numpy()
        return [row[:length].copy() for row, length in zip(joined, lengths, strict=True)]

    def to_checkpoint(self) -> dict[str, Any]:
        constructor = self.network.constructor
        assert isinstance(constructor, NetConstructor)
        return {
            "net": self.network.state_dict(),
            "constructor": asdict(constructor),
            "features": {
                "settings": asdict(self.extractor.settings),
                "extractor": self.extractor.state_dict(),
                "mean": torch.from_numpy(self.statistics.mean),
                "deviation": torch.from_numpy(self.statistics.deviation),
            },
            "outputs": asdict(self.layout),
            "phones": list(self.layout.phone_set.labels),
            "decoder": self.decoder.state_dict(),
        }

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: dict[str, Any],
        source: str | Path,
        device: torch.device,
        encoder: str | None = None,
    ) -> "System":
        """`encoder` says where the pretrained encoder is now, when it has moved."""
        if "format_version" not in checkpoint:
            raise CheckpointError(
                f"{source}: holds weights only, with no feature settings or decoder. Open it with "
                "get_networks(name, path), or train on from it with init_from."
            )
        try:
            features, record = checkpoint["features"], checkpoint["constructor"]
            settings = from_plain(FeatureSettings, features["settings"])
            layout = from_plain(OutputLayout, checkpoint["outputs"])
            decoder = Decoder.from_state(checkpoint["decoder"], layout)
            statistics = Statistics(features["mean"].numpy(), features["deviation"].numpy())
            # A backend forced for training may not exist on this device.
            options = {"backend": "auto"} if record["name"] in ("mgru", "sligru") else {}
            network = rebuild_network(checkpoint, source, record["name"], options)
            extractor_state = features["extractor"]
        except (KeyError, TypeError, AttributeError, ConfigError) as error:
            raise CheckpointError(
                f"{source}: is not a whole checkpoint of this project ({error!r}). "
                "Use one that train.py wrote."
            ) from error
        settings = replace(settings, encoder=encoder or settings.encoder)
        extractor = build_extractor(settings, device, extractor_state)
        return cls(network.to(device).eval(), extractor, statistics, decoder)
