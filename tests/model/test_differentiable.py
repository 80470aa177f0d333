"""`load_model`: phone posteriors with a gradient."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from speech import Recognizer, SpeechError, load_model
from speech.heads.frame import FrameHead


def assert_matches_recognizer_and_has_gradient(checkpoint, waveforms):
    model = load_model(checkpoint)
    recognizer = Recognizer.load(checkpoint, "cpu")
    rows = [torch.from_numpy(waveform) for waveform in waveforms]
    samples = pad_sequence(rows, batch_first=True, padding_value=0.5).requires_grad_()
    log_posteriors, frame_counts = model(samples, torch.tensor([len(row) for row in rows]))
    log_posteriors[..., 0].sum().backward()

    for index, waveform in enumerate(waveforms):
        expected = recognizer.posteriorgram(waveform, 16000)
        frame_count = frame_counts[index].item()
        posteriors = log_posteriors[index, :frame_count].exp().detach()
        np.testing.assert_allclose(posteriors, expected.probabilities, atol=1e-4)
        assert not log_posteriors[index, frame_count:].any()
        assert model.phones == expected.phones
        times = model.first_frame_seconds + model.hop_seconds * np.arange(frame_count)
        assert times == pytest.approx(expected.times)

        gradient = samples.grad[index]
        assert gradient.isfinite().all()
        assert gradient[: len(waveform)].count_nonzero() > 0.9 * len(waveform)
        assert not gradient[len(waveform) :].any()


@pytest.fixture
def waveforms(test_split):
    return [utterance.read()[2400:-2400] for utterance in test_split[:3]]


@pytest.mark.slow
def test_the_ready_model_on_real_speech(sample_dev):
    waveforms = [utterance.read() for utterance in sample_dev]
    assert_matches_recognizer_and_has_gradient("english", waveforms)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "loss=ctc features=mfcc features.stack=3",
        "loss=transducer decoder=greedy",
        "features=wav2vec2 features.encoder={}",
        "features=wav2vec2 features.encoder={} features.finetune=true features.keep_layers=1",
    ],
)
def test_every_kind_of_head_and_features(speech, tiny, tiny_encoder, waveforms, overrides):
    options = overrides.format(tiny_encoder).split()
    speech("train", *tiny, *options, "trainer.max_steps=1", "hydra.run.dir=run")
    assert_matches_recognizer_and_has_gradient("run", waveforms)


def test_the_gradient_predicts_a_small_change(trained_run, waveforms):
    model = load_model(trained_run)
    samples = torch.from_numpy(waveforms[0])[None].requires_grad_()

    def compute_loss(samples):
        log_posteriors, _ = model(samples)
        return log_posteriors.exp().square().sum()

    (gradient,) = torch.autograd.grad(compute_loss(samples), samples)
    step = 0.02 * gradient / gradient.square().sum()  # To first order, it adds 0.02 to the loss.
    change = compute_loss(samples + step) - compute_loss(samples - step)
    assert change.item() == pytest.approx(0.04, rel=0.1)


def test_training_mode_and_autocast_around_the_model_do_not_affect_it(trained_run, waveforms):
    model = load_model(trained_run)
    samples = torch.from_numpy(waveforms[0])[None]
    expected, _ = model(samples)
    assert not expected.requires_grad
    torch.nn.Sequential(model).train()
    with torch.autocast("cpu", torch.bfloat16):
        log_posteriors, _ = model(samples)
    assert torch.equal(log_posteriors, expected)


def test_bad_arguments_are_explained(trained_run):
    model = load_model(trained_run)
    with pytest.raises(SpeechError, match=r"floats of \(batch, samples\)"):
        model(torch.ones(800))
    with pytest.raises(SpeechError, match="2 whole numbers of samples from 1 to 800"):
        model(torch.ones(2, 800), torch.tensor([1.0, 0.5]))


def test_a_head_with_posteriors_only_in_numpy_is_refused(trained_run, monkeypatch):
    monkeypatch.setattr(FrameHead, "posteriors", lambda self, log_probs: np.exp(log_probs))
    with pytest.raises(SpeechError, match="tensor_posteriors"):
        load_model(trained_run)
