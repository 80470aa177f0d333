"""An utterance's labels, as a model's classes."""

from dataclasses import dataclass

import numpy as np

from speech.corpora.utterance import Utterance
from speech.text.inventory import Inventory

PADDING = -100


@dataclass(frozen=True)
class Targets:
    """An utterance's phones as classes, and the `len(phones) + 1` samples that bound them."""

    phones: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, utterance: Utterance, inventory: Inventory) -> "Targets":
        """A phone that the set deletes gives its time to the next, and a gap to the one before.

        Without times, the phones share the utterance equally, between two silences.
        """
        silent = dict.fromkeys(inventory.pauses, inventory.silence)
        classes = [
            silent.get(p) if (i := inventory.index(p)) is None else i for p in utterance.phones
        ]
        if utterance.times is None:
            phones = [index for index in classes if index is not None]
            if not silent.keys() & {utterance.phones[0], utterance.phones[-1]}:
                phones = [inventory.silence, *phones, inventory.silence]
            return cls(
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
        return cls(np.array(phones), np.array(edges))

    def at(self, centres: np.ndarray, states: int = 1) -> np.ndarray:
        """The class of the frames centred on these samples. States share a phone's time equally."""
        segment = self.edges[1:-1].searchsorted(centres, side="right")
        if states == 1:
            return self.phones[segment]
        start, end = self.edges[segment], self.edges[segment + 1]
        state = (states * (centres - start) / np.maximum(end - start, 1)).astype(np.int64)
        return self.phones[segment] * states + state.clip(0, states - 1)
