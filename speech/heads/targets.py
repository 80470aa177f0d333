"""The reference phones of one utterance, and the frame labels that follow from them."""

from dataclasses import dataclass

import numpy as np

IGNORE_INDEX = -100  # The label of a frame that the loss skips, such as padding. As in PyTorch.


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
