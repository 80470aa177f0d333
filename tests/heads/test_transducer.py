"""The RNN-T loss and beam search, against sums over explicitly listed paths."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from toy_batch import BATCH, BLANK, CLASS_COUNT, THREE_PHONES, UTTERANCES, make_batch_of_one

from speech.heads.transducer import TransducerHead, beam_search


def score_path(head, log_probs, path):
    """Return the log probability of a path, which has one symbol for each frame."""
    history = [BLANK] * head.context
    total = 0
    for frame, symbol in zip(log_probs, path, strict=True):
        prediction = head.predict(torch.tensor(history[-head.context :]))
        total = total + head.join(frame, prediction)[symbol]
        if symbol != BLANK:
            history.append(symbol)
    return total


def sum_paths(head, log_probs, phones, is_allowed=lambda emission_frames: True):
    """Return the log of the summed probability of the allowed paths that spell `phones`."""
    frames = range(len(log_probs))
    scores = []
    for emission_frames in filter(is_allowed, itertools.combinations(frames, len(phones))):
        phone_at_frame = dict(zip(emission_frames, phones, strict=True))
        path = [phone_at_frame.get(frame, BLANK) for frame in frames]
        scores.append(score_path(head, log_probs, path))
    return torch.stack(scores).logsumexp(0)


def test_the_loss_and_its_gradient_sum_all_paths():
    head = TransducerHead(THREE_PHONES, size=5, context=2, band=99, ctc_weight=0.25).double()
    outputs = torch.randn(2, 7, head.width, dtype=torch.float64, requires_grad=True)
    expected_loss = 0.25 * head.ctc.loss(outputs[..., head.size :], BATCH)[0]
    for row, (frame_count, phones) in enumerate(UTTERANCES):
        log_probs = head.log_probs(outputs)[row, :frame_count]
        expected_loss = expected_loss - 0.75 * sum_paths(head, log_probs, phones)

    loss, _ = head.loss(outputs, BATCH)

    torch.testing.assert_close(loss, expected_loss)
    inputs = [outputs, *head.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(loss, inputs), torch.autograd.grad(expected_loss, inputs)
    )


def test_a_band_sums_only_the_paths_inside_it():
    head = TransducerHead(THREE_PHONES, size=5, band=3).double()
    log_probs = torch.randn(1, 9, head.width, dtype=torch.float64)
    phones = [0, 1, 0, 2]
    onsets = np.array([[1, 3, 4, 7]])
    band_starts = [0, 0, 0, 0, 1, 2, 2, 2, 2]

    def is_inside_band(emission_frames):
        states = np.searchsorted(emission_frames, range(9))  # Phones emitted before each frame.
        places_in_band = states - band_starts
        return all(0 <= place < head.band for place in places_in_band)

    loss = head.compute_decoder_loss(log_probs, make_batch_of_one(9, phones), onsets)
    torch.testing.assert_close(loss, -sum_paths(head, log_probs[0], phones, is_inside_band))


@torch.no_grad()
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_beam_finds_the_most_probable_phones(seed):
    torch.manual_seed(seed)
    head = TransducerHead(THREE_PHONES, size=5)
    log_probs = torch.randn(4, head.width)
    probabilities = defaultdict(float)
    for path in itertools.product(range(CLASS_COUNT), repeat=len(log_probs)):
        phones = tuple(symbol for symbol in path if symbol != BLANK)
        probabilities[phones] += score_path(head, log_probs, path).exp()

    hypothesis = beam_search(head, log_probs.numpy(), np.zeros(CLASS_COUNT), beam_size=256)

    assert tuple(hypothesis) == max(probabilities, key=probabilities.get)
