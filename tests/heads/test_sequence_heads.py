"""The transducer and the attention decoder, and ensembles."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from conftest import SMALL_MGRU, TINY_MGRU, assert_same_run, read_results
from torch.nn import functional

from speech import Inventory, Recognizer, evaluate
from speech.heads import attention_search as attention
from speech.heads import transducer_search as transducer
from speech.heads.attention import AttentionHead
from speech.heads.hybrid import onsets
from speech.heads.transducer import TransducerHead
from speech.model.ensemble import Ensemble
from speech.model.model import Model

THREE = Inventory(("a", "b", "sil"), ("sil",))
FEED = {
    "lengths": torch.tensor([7, 5]),
    "phones": torch.tensor([[0, 0, 2, 1], [1, 2, 0, 0]]),
    "phone_lengths": torch.tensor([4, 2]),
}


@torch.no_grad()
def own_loss(head, encoded, utterances):
    total = 0
    for frames, utterance in zip(encoded, utterances, strict=True):
        phones = np.array([[*map(head.inventory.index, utterance.phones)]])
        arrays = phones, np.array([len(frames)]), np.array([phones.size])
        feed = dict(
            zip(("phones", "lengths", "phone_lengths"), map(torch.tensor, arrays), strict=True)
        )
        places = onsets(np.ascontiguousarray(frames[None, :, head.size :]), *arrays)
        total += head.own_loss(torch.tensor(frames[None]), feed, places)
    return total


def path_log_prob(head, encoded, path):
    history, total = [3] * head.context, 0
    for frame, symbol in zip(encoded, path, strict=True):
        predicted = head.predict(torch.tensor(history[-head.context :]))
        total = total + head.join(frame, predicted)[symbol]
        history += [symbol] * (symbol != 3)
    return total


def all_paths(head, encoded, phones, allowed=lambda frames: True):
    scores = []
    for frames in filter(allowed, itertools.combinations(range(len(encoded)), len(phones))):
        emitted = dict(zip(frames, phones.tolist(), strict=True))
        scores.append(
            path_log_prob(head, encoded, [emitted.get(t, 3) for t in range(len(encoded))])
        )
    return torch.stack(scores).logsumexp(0)


def test_the_transducer_loss_and_its_gradient_sum_all_paths():
    head = TransducerHead(THREE, size=5, context=2, band=99, ctc_weight=0.25).double()
    outputs = torch.randn(2, 7, head.width, dtype=torch.float64, requires_grad=True)
    expected = 0.25 * head.ctc.loss(outputs[..., 5:], FEED)[0]
    for row, (frames, phones, count) in enumerate(zip(*FEED.values(), strict=True)):
        expected = expected - 0.75 * all_paths(
            head, head.log_probs(outputs)[row, :frames], phones[:count]
        )
    found = head.loss(outputs, FEED)[0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, [outputs, *head.parameters()]) for loss in (found, expected))
    )


def test_a_band_sums_the_paths_inside_it():
    head, phones = TransducerHead(THREE, size=5, band=3).double(), torch.tensor([0, 1, 0, 2])
    encoded, onsets = torch.randn(1, 9, 9, dtype=torch.float64), np.array([[1, 3, 4, 7]])
    firsts = [0, 0, 0, 0, 1, 2, 2, 2, 2]

    def inside(frames):
        return all(0 <= sum(f < t for f in frames) - first < 3 for t, first in enumerate(firsts))

    feed = {
        "lengths": torch.tensor([9]),
        "phones": phones[None],
        "phone_lengths": torch.tensor([4]),
    }
    expected = -all_paths(head, encoded[0], phones, inside)
    torch.testing.assert_close(head.own_loss(encoded, feed, onsets), expected)


@torch.no_grad()
@pytest.mark.parametrize("seed", range(3))
def test_the_transducers_beam_finds_the_likeliest_phones(seed):
    torch.manual_seed(seed)
    head, encoded, totals = TransducerHead(THREE, size=5), torch.randn(4, 9), defaultdict(float)
    for path in itertools.product(range(4), repeat=4):
        totals[tuple(s for s in path if s != 3)] += path_log_prob(head, encoded, path).exp()
    found = transducer.search(head, encoded.numpy(), np.zeros(4), 256)
    assert tuple(found) == max(totals, key=totals.get)


@pytest.mark.parametrize("phones", [[], [1], [0, 0, 2], [2, 1, 1, 0]])
def test_prefix_scores_multiply_to_ctcs_probability(phones):
    log_probs = torch.randn(8, 4, dtype=torch.float64).log_softmax(-1)
    ctc = log_probs.exp().numpy()
    paths, last, total = attention.empty_prefix(ctc), np.array([3]), 0.0
    for phone in phones:
        scores = attention.next_phone_scores(ctc, paths, last)[0]
        assert np.exp(scores).sum() == pytest.approx(1)
        total += scores[phone]
        paths, last = attention.extended(ctc, paths, last, np.array([phone]))[0], np.array([phone])
    total += attention.next_phone_scores(ctc, paths, last)[0, 3]
    lengths = torch.tensor(8), torch.tensor(len(phones))
    expected = functional.ctc_loss(log_probs, torch.tensor(phones).long(), *lengths, 3, "sum")
    assert -total == pytest.approx(expected.item())


@pytest.mark.parametrize("kind", [TransducerHead, AttentionHead])
def test_padding_does_not_reach_the_loss(kind):
    head = kind(THREE, size=8).eval()
    outputs, alone = torch.randn(2, 7, head.width), 0
    for row, (frames, phones, count) in enumerate(zip(*FEED.values(), strict=True)):
        feed = {
            "lengths": frames[None],
            "phones": phones[None, :count],
            "phone_lengths": count[None],
        }
        alone += head.loss(outputs[row, None, :frames], feed)[0]
    torch.testing.assert_close(head.loss(outputs, FEED)[0], alone)


@pytest.mark.parametrize("loss", ["transducer", "attention"])
def test_it_learns_and_every_command_works(speech, learnable, unheard, loss):
    options = [f"loss={loss}", "loss.size=32", "features.stack=2", "report=false"]
    options += ["loss.ctc_weight=0.7"]  # In so few steps, CTC must lead.
    speech(
        "train",
        *learnable,
        *SMALL_MGRU,
        *options,
        "trainer.eval_every_epochs=15",
        "hydra.run.dir=run",
    )
    assert evaluate("run").per < 60 and evaluate("run", decoder="greedy").per < 70
    recognizer, utterance = Recognizer.load("run"), unheard[0]
    assert len(recognizer.transcribe(utterance.audio)) == pytest.approx(len(utterance.phones), 0.4)
    assert recognizer.posteriorgram(utterance.audio).probabilities.shape[1] == 61
    aligned = recognizer.align_phones(utterance.audio, utterance.phones).phones
    assert np.median(np.abs([s.start for s in aligned] - utterance.times[:, 0])) < 0.1
    error = speech("evaluate", "checkpoint=[run,run/checkpoints/last.pt]", fails=True).err
    assert "no frame posteriors to average" in error

    # CTC alone could give all of the above. The head's own layers must help, and be listened to.
    model = Model.load("run", torch.device("cpu"))
    encoded = model.log_probs([model.extractor(utterance.read()).numpy() for utterance in unheard])
    whole = own_loss(model.head, encoded, unheard)
    if loss == "attention":
        deaf = [np.where(np.arange(own.shape[1]) < 32, np.float32(0), own) for own in encoded]
        assert whole < 0.95 * own_loss(model.head, deaf, unheard)
    for weights in model.head.output.parameters():
        weights.data.zero_()
    assert whole < 0.8 * own_loss(model.head, encoded, unheard)
    model.head.output.bias.data[sound := model.inventory.index("zh")] = 100
    assert np.mean(model.decoder.phones(encoded[0]) == sound) > 0.5


@pytest.mark.parametrize("loss", ["transducer", "attention"])
def test_it_resumes_exactly(speech, tiny, loss):
    options = [*tiny, f"loss={loss}", "loss.size=8", "features.stack=2", "decoder=greedy"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    speech("train", "resume=run", "trainer.max_steps=null")
    assert_same_run("whole", "run")


def test_an_ensemble_averages_posteriors_and_refuses_strangers(speech, base_arguments, unheard):
    for name, option in {
        "a (1)": "seed=2",
        "b": "decoder.lm_weight=0.77",
        "c": "loss.phones=48",
        "d": "features.deltas=1",
    }.items():
        speech("train", *base_arguments, *TINY_MGRU, option, f"hydra.run.dir={name}")
    models = {name: Model.load(name, torch.device("cpu")) for name in ("a (1)", "b")}
    features = [models["b"].extractor(unheard[0].read()).numpy()]
    mean = np.mean([np.exp(model.log_probs(features)[0]) for model in models.values()], axis=0)
    np.testing.assert_allclose(np.exp(Ensemble.of(models).log_probs(features)[0]), mean, rtol=1e-4)
    output = speech("evaluate", "checkpoint=[a (1),b]", "hydra.run.dir=out", "report=false").out
    assert "an ensemble of 2" in output and read_results("out")["per"] == evaluate([*models]).per
    assert (
        "evaluate.ensemble"
        in speech("report", "out", evaluate("b", folder="one", report=False) and "one").out
    )
    assert evaluate(["b", "a (1)"]).decoder["lm_weight"] == 0.77
    for other, cause in {"c": "in its phones", "d": "in its features", "b": "stands twice"}.items():
        assert cause in speech("evaluate", f"checkpoint=[b,{other}]", fails=True).err
