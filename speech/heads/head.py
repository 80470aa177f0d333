"""`Head`, the base class of every loss, with the targets that it is trained on.

`Targets` holds the reference phones of one utterance. A head turns them into training labels, and
compares the network's outputs with those. `register_head` gives a head class a name, by which
`build_head` finds it for a config or a checkpoint.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn

from speech.audio import FrameGrid
from speech.decoding.decoder import Decoder, GreedyDecoder
from speech.decoding.phone_counts import PhoneCounts
from speech.decoding.posteriors import PROBABILITY_FLOOR, PhoneScores
from speech.decoding.settings import DecoderSettings
from speech.decoding.viterbi import ViterbiDecoder
from speech.errors import ConfigError, UnknownNameError, setting
from speech.plugins import check_options
from speech.text.inventory import Inventory

IGNORE_INDEX = -100  # The label of a frame that the loss skips, such as padding. As in PyTorch.

Batch = dict[str, Any]  # `Head.loss` lists its keys.
HeadClass = TypeVar("HeadClass", bound=type["Head"])

_REGISTERED_HEADS: dict[str, type["Head"]] = {}


@dataclass(frozen=True)
class Targets:
    """An utterance's phones and their boundaries.

    Attributes:
        phones: (phones,) indices into the model's phone set.
        edges: (phones + 1,) times in audio samples. Phone i lasts from edges[i] to edges[i + 1].
    """

    phones: np.ndarray
    edges: np.ndarray

    def at(self, centres: np.ndarray, states: int = 1) -> np.ndarray:
        """Return the label, `phone * states + state`, of each frame.

        A frame outside the edges belongs to the first or the last phone.

        Args:
            centres: (frames,) the time of each frame's centre, in audio samples.
            states: The number of HMM states of each phone. They divide its duration equally.
        """
        # For each frame, the position of its phone in the sequence.
        segments = self.edges[1:-1].searchsorted(centres, side="right")
        frame_phones = self.phones[segments]
        if states == 1:
            return frame_phones
        starts = self.edges[segments]
        durations = np.maximum(self.edges[segments + 1] - starts, 1)
        frame_states = (states * (centres - starts) / durations).astype(np.int64)
        return frame_phones * states + frame_states.clip(0, states - 1)


class Head(nn.Module, PhoneScores):
    """Everything that belongs to one loss: its targets, the loss, its decoders and its layers.

    A subclass must define `loss`. The other methods suit a frame classifier, whose output
    `phone * states + state` stands for one state of one phone. A head's parameters, if it has any,
    are trained and saved with the network's.

    Methods that take `log_probs` as a NumPy array get the result of the `log_probs` method for one
    utterance, of shape (frames, width). Four methods are inherited from `PhoneScores`:
    `posteriors` returns (frames, phones) probabilities, and `tensor_posteriors` is its twin for
    (batch, frames, width) tensors. `state_log_probs` returns the (frames, phones * states) scores
    for alignment, and `silence` the (width,) row of `log_probs` that stands for a silent frame.

    Attributes:
        inventory: The phone set. A phone is represented by its index in it.
        states: The number of HMM states of each phone.
        decoders: The decoders that can search this head's output. The first is the default.
        uses_times: Whether the loss reads frame labels, and so needs the times of the phones.
        uses_sequence: Whether the loss reads the phone sequences of whole utterances.
        frames_per_second: The rate of the network's output frames. `Model` sets it.
        record: The head's name and options, which a checkpoint stores. `build_head` sets it.
    """

    decoders: ClassVar[Sequence[type[Decoder]]] = (ViterbiDecoder, GreedyDecoder)
    uses_times: ClassVar[bool] = True
    uses_sequence: ClassVar[bool] = False
    frames_per_second: float = 100.0
    record: dict[str, Any]

    def __init__(self, inventory: Inventory, states: int = 1) -> None:
        super().__init__()
        self.inventory = inventory
        self.states = states

    @property
    def width(self) -> int:
        """The number of outputs that the network must have for each frame."""
        return len(self.inventory) * self.states

    def output_names(self) -> list[tuple[str, object]]:
        """Return a name for each output: its phone, and a tag such as its state.

        When a run starts from a checkpoint (`init_from`) that has another phone set, each output
        takes the weights of the checkpoint's output of the same name.
        """
        return [(phone, state) for phone in self.inventory.phones for state in range(self.states)]

    def targets(self, labelled: Targets, centres: np.ndarray) -> np.ndarray:
        """Return one utterance's (frames,) training labels, which `loss` gets as `feed["labels"]`.

        Args:
            labelled: The reference phones and their boundaries.
            centres: (frames,) the time of each output frame's centre, in audio samples.
        """
        return labelled.at(centres, self.states)

    def fewest_frames(self, phones: np.ndarray) -> int:
        """Return how many output frames the loss needs for this phone sequence.

        A shorter utterance is left out of training.
        """
        return 1

    def loss(self, outputs: Tensor, feed: Batch) -> tuple[Tensor, Tensor | int]:
        """Return the summed loss of a batch, and the count to divide it by (usually the frames).

        The trainer does the division, over all devices and micro-batches together.

        Args:
            outputs: (batch, frames, width) outputs of the network.
            feed: The batch, with these keys:
                lengths: (batch,) the number of output frames of each utterance, on the CPU.
                labels: (batch, frames) labels of the output frames, padded with `IGNORE_INDEX`.
                phones: (batch, phones) phone sequences, padded with 0.
                phone_lengths: (batch,) the number of phones of each utterance, on the CPU.
                mixed_labels, mixed_shares: Only with CutMix. The (batch, frames) labels of the
                    pasted utterance, and their weights from 0 to 1.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a loss method.")

    def log_probs(self, outputs: Tensor) -> Tensor:
        """Turn the network's (batch, frames, width) outputs into the decoders' input scores."""
        return outputs.log_softmax(-1)

    def reported_loss(
        self, log_probs: np.ndarray, labelled: Targets, centres: np.ndarray
    ) -> float | None:
        """Return one utterance's summed loss for evaluation results, or None if it has none.

        By default it is the cross-entropy of the phones, without states or label smoothing.
        `labelled` and `centres` are as in `targets`.
        """
        frames = np.arange(len(centres))
        reference_probs = self.posteriors(log_probs)[frames, labelled.at(centres)]
        return float(-np.log(reference_probs + PROBABILITY_FLOOR).sum())

    def count(
        self, training: Sequence[Targets], grid: FrameGrid, settings: DecoderSettings
    ) -> PhoneCounts:
        """Estimate the decoders' phone n-grams, priors and minimum durations from `training`.

        Priors and durations need phone times, so they stay uniform for a loss that uses none.

        Args:
            training: The reference phones and boundaries of training utterances.
            grid: The times of the output frames, which are `grid.hop` audio samples apart.
            settings: The decoder's settings, such as the order of the n-gram.
        """
        sequences = [targets.phones for targets in training]
        ngram_order = settings.ngram_order if self.uses_sequence else 1
        counts = PhoneCounts.from_sequences(
            sequences, len(self.inventory), self.states, ngram_order
        )
        if not self.uses_times:
            return counts

        frames_per_label = np.zeros(len(counts.log_priors))
        for targets in training:
            frame_count = 1 + targets.edges[-1] // grid.hop
            labels = targets.at(grid.centres(frame_count), self.states)
            frames_per_label += np.bincount(labels, minlength=len(frames_per_label))
        phones = np.concatenate(sequences)
        sample_counts = np.concatenate([np.diff(targets.edges) for targets in training])
        durations = sample_counts / grid.hop  # in frames
        return counts.with_times(frames_per_label, phones, durations, settings.duration_quantile)

    @classmethod
    def decoder_class(cls, kind: str) -> type[Decoder]:
        """Return the decoder for a `decoder.kind`, such as `beam`. `auto` gives the default one."""
        for decoder in cls.decoders:
            if kind in ("auto", decoder.kind):
                return decoder

        suitable_losses = [
            f"loss={name}" for name, head in _REGISTERED_HEADS.items() if kind in _list_kinds(head)
        ]
        cause = f"needs {' or '.join(suitable_losses)}" if suitable_losses else "does not exist"
        raise ConfigError(
            f"decoder={kind} {cause}. This head's decoders are {' or '.join(_list_kinds(cls))}."
        )


