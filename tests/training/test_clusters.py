"""Jobs that Slurm, submitit or Optuna start."""

import signal
from pathlib import Path

import pytest
import yaml
from conftest import assert_same_run, read_results
from warm import warm_python

from speech.cluster import get_preemption_signal

WARN_ONCE = """
import os, pathlib, signal
from speech import Callback, register_callback

@register_callback
class Warn(Callback):
    def before_step(self, feed_dict):
        with open("steps", "a") as steps:
            print(self.global_step, file=steps)
        if self.global_step == 2:
            os.kill(os.getpid(), getattr(signal, "SIG" + os.environ["SUBMITIT_PREEMPT_SIGNAL"]))
"""


@pytest.mark.slow
def test_a_job_that_submitit_requeues_ends_like_one_that_ran_through(speech, tiny, monkeypatch):
    assert get_preemption_signal() == signal.SIGUSR2
    monkeypatch.setenv("SUBMITIT_PREEMPT_SIGNAL", "USR1")
    Path("warn.py").write_text(WARN_ONCE)
    sweep = ["-m", "hydra/launcher=submitit_local", "hydra.sweep.dir=sweep", "plugins=[warn.py]"]
    process = warm_python("-m", "speech", "train", *sweep, *tiny, "+callbacks.Warn={}")
    assert process.returncode == 0, process.stderr
    assert Path("steps").read_text().split() == list("123456")
    assert "Resuming after step 2" in Path("sweep/0/train.log").read_text()
    speech("train", *tiny, "hydra.run.dir=whole")
    assert_same_run("whole", "sweep/0")


@pytest.mark.slow
def test_only_the_same_slurm_job_resumes_by_itself(speech, tiny, monkeypatch):
    command = ["train", *tiny, "hydra.run.dir=run"]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    speech(*command, "trainer.max_steps=2")
    assert "seed (1 to 2)" in speech(*command, "seed=2", fails=True).err
    assert "Resuming after step 2" in speech(*command).err
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    assert "already holds a run" in speech(*command, fails=True).err


@pytest.mark.slow
def test_a_failed_trial_does_not_end_an_optuna_sweep(tiny):
    sweep = ["-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=random", "hydra.sweep.dir=sweep"]
    sweep += ["hydra.sweeper.sampler.seed=1", "hydra.sweeper.n_trials=6", "hydra.sweeper.n_jobs=1"]
    process = warm_python("-m", "speech", "train", *sweep, *tiny, "optimizer.lr=choice(-1.0,0.01)")
    failed = [not Path(f"sweep/{job}/results.json").exists() for job in range(6)]
    assert process.returncode == 1 and not all(failed[failed.index(True) :]), process.stderr
    assert Path("sweep/failures.log").read_text().count("lr must be above 0") == sum(failed)
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert best["best_value"] == read_results(f"sweep/{failed.index(False)}")["per"]
