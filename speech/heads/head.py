"""Head: all that belongs to one objective, and the registry that finds one by name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn

from speech.audio import FrameGrid
from speech.errors import ConfigError, UnknownNameError, setting
from speech.heads.targets import Targets
from speech.plugins import check_options
from speech.search.counts import PhoneCounts
from speech.search.decoder import Decoder
from speech.search.greedy import GreedyDecoder
from speech.search.scores import PhoneScores
from speech.search.settings import DecoderSettings
from speech.search.viterbi import ViterbiDecoder
from speech.text.inventory import Inventory

Batch = dict[str, Any]
HeadClass = TypeVar("HeadClass", bound=type["Head"])

_HEADS: dict[str, type["Head"]] = {}


class Head(nn.Module, PhoneScores):
    """Only `loss` is required. The rest describes one class a frame, at `phone * states + state`.

    Its parameters, if it has any, are trained and saved with the network's. In the methods that
    take arrays, `log_probs` is what that method gave for one utterance: (frames, classes).
    """

    decoders: ClassVar[Sequence[type[Decoder]]] = (ViterbiDecoder, GreedyDecoder)  # default first
    uses_times: ClassVar[bool] = True  # Whether the loss reads each frame's label.
    uses_sequence: ClassVar[bool] = False  # Whether it reads the phones of whole utterances.
    record: dict[str, Any]

    def __init__(self, inventory: Inventory, states: int = 1) -> None:
        super().__init__()
        self.inventory, self.states = inventory, states

    @property
    def width(self) -> int:
        """How many outputs the network must have."""
        return len(self.inventory) * self.states

    def output_names(self) -> list[tuple[str, object]]:
        """For each output, its phone and what else tells it apart. Other phone sets match by it."""
        return [(phone, state) for phone in self.inventory.phones for state in range(self.states)]

    def targets(self, labelled: Targets, centres: np.ndarray) -> np.ndarray:
        """The feed's `labels`, for the output frames centred on these samples."""
        return labelled.at(centres, self.states)

    def fewest_frames(self, phones: np.ndarray) -> int:
        """An utterance with fewer output frames is left out of training."""
        return 1

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, Tensor | int]:
        """The sum of the losses of (batch, frames, width) outputs, and how many there are.

        The feed's `lengths` and `labels` count output frames here.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a loss method.")

    def log_probs(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        """`posteriors` of a batch, with a gradient."""
        weights = log_probs[..., : len(self.inventory) * self.states].exp() + 1e-30
        weights = weights.unflatten(-1, (-1, self.states)).sum(-1)
        return weights / weights.sum(-1, keepdim=True)

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        """An utterance's summed loss in the results: plain cross-entropy over whole phones."""
        true = self.posteriors(log_probs)[np.arange(len(centres)), labelled.at(centres)]
        return float(-np.log(true + 1e-30).sum())

    def count(
        self, training: Sequence[Targets], grid: FrameGrid, settings: DecoderSettings
    ) -> PhoneCounts:
        """What the decoders learn from the training labels."""
        sequences = [labelled.phones for labelled in training]
        order = settings.ngram_order if self.uses_sequence else 1
        counts = PhoneCounts.of_sequences(sequences, len(self.inventory), self.states, order)
        if not self.uses_times:
            return counts
        frames = np.zeros(len(counts.log_priors))
        for labelled in training:
            labels = labelled.at(grid.centres(1 + labelled.edges[-1] // grid.hop), self.states)
            frames += np.bincount(labels, minlength=len(frames))
        durations = np.concatenate([np.diff(labelled.edges) for labelled in training]) / grid.hop
        phones = np.concatenate(sequences)
        return counts.with_times(frames, phones, durations, settings.duration_quantile)

    @classmethod
    def decoder_class(cls, kind: str) -> type[Decoder]:
        for decoder in cls.decoders:
            if kind in ("auto", decoder.kind):
                return decoder
        own = " or ".join(decoder.kind for decoder in cls.decoders)
        others = [name for name, head in _HEADS.items() if kind in (d.kind for d in head.decoders)]
        cause = f"needs loss={' or loss='.join(others)}" if others else "does not exist"
        raise ConfigError(f"decoder={kind} {cause}. This head's decoders are {own}.")


def register_head(head: HeadClass) -> HeadClass:
    """Register a head under its name in snake case, without any ending `Head`."""
    stem = head.__name__.removesuffix("Head") or head.__name__
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower()
    if name in _HEADS and _HEADS[name].__module__.startswith("speech."):
        raise ConfigError(f"The head name '{name}' is built in. Rename your class.")
    _HEADS[name] = head
    return head


def find_head(name: str) -> type[Head]:
    if name not in _HEADS:
        raise UnknownNameError(
            f"No head is registered as '{name}'. Known heads: {', '.join(sorted(_HEADS))}. "
            f"For your own, name the file that defines it with "
            f"{setting('plugins', '[my_head.py]')}."
        )
    return _HEADS[name]


def build_head(name: str, inventory: Inventory, options: Mapping[str, Any]) -> Head:
    """The head keeps its name and options as `record`, for the checkpoint."""
    cls = find_head(name)
    check_options(cls, {"inventory": inventory, **options}, name)
    head = cls(inventory, **options)
    head.record = {"name": name, "options": dict(options)}
    return head
