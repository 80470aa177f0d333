"""The targets of a whole training set."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from speech.audio import FrameGrid
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.heads.head import Head
from speech.heads.targets import Targets
from speech.search.counts import PhoneCounts
from speech.search.settings import DecoderSettings
from speech.text.inventory import Inventory


def make_targets(utterance: Utterance, inventory: Inventory) -> Targets:
    """A phone that the set deletes gives its time to the next, and a gap to the one before.

    Without times, the phones share the utterance equally, between two silences.
    """
    silent = dict.fromkeys(inventory.pauses, inventory.silence)
    classes = [silent.get(p) if (i := inventory.index(p)) is None else i for p in utterance.phones]
    if utterance.times is None:
        phones = [index for index in classes if index is not None]
        if not silent.keys() & {utterance.phones[0], utterance.phones[-1]}:
            phones = [inventory.silence, *phones, inventory.silence]
        return Targets(
            np.array(phones), np.linspace(0, utterance.samples, len(phones) + 1).astype(int)
        )
    starts = utterance.starts.tolist()
    phones, edges, ends = [], starts[:1], [*starts[1:], utterance.ends[-1]]
    for index, end in zip(classes, ends, strict=True):
        if index is not None:
            phones.append(index)
            edges.append(end)
    if not phones:
        phones, edges = [inventory.silence], [edges[0], ends[-1]]
    return Targets(np.array(phones), np.array(edges))


class TrainingTargets(Mapping[Utterance, Targets]):
    """Each utterance's targets, made when they are asked for so that a large corpus starts soon."""

    def __init__(self, utterances: Sequence[Utterance], inventory: Inventory) -> None:
        self.utterances, self.inventory = utterances, inventory
        self._of = functools.lru_cache(4096)(functools.partial(make_targets, inventory=inventory))

    def __getitem__(self, utterance: Utterance) -> Targets:
        return self._of(utterance)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    def __len__(self) -> int:
        return len(self.utterances)

    def representative(self) -> list[Targets]:
        """Enough of them to count phones by."""
        return [self[utterance] for utterance in sample_evenly(self.utterances)]

    def sequence(self, utterance: Utterance) -> np.ndarray:
        """The classes of its phones as they are written, whatever an alignment made of them."""
        return self._of(utterance).phones

    def mispronounced(self, utterance: Utterance, centres: np.ndarray) -> np.ndarray:
        """Whether each of the frames centred on these samples lies in such a phone."""
        targets = self[utterance]
        spoken = np.flatnonzero(targets.phones != self.inventory.silence)
        segments = targets.edges[1:-1].searchsorted(centres, side="right")
        return np.isin(segments, spoken[list(utterance.mispronounced)])

    def counts(self, head: Head, grid: FrameGrid, settings: DecoderSettings) -> PhoneCounts:
        return head.count(self.representative(), grid, settings)
