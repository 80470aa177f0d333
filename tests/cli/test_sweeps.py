"""An existing sweep's folder: resuming its jobs, scoring them and reporting on them."""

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

# A plugin that sends the signal $KILL_WITH to its process at step 5, once the path $KILL_IN exists.
KILLER_PLUGIN = """
import os
from speech import Callback, register_callback

@register_callback
class Killer(Callback):
    def before_step(self, feed_dict):
        if self.global_step == 5 and os.path.exists(os.environ.get("KILL_IN", "")):
            os.kill(os.getpid(), int(os.environ["KILL_WITH"]))
"""
# A module that leaves the file `ran` if it is imported.
TRAP_MODULE = "open('ran', 'w').close()"
SWEEP_CALLBACK = "speech.cli.hydra_app.SweepCallback"


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def read_report(speech, folder):
    """Return the rows that `speech report` gives for a folder."""
    return parse_csv(speech("report", folder, "--format", "csv").out)


def read_all_files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def replace_in_file(file, text, replacement):
    content = Path(file).read_text()
    assert text in content
    Path(file).write_text(content.replace(text, replacement))


@pytest.fixture(scope="module")
def finished_sweep(tiny, tmp_path_factory):
    """The folder of a finished sweep of two seeds."""
    folder = tmp_path_factory.mktemp("whole")
    assert main(["train", "-m", *tiny, "seed=1,2", f"hydra.sweep.dir={folder}"]) == 0
    return folder


@pytest.fixture
def half_sweep(finished_sweep):
    """Copy that sweep to half/, as if it had been killed before its second job."""
    shutil.copytree(finished_sweep, "half")
    shutil.rmtree("half/1")


@pytest.mark.slow
def test_six_runs_killed_in_the_third_end_like_six_that_ran_through(speech, tiny, monkeypatch):
    Path("killer.py").write_text(KILLER_PLUGIN)
    sweep = ["train", "-m", *tiny, "model.hidden_size=8,16", "seed=1,2,3", "plugins=[killer.py]"]
    sweep += ["+callbacks.Killer={}", "decoder=greedy"]
    speech(*sweep, "hydra.sweep.dir=whole")
    environment = {**os.environ, "KILL_IN": "killed/2", "KILL_WITH": str(int(signal.SIGKILL))}
    process = warm_python("-m", "speech", *sweep, "hydra.sweep.dir=killed", env=environment)
    assert process.returncode == -signal.SIGKILL

    unfinished_results = read_results("killed/2")
    assert not unfinished_results["finished"]
    assert "had not finished" in unfinished_results["notes"][0]
    report = speech("report", "killed", "--format", "csv")
    assert "killed/2: left out, as its training has not finished" in report.err
    for job in (3, 4, 5):
        assert f"killed/{job}: left out, as its training has not begun" in report.err
    assert [row["runs"] for row in parse_csv(report.out)] == ["2"]

    # Resume it under another name, and from another working folder.
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    shutil.move("../killed", "my sweep")
    finished_files = read_all_files("my sweep/0")
    seconds_before_kill = read_last("my sweep/2")["run"]["seconds"]
    log = speech("train", "resume=my sweep").err
    assert "2 finished, 1 to resume, 3 to start" in log
    assert "Resuming after step 3" in log
    assert read_all_files("my sweep/0") == finished_files
    assert read_results("my sweep/2")["training_seconds"] > seconds_before_kill > 0
    for job in range(6):
        assert_same_run(f"../whole/{job}", f"my sweep/{job}")

    whole_rows = read_report(speech, "../whole")
    resumed_rows = read_report(speech, "my sweep")
    for row in [*whole_rows, *resumed_rows]:
        assert float(row.pop("training_seconds")) > 0
    assert whole_rows == resumed_rows
    assert [row["runs"] for row in whole_rows] == ["3", "3"]


