"""load_model: a checkpoint as a torch module, to be a loss or a feature in other training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from speech.audio import SAMPLE_RATE
from speech.errors import CheckpointError, require
from speech.features.build import build_extractor
from speech.features.extractor import stacked_frame_count
from speech.model.model import Model
from speech.networks.interface import run_network
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.inventory import Symbols


class PhonePosteriors(nn.Module):
    """Frozen, and always in evaluation mode, so a module that holds it cannot train it by accident.

    `phones` names the columns, and frame i is centred on `first_frame_seconds + i * hop_seconds`.
    """

    mean: Tensor
    deviation: Tensor
    merges: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.head, self._extractor = model.network, model.head, model.extractor
        symbols = Symbols(model.inventory)
        self.phones = symbols.labels
        self.hop_seconds = model.grid.hop / SAMPLE_RATE
        self.first_frame_seconds = model.grid.offset / SAMPLE_RATE
        for name, values in {**vars(model.cmvn), "merges": symbols.merges}.items():
            self.register_buffer(name, torch.from_numpy(values))
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, samples: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(batch, samples) at 16 kHz, (batch,) -> (batch, frames, phones), and the frame counts.

        Frames past an utterance's count hold zeros.
        """
        require(
            samples.ndim == 2 and samples.is_floating_point(),
            f"samples must be floats of (batch, samples), not {samples.dtype} of "
            f"{tuple(samples.shape)}.",
        )
        batch, width = samples.shape
        counts = [width] * batch if lengths is None else torch.as_tensor(lengths).tolist()
        require(
            np.shape(counts) == (batch,) and all(type(n) is int and 0 < n <= width for n in counts),
            f"lengths must be {batch} whole numbers of samples from 1 to {width}, not {counts}.",
        )
        with torch.autocast(samples.device.type, enabled=False):
            inputs = [self._features(row[:n]) for row, n in zip(samples, counts, strict=True)]
            outputs, frames = run_network(
                self.network,
                pad_sequence(inputs, batch_first=True),
                torch.tensor([*map(len, inputs)]),
            )
            merged = self.head.tensor_posteriors(self.head.log_probs(outputs)) @ self.merges
            log_posteriors = (merged / merged.sum(-1, keepdim=True)).log()
        frames = frames.to(samples.device)
        padding = torch.arange(outputs.shape[1], device=samples.device) >= frames[:, None]
        return log_posteriors.masked_fill(padding[..., None], 0), frames

    def _features(self, samples: Tensor) -> Tensor:
        if (old := self._extractor).device != self.mean.device:  # The module has been moved.
            self._extractor = build_extractor(old.settings, self.mean.device, old.state_dict())
        frames = (self._extractor(samples.float()) - self.mean) / self.deviation
        stack, count = old.settings.stack, len(frames)
        rows = torch.arange(stack * stacked_frame_count(count, stack), device=frames.device)
        return frames[rows.clamp(max=count - 1)].view(-1, stack * frames.shape[1])


def load_model(
    checkpoint: str | Path, *, plugins: Iterable[str | Path] = (), encoder: str | Path | None = None
) -> PhonePosteriors:
    """`english`, a checkpoint file or a run folder, on the CPU. Move it with `.to(device)`."""
    import_plugins(plugins)
    with preserve_random_states():
        model = Model.load(checkpoint, torch.device("cpu"), str(encoder) if encoder else None)
        probe = model.head.log_probs(torch.randn(1, 20, model.head.width)).detach()
    ours, usual = model.head.tensor_posteriors(probe)[0], model.head.posteriors(probe[0].numpy())
    if ours.shape != usual.shape or not np.allclose(ours, usual, atol=1e-5):
        raise CheckpointError(
            f"{checkpoint}: its {model.head.record['name']} head has posteriors of its own, in "
            "NumPy. Give it a tensor_posteriors method that computes them in torch."
        )
    return PhonePosteriors(model)