def _list_kinds(head: type[Head]) -> list[str]:
    """Return the values of `decoder.kind` that a head supports."""
    return [decoder.kind for decoder in head.decoders]


def register_head(head: HeadClass) -> HeadClass:
    """Register a head class, so that `loss.kind` can name it. Use it as a decorator.

    The name is the class's name in snake case, without a final `Head`: `MyFocalHead` is `my_focal`.
    """
    camel_case_name = head.__name__.removesuffix("Head") or head.__name__
    word_boundary = r"(?<=[a-z0-9])(?=[A-Z])"  # Between a small letter or a digit, and a capital.
    name = re.sub(word_boundary, "_", camel_case_name).lower()
    if name in _REGISTERED_HEADS and _REGISTERED_HEADS[name].__module__.startswith("speech."):
        raise ConfigError(f"The head name '{name}' is built in. Rename your class.")
    _REGISTERED_HEADS[name] = head
    return head


def find_head(name: str) -> type[Head]:
    """Return the head class that is registered under `name`."""
    if name not in _REGISTERED_HEADS:
        known_names = ", ".join(sorted(_REGISTERED_HEADS))
        raise UnknownNameError(
            f"No head is registered as '{name}'. Known heads: {known_names}. "
            "For your own, name the file that defines it with "
            f"{setting('plugins', '[my_head.py]')}."
        )
    return _REGISTERED_HEADS[name]


def build_head(name: str, inventory: Inventory, options: Mapping[str, Any]) -> Head:
    """Build the head that is registered under `name`, after checking its options.

    The head keeps the name and the options in `record`, so that a checkpoint can build it again.
    """
    head_class = find_head(name)
    check_options(head_class, {"inventory": inventory, **options}, name)
    head = head_class(inventory, **options)
    head.record = {"name": name, "options": dict(options)}
    return head


def require_fraction_option(name: str, value: float) -> None:
    """Raise a `ConfigError` unless the setting `loss.<name>` is at least 0 and below 1."""
    if not 0 <= value < 1:
        raise ConfigError(f"loss.{name} must be at least 0 and below 1, not {value}")
