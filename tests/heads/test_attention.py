"""The attention decoder's beam search: its length limit, and its effect on the head."""

import numpy as np
import pytest
import torch
from conftest import TIMIT

from speech.heads.attention import AttentionHead, beam_search
from speech.model.model import Model

NO_LM_SCORES = np.zeros(len(TIMIT) + 1)


def make_untrained_log_probs(head, frame_count):
    """Return the output of a network whose CTC prefers no class, not even the blank."""
    return head.log_probs(torch.zeros(frame_count, head.width)).numpy()


def make_confident_log_probs(head, frame_count, phones):
    """Return the output of a network whose CTC has one spike for each phone, at even intervals."""
    classes = np.full(frame_count, head.ctc.blank)
    classes[np.linspace(0, frame_count - 1, len(phones)).astype(int)] = phones
    outputs = torch.zeros(frame_count, head.width)
    outputs[range(frame_count), head.size + classes] = 30
    return head.log_probs(outputs).numpy()


@pytest.mark.parametrize("beam_size", [1, 4])
@pytest.mark.parametrize("frames_per_second", [50, 100, 400])
def test_an_untrained_decoder_is_ended_at_a_plausible_length(frames_per_second, beam_size):
    """At 400 frames a second, CTC's probability of ending so early also underflows to 0."""
    head = AttentionHead(TIMIT, size=8)
    head.frames_per_second = frames_per_second
    two_seconds = make_untrained_log_probs(head, 2 * frames_per_second)

    hypothesis = beam_search(head, two_seconds, NO_LM_SCORES, beam_size)

    assert len(hypothesis) == 2 * 30 + 5


@pytest.mark.parametrize("frames_per_second", [33, 100])
@pytest.mark.parametrize(("seconds", "phone_count"), [(0.25, 8), (1, 23), (2, 40)])
def test_the_fastest_real_speech_is_not_cut_short(frames_per_second, seconds, phone_count):
    head = AttentionHead(TIMIT, size=8)
    head.frames_per_second = frames_per_second
    phones = list(range(phone_count))
    log_probs = make_confident_log_probs(head, round(seconds * frames_per_second), phones)

    assert beam_search(head, log_probs, NO_LM_SCORES, beam_size=4).tolist() == phones


@pytest.mark.parametrize("is_training", [True, False])
def test_searching_ignores_dropout_and_leaves_every_submodules_mode(is_training):
    head = AttentionHead(TIMIT, size=8, dropout=0.9).eval()
    log_probs = make_untrained_log_probs(head, 20)
    hypothesis_without_dropout = beam_search(head, log_probs, NO_LM_SCORES, beam_size=2)
    head.train(is_training)
    head.gru.train(not is_training)
    modes = [module.training for module in head.modules()]

    hypothesis = beam_search(head, log_probs, NO_LM_SCORES, beam_size=2)

    assert [module.training for module in head.modules()] == modes
    assert hypothesis.tolist() == hypothesis_without_dropout.tolist()


def test_a_model_tells_its_head_the_frame_rate(speech, tiny):
    options = ["loss=attention", "decoder=greedy", "features.stack=2", "trainer.max_steps=1"]
    speech("train", *tiny, *options, "hydra.run.dir=run")
    assert Model.load("run", torch.device("cpu")).head.frames_per_second == 50
