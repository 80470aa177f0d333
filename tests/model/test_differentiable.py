import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from speech import Recognizer, SpeechError, load_model
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.heads.frame import FrameHead


def assert_agrees_and_has_a_gradient(checkpoint, waves):
    model, recognizer = load_model(checkpoint), Recognizer.load(checkpoint, "cpu")
    rows = [torch.from_numpy(wave) for wave in waves]
    samples = pad_sequence(rows, batch_first=True, padding_value=0.5).requires_grad_()
    log_posteriors, counts = model(samples, torch.tensor([len(wave) for wave in waves]))
    log_posteriors[..., 0].sum().backward()
    for wave, found, count, grad in zip(waves, log_posteriors, counts, samples.grad, strict=True):
        expected = recognizer.posteriorgram(wave, 16000)
        np.testing.assert_allclose(found[:count].exp().detach(), expected.probabilities, atol=1e-4)
        times = model.first_frame_seconds + model.hop_seconds * np.arange(count.item())
        assert model.phones == expected.phones and times == pytest.approx(expected.times)
        assert not found[count:].any() and not grad[len(wave) :].any()
        assert grad.isfinite().all() and grad[: len(wave)].count_nonzero() > 0.9 * len(wave)


@pytest.fixture
def waves(unheard):
    return [utterance.read()[2400:-2400] for utterance in unheard[:3]]


def test_the_ready_model_on_real_speech(real_data):
    dev = read_corpus(find_timit_tree(real_data / "timit-sample")).split("dev")
    assert_agrees_and_has_a_gradient("english", [utterance.read() for utterance in dev])


@pytest.mark.parametrize(
    "options",
    [
        "loss=ctc features=mfcc features.stack=3",
        "loss=transducer decoder=greedy",
        "features=wav2vec2 features.encoder={}",
        "features=wav2vec2 features.encoder={} features.finetune=true features.keep_layers=1",
    ],
)
def test_every_kind_of_head_and_features(speech, tiny, tiny_encoder, waves, options):
    options = options.format(tiny_encoder).split()
    speech("train", *tiny, *options, "trainer.max_steps=1", "hydra.run.dir=run")
    assert_agrees_and_has_a_gradient("run", waves)


def test_the_gradient_predicts_a_small_change(trained_run, waves):
    model, samples = load_model(trained_run), torch.from_numpy(waves[0])[None].requires_grad_()

    def loss(samples):
        return model(samples)[0].exp().square().sum()

    (grad,) = torch.autograd.grad(loss(samples), samples)
    step = 0.02 * grad / grad.square().sum()
    assert (loss(samples + step) - loss(samples - step)).item() == pytest.approx(0.04, rel=0.1)


def test_training_around_it_leaves_it_as_it_was(trained_run, waves):
    model, samples = load_model(trained_run), torch.from_numpy(waves[0])[None]
    before = model(samples)[0]
    torch.nn.Sequential(model).train()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model(samples)[0], before) and not before.requires_grad


def test_mistakes_are_explained(trained_run, monkeypatch):
    model = load_model(trained_run)
    with pytest.raises(SpeechError, match=r"floats of \(batch, samples\)"):
        model(torch.ones(800))
    with pytest.raises(SpeechError, match="2 whole numbers of samples from 1 to 800"):
        model(torch.ones(2, 800), torch.tensor([1.0, 0.5]))
    monkeypatch.setattr(FrameHead, "posteriors", lambda self, log_probs: np.exp(log_probs))
    with pytest.raises(SpeechError, match="tensor_posteriors"):
        load_model(trained_run)
