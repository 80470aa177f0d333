"""A sweep as one piece of work: resuming, scoring and reporting."""

import csv
import io
import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch
from conftest import PROJECT, assert_same_run, read_last, read_results
from warm import warm_python

from speech import evaluate, load_config, train
from speech.cli import main
from speech.model.model import Model

KILLER = """
import os, signal
from speech import Callback, register_callback

@register_callback
class Killer(Callback):
    def before_step(self, feed_dict):
        if self.global_step == 5 and os.path.exists(os.environ.get("KILL_IN", "")):
            os.kill(os.getpid(), int(os.environ["KILL_WITH"]))
"""


def table(speech, *folders):
    return list(csv.DictReader(io.StringIO(speech("report", *folders, "--format", "csv").out)))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.fixture(scope="module")
def whole(tiny, tmp_path_factory):
    """A finished sweep of two seeds."""
    folder = tmp_path_factory.mktemp("whole")
    assert main(["train", "-m", *tiny, "seed=1,2", f"hydra.sweep.dir={folder}"]) == 0
    return folder


@pytest.fixture
def half(whole):
    """That sweep, moved, and as if it had been killed before its second job."""
    shutil.copytree(whole, "half")
    shutil.rmtree("half/1")


def test_six_runs_killed_in_the_third_end_like_six_that_ran_through(speech, tiny, monkeypatch):
    Path("killer.py").write_text(KILLER)
    sweep = ["train", "-m", *tiny, "model.hidden_size=8,16", "seed=1,2,3", "plugins=[killer.py]"]
    sweep += ["+callbacks.Killer={}", "decoder=greedy"]
    speech(*sweep, "hydra.sweep.dir=whole")
    killing = {**os.environ, "KILL_IN": "killed/2", "KILL_WITH": str(int(signal.SIGKILL))}
    assert (
        warm_python("-m", "speech", *sweep, "hydra.sweep.dir=killed", env=killing).returncode == -9
    )

    early, report = read_results("killed/2"), speech("report", "killed", "--format", "csv")
    assert not early["finished"] and "had not finished" in early["notes"][0]
    assert "killed/2: left out, as its training has not finished" in report.err
    assert all(
        f"killed/{job}: left out, as its training has not begun" in report.err for job in "345"
    )
    assert [row["runs"] for row in csv.DictReader(io.StringIO(report.out))] == ["2"]

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.move("../killed", "my sweep")
    before, spent = files("my sweep/0"), read_last("my sweep/2")["run"]["seconds"]
    resumed = speech("train", "resume=my sweep")
    assert "2 finished, 1 to resume, 3 to start" in resumed.err
    assert "Resuming after step 3" in resumed.err and files("my sweep/0") == before
    assert read_results("my sweep/2")["training_seconds"] > spent > 0
    for job in range(6):
        assert_same_run(f"../whole/{job}", f"my sweep/{job}")
    tables = [table(speech, folder) for folder in ("../whole", "my sweep")]
    assert all(float(row.pop("training_seconds")) > 0 for rows in tables for row in rows)
    assert tables[0] == tables[1] and [row["runs"] for row in tables[0]] == ["3", "3"]


def test_a_stopped_sweep_says_how_to_go_on_and_imports_only_named_plugins(
    speech, tiny, monkeypatch
):
    Path("killer.py").write_text(KILLER.replace("Killer", "Stopper"))
    Path("trap.py").write_text("open('ran', 'w').close()")
    sweep = ["train", "-m", *tiny, "seed=1,2", "plugins=[killer.py]", "+callbacks.Stopper={}"]
    with monkeypatch.context() as patch:
        patch.setenv("KILL_IN", "sweep/0")
        patch.setenv("KILL_WITH", str(int(signal.SIGTERM)))
        assert "train resume=sweep\n" in speech(*sweep, "hydra.sweep.dir=sweep", fails=True).err
    for command in ("report", "evaluate"):
        assert "has finished. Go on with" in speech(command, "sweep", fails=True).err
    assert not evaluate("sweep/0", folder="early", report=False).finished
    assert "early: left out" in speech("report", "early", fails=True).err

    edit("sweep/multirun.yaml", "killer.py", "trap.py")
    error = speech("train", "resume=sweep", fails=True).err
    assert "not named" in error and not Path("ran").exists()
    assert shlex.split(error.splitlines()[-1])[-2:] == [
        "resume=sweep",
        f"plugins=[{Path.cwd()}/trap.py]",
    ]
    edit("sweep/multirun.yaml", "trap.py", "killer.py")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").resolve()))
    assert "not named" in speech("train", "resume=sweep", fails=True).err
    speech(*sweep, "hydra.sweep.dir=sweep", "resume=sweep")
    assert [read_results(f"sweep/{job}")["finished"] for job in "01"] == [True, True]


