"""Training targets: an utterance's phone labels as class indices, with their boundaries."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from speech.audio import FrameGrid
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.decoding.phone_counts import PhoneCounts
from speech.decoding.settings import DecoderSettings
from speech.heads.head import Head, Targets
from speech.text.inventory import Inventory

_MAX_CACHED_TARGETS = 4096


def make_targets(utterance: Utterance, inventory: Inventory) -> Targets:
    """Return the utterance's phones as classes of `inventory`, with their boundaries in samples.

    A phone that has no class is left out, as TIMIT's glottal stop is in the 39-phone set.
    """
    classes = [_find_class(phone, inventory) for phone in utterance.phones]
    if utterance.times is None:
        return _make_uniform_targets(utterance, classes, inventory)
    return _make_timed_targets(utterance, classes, inventory)


def _find_class(phone: str, inventory: Inventory) -> int | None:
    """Return the class of `phone`, or None if it has none.

    A label in `inventory.pauses` gets the class of silence if it has no class of its own.
    """
    class_index = inventory.index(phone)
    if class_index is None and phone in inventory.pauses:
        return inventory.silence
    return class_index


def _make_timed_targets(
    utterance: Utterance, classes: Sequence[int | None], inventory: Inventory
) -> Targets:
    """Return targets with the corpus's own phone times.

    The time of a phone that is left out is added to the next phone. A gap between two phones is
    added to the one before it.
    """
    starts = utterance.starts.tolist()
    ends = [*starts[1:], utterance.ends[-1]]
    phones = []
    edges = [starts[0]]  # Phone i lasts from sample edges[i] to sample edges[i + 1].
    for class_index, end in zip(classes, ends, strict=True):
        if class_index is not None:
            phones.append(class_index)
            edges.append(end)
    if not phones:
        phones.append(inventory.silence)
        edges.append(ends[-1])
    return Targets(np.array(phones), np.array(edges))


def _make_uniform_targets(
    utterance: Utterance, classes: Sequence[int | None], inventory: Inventory
) -> Targets:
    """Return targets in which all phones are equally long, for an utterance without phone times.

    A silence is added at both ends, but only if the transcript has a pause at neither end.
    """
    phones = [class_index for class_index in classes if class_index is not None]
    begins_with_pause = utterance.phones[0] in inventory.pauses
    ends_with_pause = utterance.phones[-1] in inventory.pauses
    if not begins_with_pause and not ends_with_pause:
        phones = [inventory.silence, *phones, inventory.silence]
    edges = np.linspace(0, utterance.sample_count, len(phones) + 1).astype(int)
    return Targets(np.array(phones), edges)


class TrainingTargets(Mapping[Utterance, Targets]):
    """A mapping from each training utterance to its targets.

    Targets are made when they are asked for, so that training on a large corpus starts quickly.
    For a corpus without phone times, the subclass `FlatStartTargets`, in
    speech/training/flat_start/targets.py, finds the times by forced alignment.
    """

    def __init__(self, utterances: Sequence[Utterance], inventory: Inventory) -> None:
        self.utterances = utterances
        self.inventory = inventory
        make_for_inventory = functools.partial(make_targets, inventory=inventory)
        self._targets_from_corpus = functools.lru_cache(_MAX_CACHED_TARGETS)(make_for_inventory)

    def __getitem__(self, utterance: Utterance) -> Targets:
        return self._targets_from_corpus(utterance)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    def __len__(self) -> int:
        return len(self.utterances)

    def get_phone_sequence(self, utterance: Utterance) -> np.ndarray:
        """Return the classes of the utterance's phones as the corpus gives them.

        Sequence losses such as CTC train on these. An alignment in a subclass may choose other
        pronunciations for `self[utterance]`, but does not change this.
        """
        return self._targets_from_corpus(utterance).phones

    def find_mispronounced_frames(self, utterance: Utterance, centres: np.ndarray) -> np.ndarray:
        """Return whether each frame lies in a phone that the corpus marks as mispronounced.

        `centres` holds the sample at the centre of each frame.
        """
        targets = self[utterance]
        # `utterance.mispronounced` holds indices into the phones that are not silence.
        speech_segments = np.flatnonzero(targets.phones != self.inventory.silence)
        mispronounced_segments = speech_segments[list(utterance.mispronounced)]
        frame_segments = targets.edges[1:-1].searchsorted(centres, side="right")
        return np.isin(frame_segments, mispronounced_segments)

    def list_targets_for_counting(self) -> list[Targets]:
        """Return the targets for `count_phones`. A large corpus gives only every n-th utterance."""
        return [self[utterance] for utterance in sample_evenly(self.utterances)]

    def count_phones(self, head: Head, grid: FrameGrid, settings: DecoderSettings) -> PhoneCounts:
        """Return what a decoder learns from the targets: priors, durations and a phone n-gram.

        `grid` gives the times of the model's output frames.
        """
        return head.count(self.list_targets_for_counting(), grid, settings)
