"""An utterance's labels, as a model's classes."""

from dataclasses import dataclass

import numpy as np

IGNORE_INDEX = -100


@dataclass(frozen=True)
class Targets:
    """An utterance's phones as classes, and the `len(phones) + 1` samples that bound them."""

    phones: np.ndarray
    edges: np.ndarray

    def at(self, centres: np.ndarray, states: int = 1) -> np.ndarray:
        """The class of the frames centred on these samples. States share a phone's time equally."""
        segment = self.edges[1:-1].searchsorted(centres, side="right")
        if states == 1:
            return self.phones[segment]
        start, end = self.edges[segment], self.edges[segment + 1]
        state = (states * (centres - start) / np.maximum(end - start, 1)).astype(np.int64)
        return self.phones[segment] * states + state.clip(0, states - 1)
