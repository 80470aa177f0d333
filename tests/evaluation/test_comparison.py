"""`speech report`, which ranks the systems of several runs."""

import copy
import csv
import io
import json
import statistics
from pathlib import Path

import pytest
from conftest import read_results


def report_as_csv_rows(speech, folder):
    return list(csv.DictReader(io.StringIO(speech("report", folder, "--format", "csv").out)))


def write_results_variant(folder, results, model_name, extra_errors=0, **changed_keys):
    """Write a changed copy of `results`, with `extra_errors` more errors in every utterance."""
    results = {**copy.deepcopy(results), **changed_keys}
    results["config"]["model"]["name"] = model_name
    for counts in results["by_utterance"].values():
        counts["errors"] += extra_errors
    Path(folder).mkdir()
    Path(folder, "results.json").write_text(json.dumps(results))


@pytest.mark.slow
def test_a_sweep_gets_a_row_for_each_system_with_the_mean_over_seeds(speech, base_arguments):
    sweep = ["-m", "model=mgru,cbhg", "seed=1,2", "model.hidden_size=8", "trainer.max_steps=1"]
    speech("train", *sweep, *base_arguments, "hydra.sweep.dir=sweep")
    pers = [read_results(f"sweep/{job}")["per"] for job in range(4)]
    pers_by_model = {"mgru": pers[:2], "cbhg": pers[2:]}
    mean_pers = {name: statistics.mean(seed_pers) for name, seed_pers in pers_by_model.items()}
    best_model, worst_model = sorted(mean_pers, key=mean_pers.get)

    # The run sweep/0 is named twice, and must count once.
    lines = speech("report", "sweep", "sweep/0").out.splitlines()
    assert len(lines) == 6
    assert "generated speech" in lines[0]
    assert lines[2].split()[:4] == ["model.name", "runs", "PER", "sd"]
    for line, name in zip(lines[4:], [best_model, worst_model], strict=True):
        deviation = statistics.stdev(pers_by_model[name])
        assert line.split()[:4] == [name, "2", f"{mean_pers[name]:.2f}", f"{deviation:.2f}"]

    difference = float(report_as_csv_rows(speech, "sweep")[1]["against_best"])
    assert difference == pytest.approx(mean_pers[worst_model] - mean_pers[best_model], abs=0.01)


def test_systems_are_paired_and_protocols_are_ranked_apart(speech, trained_run):
    results = read_results(trained_run)
    # A spreadsheet would read this name as a formula, and Markdown as two cells.
    write_results_variant("a", results, "=a|b")
    write_results_variant("b", results, "worse", extra_errors=1)
    write_results_variant("c", results, "other", protocol="merged_silence")

    rows = report_as_csv_rows(speech, ".")
    assert [(row["table"], row["model.name"]) for row in rows] == [
        ("1", "'=a|b"),
        ("1", "worse"),
        ("2", "other"),
    ]
    assert float(rows[1]["p"]) < 0.01
    assert float(rows[1]["low"]) > 0

    markdown = speech("report", ".", "--format", "markdown")
    assert r"| =a\|b | 1 |" in markdown.out
    assert "ranked apart" in markdown.err

    Path("c/results.json").write_text("{")
    assert "results.json: damaged" in speech("report", ".", fails=True).err


@pytest.mark.parametrize("changed_keys", [{"step": 1}, {"trained_on": "custom 0", "seed": 2}])
def test_another_step_or_training_corpus_is_another_system(speech, trained_run, changed_keys):
    results = read_results(trained_run)
    write_results_variant("a", results, "mgru")
    write_results_variant("b", results, "mgru", **changed_keys)
    assert [row["runs"] for row in report_as_csv_rows(speech, ".")] == ["1", "1"]
