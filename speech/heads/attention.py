"""An attention decoder that is trained and searched jointly with CTC (`loss=attention`).

See Kim et al., "Joint CTC-Attention based End-to-End Speech Recognition using Multi-task Learning"
(arXiv 1609.06773).

Each frame of the network's output holds an *encoding* of `size` values, to which the decoder
attends, and then CTC's outputs. A phone's *onset* is the frame at which CTC says that it begins.
The *focus* of the attention is the frame after the previous phone's onset.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional

from speech.decoding.decoder import Decoder
from speech.decoding.posteriors import PROBABILITY_FLOOR
from speech.devices import disable_tf32, send_to_device
from speech.errors import require
from speech.heads.ctc import compute_empty_prefix_alphas, extend_prefixes, score_next_phones
from speech.heads.head import (
    IGNORE_INDEX,
    Batch,
    register_head,
    require_fraction_option,
)
from speech.heads.hybrid import HybridHead
from speech.text.inventory import Inventory

# One slope for each head of the multi-head attention. A frame's attention logit is lowered by the
# slope times the frame's distance from the focus, as in ALiBi (Press et al., arXiv 2108.12409).
DISTANCE_SLOPES = (1.0, 0.5, 0.2, 0.05)
ATTENTION_HEADS = len(DISTANCE_SLOPES)
BACKWARD_DISTANCE_FACTOR = 4.0  # Multiplies the distance of a frame that is before the focus.
START_ONSET = -1  # The onset of the start symbol, which is the frame before the first.

SEARCH_CTC_WEIGHT = 0.5  # CTC's share of a hypothesis's score. The decoder has the rest.
BEAM_THRESHOLD = 10.0  # A hypothesis is pruned when it is this far below the best, in nats.

# The length limit of a hypothesis. The fastest of 160 TIMIT utterances has 16 phones a second, in
# the 61-phone set. Short parts of them are faster: up to 23 phones in 1 s, and 8 in 0.25 s.
MAX_PHONES_PER_SECOND = 30
EXTRA_PHONES = 5  # Allowed beyond that rate, for very short audio.


class AttentionBeamDecoder(Decoder):
    """Beam search with the attention decoder, CTC prefix scores and the phone n-gram."""

    kind = "beam"
    # The initial values and the step sizes for tuning (LM weight, insertion penalty) on dev.
    start = (0.0, -0.5)
    steps = (0.1, 0.5)
    head: "AttentionHead"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, given one utterance's (frames, head.width) scores."""
        return beam_search(self.head, log_probs, self.language, self.settings.beam_size)


class AttentionGreedyDecoder(Decoder):
    """Greedy attention decoding: beam search with one hypothesis, and without the n-gram."""

    kind = "greedy"
    head: "AttentionHead"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, given one utterance's (frames, head.width) scores."""
        no_lm_scores = np.zeros(len(self.head.inventory) + 1)
        return beam_search(self.head, log_probs, no_lm_scores, beam_size=1)


class Memory(NamedTuple):
    """What the decoder attends to, for a batch of utterances."""

    keys: Tensor  # (batch, attention heads, frames, size / attention heads)
    values: Tensor  # The same shape.
    lengths: Tensor  # (batch,) the number of frames of each utterance, without padding


