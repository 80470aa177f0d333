"""Heads, decoders and networks that a user writes outside the package."""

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
from speech.audio import SAMPLE_RATE
from speech.networks.interface import run_network
from speech.text.timit import timit_inventory


@pytest.fixture
def examples():
    """Copy examples/ into the test's working folder."""
    shutil.copytree(PROJECT / "examples", ".", dirs_exist_ok=True)


@pytest.mark.slow
def test_the_focal_example_learns_and_needs_its_plugin_to_load(speech, examples, learnable):
    options = ["plugins=[focal.py]", "loss=focal", "report=false"]
    speech("train", *learnable, *SMALL_MGRU, *options, "hydra.run.dir=run")
    assert read_results("run")["per"] < 35

    error = warm_python("-m", "speech", "evaluate", "run").stderr
    assert "No head is registered as 'focal'" in error
    assert "plugins=[" in error


@pytest.mark.slow
def test_the_conformer_example_gives_true_times_at_half_the_frame_rate(
    speech, examples, learnable, test_split
):
    options = ["model=conformer", "model.size=48", "model.layers=1", "optimizer.lr=0.006"]
    speech("train", *learnable, "plugins=[conformer.py]", *options, "hydra.run.dir=run")
    assert read_results("run")["per"] < 35

    utterances = test_split[:8]
    audio_files = [utterance.audio for utterance in utterances]
    flags = ["--plugin", "conformer.py", "--format", "textgrid", "--out", "out"]
    speech("transcribe", "run", *audio_files, *flags)
    boundary_errors = []
    for utterance in utterances:
        path = f"out/{utterance.audio.stem}.TextGrid"
        grid = textgrid.openTextgrid(path, includeEmptyIntervals=False)
        assert grid.maxTimestamp == pytest.approx(utterance.sample_count / SAMPLE_RATE)
        starts = np.array([interval.start for interval in grid.getTier("phones").entries])
        for reference_start in utterance.times[1:, 0]:
            boundary_errors.append(min(starts - reference_start, key=abs))
    assert abs(np.median(boundary_errors)) < 0.003
    assert np.mean(np.abs(boundary_errors) < 0.02) > 0.8
    frame_times = Recognizer.load("run").posteriorgram(audio_files[0]).times
    assert np.diff(frame_times) == pytest.approx(0.02)


@pytest.mark.slow
def test_the_script_example_gets_the_same_weights_as_the_command(examples, base_arguments):
    options = [*base_arguments, "data.source=auto", "trainer.max_steps=2", "augment.variants=1"]
    script = warm_python("train_from_python.py", *options)
    assert script.returncode == 0, script.stderr
    command = python(
        "-m", "speech", "train", "experiment=sample", "seed=2", *options, "hydra.run.dir=run"
    )
    assert command.returncode == 0, command.stderr

    script_run = script.stdout.split()[-1]
    assert_same_run(script_run, "run")
    assert len(Path("train_from_python.py").read_text().splitlines()) < 15


class SubsamplingDecoder(Decoder):
    """It takes the best phone of every twentieth frame."""

    kind = "subsampling"

    def phones(self, log_probs):
        return log_probs[::20].argmax(1)


@register_head
class LinearLayerHead(Head):
    """A head with a layer and a custom decoder. Its loss counts utterances, and not frames."""

    decoders = (SubsamplingDecoder,)
    width = 7

    def __init__(self, inventory):
        super().__init__(inventory)
        self.layer = nn.Linear(self.width, len(inventory))

    def log_probs(self, outputs):
        return self.layer(outputs).log_softmax(-1)

    def loss(self, outputs, feed):
        log_probs = self.log_probs(outputs)
        total_loss = nn.functional.nll_loss(log_probs.mT, feed["labels"], reduction="sum")
        return total_loss, len(outputs)


@pytest.mark.slow
def test_a_head_with_weights_and_a_decoder_trains_resumes_and_transcribes(
    speech, tiny, corpus_root
):
    options = [*tiny, "loss.kind=linear_layer"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=3", "hydra.run.dir=run")
    halfway_weights = read_last("run")["head"]["weights"]["layer.weight"]
    speech("train", "resume=run", "trainer.max_steps=null")
    assert_same_run("whole", "run")
    assert not torch.equal(halfway_weights, read_last("run")["head"]["weights"]["layer.weight"])

    results = evaluate("run", "dev")
    assert results.per == read_results("run")["per"]
    assert results.decoder == {"kind": "subsampling"}
    assert len(Recognizer.load("run").transcribe(next(corpus_root.rglob("SA1.WAV")))) > 2


class StridedNetwork(nn.Module):
    """A convolution that halves the frame rate. It has no padding, so it also loses a frame."""

    stride = 2

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(40, LinearLayerHead.width, kernel_size=3, stride=2)

    def forward(self, features, lengths):
        return self.convolution(features.mT).mT, (lengths - 1) // 2


def test_the_gradient_is_the_mean_over_what_the_head_counts():
    network = StridedNetwork()
    head = LinearLayerHead(timit_inventory())
    batch = {
        "features": torch.randn(3, 10, 40),
        "lengths": torch.tensor([10, 4, 7]),
        "labels": torch.randint(61, (3, 10)),
    }

    def compute_gradients(micro_batch_count):
        trainer = TIMITTrainer(
            network, [batch], objective=head, accumulate=micro_batch_count, precision="float32"
        )
        trainer.compute_gradients(batch)
        return [network.convolution.weight.grad.clone(), head.layer.weight.grad.clone()]

    torch.testing.assert_close(compute_gradients(1), compute_gradients(2))


def test_lost_frames_are_filled_and_an_undeclared_stride_is_refused():
    network = StridedNetwork()
    features = torch.randn(2, 10, 40)
    lengths = torch.tensor([10, 5])

    outputs, output_lengths = run_network(network, features, lengths)
    assert output_lengths.tolist() == [5, 3]
    assert torch.equal(outputs[1, 2], outputs[1, 1])

    network.stride = 1
    with pytest.raises(SpeechError, match="integer attribute stride"):
        run_network(network, features, lengths)
