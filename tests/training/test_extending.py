"""Heads, decoders and networks from outside the package."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import PROJECT, SMALL_MGRU, assert_same_run, python, read_last, read_results
from praatio import textgrid
from torch import nn
from warm import warm_python

from speech import Decoder, Head, Recognizer, SpeechError, TIMITTrainer, evaluate, register_head
from speech.networks.interface import run_network
from speech.text.timit import timit_inventory


@pytest.fixture
def examples():
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)


def test_the_focal_example_learns(speech, examples, learnable):
    speech(
        "train",
        *learnable,
        *SMALL_MGRU,
        "plugins=[focal.py]",
        "loss=focal",
        "report=false",
        "hydra.run.dir=run",
    )
    assert read_results("run")["per"] < 35
    unnamed = warm_python("-m", "speech", "evaluate", "run")
    assert "No head is registered as 'focal'" in unnamed.stderr and "plugins=[" in unnamed.stderr


def test_the_conformer_example_gives_true_times(speech, examples, learnable, unheard):
    options = ["model=conformer", "model.size=48", "model.layers=1", "optimizer.lr=0.006"]
    speech("train", *learnable, "plugins=[conformer.py]", *options, "hydra.run.dir=run")
    assert read_results("run")["per"] < 35
    audio = [utterance.audio for utterance in unheard[:8]]
    speech(
        "transcribe",
        "run",
        *audio,
        "--plugin",
        "conformer.py",
        "--format",
        "textgrid",
        "--out",
        "out",
    )
    misses = []
    for utterance in unheard[:8]:
        grid = textgrid.openTextgrid(f"out/{utterance.audio.stem}.TextGrid", False)
        found = np.array([interval.start for interval in grid.getTier("phones").entries])
        assert grid.maxTimestamp == pytest.approx(utterance.samples / 16000)
        misses += [min(found - true, key=abs) for true in utterance.times[1:, 0]]
    assert abs(np.median(misses)) < 0.003 and np.mean(np.abs(misses) < 0.02) > 0.8
    assert np.diff(Recognizer.load("run").posteriorgram(audio[0]).times) == pytest.approx(0.02)


def test_the_script_example_gets_the_weights_of_the_command(examples, base_arguments):
    options = [*base_arguments, "data.source=auto", "trainer.max_steps=2", "augment.variants=1"]
    done = warm_python("train_from_python.py", *options)
    assert done.returncode == 0, done.stderr
    command = python(
        "-m", "speech", "train", "experiment=sample", "seed=2", *options, "hydra.run.dir=run"
    )
    assert command.returncode == 0, command.stderr
    assert_same_run(done.stdout.split()[-1], "run")
    assert len(Path("train_from_python.py").read_text().splitlines()) < 15


class EveryOther(Decoder):
    kind = "every_other"

    def phones(self, log_probs):
        return log_probs[::20].argmax(1)


@register_head
class OwnLayerHead(Head):
    """It counts utterances, not frames, and has a layer and a decoder of its own."""

    decoders = (EveryOther,)
    width = 7

    def __init__(self, inventory):
        super().__init__(inventory)
        self.layer = nn.Linear(self.width, len(inventory))

    def log_probs(self, outputs):
        return self.layer(outputs).log_softmax(-1)

    def loss(self, outputs, feed):
        total = nn.functional.nll_loss(self.log_probs(outputs).mT, feed["labels"], reduction="sum")
        return total, len(outputs)


def test_a_head_with_weights_and_a_decoder_trains_resumes_and_transcribes(
    speech, tiny, corpus_root
):
    options = [*tiny, "loss.kind=own_layer"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    before = read_last("run")["head"]["weights"]["layer.weight"]
    speech("train", "resume=run", "trainer.max_steps=null")
    assert_same_run("whole", "run")
    assert not torch.equal(before, read_last("run")["head"]["weights"]["layer.weight"])
    results = evaluate("run", "dev")
    assert (results.per, results.decoder) == (read_results("run")["per"], {"kind": "every_other"})
    assert len(Recognizer.load("run").transcribe(next(corpus_root.rglob("SA1.WAV")))) > 2


class Thinning(nn.Conv1d):
    """Its unpadded convolution loses a frame."""

    def __init__(self):
        super().__init__(40, 7, 3, 2)
        self.stride = 2

    def forward(self, features, lengths):
        return nn.functional.conv1d(features.mT, self.weight, self.bias, 2).mT, (lengths - 1) // 2


def test_the_gradient_is_the_mean_over_what_the_head_counts():
    network, head = Thinning(), OwnLayerHead(timit_inventory())
    feed = {
        "features": torch.randn(3, 10, 40),
        "lengths": torch.tensor([10, 4, 7]),
        "labels": torch.randint(61, (3, 10)),
    }
    gradients = []
    for parts in (1, 2):
        TIMITTrainer(
            network, [feed], objective=head, accumulate=parts, precision="float32"
        ).compute_gradients(feed)
        gradients.append(
            [parameter.grad.clone() for parameter in (network.weight, head.layer.weight)]
        )
    torch.testing.assert_close(*gradients)


def test_lost_frames_are_filled_and_a_hidden_stride_is_refused():
    network, features, lengths = Thinning(), torch.randn(2, 10, 40), torch.tensor([10, 5])
    outputs, counts = run_network(network, features, lengths)
    assert counts.tolist() == [5, 3] and torch.equal(outputs[1, 2], outputs[1, 1])
    network.stride = 1
    with pytest.raises(SpeechError, match="integer attribute stride"):
        run_network(network, features, lengths)
