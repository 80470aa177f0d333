"""Training in two processes under torchrun."""

import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from conftest import PROJECT, assert_same_run, read_last, read_metrics, read_results
from warm import warm_python

from speech.training import distributed

PLUGIN = f"plugins=[{PROJECT / 'tests/training/ranks.py'}]"


def torchrun(*arguments, faults=""):
    """Run train.py in two processes. ranks.py explains `faults`."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launcher += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher += ["--run-path", "--start-method=fork"]
    environment = {
        **os.environ,
        "FAULTS": faults,
        "GLOO_SOCKET_IFNAME": "lo" if Path("/sys").exists() else "lo0",
    }
    return warm_python(*launcher, PROJECT / "train.py", *arguments, env=environment)


@pytest.mark.slow
def test_two_ranks_skip_stop_die_and_resume_together(speech, tiny):
    options = [*tiny, PLUGIN, "+callbacks.Fault={}", "trainer.max_epochs=3", "data.cache_dir=cache"]
    whole = torchrun(*options, faults="2:nan 8:stop")
    assert whole.returncode == 0, whole.stderr
    (folder,) = Path("outputs").glob("*/*")
    assert whole.stdout.count("Best, at epoch") == 1
    assert len(list(Path("cache").glob("*/*.f32"))) == 12 * 3 + 6
    assert [line["skipped"] for line in read_metrics(folder)] == [step == 2 for step in range(1, 9)]

    stopped = torchrun(*options, "hydra.run.dir=run", faults="2:nan 4:SIGTERM")
    assert stopped.returncode != 0
    assert "resume=run" in stopped.stderr and read_last("run")["run"]["step"] == 4
    assert torchrun("resume=run", faults="8:SIGKILL").returncode != 0
    assert torchrun("resume=run", faults="8:stop").returncode == 0
    assert_same_run(folder, "run")

    speech("evaluate", "checkpoint=run", "split=dev", "hydra.run.dir=alone", "report=false")
    for key in ("by_utterance", "substitutions", "deletions", "insertions", "utterances"):
        assert read_results("alone")[key] == read_results("run")[key]
    speech("train", "resume=run", "trainer.max_epochs=4")
    assert len(read_metrics("run")) == 12


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [3, 1])  # With 1, the second rank has nothing to do.
def test_the_gradient_equals_that_of_the_joined_batch(speech, tiny, batch_size):
    options = [*tiny, PLUGIN, "+callbacks.KeepGradients={}", "model.name=fixed_statistics"]
    options += ["loss=joint", "trainer.max_steps=1", "trainer.clip_norm=null"]
    options += ["trainer.precision=float32"]
    speech("train", *options, f"trainer.batch_size={batch_size}", "hydra.run.dir=one")
    two = torchrun(
        *options, "trainer.batch_size=1", f"trainer.accumulate={batch_size}", "hydra.run.dir=two"
    )
    assert two.returncode == 0, two.stderr
    for rank in (0, 1):
        torch.testing.assert_close(
            torch.load(f"gradients-{rank}-of-2.pt"), torch.load("gradients-0-of-1.pt")
        )
    assert read_metrics("two")[0]["loss"] == pytest.approx(read_metrics("one")[0]["loss"], rel=1e-5)


@pytest.mark.slow
def test_a_custom_trainer_and_a_callback_loss_give_both_ranks_the_same_gradient(speech, tiny):
    options = [*tiny, PLUGIN, "+callbacks.KeepGradients={}", "+callbacks.WeightPenalty={}"]
    options += ["model.name=custom_trained", "trainer.max_steps=1", "trainer.precision=float32"]
    speech("train", *options, "trainer.batch_size=4", "hydra.run.dir=one")
    two = torchrun(*options, "trainer.batch_size=2", "trainer.accumulate=2", "hydra.run.dir=two")
    assert two.returncode == 0, two.stderr
    assert "Trainer: LogitEnergyTrainer" in two.stderr
    for rank in (0, 1):
        torch.testing.assert_close(
            torch.load(f"gradients-{rank}-of-2.pt"), torch.load("gradients-0-of-1.pt")
        )


def test_each_process_of_a_job_takes_its_own_gpu_and_nccl(monkeypatch):
    calls = []
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    library = Mock(init_process_group=lambda backend, timeout: calls.append(backend))
    monkeypatch.setattr(distributed, "distributed", library)
    with distributed.join_process_group(distributed.choose_process_device("cuda")):
        assert calls == [torch.device("cuda:1"), "cpu:gloo,cuda:nccl"]