@register_head
class AttentionHead(HybridHead):
    """A GRU reads the previous phones, and attends to the frames to predict the next phone.

    Attention is biased towards the frames just after the previous phone's onset, which CTC
    provides. The decoder therefore needs little training data to learn to move forwards, and it
    cannot repeat or skip a part of a long recording.

    Args:
        size: The dimension of the encoding and of the decoder's layers.
        dropout: The dropout rate of the phone embeddings and of the hidden layer's input.
        label_smoothing: The label smoothing of the decoder's cross-entropy.
        ctc_weight: The weight of the CTC loss. The decoder's loss has 1 - `ctc_weight`.
        states: HMM states for each phone. This head has none, so only 1 is accepted.
    """

    decoders = (AttentionBeamDecoder, AttentionGreedyDecoder)
    slopes: Tensor

    def __init__(
        self,
        inventory: Inventory,
        size: int = 128,
        dropout: float = 0.1,
        label_smoothing: float = 0.1,
        ctc_weight: float = 0.3,
        states: Literal[1] = 1,
    ) -> None:
        super().__init__(inventory, size, ctc_weight)
        require_fraction_option("dropout", dropout)
        require_fraction_option("label_smoothing", label_smoothing)
        require(
            size % ATTENTION_HEADS == 0,
            f"loss.size must be a multiple of {ATTENTION_HEADS}, not {size}",
        )
        self.label_smoothing = label_smoothing
        self.eos = len(inventory)  # The end-of-sequence symbol. It is also the start symbol.
        class_count = len(inventory) + 1

        self.dropout = nn.Dropout(dropout)
        self.embed = nn.Embedding(class_count, size)
        self.gru = nn.GRU(size, size, batch_first=True)
        self.query = nn.Linear(size, size)
        self.key_and_value = nn.Linear(size, 2 * size)
        self.hidden = nn.Linear(2 * size, size)
        self.output = nn.Linear(size, class_count)
        slopes = torch.tensor(DISTANCE_SLOPES)[:, None, None]
        self.register_buffer("slopes", slopes, persistent=False)

    def compute_decoder_loss(self, log_probs: Tensor, batch: Batch, onsets: ndarray) -> Tensor:
        """Return the summed cross-entropy of the phones and `eos`, with teacher forcing.

        Args:
            log_probs: (batch, frames, width) encodings and CTC log probabilities.
            batch: The batch, as `Head.loss` describes it.
            onsets: (batch, phones) onsets of the reference phones.
        """
        device = log_probs.device
        previous_phones = functional.pad(batch["phones"], (1, 0), value=self.eos)
        previous_onsets = functional.pad(torch.from_numpy(onsets), (1, 0), value=START_ONSET)

        gru_outputs, _ = self.run_gru(previous_phones)
        lengths = send_to_device(batch["lengths"], device)
        memory = self.build_memory(log_probs[..., : self.size], lengths)
        logits = self.predict_next(gru_outputs, send_to_device(previous_onsets, device), memory)

        positions = torch.arange(previous_phones.shape[1])
        steps_past_end = send_to_device(positions - batch["phone_lengths"][:, None], device)
        next_phones = functional.pad(batch["phones"], (0, 1))
        next_phones = next_phones.masked_fill(steps_past_end == 0, self.eos)
        next_phones = next_phones.masked_fill(steps_past_end > 0, IGNORE_INDEX)
        return functional.cross_entropy(
            logits.flatten(0, 1),
            next_phones.flatten(),
            reduction="sum",
            label_smoothing=self.label_smoothing,
        )

    def run_gru(self, phones: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the GRU's (batch, steps, size) outputs for (batch, steps) phones, and its state.

        The state is (1, batch, size). Outside training, TF32 arithmetic is off, so that a GPU
        decodes as a CPU does.
        """
        with nullcontext() if self.training else disable_tf32():
            return self.gru(self.dropout(self.embed(phones)), state)

    def build_memory(self, encodings: Tensor, lengths: Tensor) -> Memory:
        """Project (batch, frames, size) encodings of (batch,) lengths to keys and values."""
        projected = self.key_and_value(functional.layer_norm(encodings, [self.size]))
        keys, values = projected.chunk(2, dim=-1)
        return Memory(_split_heads(keys), _split_heads(values), lengths)

    def predict_next(self, gru_outputs: Tensor, previous_onsets: Tensor, memory: Memory) -> Tensor:
        """Attend to the frames, and return (batch, steps, phones + 1) logits of the next phones.

        Args:
            gru_outputs: (batch, steps, size), after reading each step's previous phone.
            previous_onsets: (batch, steps) frames at which those previous phones begin.
            memory: The utterances' keys and values.
        """
        frames = torch.arange(memory.keys.shape[2], device=gru_outputs.device)
        focus_frames = previous_onsets[..., None] + 1
        offsets = (frames - focus_frames).to(gru_outputs.dtype)  # (batch, steps, frames)
        distances = torch.maximum(offsets, -BACKWARD_DISTANCE_FACTOR * offsets)
        is_padding = frames >= memory.lengths[:, None, None]
        distances = distances.masked_fill(is_padding, torch.inf)
        bias = -self.slopes * distances[:, None]  # (batch, attention heads, steps, frames)

        queries = _split_heads(self.query(gru_outputs))
        contexts = functional.scaled_dot_product_attention(
            queries, memory.keys, memory.values, attn_mask=bias
        )
        contexts = contexts.transpose(1, 2).flatten(2)  # (batch, steps, size)
        combined = torch.cat([gru_outputs, contexts], dim=-1)
        hidden = self.hidden(self.dropout(combined)).tanh()
        return self.output(hidden)


def _split_heads(vectors: Tensor) -> Tensor:
    """Reshape (batch, length, size) to (batch, attention heads, length, size / attention heads)."""
    return vectors.unflatten(-1, (ATTENTION_HEADS, -1)).transpose(1, 2)


def beam_search(
    head: AttentionHead, log_probs: ndarray, lm_scores: ndarray, beam_size: int
) -> ndarray:
    """Return the best phone sequence for one utterance, by label-synchronous beam search.

    Each step extends every hypothesis by one phone, or ends it. A decoder that has not yet learnt
    to end would go on for as many phones as there are frames. So at the greatest length that is
    plausible for the audio's duration, all remaining hypotheses are forced to end.

    Args:
        head: The head whose layers score the next phone.
        log_probs: (frames, head.width) encodings and CTC log probabilities.
        lm_scores: The n-gram's log probabilities, after the LM weight and the insertion penalty.
            A trigram is indexed [second last phone, last phone, next phone]. Each axis has size
            phones + 1, and its last index stands for the start or the end of the utterance.
        beam_size: How many hypotheses are kept after each step.
    """
    seconds = len(log_probs) / head.frames_per_second
    max_phones = math.ceil(MAX_PHONES_PER_SECOND * seconds) + EXTRA_PHONES
    best_phones = None
    best_score = -np.inf

    with torch.no_grad(), _evaluation_mode(head):
        beam = _Beam(head, log_probs, lm_scores)
        for _ in range(max_phones):
            candidate_scores = beam.score_candidates()
            parents, next_phones = _prune(candidate_scores, beam_size, best_score)
            scores = candidate_scores[parents, next_phones]

            has_ended = next_phones == head.eos
            for parent, score in zip(parents[has_ended], scores[has_ended], strict=True):
                if score > best_score:
                    best_phones = beam.get_phones(parent)
                    best_score = score
            if has_ended.all():
                break
            beam.extend(parents[~has_ended], next_phones[~has_ended], scores[~has_ended])
        else:
            # The loop has reached the length limit. If CTC's probability of ending has underflowed
            # to 0 for every hypothesis, argmax takes the first, which is the best so far.
            end_scores = beam.score_candidates()[:, head.eos]
            if end_scores.max() >= best_score:
                best_phones = beam.get_phones(int(end_scores.argmax()))

    return np.zeros(0, np.int64) if best_phones is None else best_phones


def _prune(
    candidate_scores: ndarray, beam_size: int, best_ended_score: float
) -> tuple[ndarray, ndarray]:
    """Return the parent hypotheses and the next phones of the candidates to keep, best first.

    `candidate_scores` is (hypotheses, phones + 1). `best_ended_score` is the score of the best
    hypothesis that has already ended.
    """
    scores = candidate_scores.ravel()
    best_indices = np.argsort(-scores)[:beam_size]
    threshold = max(scores.max(), best_ended_score) - BEAM_THRESHOLD
    kept_indices = best_indices[scores[best_indices] > threshold]
    return np.divmod(kept_indices, candidate_scores.shape[1])


class _Beam:
    """The hypotheses that have not ended, best first. They all have the same length.

    Attributes:
        prefixes: (hypotheses, n-gram order + length) start symbols, followed by the phones.
        scores: (hypotheses,) total log scores.
        onsets: (hypotheses,) the onset of each hypothesis's last phone.
        ctc_alphas: (hypotheses, frames + 1, 2) CTC forward variables. See ctc.py.
        gru_outputs: (hypotheses, 1, size), after the GRU has read the last phone.
    """

    def __init__(self, head: AttentionHead, log_probs: ndarray, lm_scores: ndarray) -> None:
        """Start with one hypothesis, the empty one."""
        self.head = head
        self.lm_scores = lm_scores
        self.ctc_probs = np.exp(log_probs[:, head.size :], dtype=np.float64) + PROBABILITY_FLOOR
        encodings = self._to_tensor(log_probs[None, :, : head.size])
        self.memory = head.build_memory(encodings, self._to_tensor(np.array([len(log_probs)])))

        # A prefix begins with n start symbols, so the GRU and the n-gram always have a history.
        self.ngram_order = lm_scores.ndim
        self.prefixes = np.full((1, self.ngram_order), head.eos)
        self.scores = np.zeros(1)
        self.onsets = np.array([START_ONSET])
        self.ctc_alphas = compute_empty_prefix_alphas(self.ctc_probs)
        self.gru_outputs, self.gru_state = head.run_gru(self._to_tensor(self.prefixes[:, -1:]))

    def get_phones(self, hypothesis: int) -> ndarray:
        """Return the phones of one hypothesis, without the start symbols."""
        return self.prefixes[hypothesis, self.ngram_order :]

    def score_candidates(self) -> ndarray:
        """Return the (hypotheses, phones + 1) total score of each hypothesis with each next phone.

        The last column is the score of ending the hypothesis.
        """
        # The hypotheses share one memory, so they are passed as the steps of a batch of one.
        logits = self.head.predict_next(
            self.gru_outputs.transpose(0, 1), self._to_tensor(self.onsets[None]), self.memory
        )
        attention_scores = logits[0].log_softmax(-1).cpu().numpy()
        last_phones = self.prefixes[:, -1].copy()
        ctc_scores = score_next_phones(self.ctc_probs, self.ctc_alphas, last_phones)
        step_scores = (1 - SEARCH_CTC_WEIGHT) * attention_scores + SEARCH_CTC_WEIGHT * ctc_scores

        history_start = self.prefixes.shape[1] - (self.ngram_order - 1)
        lm_histories = self.prefixes[:, history_start:]
        step_scores += self.lm_scores[tuple(lm_histories.T)]
        return self.scores[:, None] + step_scores

    def extend(self, parents: ndarray, next_phones: ndarray, scores: ndarray) -> None:
        """Replace the beam. Its i-th hypothesis becomes `parents[i]` plus `next_phones[i]`."""
        self.ctc_alphas, self.onsets = extend_prefixes(
            self.ctc_probs, self.ctc_alphas[parents], self.prefixes[parents, -1], next_phones
        )
        self.gru_outputs, self.gru_state = self.head.run_gru(
            self._to_tensor(next_phones[:, None]), self.gru_state[:, self._to_tensor(parents)]
        )
        self.prefixes = np.column_stack([self.prefixes[parents], next_phones])
        self.scores = scores

    def _to_tensor(self, array: ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.head.output.weight.device)


@contextmanager
def _evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Turn dropout off, and afterwards give each submodule its previous mode back."""
    previous_modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for submodule, was_training in previous_modes.items():
            submodule.training = was_training
