"""The best class of each frame."""

import numpy as np

from speech.decoding.decoder import Decoder
from speech.decoding.forced import runs


class GreedyDecoder(Decoder):
    kind = "greedy"

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        return self.decode(log_probs)[0]

    def decode(self, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return runs(self.head.posteriors(log_probs).argmax(1))


class GreedyCTCDecoder(Decoder):
    kind = "greedy"

    def phones(self, log_probs: np.ndarray) -> np.ndarray:
        classes, _ = runs(log_probs.argmax(1))
        return classes[classes != len(self.head.inventory)]
