"""The RNN-T (transducer) head (`loss=transducer`), its loss and its beam search.

See Graves, "Sequence Transduction with Recurrent Neural Networks" (arXiv 1211.3711). This RNN-T
differs from that paper's in four ways:

- It is monotonic: each frame emits exactly one symbol, a phone or the blank.
- Its prediction network is stateless: it sees only the last few phones.
- CTC's log probabilities are added to the joint network's logits. Without them, the RNN-T learns
  more slowly than CTC.
- Its loss is pruned. A lattice state is the number of phones emitted so far, and each frame keeps
  only a *band* of consecutive states around CTC's alignment. Memory therefore grows with the number
  of frames, and not with frames times phones.

Each frame of the network's output holds an *encoding* of `size` values, and then CTC's outputs.
"""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn
from torch.nn import functional

from speech.decoding.decoder import Decoder
from speech.devices import send_to_device
from speech.errors import require
from speech.heads.head import Batch, register_head
from speech.heads.hybrid import HybridHead
from speech.jit import compiled
from speech.text.inventory import Inventory

MAX_CONTEXT = 16  # The largest `loss.context`, in phones.
BEAM_THRESHOLD = 8.0  # A hypothesis is pruned when it is this far below the best, in nats.

Prefix = tuple[int, ...]  # A hypothesis: blanks as the initial history, and then its phones.


class TransducerBeamDecoder(Decoder):
    """RNN-T beam search with the phone n-gram."""

    kind = "beam"
    # The initial values and the step sizes for tuning (LM weight, insertion penalty) on dev.
    start = (0.0, 0.0)
    steps = (0.1, 0.5)
    head: "TransducerHead"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, given one utterance's (frames, head.width) scores."""
        return beam_search(self.head, log_probs, self.language, self.settings.beam_size)


class TransducerGreedyDecoder(Decoder):
    """Greedy RNN-T decoding: beam search with one hypothesis, and without the n-gram."""

    kind = "greedy"
    head: "TransducerHead"

    def phones(self, log_probs: ndarray) -> ndarray:
        """Return the recognised phones, given one utterance's (frames, head.width) scores."""
        no_lm_scores = np.zeros(len(self.head.inventory) + 1)
        return beam_search(self.head, log_probs, no_lm_scores, beam_size=1)


@register_head
class TransducerHead(HybridHead):
    """RNN-T's prediction network and joint network, which score the next symbol.

        P(symbol | frame, history) = softmax(W tanh(encoding + predict(history)) + CTC's log probs)

    W is the layer `output`. `predict` embeds the history's phones, and the layer `mix` joins them.

    Args:
        size: The dimension of the encoding and of the prediction.
        context: How many of the last phones make the history.
        band: How many lattice states the loss keeps at each frame. A band that is wider than the
            number of phones gives the exact loss.
        ctc_weight: The weight of the CTC loss. The RNN-T loss has 1 - `ctc_weight`.
        states: HMM states for each phone. This head has none, so only 1 is accepted.
    """

    decoders = (TransducerBeamDecoder, TransducerGreedyDecoder)

    def __init__(
        self,
        inventory: Inventory,
        size: int = 128,
        context: int = 3,
        band: int = 9,
        ctc_weight: float = 0.3,
        states: Literal[1] = 1,
    ) -> None:
        super().__init__(inventory, size, ctc_weight)
        require(
            1 <= context <= MAX_CONTEXT,
            f"loss.context must be from 1 to {MAX_CONTEXT}, not {context}",
        )
        require(band >= 1, f"loss.band must be 1 or more, not {band}")
        self.context = context
        self.band = band
        self.blank = len(inventory)  # It also fills the history at the start of an utterance.
        class_count = len(inventory) + 1

        self.embed = nn.Embedding(class_count, size)
        self.mix = nn.Linear(context * size, size)
        self.output = nn.Linear(size, class_count)

    def predict(self, histories: Tensor) -> Tensor:
        """Run the prediction network, from (..., context) phones to (..., size) predictions."""
        return self.mix(self.embed(histories).flatten(-2))

    def join(self, log_probs: Tensor, predictions: Tensor) -> Tensor:
        """Run the joint network, and return (..., phones + 1) log probabilities, blank last.

        `log_probs` holds (..., width) encodings and CTC log probabilities. Its leading dimensions
        are broadcast with those of the (..., size) predictions.
        """
        encodings, ctc_log_probs = log_probs.tensor_split([self.size], dim=-1)
        logits = self.output((encodings + predictions).tanh()) + ctc_log_probs
        return logits.log_softmax(-1)

    def compute_decoder_loss(self, log_probs: Tensor, batch: Batch, onsets: ndarray) -> Tensor:
        """Return the RNN-T loss of the paths within the band, summed over the batch.

        A state of the lattice, u, is the number of phones emitted so far. Two arcs leave it at each
        frame: the blank, which stays in u, and the next reference phone, which leads to u + 1.

        Args:
            log_probs: (batch, frames, width) encodings and CTC log probabilities.
            batch: The batch, as `Head.loss` describes it.
            onsets: (batch, phones) frames at which the reference phones begin, according to CTC.
        """
        phones = batch["phones"]
        phone_counts = batch["phone_lengths"].numpy()
        batch_size, frame_count, _ = log_probs.shape
        band = min(self.band, phones.shape[1] + 1)
        band_starts = _place_bands(onsets, phone_counts, frame_count, band)
        band_states = torch.from_numpy(band_starts[..., None] + np.arange(band))
        states = send_to_device(band_states, log_probs.device).flatten(1)  # (batch, frames * band)

        # histories[:, u] holds the last `context` phones in state u.
        padded_phones = functional.pad(phones, (self.context, 0), value=self.blank)
        histories = padded_phones.unfold(1, self.context, 1)
        predictions = self.predict(histories).take_along_dim(states[..., None], dim=1)
        predictions = predictions.unflatten(1, (frame_count, band))
        symbol_log_probs = self.join(log_probs[:, :, None], predictions)

        # The last state has no next phone. It gets phone 0, but no complete path takes that arc.
        next_phones = functional.pad(phones, (0, 1)).gather(1, states)
        next_phones = next_phones.view(batch_size, frame_count, band, 1)
        blank_arcs = symbol_log_probs[..., self.blank :]
        phone_arcs = symbol_log_probs.gather(-1, next_phones)
        arcs = torch.cat([blank_arcs, phone_arcs], dim=-1)
        return _LatticeLoss.apply(arcs, band_starts, batch["lengths"].numpy(), phone_counts)


