"""Runs that earlier releases wrote."""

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
from speech.model import migrations
from speech.model.checkpoint import load_checkpoint

FIXTURES = PROJECT / "tests/fixtures"


@pytest.mark.parametrize("version", range(1, migrations.FORMAT_VERSION + 1))
def test_a_run_of_each_version_scores_the_same_and_resumes(speech, version):
    fixture = shutil.copytree(FIXTURES / f"version{version}", "fixture")
    shutil.copytree(FIXTURES / "version1/corpus", "fixture/corpus", dirs_exist_ok=True)
    assert read_last("fixture/run")["format_version"] == version
    options = ["data.root=fixture/corpus", "report=false"]
    speech("evaluate", "checkpoint=fixture/run", *options, "hydra.run.dir=out")
    expected, results = json.loads(Path(fixture, "expected.json").read_text()), read_results("out")
    assert Path("out/hyp.trn").read_text().splitlines() == expected.pop("hypotheses")
    assert {key: results[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    step = read_last("fixture/run")["run"]["step"]
    speech("train", "resume=fixture/run", *options, f"trainer.max_steps={step + 1}")
    assert [line["step"] for line in read_metrics("fixture/run")] == list(range(1, step + 2))
    assert "mgru" in speech("report", "fixture/run").out


def test_a_later_step_receives_the_whole_of_an_old_checkpoint(monkeypatch):
    steps = [*migrations._STEPS, lambda old: {**old, "seen": sorted(old)}]
    monkeypatch.setattr(migrations, "_STEPS", steps)
    seen = load_checkpoint(FIXTURES / "version1/run")["seen"]
    assert {"inventory", "head", "features", "decoder", "run"} <= set(seen)


def test_a_version_1_run_keeps_its_random_split(corpus_copy):
    (corpus_copy / GENERATED_MARKER).unlink()
    tree, config = find_timit_tree(corpus_copy), load_config(f"resume={FIXTURES / 'version1/run'}")
    tested = {utterance.speaker for utterance in read_corpus(tree, config.data).split("test")}
    assert (
        tested
        == split_speakers(tree)["test"]
        != {u.speaker for u in read_corpus(tree).split("test")}
    )


def test_the_inventory_is_read_from_the_checkpoint(speech, trained_run, unheard):
    checkpoint = torch.load(trained_run / "checkpoints/best.pt", weights_only=True)
    checkpoint["inventory"]["folds"]["ipa"]["h#"] = "‖"
    torch.save(checkpoint, "edited.pt")
    assert "‖" in speech("transcribe", "edited.pt", unheard[0].audio, "--phones", "ipa").out
