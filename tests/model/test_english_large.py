"""The ready model `english-large`, in each command. Most tests need its encoder in the cache."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SA1_TEXT

from benchmarks.adaptation import write_corrections
from speech import Recognizer, load_model
from speech.audio.reading import read_audio
from speech.model.checkpoint import find_checkpoint, load_checkpoint
from speech.training.adaptation import fine_tuner


def test_its_file_is_small_and_holds_no_weights_of_the_encoder():
    assert find_checkpoint("english-large").stat().st_size < 4e6
    checkpoint = load_checkpoint("english-large")
    assert checkpoint["features"]["settings"]["encoder"] == "facebook/wav2vec2-base-960h"
    assert 0 < checkpoint["scorer"]["threshold"] < 1
    assert checkpoint["costs"]


def test_export_is_refused_with_an_alternative(speech):
    error = speech("export", "english-large", "--out", "model.onnx", fails=True).err
    assert "a pretrained encoder cannot be exported. Export english2" in error
    assert not Path("model.onnx").exists()


def test_it_has_the_phones_and_the_frames_of_english2(english_large, english2, sa1):
    posteriorgram = english_large.posteriorgram(sa1)
    expected = english2.posteriorgram(sa1)
    assert posteriorgram.phones == expected.phones
    np.testing.assert_array_equal(posteriorgram.times, expected.times)


@pytest.mark.parametrize(
    ("spoken", "prompted", "error"),
    [("had", "head", ("substitution", "EH", "AE")), ("wash", "washed", ("deletion", "T"))],
)
def test_it_finds_errors_that_are_too_slight_for_english2(
    english_large, sa1, spoken, prompted, error
):
    assessment = english_large.score(sa1, SA1_TEXT.replace(spoken, prompted))
    index = SA1_TEXT.split().index(spoken)
    (phone,) = [phone for phone in assessment.phones if phone.error and phone.word_index == index]
    assert (phone.error, phone.expected, phone.heard)[: len(error)] == error


def test_it_recognises_live_speech(english_large, sa1):
    stream = english_large.stream()
    phones = stream.feed(read_audio(sa1)[:20000]) + stream.finish()
    assert "D AA R K" in " ".join(phone.phone for phone in phones)


def test_a_gradient_reaches_the_samples(english_large, sa1):
    samples = torch.from_numpy(read_audio(sa1))[None].requires_grad_()
    log_posteriors, _ = load_model("english-large")(samples)
    log_posteriors[..., 0].mean().backward()
    assert samples.grad.isfinite().all()
    assert samples.grad.any()

    # With a gradient the encoder runs in float32, and without one in int8.
    likeliest = english_large.posteriorgram(sa1).probabilities.argmax(axis=1)
    assert np.mean(log_posteriors[0].argmax(dim=1).numpy() == likeliest) > 0.95


@pytest.mark.slow
@pytest.mark.usefixtures("english_large")
def test_several_processes_give_the_results_of_one(speech, sa1):
    Path("in").mkdir()
    for name in "ab":
        shutil.copy(sa1, f"in/{name}.wav")
        Path(f"in/{name}.txt").write_text(SA1_TEXT)
    for jobs in (1, 2):
        speech("align", "english-large", "in", "--format", "json", "--jobs", jobs, "--out", jobs)
    one, two = (json.loads(Path(folder, "b.json").read_text())["words"] for folder in "12")
    assert [word["start"] for word in two] == pytest.approx([word["start"] for word in one], 0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("english_large")
def test_it_can_be_adapted(speech, sample_dev, sa1, monkeypatch):
    monkeypatch.setattr(fine_tuner, "ROUND_COUNT", 2)
    monkeypatch.setattr(fine_tuner, "MAX_EPOCHS_PER_ROUND", 1)
    augment_settings = replace(fine_tuner.AUGMENT_SETTINGS, variants=1)
    monkeypatch.setattr(fine_tuner, "AUGMENT_SETTINGS", augment_settings)
    write_corrections(Path("corrected"), sample_dev[:4], with_phones=False)
    speech("adapt", "english-large", "corrected", "--out", "run")

    words = Recognizer.load("run", "cpu").align(sa1, SA1_TEXT).words
    assert words[3].start == pytest.approx(0.63, abs=0.05)  # Where TIMIT has "dark".
