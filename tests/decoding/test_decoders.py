"""The decoder classes: what they learn from labels, greedy decoding, tuning, and boundaries."""

import numpy as np
from scipy.special import log_softmax

from speech.audio import FrameGrid
from speech.decoding.boundaries import refine_starts
from speech.decoding.phone_counts import estimate_ngram
from speech.decoding.settings import DecoderSettings
from speech.heads.head import Targets
from speech.training.run_setup import create_head

CTC_LOSS = {"kind": "ctc", "phones": 39}
BLANK = 39


def build_decoder(loss_options, **decoder_options):
    """Return an untuned decoder that has seen five frames of phone 0 and one frame of phone 1."""
    hop = 160  # Samples per frame.
    boundary_samples = hop * np.array([0, 5, 6])
    targets = [Targets(np.array([0, 1]), boundary_samples)]
    head = create_head(loss_options)
    settings = DecoderSettings(**decoder_options)
    counts = head.count(targets, FrameGrid(hop, 0), settings)
    return head.decoder_class(settings.kind).untuned(head, counts, settings)


def make_log_probs(best_classes, class_count, margin=9):
    """Return log probabilities in which each frame's best class leads by `margin` nats."""
    return log_softmax(margin * np.eye(class_count)[best_classes], axis=1)


def test_ngrams_have_witten_bell_smoothing():
    sequences = [np.array([0, 1]), np.array([0, 0])]
    bigram = np.exp(estimate_ngram(sequences, phone_count=2, order=2))
    # Phone 0, phone 1 and the end occur 3, 1 and 2 times. They are 3 distinct symbols.
    unigram = (np.array([3, 1, 2]) + 1) / (6 + 3)
    # The start is followed twice by phone 0, which is 1 distinct symbol.
    after_start = (np.array([2, 0, 0]) + unigram) / (2 + 1)
    np.testing.assert_allclose(bigram[-1], after_start, rtol=1e-6)


def test_ngram_probabilities_sum_to_one_after_unseen_histories_too():
    trigram = np.exp(estimate_ngram([np.array([0, 1])], phone_count=5, order=3))
    np.testing.assert_allclose(trigram.sum(-1), 1, rtol=1e-6)


def test_minimum_durations_come_from_the_labels_only_with_a_frame_loss():
    assert build_decoder({}).counts.min_frames[:3].tolist() == [5, 1, 1]
    assert build_decoder({"kind": "ctc"}).counts.min_frames.max() == 1


def test_greedy_ctc_decoding_repeats_a_phone_only_after_a_blank():
    decoder = build_decoder(CTC_LOSS, kind="greedy")
    log_probs = make_log_probs([BLANK, 4, 4, BLANK, 4, 7, BLANK], class_count=40)
    assert decoder.phones(log_probs).tolist() == [4, 4, 7]
    timed_phones, _ = decoder.decode(log_probs)
    assert timed_phones.tolist() == [4, 4, 7]


def test_greedy_frame_decoding_merges_the_states_of_a_phone():
    decoder = build_decoder({"phones": 39, "states": 2}, kind="greedy")
    log_probs = make_log_probs([8, 9, 2, 3, 3], class_count=39 * 2)
    phones, start_frames = decoder.decode(log_probs)
    assert phones.tolist() == [4, 1]
    assert start_frames.tolist() == [0, 2]


def test_ctc_blank_frames_continue_the_phone_before():
    best_classes = [BLANK, 4, BLANK, BLANK, BLANK, BLANK, 7, BLANK]
    log_probs = make_log_probs(best_classes, class_count=40, margin=15)
    posteriors = build_decoder(CTC_LOSS).head.posteriors(log_probs)
    assert posteriors[1:].argmax(1).tolist() == [4, 4, 4, 4, 4, 7, 7]


def count_errors(decoder):
    """Pretend that the best LM weight is 4, and the best insertion penalty is -3."""
    return (decoder.lm_weight - 4) ** 2 + (decoder.insertion_penalty + 3) ** 2


def test_tuning_finds_the_fewest_errors():
    decoder = build_decoder({}).tuned(count_errors)
    assert decoder.lm_weight == 4
    assert decoder.insertion_penalty == -3


def test_tuning_keeps_a_weight_that_the_settings_fix():
    decoder = build_decoder({}, lm_weight=1.0).tuned(count_errors)
    assert decoder.lm_weight == 1
    assert decoder.insertion_penalty == -3


def test_a_boundary_moves_into_the_frame_that_two_phones_share():
    posteriors = np.array([[1, 0], [1, 0], [0.3, 0.7], [0, 1]])
    refined = refine_starts(posteriors, phones=np.array([0, 1]), start_frames=np.array([0, 2]))
    np.testing.assert_allclose(refined, [0, 2.3])