@pytest.mark.slow
def test_a_stopped_sweep_says_how_to_go_on_and_imports_only_named_plugins(
    speech, tiny, monkeypatch
):
    Path("killer.py").write_text(KILLER_PLUGIN.replace("Killer", "Stopper"))
    Path("trap.py").write_text(TRAP_MODULE)
    sweep = ["train", "-m", *tiny, "seed=1,2", "plugins=[killer.py]", "+callbacks.Stopper={}"]
    with monkeypatch.context() as patch:
        patch.setenv("KILL_IN", "sweep/0")
        patch.setenv("KILL_WITH", str(int(signal.SIGTERM)))
        assert "train resume=sweep\n" in speech(*sweep, "hydra.sweep.dir=sweep", fails=True).err
    for command in ("report", "evaluate"):
        assert "has finished. Go on with" in speech(command, "sweep", fails=True).err
    assert not evaluate("sweep/0", folder="early", report=False).finished
    assert "early: left out" in speech("report", "early", fails=True).err

    replace_in_file("sweep/multirun.yaml", "killer.py", "trap.py")
    error = speech("train", "resume=sweep", fails=True).err
    assert "not named" in error
    assert not Path("ran").exists()
    suggested_command = shlex.split(error.splitlines()[-1])
    assert suggested_command[-2:] == ["resume=sweep", f"plugins=[{Path.cwd()}/trap.py]"]

    replace_in_file("sweep/multirun.yaml", "trap.py", "killer.py")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").resolve()))
    assert "not named" in speech("train", "resume=sweep", fails=True).err
    speech(*sweep, "hydra.sweep.dir=sweep", "resume=sweep")
    assert [read_results(f"sweep/{job}")["finished"] for job in (0, 1)] == [True, True]


