"""`speech train -m`: a folder for each job, failed jobs, and launchers."""

from pathlib import Path

import pytest
from conftest import assert_same_run, python, read_results

# A Hydra callback that writes what each job returns into SEED.txt.
RETURN_VALUE_WRITER = """
from pathlib import Path
from hydra.experimental.callback import Callback

class WriteReturnValue(Callback):
    def on_job_end(self, config, job_return, **_):
        Path(f"{config.seed}.txt").write_text(repr(job_return.return_value))
"""


@pytest.mark.slow
def test_a_sweep_leaves_a_folder_for_each_job(speech, base_arguments):
    options = [*base_arguments, "trainer.max_steps=2", "model.hidden_size=8"]
    speech("train", "-m", "model=cbhg,mgru", "seed=1,2", *options)
    run_folders = sorted(Path("multirun").glob("*/*/[0-9]"))
    all_results = [read_results(folder) for folder in run_folders]
    jobs = [(results["config"]["model"]["name"], results["seed"]) for results in all_results]
    assert jobs == [("cbhg", 1), ("cbhg", 2), ("mgru", 1), ("mgru", 2)]
    assert all(len(list(folder.glob("checkpoints/*.pt"))) == 2 for folder in run_folders)
    speech("train", "model=mgru", "seed=2", *options, "hydra.run.dir=alone")
    assert_same_run(run_folders[3], "alone")


@pytest.mark.slow
def test_a_failed_job_logs_its_cause_and_the_others_go_on(speech, tiny):
    sweep = ["-m", *tiny, "optimizer.lr=-1,0.01", "hydra.sweep.dir=sweep"]
    error = speech("train", *sweep, fails=True).err
    assert "The sweep had failures" in error
    assert "Error executing" not in error  # Hydra's banner.
    assert "optimizer.lr must be above 0" in Path("sweep/0/train.log").read_text()
    assert read_results("sweep/1")["step"] > 0


@pytest.mark.slow
def test_joblib_jobs_share_a_cache_and_return_their_score(speech, tiny):
    Path("returns.py").write_text(RETURN_VALUE_WRITER)
    sweep = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=1,2", *tiny]
    sweep += ["+hydra.callbacks.write._target_=returns.WriteReturnValue", "data.cache_dir=cache"]
    # Not warm_python, because a fork would wait at its exit for joblib's idle workers.
    process = python("-m", "speech", "train", *sweep, "hydra.sweep.dir=sweep")
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("Computing features of 12 utterances") == 1
    assert float(Path("2.txt").read_text()) == read_results("sweep/1")["per"]
    speech("train", *tiny, "seed=2", "hydra.run.dir=alone")
    assert_same_run("sweep/1", "alone")
