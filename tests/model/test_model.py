"""Evaluating a Model does not change it."""

import numpy as np
import pytest
import torch

from speech.model.model import Model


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
