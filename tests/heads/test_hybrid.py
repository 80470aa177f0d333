"""What the RNN-T and attention heads have in common, from their losses to whole runs."""

import numpy as np
import pytest
import torch
from conftest import SMALL_MGRU, assert_same_run
from toy_batch import BATCH, THREE_PHONES, UTTERANCES, make_batch_of_one

from speech import Recognizer, SpeechError, evaluate
from speech.heads.attention import AttentionHead
from speech.heads.hybrid import estimate_onsets
from speech.heads.transducer import TransducerHead
from speech.model.model import Model


@pytest.mark.parametrize("head_class", [TransducerHead, AttentionHead])
def test_padding_does_not_reach_the_loss(head_class):
    head = head_class(THREE_PHONES, size=8).eval()
    outputs = torch.randn(2, 7, head.width)
    unpadded_loss = 0
    for row, (frame_count, phones) in enumerate(UTTERANCES):
        batch = make_batch_of_one(frame_count, phones)
        unpadded_loss += head.loss(outputs[row, None, :frame_count], batch)[0]
    torch.testing.assert_close(head.loss(outputs, BATCH)[0], unpadded_loss)


@pytest.mark.parametrize(
    ("head_class", "option", "value"),
    [
        (TransducerHead, "size", 0),
        (TransducerHead, "ctc_weight", 0),
        (TransducerHead, "context", 17),
        (TransducerHead, "band", 0),
        (AttentionHead, "size", 6),
        (AttentionHead, "dropout", 1),
    ],
)
def test_an_option_out_of_range_is_named_as_the_user_sets_it(head_class, option, value):
    with pytest.raises(SpeechError, match=f"loss.{option} must be .*, not {value}"):
        head_class(THREE_PHONES, **{option: value})


@torch.no_grad()
def sum_decoder_losses(head, all_log_probs, utterances):
    """Return the decoder's loss on the utterances, without CTC's."""
    total_loss = 0
    for utterance_log_probs, utterance in zip(all_log_probs, utterances, strict=True):
        phones = [head.inventory.index(phone) for phone in utterance.phones]
        batch = make_batch_of_one(len(utterance_log_probs), phones)
        log_probs = torch.tensor(utterance_log_probs[None])
        onsets = estimate_onsets(log_probs[..., head.size :], batch)
        total_loss += head.compute_decoder_loss(log_probs, batch, onsets)
    return total_loss


def assert_the_decoders_layers_matter(model, utterances):
    """Check that the decoder's layers have learnt something, and that the search uses them."""
    head = model.head
    features = [model.extractor(utterance.read()).numpy() for utterance in utterances]
    all_log_probs = model.log_probs(features)
    trained_loss = sum_decoder_losses(head, all_log_probs, utterances)

    if isinstance(head, AttentionHead):
        without_encodings = [log_probs.copy() for log_probs in all_log_probs]
        for log_probs in without_encodings:
            log_probs[:, : head.size] = 0
        assert trained_loss < 0.95 * sum_decoder_losses(head, without_encodings, utterances)

    for parameter in head.output.parameters():
        parameter.data.zero_()
    assert trained_loss < 0.8 * sum_decoder_losses(head, all_log_probs, utterances)

    favoured_phone = model.inventory.index("zh")
    head.output.bias.data[favoured_phone] = 100
    assert np.mean(model.decoder.phones(all_log_probs[0]) == favoured_phone) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["transducer", "attention"])
def test_the_head_learns_and_every_command_works(speech, learnable, test_split, loss):
    options = [
        f"loss={loss}",
        "loss.size=32",
        "loss.ctc_weight=0.7",  # In so few steps, CTC must lead.
        "features.stack=2",
        "trainer.eval_every_epochs=15",
        "report=false",
    ]
    speech("train", *learnable, *SMALL_MGRU, *options, "hydra.run.dir=run")
    assert evaluate("run").per < 60
    assert evaluate("run", decoder="greedy").per < 70

    recognizer = Recognizer.load("run")
    utterance = test_split[0]
    hypothesis = recognizer.transcribe(utterance.audio)
    assert len(hypothesis) == pytest.approx(len(utterance.phones), rel=0.4)
    assert recognizer.posteriorgram(utterance.audio).probabilities.shape[1] == 61
    segments = recognizer.align_phones(utterance.audio, utterance.phones).phones
    start_errors = [segment.start for segment in segments] - utterance.times[:, 0]
    assert np.median(np.abs(start_errors)) < 0.1
    error = speech("evaluate", "checkpoint=[run,run/checkpoints/last.pt]", fails=True).err
    assert "no frame posteriors to average" in error

    # CTC alone could pass all of the above.
    assert_the_decoders_layers_matter(Model.load("run", torch.device("cpu")), test_split)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["transducer", "attention"])
def test_a_run_resumes_exactly(speech, tiny, loss):
    options = [*tiny, f"loss={loss}", "loss.size=8", "features.stack=2", "decoder=greedy"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    speech("train", "resume=run", "trainer.max_steps=null")
    assert_same_run("whole", "run")
