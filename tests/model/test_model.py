"""Running a Model: its modes, several threads at once, a lack of memory, and ensembles."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from conftest import read_results
from overlap import run_overlapping

from speech import SpeechError, evaluate
from speech.errors import naming_settings
from speech.features.pretrained import FrozenEncoder
from speech.features.settings import FeatureSettings
from speech.model.model import Ensemble, Model

NOISE = 0.1 * np.random.default_rng(0).standard_normal(8000, np.float32)


@pytest.fixture
def model():
    return Model.load("english", torch.device("cpu"))


def make_features(model):
    return [np.random.default_rng(0).standard_normal((12, model.extractor.dim), np.float32)]


def list_training_flags(model):
    return [module.training for module in (*model.network.modules(), *model.head.modules())]


@pytest.mark.parametrize("is_network_training", [True, False])
def test_log_probs_uses_evaluation_mode_and_restores_each_submodule(model, is_network_training):
    features = make_features(model)
    expected = model.log_probs(features)
    model.head.train()
    model.network.train(is_network_training)
    model.network.layers[0].train(not is_network_training)
    flags_before = list_training_flags(model)
    flags_during = []
    model.network.register_forward_pre_hook(
        lambda *_: flags_during.extend(list_training_flags(model))
    )

    np.testing.assert_array_equal(model.log_probs(features), expected)
    assert flags_during == [False] * len(flags_before)
    assert list_training_flags(model) == flags_before


def test_log_probs_restores_the_modes_after_an_error(model):
    def fail(*_):
        raise RuntimeError("out of memory")

    model.network.train()
    model.network.layers[0].eval()
    model.network.register_forward_pre_hook(fail)
    flags_before = list_training_flags(model)
    with pytest.raises(RuntimeError, match="out of memory"):
        model.log_probs(make_features(model))
    assert list_training_flags(model) == flags_before


def test_threads_run_a_loaded_model_at_the_same_time(model):
    thread_count = 4
    recordings = [np.roll(NOISE, 1000 * index) for index in range(thread_count)]
    expected = [model.compute_log_probs(samples) for samples in recordings]
    all_threads_inside = threading.Barrier(thread_count, timeout=60)

    def wait_for_all_threads(*_):
        all_threads_inside.wait()

    model.network.register_forward_pre_hook(wait_for_all_threads)
    with ThreadPoolExecutor(thread_count) as pool:
        actual = list(pool.map(model.compute_log_probs, recordings))
    np.testing.assert_array_equal(actual, expected)


def test_one_thread_does_not_end_the_evaluation_mode_of_another(model):
    compute = partial(model.compute_log_probs, NOISE)
    expected = compute()
    model.network.train()
    flags_before = list_training_flags(model)
    for actual in run_overlapping(model.network, compute, compute):
        np.testing.assert_array_equal(actual, expected)
    assert list_training_flags(model) == flags_before


@pytest.mark.slow
def test_threads_do_not_get_each_others_features_from_a_frozen_encoder(tiny_encoder):
    settings = FeatureSettings(kind="wav2vec2", encoder=str(tiny_encoder), layers=(1, 2))
    extractor = FrozenEncoder(settings, torch.device("cpu"))
    calls = [partial(extractor, samples) for samples in (NOISE, np.roll(NOISE, 999))]
    expected = [extract() for extract in calls]
    actual = run_overlapping(extractor._encoder, *calls)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError(), "The GPU ran out of memory.* with --device cpu"),
        (RuntimeError("CUDA error: out of memory"), "The GPU ran out of memory"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), "The GPU ran out of memory"),
        (MemoryError(), "The computer ran out of memory. Close other programs"),
    ],
)
def test_a_lack_of_memory_fails_only_one_call(model, error, message):
    expected = model.compute_log_probs(NOISE)
    with (
        mock.patch.object(model.network, "forward", side_effect=error),
        naming_settings({"device": "--device"}),
        pytest.raises(SpeechError, match=message),
    ):
        model.compute_log_probs(NOISE)
    np.testing.assert_array_equal(model.compute_log_probs(NOISE), expected)


@pytest.mark.parametrize("stage", ["extractor", "network"])
def test_a_failed_calls_tensors_are_freed_before_the_gpus_cache_is_emptied(
    model, stage, monkeypatch
):
    live_tensors = weakref.WeakSet()

    def allocate_and_fail(*_):
        activations = torch.zeros(1)
        live_tensors.add(activations)
        raise torch.OutOfMemoryError

    live_counts = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: live_counts.append(len(live_tensors)))
    monkeypatch.setattr(type(getattr(model, stage)), "__call__", allocate_and_fail)
    with pytest.raises(SpeechError, match="The GPU ran out of memory"):
        model.compute_log_probs(NOISE)
    assert live_counts == [0]


def test_a_model_that_does_not_fit_on_the_gpu_is_explained():
    with (
        mock.patch.object(torch.nn.Module, "to", side_effect=torch.OutOfMemoryError),
        pytest.raises(SpeechError, match=r"The GPU ran out of memory.*device=cpu"),
    ):
        Model.load("english", torch.device("cpu"))


@pytest.mark.slow
def test_an_ensemble_averages_posteriors_and_refuses_models_that_differ(speech, tiny, test_split):
    option_of_run = {
        "a (1)": "seed=2",
        "b": "decoder.lm_weight=0.77",
        "c": "loss.phones=48",
        "d": "features.deltas=1",
    }
    for run, option in option_of_run.items():
        speech("train", *tiny, option, f"hydra.run.dir={run}")

    models = {run: Model.load(run, torch.device("cpu")) for run in ("a (1)", "b")}
    features = [models["b"].extractor(test_split[0].read()).numpy()]
    member_posteriors = [np.exp(model.log_probs(features)[0]) for model in models.values()]
    ensemble_posteriors = np.exp(Ensemble.from_models(models).log_probs(features)[0])
    np.testing.assert_allclose(ensemble_posteriors, np.mean(member_posteriors, axis=0), rtol=1e-4)

    output = speech("evaluate", "checkpoint=[a (1),b]", "hydra.run.dir=out", "report=false").out
    assert "an ensemble of 2" in output
    assert read_results("out")["per"] == evaluate(list(models)).per
    evaluate("b", folder="single", report=False)
    assert "evaluate.ensemble" in speech("report", "out", "single").out
    assert evaluate(["b", "a (1)"]).decoder["lm_weight"] == 0.77  # The first member's decoder.

    cause_of_refusal = {"c": "in its phones", "d": "in its features", "b": "stands twice"}
    for run, cause in cause_of_refusal.items():
        assert cause in speech("evaluate", f"checkpoint=[b,{run}]", fails=True).err
