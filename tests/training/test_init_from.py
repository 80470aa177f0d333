"""Starting a new run from the weights of a trained model."""

from pathlib import Path

import pytest
import torch
from conftest import read_last, read_results

from speech import evaluate, load_config


@pytest.fixture
def init_from_arguments(base_arguments, trained_run):
    return [
        *base_arguments,
        f"init_from={trained_run}",
        "trainer.max_steps=1",
        "optimizer.lr=1e-12",
    ]


def test_a_run_starts_with_the_weights_and_cmvn_of_its_source(
    speech, init_from_arguments, trained_run
):
    speech(
        "train",
        *init_from_arguments,
        "model.dropout=0.4",
        "model.num_layers=1",
        "hydra.run.dir=run",
    )
    source = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    new = read_last("run")
    torch.testing.assert_close(new["net"]["output.weight"], source["net"]["output.weight"])
    assert torch.equal(new["features"]["mean"], source["features"]["mean"])
    assert new["constructor"]["arguments"] == {**source["constructor"]["arguments"], "dropout": 0.4}
    after = evaluate("run", data={"root": trained_run.parent / "corpus"})
    assert after.frame_accuracy == pytest.approx(evaluate(trained_run).frame_accuracy, abs=0.5)


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("model=cbhg", "model.name (mgru there, cbhg here)"),
        ("model.hidden_size=32", "model.hidden_size (64 there, 32 here)"),
        ("model.activation=tanh", "model.activation"),
        ("features.normalize=global", "features.normalize"),
        ("features=mfcc", "features.kind"),
        ("loss.states=2", "loss.states"),
        ("loss=ctc", "loss.kind"),
        ("experiment=sample", "model.num_layers"),
    ],
)
def test_a_conflict_is_refused_by_name(speech, init_from_arguments, override, named):
    assert named in speech("train", *init_from_arguments, override, fails=True).err


def test_a_ctc_model_needs_no_settings_either(speech, tiny, base_arguments):
    speech("train", *tiny, "loss=ctc", "trainer.max_steps=1", "hydra.run.dir=ctc")
    speech("train", *base_arguments, "init_from=ctc", "trainer.max_steps=1", "hydra.run.dir=run")
    assert read_results("run")["decoder"]["kind"] == "beam"


def test_results_note_the_speakers_that_the_source_was_trained_on(speech, tiny):
    options = [*tiny, "trainer.max_steps=1"]
    speech("train", *options, "hydra.run.dir=first")
    speech("train", *options, "init_from=first", "hydra.run.dir=second")
    speech(
        "train", *options, "init_from=second", "data.fold=0", "data.folds=2", "hydra.run.dir=third"
    )
    assert read_results("second")["notes"] == []
    assert "started from weights trained on 2 of the dev" in read_results("third")["notes"][-1]


def test_bare_weights_need_their_sizes_and_are_of_unknown_origin(speech, tiny, trained_run):
    torch.save(read_last(trained_run)["net"], "bare.pt")
    options = [*tiny, "init_from=bare.pt", "trainer.max_steps=1", "features.deltas=1"]
    assert "do not fit" in speech("train", *options, fails=True).err
    speech("train", *options, "model.hidden_size=64", "hydra.run.dir=run")
    assert read_results("run")["notes"] == [
        "it started from weights whose training data is unknown"
    ]


def test_an_experiment_keeps_the_settings_of_the_one_it_builds_on():
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [sample_from_english]"
    )
    inherited = load_config("experiment=mine").model
    assert inherited == load_config("experiment=sample_from_english").model
    assert inherited["layer_dropout"] != load_config("init_from=english").model["layer_dropout"]