def test_the_plan_cannot_name_code_or_a_folder_outside(speech, half, monkeypatch):
    Path("trap").mkdir()
    Path("trap/__init__.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    edit("half/multirun.yaml", "speech.cli.hydra_app.SweepFailures", "trap.Trap")
    edit("half/multirun.yaml", "- seed=1,2", "- seed=1,2\n    - hydra.searchpath=[pkg://trap]")
    speech("train", "resume=half")
    assert read_results("half/1")["seed"] == 2 and not Path("ran").exists()
    edit("half/multirun.yaml", "subdir: ${hydra.job.num}", "subdir: ../out")
    assert "outside the sweep" in speech("train", "resume=half", fails=True).err
    Path("half/multirun.yaml").write_text("hydra: [")
    assert "multirun.yaml: damaged" in speech("train", "resume=half", fails=True).err
    assert table(speech, "half")[0]["runs"] == "2"


def test_changes_apply_to_every_run_or_to_none(speech, half):
    before = files("half")
    for change, message in {
        "optimizer.lr=1.0": "would alter the run",
        "seed=3,4": "one value for each setting",
        "hydra.run.dir=other": "stays in its folder",
    }.items():
        assert message in speech("train", "resume=half", change, fails=True).err
    assert files("half") == before
    speech("train", "resume=half", "trainer.max_epochs=3")
    assert [read_last(f"half/{job}")["run"]["epoch"] for job in "01"] == [3, 3]


def test_resuming_goes_through_the_launcher_that_is_named(whole, half):
    done = warm_python("-m", "speech", "train", "resume=half", "hydra/launcher=submitit_local")
    assert done.returncode == 0, done.stderr
    assert "Job 1" in next(Path("half/.submitit").rglob("*.err")).read_text()
    assert_same_run(whole / "1", "half/1")


def test_new_jobs_get_the_folders_and_the_corpus_of_the_first_command(
    speech, tiny, corpus_root, monkeypatch
):
    options = [option for option in tiny if not option.startswith("data.root")]
    options += ["trainer.max_steps=1", "hydra.sweep.subdir='seed${seed}'", "hydra.sweep.dir=sweep"]
    monkeypatch.setenv("TIMIT_ROOT", str(corpus_root))
    speech("train", "-m", *options, "seed=7,-1,8", fails=True)
    monkeypatch.delenv("TIMIT_ROOT")
    shutil.move("sweep/seed8", "first")
    edit("sweep/multirun.yaml", "hydra/launcher: basic", "hydra/launcher: joblib")
    error = speech("train", "resume=sweep", fails=True).err
    assert "The jobs run here" in error
    assert Path("sweep/failures.log").read_text().count("seed must be from") == 1
    assert_same_run("first", "sweep/seed8")


def test_without_a_plan_only_the_runs_that_began_go_on(speech, whole):
    shutil.copytree(whole, "trials", ignore=shutil.ignore_patterns("multirun.yaml"))
    shutil.rmtree("trials/0/checkpoints")  # To save room. It has still finished.
    shutil.rmtree("trials/1/checkpoints")
    Path("trials/1/results.json").unlink()
    error = speech("train", "resume=trials").err
    assert "1 finished, 1 to resume, 0 to start" in error and "no list of jobs" in error
    assert_same_run(whole / "1", "trials/1")


def test_evaluating_a_sweep_scores_its_finished_runs(speech, whole):
    shutil.copytree(whole, "sweep")
    before = files("sweep")
    first, again = (speech("evaluate", "sweep", "report=false", "hydra.run.dir=out") for _ in "12")
    assert first.out == again.out == speech("report", "out").out and files("sweep") == before
    assert "test split" in first.out and "6 of 27 utterances" in first.out
    (row,), rates = table(speech, "out"), [evaluate(f"sweep/{job}").per for job in "01"]
    assert (row["runs"], float(row["per"])) == ("2", pytest.approx(sum(rates) / 2, abs=1e-3))
    network = Model.load("sweep/0", torch.device("cpu")).network
    assert int(row["parameters"]) == sum(p.numel() for p in network.parameters())
    assert row["training_seconds"] == table(speech, "sweep")[0]["training_seconds"]

    assert "overwritten" in speech("evaluate", "sweep", "hydra.run.dir=sweep", fails=True).err
    assert speech("evaluate", "sweep", "split=x", fails=True).err.count("split must be") == 1
    os.truncate("sweep/0/checkpoints/best.pt", 1000)
    partly = speech("evaluate", "sweep", "report=false", fails=True)
    assert f" 1     {rates[1]:.2f}" in partly.out and "best.pt: truncated" in partly.err


def test_old_runs_have_no_time_and_only_their_checkpoint_knows_if_they_finished(speech):
    for name in ("done", "killed"):
        shutil.copytree(PROJECT / "tests/fixtures/version2/run", f"old/{name}")
    last = read_last("old/killed")
    torch.save(
        {**last, "resume": {**last["resume"], "finished": False}}, "old/killed/checkpoints/last.pt"
    )
    Path("old/killed/results.json").write_text(
        json.dumps({**read_results("old/killed"), "seed": 9})
    )
    assert "old/killed: left out" in speech("report", "old").err
    (row,) = table(speech, "old")
    assert (row["runs"], row["parameters"], row["training_seconds"]) == ("1", "", "")
    corpus = PROJECT / "tests/fixtures/version1/corpus"
    run = train(load_config("resume=old/killed", f"data.root={corpus}", "report=false"))
    assert run.dev.finished and run.dev.training_seconds is None
