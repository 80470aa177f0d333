"""Model: the one thing that training, scoring and inference all use, and a checkpoint stores."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from speech.audio import FrameGrid
from speech.devices import disable_tf32
from speech.errors import CheckpointError, ConfigError
from speech.features.build import build_extractor
from speech.features.cmvn import CMVN
from speech.features.extractor import FeatureExtractor, stack_frames, stacked_frame_count
from speech.features.settings import FeatureSettings, FinetuneSettings
from speech.heads.head import Head, build_head
from speech.model.checkpoint import find_checkpoint, load_checkpoint, load_weights
from speech.model.factory import rebuild_network
from speech.model.finetuning import FineTunedNetwork, with_encoder, without_encoder
from speech.networks import NetConstructor
from speech.networks.interface import get_stride, run_network
from speech.plain_data import from_plain_data
from speech.search.decoder import Decoder
from speech.search.settings import DecoderSettings
from speech.text.inventory import Inventory


@dataclass
class Model:
    """Samples -> extractor -> cmvn -> network -> head -> decoder -> phones."""

    extractor: FeatureExtractor
    cmvn: CMVN
    network: nn.Module
    head: Head
    decoder: Decoder
    wideband: bool = True  # Whether its training speech had the frequencies above a telephone's.
    scorer: dict[str, np.ndarray] = field(default_factory=dict)  # of pronunciation

    @property
    def inventory(self) -> Inventory:
        return self.head.inventory

    @property
    def frame_stride(self) -> int:
        """How many of the extractor's frames make one output frame."""
        return self.extractor.settings.stack * get_stride(self.network)

    @property
    def grid(self) -> FrameGrid:
        """Where the output frames lie."""
        return self.extractor.grid.stacked(self.frame_stride)

    @property
    def parameter_count(self) -> int:
        return sum(p.numel() for part in (self.network, self.head) for p in part.parameters())

    def frame_count(self, samples: int) -> int:
        return stacked_frame_count(self.extractor.frame_count(samples), self.frame_stride)

    @torch.no_grad()
    @disable_tf32()
    def log_probs(self, features: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Extracted features -> (frames, head.width) for each, in full precision."""
        stack = self.extractor.settings.stack
        inputs = [torch.from_numpy(stack_frames(self.cmvn.apply(f), stack)) for f in features]
        padded = pad_sequence(inputs, batch_first=True).to(self.extractor.device)
        training = [part.eval() for part in (self.network, self.head) if part.training]
        try:
            outputs, lengths = run_network(
                self.network, padded, torch.tensor([len(frames) for frames in inputs])
            )
            joined = self.head.log_probs(outputs.float()).cpu().numpy()
        finally:
            for part in training:
                part.train()
        return [row[:length].copy() for row, length in zip(joined, lengths.tolist(), strict=True)]

    def score(self, samples: np.ndarray, first: int = 0) -> np.ndarray:
        return self.log_probs([self.extractor(samples)[first * self.frame_stride :].cpu().numpy()])[
            0
        ]

    def with_decoder(self, settings: DecoderSettings) -> "Model":
        """Weights that `settings` leave open go back to where tuning starts."""
        kind = self.head.decoder_class(settings.kind)
        return replace(self, decoder=kind.untuned(self.head, self.decoder.counts, settings))

    def clone(self) -> "Model":
        # A copy's recurrent weights lie apart. Moving it joins them again, as cuDNN wants them.
        network = copy.deepcopy(self.network).to(self.extractor.device)
        head = copy.deepcopy(self.head).to(self.extractor.device)
        return replace(self, network=network, head=head, decoder=replace(self.decoder, head=head))

    def to_checkpoint(self) -> dict[str, Any]:
        constructor = self.network.constructor
        assert isinstance(constructor, NetConstructor)
        return {
            "net": without_encoder(self.network).state_dict(),
            "encoder": self.network.encoder.state_dict()
            if isinstance(self.network, FineTunedNetwork)
            else {},
            "constructor": asdict(constructor),
            "features": {
                "settings": asdict(self.extractor.settings),
                "extractor": self.extractor.state_dict(),
                "wideband": self.wideband,
                "mean": torch.from_numpy(self.cmvn.mean),
                "deviation": torch.from_numpy(self.cmvn.deviation),
            },
            "head": {**self.head.record, "weights": self.head.state_dict()},
            "inventory": asdict(self.inventory),
            "phones": list(self.inventory.phones),
            "decoder": self.decoder.state_dict(torch.from_numpy),
            "scorer": {key: torch.from_numpy(array) for key, array in self.scorer.items()},
        }

    @classmethod
    def load(cls, path: str | Path, device: torch.device, encoder: str | None = None) -> "Model":
        path = find_checkpoint(path)
        return cls.from_checkpoint(load_checkpoint(path), path, device, encoder)

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: dict[str, Any],
        source: str | Path,
        device: torch.device,
        encoder: str | None = None,
    ) -> "Model":
        """`encoder` says where the pretrained encoder is now, when it has moved."""
        if "format_version" not in checkpoint:
            raise CheckpointError(
                f"{source}: holds weights only, with no feature settings or decoder. Open it with "
                "get_networks(name, path), or train on from it with init_from."
            )
        try:
            features, name = checkpoint["features"], checkpoint["constructor"]["name"]
            settings = from_plain_data(FeatureSettings, features["settings"])
            cmvn = CMVN(features["mean"].numpy(), features["deviation"].numpy())
            # A backend forced for training may not exist on this device.
            options = {"backend": "auto"} if name in ("mgru", "sligru") else {}
            network = rebuild_network(checkpoint, source, name, options)
            inventory, record = (
                from_plain_data(Inventory, checkpoint["inventory"]),
                checkpoint["head"],
            )
            head = build_head(record["name"], inventory, record["options"])
            load_weights(head, record["weights"], source)
            kind = head.decoder_class(checkpoint["decoder"]["settings"]["kind"])
            decoder = kind.from_state(head, checkpoint["decoder"])
            extractor_state, wideband = features["extractor"], features["wideband"]
            scorer = {key: value.numpy() for key, value in checkpoint["scorer"].items()}
        except (KeyError, TypeError, AttributeError, ConfigError) as error:
            raise CheckpointError(
                f"{source}: is not a whole checkpoint of this project ({error!r}). "
                "Use one that train.py wrote."
            ) from error
        settings = replace(settings, encoder=encoder or settings.encoder)
        extractor = build_extractor(settings, device, extractor_state)
        network = with_encoder(network, extractor, FinetuneSettings())
        if isinstance(network, FineTunedNetwork):
            load_weights(network.encoder, checkpoint.get("encoder", {}), source)
        return cls(
            extractor,
            cmvn,
            network.to(device).eval(),
            head.to(device).eval(),
            decoder,
            wideband,
            scorer,
        )
