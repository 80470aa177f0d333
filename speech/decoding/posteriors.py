"""From a network's log probabilities to phone posteriors, for checkpoints and exported files alike.

A network's outputs are not simply phones. `PhoneScores` reads those of a frame classifier, which
has an output for each HMM state of each phone. `CTCScores` reads those of CTC, which has a blank.
Every head, which is a loss with its decoders in speech/heads/, is a subclass of one of them. They
are defined here because an exported file needs them without torch.

`posteriors` is for NumPy. Its twin `tensor_posteriors` is for torch: `load_model` takes gradients
through it, and `speech export` traces it. It uses only a tensor's own methods.
"""

from typing import Any

import numpy as np

from speech.text.inventory import Inventory

Tensor = Any  # A torch.Tensor. This package must not import torch.

PROBABILITY_FLOOR = 1e-30  # Added to a probability before a logarithm or a division.
# The log probability of every other class in a frame that is known to be silent. It is finite, so
# that a forced alignment can still put a phone there.
_EXCLUDED_LOG_PROB = -30.0

# This limits the effect of one frame on a mean of log posteriors. Stored pronunciation scorers were
# trained with this value, so it must not change.
_POSTERIOR_FLOOR = 1e-4

# A CTC spike also counts in this many later frames, and shrinks by this factor with each frame.
_SPIKE_REACH_FRAMES = 10
_SPIKE_DECAY = 0.8


def log_with_floor(posteriors: np.ndarray) -> np.ndarray:
    """Return log posteriors that are never far below -9, for averaging over a phone's frames."""
    return np.log(posteriors + _POSTERIOR_FLOOR)


class PhoneScores:
    """Reads the log probabilities of a frame classifier.

    `log_probs` is (frames, classes). Its column `phone * states + state` is that state of that
    phone. Any later columns, such as those of a joint head's CTC output, are ignored.

    Attributes:
        inventory: The phone set. A phone is represented by its index in it.
        states: The number of HMM states of each phone.
    """

    inventory: Inventory
    states: int

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        """Return the (frames, phones * states) scores for Viterbi decoding and forced alignment."""
        return log_probs[:, : len(self.inventory) * self.states]

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """Return (frames, phones) probabilities: for each phone, the sum over its states."""
        state_probs = np.exp(self.state_log_probs(log_probs)) + PROBABILITY_FLOOR
        state_probs = state_probs.reshape(len(state_probs), len(self.inventory), -1)
        phone_probs = np.einsum("fps->fp", state_probs)  # It is faster than `sum(2)`.
        return phone_probs / phone_probs.sum(1, keepdims=True)

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        """Return `posteriors` for a tensor: (batch, frames, classes) -> (batch, frames, phones)."""
        state_count = len(self.inventory) * self.states
        state_probs = log_probs[..., :state_count].exp() + PROBABILITY_FLOOR
        phone_probs = state_probs.unflatten(-1, (-1, self.states)).sum(-1)
        return phone_probs / phone_probs.sum(-1, keepdim=True)

    def silence(self) -> np.ndarray:
        """Return the (classes,) row of `log_probs` for a frame that is known to be silent.

        Inference fills in this row wherever voice activity detection finds no speech.
        """
        row = np.full((len(self.inventory), self.states), _EXCLUDED_LOG_PROB, np.float32)
        row[self.inventory.silence] = -np.log(self.states)  # Its states are equally probable.
        return row.ravel()


class CTCScores(PhoneScores):
    """Reads the log probabilities of CTC, which has a column for each phone and then the blank.

    CTC marks a phone with a short spike, and gives the other frames to the blank. To get a phone
    for every frame, each spike is spread over the frames after it, with an exponential decay.
    """

    def state_log_probs(self, log_probs: np.ndarray) -> np.ndarray:
        """Return the (frames, phones) log posteriors, as a phone has only one state in CTC."""
        return np.log(self.posteriors(log_probs) + PROBABILITY_FLOOR)

    def posteriors(self, log_probs: np.ndarray) -> np.ndarray:
        """Return (frames, phones) probabilities, in which a blank continues the phone before it."""
        spikes = np.exp(log_probs[:, : len(self.inventory)]) + PROBABILITY_FLOOR
        spread_spikes = spikes.copy()
        for delay in range(1, _SPIKE_REACH_FRAMES + 1):
            spread_spikes[delay:] += _SPIKE_DECAY**delay * spikes[:-delay]
        return spread_spikes / spread_spikes.sum(1, keepdims=True)

    def tensor_posteriors(self, log_probs: Tensor) -> Tensor:
        """Return `posteriors` for a tensor: (batch, frames, classes) -> (batch, frames, phones)."""
        spikes = log_probs[..., : len(self.inventory)].exp() + PROBABILITY_FLOOR
        batch_size, frame_count, phone_count = spikes.shape
        padded = spikes.new_zeros(batch_size, _SPIKE_REACH_FRAMES + frame_count, phone_count)
        padded[:, _SPIKE_REACH_FRAMES:] = spikes
        spread_spikes = spikes
        for delay in range(1, _SPIKE_REACH_FRAMES + 1):
            delayed_spikes = padded[:, _SPIKE_REACH_FRAMES - delay : -delay]
            spread_spikes = spread_spikes + _SPIKE_DECAY**delay * delayed_spikes
        return spread_spikes / spread_spikes.sum(-1, keepdim=True)

    def silence(self) -> np.ndarray:
        """Return the row of `log_probs` for a silent frame: a spike of silence, and no blank."""
        return np.append(super().silence(), np.float32(_EXCLUDED_LOG_PROB))