def _place_bands(onsets: ndarray, phone_counts: ndarray, frame_count: int, band: int) -> ndarray:
    """Return the lowest lattice state of each frame's band, of shape (batch, frames).

    A band is centred on the number of phones that CTC has begun before the frame, and then shifted
    so that it lies inside the lattice. `onsets` holds the (batch, phones) frames at which CTC
    begins the phones, `phone_counts` is (batch,), and `band` is the number of states in a band.
    """
    frames = np.arange(frame_count)
    middle_states = np.stack([utterance_onsets.searchsorted(frames) for utterance_onsets in onsets])
    highest_starts = phone_counts[:, None] + 1 - band
    return np.minimum(middle_states - band // 2, highest_starts).clip(min=0)


class _LatticeLoss(torch.autograd.Function):
    """The negative log of the summed probability of all paths through a batch of lattices.

    A pruned lattice is small, with 2 * band arcs for each frame, so it is summed on the CPU.
    """

    @staticmethod
    def forward(
        ctx: Any, arcs: Tensor, band_starts: ndarray, frame_counts: ndarray, phone_counts: ndarray
    ) -> Tensor:
        """Return the summed loss, given the (batch, frames, band, 2) log probabilities of the arcs.

        `band_starts` is (batch, frames), and both counts are (batch,). `_run_forward_backward`
        describes the layout of the arcs.
        """
        cpu_arcs = arcs.detach().cpu().double().numpy()
        occupancies = np.zeros_like(cpu_arcs)
        total_log_prob = 0.0
        for row, frame_count in enumerate(frame_counts):
            # After the last frame, the band starts at the final state.
            starts = np.append(band_starts[row, :frame_count], phone_counts[row])
            log_prob, occupancy = _run_forward_backward(cpu_arcs[row, :frame_count], starts)
            total_log_prob += log_prob
            occupancies[row, :frame_count] = occupancy
        saved_occupancies = torch.from_numpy(occupancies).to(arcs.dtype)
        ctx.save_for_backward(send_to_device(saved_occupancies, arcs.device))
        return arcs.new_full((), -total_log_prob)

    @staticmethod
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of the arcs, which is minus their occupancy."""
        (occupancies,) = ctx.saved_tensors
        return -loss_gradient * occupancies, None, None, None


@compiled()
def _run_forward_backward(arcs: ndarray, band_starts: ndarray) -> tuple[float, ndarray]:
    """Return the log probability of one utterance's lattice, and the occupancy of each arc.

    An arc's occupancy is the posterior probability that a path takes it.

    Args:
        arcs: (frames, band, 2) log probabilities. arcs[t, i, emitted] leaves the state
            band_starts[t] + i at frame t, and emits 0 phones (the blank) or 1 phone.
        band_starts: (frames + 1,) the lowest state of each band. The last is the final state.
    """
    frame_count, band, _ = arcs.shape

    # alpha[t, i] is the log probability of reaching the band's i-th state before frame t.
    # An arc leads from position `source` in frame t's band to position `target` in the next band.
    alpha = np.full((frame_count + 1, band), -np.inf)
    alpha[0, 0] = 0.0
    for t in range(frame_count):
        band_shift = band_starts[t + 1] - band_starts[t]
        for source, emitted in np.ndindex(band, 2):
            target = source + emitted - band_shift
            if 0 <= target < band:
                score = alpha[t, source] + arcs[t, source, emitted]
                alpha[t + 1, target] = np.logaddexp(alpha[t + 1, target], score)
    log_prob = alpha[frame_count, 0]

    # beta[t, i] is the log probability of reaching the final state from there.
    beta = np.full((frame_count + 1, band), -np.inf)
    beta[frame_count, 0] = 0.0
    occupancy = np.zeros_like(arcs)
    for t in range(frame_count - 1, -1, -1):
        band_shift = band_starts[t + 1] - band_starts[t]
        for source, emitted in np.ndindex(band, 2):
            target = source + emitted - band_shift
            if 0 <= target < band:
                score = arcs[t, source, emitted] + beta[t + 1, target]
                beta[t, source] = np.logaddexp(beta[t, source], score)
                occupancy[t, source, emitted] = np.exp(alpha[t, source] + score - log_prob)
    return log_prob, occupancy


class _HistoryScores(NamedTuple):
    """What the search needs to know about the last few phones of a hypothesis."""

    prediction: ndarray  # (size,) from the prediction network
    lm_scores: ndarray  # (phones + 1,) n-gram scores of the next phone. The last is for the end.


@torch.no_grad()
def beam_search(
    head: TransducerHead, log_probs: ndarray, lm_scores: ndarray, beam_size: int
) -> ndarray:
    """Return the best phone sequence for one utterance, by time-synchronous beam search.

    A hypothesis's score is the log of the summed probability of its paths, plus its n-gram score.
    The search takes exactly one step for each frame, so it needs no limit on the length.

    Args:
        head: The head whose layers score the next phone.
        log_probs: (frames, head.width) encodings and CTC log probabilities.
        lm_scores: The n-gram's log probabilities, after the LM weight and the insertion penalty.
            A trigram is indexed [second last phone, last phone, next phone]. Each axis has size
            phones + 1, and its last index stands for the start or the end of the utterance.
        beam_size: How many hypotheses are kept after each step.
    """
    blank = head.blank
    lm_history_length = lm_scores.ndim - 1
    history_length = max(head.context, lm_history_length)
    output_weight = head.output.weight.detach().cpu().numpy()
    output_bias = head.output.bias.detach().cpu().numpy()

    @functools.cache
    def score_history(history: Prefix) -> _HistoryScores:
        """Run the prediction network and the n-gram on a prefix's last `history_length` symbols."""
        context = torch.tensor(history[-head.context :], device=head.output.weight.device)
        lm_history = history[history_length - lm_history_length :]
        return _HistoryScores(head.predict(context).cpu().numpy(), lm_scores[lm_history])

    beam: dict[Prefix, float] = {(blank,) * history_length: 0.0}
    for frame in log_probs:
        encoding = frame[: head.size]
        ctc_log_probs = frame[head.size :]
        histories = [score_history(prefix[-history_length:]) for prefix in beam]
        predictions = np.array([history.prediction for history in histories])
        next_lm_scores = np.array([history.lm_scores for history in histories])

        # This is `head.join` in NumPy. On arrays so small, torch takes several times as long.
        hidden = np.tanh(encoding + predictions)
        # The axes are h for the hypotheses, s for the size and c for the classes.
        logits = np.einsum("hs,cs->hc", hidden, output_weight) + (output_bias + ctc_log_probs)
        log_normalisers = np.logaddexp.reduce(logits, axis=1)

        prefix_scores = np.array(list(beam.values()))
        candidate_scores = logits + (prefix_scores - log_normalisers)[:, None]
        candidate_scores[:, :blank] += next_lm_scores[:, :blank]  # A blank has no n-gram score.
        beam = _merge_and_prune(list(beam), candidate_scores, beam_size)

    def score_with_end(prefix: Prefix) -> float:
        return beam[prefix] + score_history(prefix[-history_length:]).lm_scores[-1]

    best_prefix = max(beam, key=score_with_end)
    return np.array(best_prefix[history_length:], np.int64)


def _merge_and_prune(
    prefixes: list[Prefix], candidate_scores: ndarray, beam_size: int
) -> dict[Prefix, float]:
    """Return the next beam, given (prefixes, phones + 1) scores for each prefix and next symbol.

    A beam maps each prefix to its log score. Two candidates can give the same prefix: "a b" with a
    blank, and "a" with the phone b. They are merged by adding their probabilities, so twice as many
    candidates are considered as the beam holds.
    """
    class_count = candidate_scores.shape[1]
    blank = class_count - 1
    scores = candidate_scores.ravel()
    unpruned_indices = np.flatnonzero(scores >= scores.max() - BEAM_THRESHOLD)
    best_indices = unpruned_indices[np.argsort(-scores[unpruned_indices])[: 2 * beam_size]]

    merged_scores: dict[Prefix, float] = {}
    for index in best_indices.tolist():
        parent, symbol = divmod(index, class_count)
        prefix = prefixes[parent] if symbol == blank else (*prefixes[parent], symbol)
        if prefix in merged_scores:
            merged_scores[prefix] = np.logaddexp(merged_scores[prefix], scores[index])
        else:
            merged_scores[prefix] = scores[index]
    best_prefixes = sorted(merged_scores, key=lambda prefix: -merged_scores[prefix])[:beam_size]
    return {prefix: merged_scores[prefix] for prefix in best_prefixes}