@pytest.mark.slow
def test_the_plan_cannot_name_code_or_a_folder_outside(speech, half_sweep, monkeypatch):
    Path("trap").mkdir()
    Path("trap/__init__.py").write_text(TRAP_MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    plan_file = Path("half/multirun.yaml")
    replace_in_file(plan_file, SWEEP_CALLBACK, "trap.Trap")
    replace_in_file(plan_file, "- seed=1,2", "- seed=1,2\n    - hydra.searchpath=[pkg://trap]")
    speech("train", "resume=half")
    assert read_results("half/1")["seed"] == 2
    assert not Path("ran").exists()

    replace_in_file(plan_file, "subdir: ${hydra.job.num}", "subdir: ../out")
    assert "outside the sweep" in speech("train", "resume=half", fails=True).err
    plan_file.write_text("hydra: [")
    assert "multirun.yaml: damaged" in speech("train", "resume=half", fails=True).err
    assert read_report(speech, "half")[0]["runs"] == "2"


@pytest.mark.slow
def test_a_plan_from_an_earlier_version_resumes_with_its_first_command(speech, tiny, half_sweep):
    """It may name a callback that no longer exists, and hold `++` before a network's options."""
    replace_in_file("half/multirun.yaml", SWEEP_CALLBACK, "speech.cli.launch.SweepFailures")
    replace_in_file("half/multirun.yaml", "- seed=1,2", "- ++model.dropout=0.2,0.3")
    speech("train", "-m", *tiny, "model.dropout=0.2,0.3", "resume=half")
    assert read_results("half/1")["config"]["model"]["dropout"] == 0.3


@pytest.mark.slow
def test_changes_apply_to_every_run_or_to_none(speech, half_sweep):
    files_before = read_all_files("half")
    refusals = {
        "optimizer.lr=1.0": "would alter the run",
        "seed=3,4": "one value for each setting",
        "hydra.run.dir=other": "stays in its folder",
    }
    for change, message in refusals.items():
        assert message in speech("train", "resume=half", change, fails=True).err
    assert read_all_files("half") == files_before
    speech("train", "resume=half", "trainer.max_epochs=3")
    assert [read_last(f"half/{job}")["run"]["epoch"] for job in (0, 1)] == [3, 3]


@pytest.mark.slow
def test_resuming_goes_through_the_launcher_that_is_named(finished_sweep, half_sweep):
    process = warm_python("-m", "speech", "train", "resume=half", "hydra/launcher=submitit_local")
    assert process.returncode == 0, process.stderr
    assert "Job 1" in next(Path("half/.submitit").rglob("*.err")).read_text()
    assert_same_run(finished_sweep / "1", "half/1")


@pytest.mark.slow
def test_new_jobs_get_the_folders_and_the_corpus_of_the_first_command(
    speech, tiny, corpus_root, monkeypatch
):
    options = [option for option in tiny if not option.startswith("data.root")]
    options += ["trainer.max_steps=1", "hydra.sweep.subdir='seed${seed}'", "hydra.sweep.dir=sweep"]
    monkeypatch.setenv("TIMIT_ROOT", str(corpus_root))
    speech("train", "-m", *options, "seed=7,-1,8", fails=True)
    monkeypatch.delenv("TIMIT_ROOT")
    shutil.move("sweep/seed8", "first")
    replace_in_file("sweep/multirun.yaml", "hydra/launcher: basic", "hydra/launcher: joblib")
    assert "The jobs run here" in speech("train", "resume=sweep", fails=True).err
    assert Path("sweep/failures.log").read_text().count("seed must be from") == 1
    assert_same_run("first", "sweep/seed8")


def test_without_a_plan_only_the_runs_that_began_go_on(speech, finished_sweep):
    shutil.copytree(finished_sweep, "trials", ignore=shutil.ignore_patterns("multirun.yaml"))
    shutil.rmtree("trials/0/checkpoints")  # As a user might, to save room. It has still finished.
    shutil.rmtree("trials/1/checkpoints")
    Path("trials/1/results.json").unlink()
    log = speech("train", "resume=trials").err
    assert "1 finished, 1 to resume, 0 to start" in log
    assert "no list of jobs" in log
    assert_same_run(finished_sweep / "1", "trials/1")


@pytest.mark.slow
def test_evaluating_a_sweep_scores_its_finished_runs(speech, finished_sweep):
    shutil.copytree(finished_sweep, "sweep")
    files_before = read_all_files("sweep")
    command = ["evaluate", "sweep", "report=false", "hydra.run.dir=out"]
    table = speech(*command).out
    assert table == speech(*command).out == speech("report", "out").out
    assert read_all_files("sweep") == files_before
    assert "test split" in table
    assert "6 of 27 utterances" in table

    (row,) = read_report(speech, "out")
    error_rates = [evaluate(f"sweep/{job}").per for job in (0, 1)]
    assert row["runs"] == "2"
    assert float(row["per"]) == pytest.approx(sum(error_rates) / 2, abs=1e-3)
    network = Model.load("sweep/0", torch.device("cpu")).network
    assert int(row["parameters"]) == sum(parameter.numel() for parameter in network.parameters())
    assert row["training_seconds"] == read_report(speech, "sweep")[0]["training_seconds"]

    assert "overwritten" in speech("evaluate", "sweep", "hydra.run.dir=sweep", fails=True).err
    assert speech("evaluate", "sweep", "split=x", fails=True).err.count("split must be") == 1
    os.truncate("sweep/0/checkpoints/best.pt", 1000)
    output = speech("evaluate", "sweep", "report=false", fails=True)
    assert f" 1     {error_rates[1]:.2f}" in output.out  # The table holds the one other run.
    assert "best.pt: truncated" in output.err


def test_version_2_runs_have_no_time_and_only_their_checkpoint_knows_if_they_finished(speech):
    for name in ("done", "killed"):
        shutil.copytree(PROJECT / "tests/fixtures/version2/run", f"runs/{name}")
    checkpoint = read_last("runs/killed")
    checkpoint["resume"]["finished"] = False
    torch.save(checkpoint, "runs/killed/checkpoints/last.pt")
    results = {**read_results("runs/killed"), "seed": 9}
    Path("runs/killed/results.json").write_text(json.dumps(results))

    assert "runs/killed: left out" in speech("report", "runs").err
    (row,) = read_report(speech, "runs")
    assert (row["runs"], row["parameters"], row["training_seconds"]) == ("1", "", "")
    corpus = PROJECT / "tests/fixtures/version1/corpus"
    run = train(load_config("resume=runs/killed", f"data.root={corpus}", "report=false"))
    assert run.dev.finished
    assert run.dev.training_seconds is None
