"""Scoring several models as one, by averaging their frame posteriors."""

import numpy as np
import pytest
import torch
from conftest import read_results

from speech import evaluate
from speech.model.model import Ensemble, Model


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
