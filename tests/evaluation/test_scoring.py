import csv
import io
import json
import os
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import TIMIT, read_results

from speech.evaluation.results import ERROR_KINDS
from speech.evaluation.scoring import interval, resampled_rates, score, trn_line


@pytest.mark.parametrize(
    ("protocol", "length", "counts"),
    [
        ("kaldi", 6, {"deletions": 2, "substitutions": 1}),
        ("merged_silence", 5, {"deletions": 1, "substitutions": 1}),
        ("optional_silence", 6, {"substitutions": 1}),
    ],
)
def test_protocols(protocol, length, counts):
    result = score("h# bcl b q ix pau s".split(), "h# b ih z".split(), protocol, TIMIT)
    assert (len(result.reference), result.counts) == (length, counts)


def test_the_interval_is_near_the_binomial_one():
    errors = np.random.default_rng(1).binomial(40, 0.2, 200)
    low, high = interval(resampled_rates(errors, np.full(200, 40)))
    assert high - low == pytest.approx(2 * 196 * (0.2 * 0.8 / 8000) ** 0.5, rel=0.15)


def sclite(report):
    if not shutil.which("sctk") and not os.environ.get("CI"):
        pytest.skip("sctk is not installed")
    command = f"sctk sclite -r ref.trn trn -h hyp.trn trn -i rm -D -o {report} stdout"
    return subprocess.check_output(command.split(), text=True)


@pytest.mark.parametrize("protocol", ["kaldi", "optional_silence"])
def test_every_count_equals_sclites_where_ties_abound(protocol):
    rng, phones = np.random.default_rng(0), ["sil", "aa", "b", "s", "iy"]
    sides = [
        [rng.choice(phones, rng.integers(low, 15)).tolist() for low in (1, 0)] for _ in range(500)
    ]
    for name, side, optional in (
        ("ref", 0, None if protocol == "kaldi" else "sil"),
        ("hyp", 1, None),
    ):
        lines = (trn_line(pair[side], f"s_{i:03}", optional) for i, pair in enumerate(sides))
        Path(f"{name}.trn").write_text("".join(lines))
    theirs = re.findall(r"Scores: .*\) \d+ (\d+) (\d+) (\d+)", sclite("pra"))
    counts = [score(*pair, protocol, TIMIT).counts for pair in sides]
    assert [tuple(str(c[kind]) for kind in ERROR_KINDS) for c in counts] == theirs


@pytest.mark.parametrize("protocol", ["kaldi", "optional_silence"])
@pytest.mark.parametrize("corpus", ["generated", "real"])
def test_sclite_agrees(speech, trained_run, protocol, corpus, request):
    # A model of generated speech errs on real speech in every way, which tests the alignment.
    root = (
        [f"data.root={request.getfixturevalue('real_data')}/timit-sample"]
        if corpus == "real"
        else []
    )
    speech(
        "evaluate",
        f"checkpoint={trained_run}",
        *root,
        f"protocol={protocol}",
        "hydra.run.dir=.",
        "report=false",
    )
    summary = sclite("rsum")
    utterances, phones, *_, errors, _ = map(
        int, re.findall(r"\d+", re.search(r"\| Sum .*", summary)[0])
    )
    results = read_results(".")
    assert (results["utterances"], results["reference_phones"]) == (utterances, phones)
    assert results["per"] == pytest.approx(100 * errors / phones, abs=0.001)
    assert results["notes"] == (["the model was trained on the synthetic corpus"] if root else [])


def test_reports_are_self_contained_and_escape_text(speech, trained_run, tmp_path):
    root = shutil.copytree(trained_run.parent / "corpus", tmp_path / "corpus")
    speaker = next(root.glob("TEST/*/FDHC0"))
    speaker.rename(speaker.with_name("F<i>$x"))
    speech(
        "evaluate",
        f"checkpoint={trained_run}",
        f"data.root={root}",
        "split=test_full",
        "hydra.run.dir=.",
    )
    assert "f&lt;i&gt;$x" in Path("report.html").read_text()
    for folder in (trained_run, Path()):
        page = (folder / "report.html").read_text(encoding="utf-8")
        assert f"{read_results(folder)['per']:.2f}%" in page and "generated speech" in page
        assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 10
        assert "<i>" not in page and "Dialect" in page


def test_report_on_a_sweep(speech, base_arguments):
    sweep = ["-m", "model=mgru,cbhg", "seed=1,2", "model.hidden_size=8", "trainer.max_steps=1"]
    speech("train", *sweep, *base_arguments, "hydra.sweep.dir=sweep")
    rates = [read_results(f"sweep/{job}")["per"] for job in range(4)]
    expected = sorted(
        (statistics.mean(pair), name, statistics.stdev(pair))
        for name, pair in (("mgru", rates[:2]), ("cbhg", rates[2:]))
    )
    lines = speech("report", "sweep", "sweep/0").out.splitlines()
    assert len(lines) == 6 and "generated speech" in lines[0]
    assert lines[2].split()[:4] == ["model.name", "runs", "PER", "sd"]
    for line, (mean, name, deviation) in zip(lines[4:], expected, strict=True):
        assert line.split()[:4] == [name, "2", f"{mean:.2f}", f"{deviation:.2f}"]
    rows = list(csv.DictReader(io.StringIO(speech("report", "sweep", "--format", "csv").out)))
    assert float(rows[1]["against_best"]) == pytest.approx(
        expected[1][0] - expected[0][0], abs=0.01
    )


def write_variant(folder, results, name, extra_errors=0, **changes):
    results = {**json.loads(json.dumps(results)), **changes}
    results["config"]["model"]["name"] = name
    for counts in results["by_utterance"].values():
        counts["errors"] += extra_errors
    Path(folder).mkdir()
    Path(folder, "results.json").write_text(json.dumps(results))


def test_report_pairs_systems_and_keeps_protocols_apart(speech, trained_run):
    results = read_results(trained_run)
    write_variant("a", results, "=a|b")
    write_variant("b", results, "worse", extra_errors=1)
    write_variant("c", results, "other", protocol="merged_silence")
    rows = list(csv.DictReader(io.StringIO(speech("report", ".", "--format", "csv").out)))
    assert [(row["table"], row["model.name"]) for row in rows] == [
        ("1", "'=a|b"),
        ("1", "worse"),
        ("2", "other"),
    ]
    assert float(rows[1]["p"]) < 0.01 and float(rows[1]["low"]) > 0
    markdown = speech("report", ".", "--format", "markdown")
    assert r"| =a\|b | 1 |" in markdown.out and "ranked apart" in markdown.err
    Path("c/results.json").write_text("{")
    assert "results.json: damaged" in speech("report", ".", fails=True).err


@pytest.mark.parametrize("change", [{"step": 1}, {"trained_on": "custom 0", "seed": 2}])
def test_report_does_not_take_other_systems_for_seeds(speech, trained_run, change):
    write_variant("a", read_results(trained_run), "mgru")
    write_variant("b", read_results(trained_run), "mgru", **change)
    rows = csv.DictReader(io.StringIO(speech("report", ".", "--format", "csv").out))
    assert [row["runs"] for row in rows] == ["1", "1"]
