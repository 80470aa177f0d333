"""Runs of every checkpoint format version can still be evaluated and resumed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from conftest import PROJECT, read_last, read_metrics, read_results

from speech import load_config
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import GENERATED_MARKER, find_timit_tree
from speech.data.corpora.splits import split_speakers
from speech.decoding.costs import Costs
from speech.inference.acoustic_model import ModelSource
from speech.model import migrations
from speech.model.checkpoint import load_checkpoint

FIXTURES = PROJECT / "tests/fixtures"


@pytest.mark.parametrize("version", range(1, migrations.FORMAT_VERSION + 1))
def test_a_run_of_each_version_scores_the_same_and_resumes(speech, version):
    shutil.copytree(FIXTURES / f"version{version}", "fixture")
    shutil.copytree(FIXTURES / "version1/corpus", "fixture/corpus", dirs_exist_ok=True)
    assert read_last("fixture/run")["format_version"] == version
    options = ["data.root=fixture/corpus", "report=false"]

    speech("evaluate", "checkpoint=fixture/run", *options, "hydra.run.dir=out")
    expected = json.loads(Path("fixture/expected.json").read_text())
    results = read_results("out")
    assert Path("out/hyp.trn").read_text().splitlines() == expected.pop("hypotheses")
    assert {key: results[key] for key in expected} == pytest.approx(expected, abs=1e-3)

    next_step = read_last("fixture/run")["run"]["step"] + 1
    speech("train", "resume=fixture/run", *options, f"trainer.max_steps={next_step}")
    logged_steps = [record["step"] for record in read_metrics("fixture/run")]
    assert logged_steps == list(range(1, next_step + 1))
    assert "mgru" in speech("report", "fixture/run").out


def test_a_new_migration_receives_the_result_of_the_previous_ones(monkeypatch):
    def record_keys(checkpoint):
        return {**checkpoint, "received_keys": sorted(checkpoint)}

    monkeypatch.setattr(migrations, "_MIGRATIONS", [*migrations._MIGRATIONS, record_keys])
    received_keys = load_checkpoint(FIXTURES / "version1/run")["received_keys"]
    assert {"inventory", "head", "features", "decoder", "run"} <= set(received_keys)


@pytest.mark.parametrize(
    ("frame", "ctc", "head_name", "option_names"),
    [
        (True, False, "frame", {"states", "label_smoothing"}),
        (False, True, "ctc", {"states"}),
        (True, True, "joint", {"states", "label_smoothing", "ctc_weight"}),
    ],
)
def test_version_1_outputs_become_a_head(frame, ctc, head_name, option_names):
    checkpoint = read_last(FIXTURES / "version1/run")
    checkpoint["outputs"].update(frame=frame, ctc=ctc)
    head = migrations.migrate(checkpoint, Path("last.pt"))["head"]
    assert head["name"] == head_name
    assert set(head["options"]) == option_names


def test_a_version_1_run_keeps_its_random_split(corpus_copy):
    def get_test_speakers(corpus):
        return {utterance.speaker for utterance in corpus.split("test")}

    (corpus_copy / GENERATED_MARKER).unlink()
    tree = find_timit_tree(corpus_copy)
    config = load_config(f"resume={FIXTURES / 'version1/run'}")
    random_test_speakers = split_speakers(tree)["test"]
    assert get_test_speakers(read_corpus(tree, config.data)) == random_test_speakers
    assert get_test_speakers(read_corpus(tree)) != random_test_speakers


def test_the_inventory_is_read_from_the_checkpoint(speech, trained_run, test_split):
    checkpoint = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    checkpoint["inventory"]["folds"]["ipa"]["h#"] = "‖"
    torch.save(checkpoint, "edited.pt")
    assert "‖" in speech("transcribe", "edited.pt", test_split[0].audio, "--phones", "ipa").out


@pytest.mark.slow
def test_a_models_own_costs_are_kept_by_export_and_fine_tuning(speech):
    run = FIXTURES / "version4/run"
    assert ModelSource(run).load().costs == Costs(gap=21)
    assert ModelSource(FIXTURES / "version3/run").load().costs == Costs()

    speech("export", run, "--out", "model.onnx")
    assert ModelSource("model.onnx").load().costs == Costs(gap=21)

    options = ["data=synthetic", f"data.root={FIXTURES / 'version1/corpus'}", "report=false"]
    speech("train", f"init_from={run}", *options, "trainer.max_steps=1", "hydra.run.dir=tuned")
    speech("train", "resume=tuned", "trainer.max_steps=2")
    assert read_last("tuned")["costs"] == {"gap": 21}
