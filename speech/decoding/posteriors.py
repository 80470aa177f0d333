"""Reading a network's log probabilities as phones, for checkpoints and exported files alike."""

import numpy as np

from speech.text.inventory import Inventory

IMPOSSIBLE = -30.0  # a log probability
SPIKE_DECAY, SPIKE_REACH = 0.8, 10  # for each frame, and in frames


class PhoneScores:
    """One class a frame, at `phone * states + state`. `log_probs` is (frames, classes)."""

    inventory: Inventory
    states: int

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        """(frames, phones * states), for Viterbi and forced alignment."""
        return log_probs[:, : len(self.inventory) * self.states]

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """(frames, phones). Each row sums to 1."""
        weights = np.exp(self.state_log_probs(log_probs)) + 1e-30
        weights = np.einsum("fps->fp", weights.reshape(len(weights), len(self.inventory), -1))
        return weights / weights.sum(1, keepdims=True)

    def silence(self) -> np.ndarray:
        """The row of `log_probs` for a frame that is surely silent."""
        row = np.full(len(self.inventory) * self.states, IMPOSSIBLE, np.float32)
        row[self.inventory.silence * self.states :][: self.states] = -np.log(self.states)
        return row


class CTCScores(PhoneScores):
    """One class for each phone, then the blank."""

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """Blank frames continue the phone before them."""
        spikes = np.exp(log_probs[:, : len(self.inventory)]) + 1e-30
        weights = spikes.copy()
        for distance in range(1, SPIKE_REACH + 1):
            weights[distance:] += SPIKE_DECAY**distance * spikes[:-distance]
        return weights / weights.sum(1, keepdims=True)

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        return np.log(self.posteriors(log_probs) + 1e-30)

    def silence(self) -> np.ndarray:
        return np.append(super().silence(), np.float32(IMPOSSIBLE))
