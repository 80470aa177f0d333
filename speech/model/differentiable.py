"""`load_model`: a checkpoint as a differentiable torch module, from samples to phone posteriors.

It is for use as a loss or as a feature extractor in the training of another model. `speech export`
traces its steps before and after the network: `compute_network_input` and `merge_posteriors`.
"""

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
from speech.features.extractor import FeatureExtractor, stack_tensor_frames
from speech.heads.head import Head
from speech.model.model import Model
from speech.networks.interface import run_network
from speech.plugins import import_plugins
from speech.seeding import preserve_random_states
from speech.text.inventory import OutputSymbols

# A model's head turns the network's outputs into posteriors, in torch or in NumPy. The two results
# are compared on this many random frames.
_COMPARISON_FRAMES = 20
_MAX_POSTERIOR_DIFFERENCE = 1e-5


def load_model(
    checkpoint: str | Path, *, plugins: Iterable[str | Path] = (), encoder: str | Path | None = None
) -> "PhonePosteriors":
    """Return a model as a frozen `PhonePosteriors` module on the CPU. Move it with `.to(device)`.

    Args:
        checkpoint: A checkpoint file, a run folder, or the name of a ready model such as `english`.
        plugins: The Python files or modules that define the model's custom network or head.
        encoder: The new location of a frozen pretrained encoder that has moved since training.
    """
    import_plugins(plugins)
    with preserve_random_states():
        model = Model.load(checkpoint, torch.device("cpu"), str(encoder) if encoder else None)
        if not _has_matching_tensor_posteriors(model.head):
            raise CheckpointError(
                f"{checkpoint}: its {model.head.record['name']} head has posteriors of its own, in "
                "NumPy. Give it a tensor_posteriors method that computes them in torch."
            )
    return PhonePosteriors(model)


def _has_matching_tensor_posteriors(head: Head) -> bool:
    """Return whether `head.tensor_posteriors` computes the same values as `head.posteriors`.

    It does not if a custom head overrides only the NumPy method.
    """
    log_probs = head.log_probs(torch.randn(1, _COMPARISON_FRAMES, head.width)).detach()
    from_torch = head.tensor_posteriors(log_probs)[0]
    from_numpy = head.posteriors(log_probs[0].numpy())
    if from_torch.shape != from_numpy.shape:
        return False
    return np.allclose(from_torch, from_numpy, atol=_MAX_POSTERIOR_DIFFERENCE)


class PhonePosteriors(nn.Module):
    """Computes log phone posteriors from samples, with a gradient with respect to the samples.

    Its weights are frozen and it is always in evaluation mode, so a module that contains it cannot
    train it by accident.

    `phones` names the columns of the output. Output frame i is centred on the time
    `first_frame_seconds + i * hop_seconds`.
    """

    mean: Tensor  # CMVN's mean, (dim,)
    deviation: Tensor  # CMVN's standard deviation, (dim,)
    # A matrix of 0 and 1, (the head's phone classes, len(phones)). Multiplying by it adds up the
    # posteriors of the classes that have the same name in `phones`.
    merges: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        symbols = OutputSymbols(model.inventory)
        self.phones = symbols.labels
        self.hop_seconds = model.grid.hop / SAMPLE_RATE
        self.first_frame_seconds = model.grid.offset / SAMPLE_RATE

        self._extractor = model.extractor
        self.network = model.network
        self.head = model.head
        self.register_buffer("mean", torch.from_numpy(model.cmvn.mean))
        self.register_buffer("deviation", torch.from_numpy(model.cmvn.deviation))
        self.register_buffer("merges", torch.from_numpy(symbols.merge_matrix))
        self.requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, whatever `mode` is."""
        return super().train(False)

    def forward(self, samples: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the log posteriors, (batch, frames, phones), and the frame counts, (batch,).

        `samples` is padded audio at 16 kHz, (batch, samples). `lengths` counts the real samples in
        each row, by default all of them. The frames beyond a row's frame count hold zeros.
        """
        waveforms = _split_batch(samples, lengths)
        self._move_extractor_to(self.mean.device)
        with torch.autocast(samples.device.type, enabled=False):
            inputs = [
                compute_network_input(waveform.float(), self._extractor, self.mean, self.deviation)
                for waveform in waveforms
            ]
            input_lengths = torch.tensor([len(frames) for frames in inputs])
            padded_inputs = pad_sequence(inputs, batch_first=True)
            outputs, frame_counts = run_network(self.network, padded_inputs, input_lengths)
            class_posteriors = self.head.tensor_posteriors(self.head.log_probs(outputs))
            log_posteriors = merge_posteriors(class_posteriors, self.merges).log()

        frame_counts = frame_counts.to(samples.device)
        is_padding = torch.arange(outputs.shape[1], device=samples.device) >= frame_counts[:, None]
        return log_posteriors.masked_fill(is_padding[..., None], 0), frame_counts

    def _move_extractor_to(self, device: torch.device) -> None:
        """Rebuild the extractor on `device` if necessary. It is not a module, so `.to` skips it."""
        extractor = self._extractor
        if extractor.device != device:
            self._extractor = build_extractor(extractor.settings, device, extractor.state_dict())


def compute_network_input(
    waveform: Tensor, extractor: FeatureExtractor, mean: Tensor, deviation: Tensor
) -> Tensor:
    """Return one utterance's (frames, inputs) features, after CMVN and frame stacking."""
    frames = (extractor(waveform) - mean) / deviation
    return stack_tensor_frames(frames, extractor.settings.stack)


def merge_posteriors(class_posteriors: Tensor, merge_matrix: Tensor) -> Tensor:
    """Add up the classes that have the same name, as `OutputSymbols.merge` does in NumPy.

    (..., classes) becomes (..., phones). `merge_matrix` is a (classes, phones) matrix of 0 and 1.
    """
    posteriors = class_posteriors @ merge_matrix
    # A class may have no name, so the posteriors must be scaled to sum to 1 again.
    return posteriors / posteriors.sum(-1, keepdim=True)


def _split_batch(samples: Tensor, lengths: Tensor | None) -> list[Tensor]:
    """Check the arguments of `forward`, and return each row of `samples` without its padding."""
    require(
        samples.ndim == 2 and samples.is_floating_point(),
        f"samples must be floats of (batch, samples), not {samples.dtype} of "
        f"{tuple(samples.shape)}.",
    )
    batch_size, max_length = samples.shape
    if lengths is None:
        sample_counts = [max_length] * batch_size
    else:
        sample_counts = torch.as_tensor(lengths).tolist()
    require(
        np.shape(sample_counts) == (batch_size,)
        and all(type(count) is int and 0 < count <= max_length for count in sample_counts),
        f"lengths must be {batch_size} whole numbers of samples from 1 to {max_length}, "
        f"not {sample_counts}.",
    )
    return [row[:count] for row, count in zip(samples, sample_counts, strict=True)]
