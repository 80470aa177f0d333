"""What the network's outputs mean, and the targets that an utterance gives them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from speech.data.corpus import Utterance
from speech.phones import PhoneCount, PhoneSet

PADDING = -100


@dataclass(frozen=True)
class OutputLayout:
    """First the frame classes, `states` for each phone; then the CTC classes, blank last."""

    phones: PhoneCount = 61
    states: int = 1
    frame: bool = True
    ctc: bool = False

    @cached_property
    def phone_set(self) -> PhoneSet:
        return PhoneSet(self.phones)

    @property
    def frame_dim(self) -> int:
        return self.phones * self.states if self.frame else 0

    @property
    def dim(self) -> int:
        return self.frame_dim + (self.phones + 1 if self.ctc else 0)

    @property
    def blank(self) -> int:
        return self.phones


@dataclass(frozen=True)
class Targets:
    """An utterance's phones as classes, and the `len(phones) + 1` samples that bound them."""

    phones: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, utterance: Utterance, phone_set: PhoneSet) -> "Targets":
        """A phone that the set deletes gives its time to the next, and a gap to the one before."""
        phones, edges = [], [utterance.starts[0]]
        ends = [*utterance.starts[1:].tolist(), utterance.ends[-1]]
        for phone, end in zip(utterance.phones, ends, strict=True):
            if (index := phone_set.index(phone)) is not None:
                phones.append(index)
                edges.append(end)
        if not phones:
            phones, edges = [phone_set.silence], [edges[0], ends[-1]]
        return cls(np.array(phones), np.array(edges))

    def at(self, centres: np.ndarray, states: int = 1) -> np.ndarray:
        """The class of the frames centred on these samples. States share a phone's time equally."""
        segment = self.edges[1:-1].searchsorted(centres, side="right")
        if states == 1:
            return self.phones[segment]
        start, end = self.edges[segment], self.edges[segment + 1]
        state = (states * (centres - start) / np.maximum(end - start, 1)).astype(np.int64)
        return self.phones[segment] * states + state.clip(0, states - 1)

    @property
    def ctc_frames(self) -> int:
        """The fewest frames CTC needs: one a phone, and a blank between equal neighbours."""
        return len(self.phones) + int((self.phones[1:] == self.phones[:-1]).sum())
