"""Stopping a run in every way, and resuming it."""

import os
import random
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from conftest import assert_same_run, read_last, read_metrics, read_results
from warm import Python

from speech import Callback, register_callback
from speech.evaluation import evaluator
from speech.evaluation.scoring import score
from speech.model.model import Model
from speech.model.run_folder import RunFolder
from speech.networks.kernels.backends import kernel_choices

# Settings that draw random numbers at each step, which a resumed run must repeat exactly.
RANDOMISED = "augment.cutmix_probability=0.5 augment.time_masks=1 model.dropout=0.3".split()


@register_callback
class Sabotage(Callback):
    """Calls the function that `plan` has for a step. The plan is not part of the run's config."""

    plan = {}  # noqa: RUF012

    def before_step(self, feed_dict):
        self.plan.pop(self.global_step, lambda batch: None)(feed_dict)


def poison(batch):
    batch["features"][0, 0, 0] = torch.nan


def run_out_of_memory(batch):
    raise torch.OutOfMemoryError


@pytest.mark.slow
def test_killed_at_ten_random_moments(speech, tiny):
    options = [*tiny, *RANDOMISED, "trainer.max_epochs=25", "trainer.save_every_steps=2"]
    options += ["optimizer.schedule=plateau", "optimizer.plateau_patience=4"]
    speech("train", *options, "hydra.run.dir=whole")
    rng = random.Random(0)
    arguments = [*options, "hydra.run.dir=killed"]
    metrics = Path("killed/metrics.jsonl")
    for step in sorted(rng.sample(range(1, 60), 10)):
        started = time.time()
        run = Python("-m", "speech", "train", *arguments)
        while run.process.is_alive() and not (
            metrics.exists()
            and metrics.stat().st_mtime > started
            and metrics.read_text().count("\n") >= step
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02))
        assert run.wait(kill=True).returncode == -signal.SIGKILL
        arguments = ["resume=killed"]
    speech("train", *arguments)
    assert_same_run("whole", "killed")
    assert sorted(path.name for path in Path("killed/checkpoints").iterdir()) == [
        "best.pt",
        "last.pt",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 3)])
def test_a_signal_saves_and_the_moved_folder_resumes(speech, tiny, number, step):
    options = [*tiny, *RANDOMISED, "+callbacks.Sabotage={}"]
    handler = signal.getsignal(number)
    speech("train", *options, "hydra.run.dir=whole")
    Sabotage.plan = {step: lambda batch: os.kill(os.getpid(), number)}
    stopped = speech("train", *options, "hydra.run.dir=my run", fails=True)
    assert stopped.status == 128 + number and "train 'resume=my run'" in stopped.err
    assert len(read_metrics("my run")) == read_last("my run")["run"]["step"] == step
    assert signal.getsignal(number) == handler
    shutil.move("my run", "josé's (1),a=b")
    speech("train", "resume=josé's (1),a=b")
    assert_same_run("whole", "josé's (1),a=b")


def test_a_finished_run_says_so_and_can_be_extended(speech, tiny):
    options = [*tiny, "optimizer.schedule=constant"]
    speech("train", *options, "hydra.run.dir=run")
    before = Path("run/checkpoints/last.pt").read_bytes()
    assert "has finished" in speech("train", *options, "resume=run").out
    assert Path("run/checkpoints/last.pt").read_bytes() == before
    speech("train", "resume=run", "trainer.max_epochs=4")
    speech("train", *options, "trainer.max_epochs=4", "hydra.run.dir=whole")
    assert_same_run("whole", "run")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=2", "seed (1 to 2)"),
        ("optimizer.lr=1.0", "optimizer.lr"),
        ("model=cbhg", "model.name (mgru to cbhg)"),
        ("experiment=sample", "alter the run: experiment"),
        ("trainer.max_epochs=3", "trainer.max_epochs (15 to 3)"),
        ("trainer.batch_size=2", "trainer.batch_size"),
        ("trainer.max_epoch=30", "Did you mean trainer.max_epochs"),
        ("hydra.run.dir=other", "stays in its folder"),
    ],
)
def test_changes_that_alter_a_run_are_refused(speech, trained_run, change, message):
    assert message in speech("train", f"resume={trained_run}", change, fails=True).err


def test_resuming_checks_the_corpus(speech, tiny, corpus_copy):
    speech("train", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    speech("train", "resume=run", "trainer.max_steps=2", f"data.root={corpus_copy}")
    shutil.rmtree(corpus_copy / "TRAIN/DR1")
    assert (
        "train split is not the one"
        in speech("train", "resume=run", "trainer.max_steps=3", fails=True).err
    )


def test_a_run_killed_before_its_first_checkpoint_resumes(speech, tiny):
    speech("train", *tiny, "hydra.run.dir=whole")
    Path("early").mkdir()
    shutil.copy("whole/config.yaml", "early")
    speech("train", "resume=early")
    assert_same_run("whole", "early")


def test_a_run_folder_is_neither_overwritten_nor_shared(speech, tiny, trained_run):
    before = {path: path.read_bytes() for path in trained_run.rglob("[!.]*.*")}
    assert (
        "already holds a run"
        in speech("train", *tiny, f"hydra.run.dir={trained_run}", fails=True).err
    )
    assert before == {path: path.read_bytes() for path in trained_run.rglob("[!.]*.*")}
    with RunFolder(Path("held")).lock():
        assert "in use by another" in speech("train", *tiny, "hydra.run.dir=held", fails=True).err


def test_a_non_finite_step_is_skipped_and_harms_nothing(speech, tiny):
    speech("train", *tiny, "+callbacks.Sabotage={}", "trainer.max_steps=1", "hydra.run.dir=run")
    before = read_last("run")["resume"]
    Sabotage.plan = {2: poison}
    output = speech("train", "resume=run", "trainer.max_steps=2")
    after = read_last("run")["resume"]
    torch.testing.assert_close(after["weights"], before["weights"], rtol=0, atol=0)
    torch.testing.assert_close(after["optimizer"]["state"], before["optimizer"]["state"])
    assert "Step 2 is skipped" in output.err and "x9_sx" in output.err
    assert (read_metrics("run")[1]["skipped"], read_metrics("run")[1]["loss"]) == (True, None)


def test_several_non_finite_steps_stop_the_run(speech, tiny):
    Sabotage.plan = dict.fromkeys((1, 4, 5), poison)
    options = ["+callbacks.Sabotage={}", "trainer.max_skipped_steps=2", "hydra.run.dir=run"]
    error = speech("train", *tiny, *options, fails=True).err
    assert "2 steps in a row" in error and "checkpoints/last.pt" in error
    assert "Failed: 2 steps" in Path("run/train.log").read_text()
    assert read_last("run")["run"]["step"] == 3


def test_out_of_memory_names_settings_that_a_resume_accepts(speech, tiny):
    Sabotage.plan = {5: run_out_of_memory}
    error = speech("train", *tiny, "+callbacks.Sabotage={}", "hydra.run.dir=run", fails=True).err
    assert "Lower trainer.batch_size" in error
    speech("train", "resume=run", "trainer.batch_size=2", "trainer.accumulate=2")
    assert [line["step"] for line in read_metrics("run")] == [1, 2, 3, 4, 5, 6]


def test_the_first_command_can_be_repeated_in_a_moved_project(
    speech, tiny, corpus_root, monkeypatch
):
    shutil.copytree(corpus_root, "old/corpus", ignore=shutil.ignore_patterns("GENERATED.json"))
    monkeypatch.chdir("old")
    command = ["train", *tiny, "data.root=corpus/TRAIN", "trainer.max_epochs=1"]
    speech(*command, "hydra.run.dir=run")
    speech("evaluate", "checkpoint=run", "report=false")
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("new")))
    speech(*command, "resume=run", "trainer.max_epochs=2")
    assert read_last("run")["run"]["epoch"] == 2


def test_a_checkpoint_cannot_name_a_plugin(speech, tiny):
    Path("trap.py").write_text("open('ran', 'w').close()")
    speech("train", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    checkpoint = read_last("run")
    checkpoint["run"]["config"]["plugins"] = ["trap.py"]
    torch.save(checkpoint, "run/checkpoints/last.pt")
    speech("train", "resume=run", "trainer.max_steps=2")
    assert not Path("ran").exists()


def test_resuming_runs_only_plugins_that_this_user_named(speech, tiny, monkeypatch):
    for name in ("mine", "trap"):
        Path(f"{name}.py").write_text(f"open('{name} ran', 'w').close()")
    speech("train", *tiny, "plugins=[mine.py]", "trainer.max_steps=1", "hydra.run.dir=first")
    config = Path(shutil.move("first", "run"), "config.yaml")
    speech("train", "resume=run", "trainer.max_steps=2")
    config.write_text(config.read_text().replace("mine.py", "trap.py"))
    error = speech("train", "resume=run", "trainer.max_steps=3", fails=True).err
    assert not Path("trap ran").exists()
    speech(*shlex.split(error.splitlines()[-1])[1:], "trainer.max_steps=3")
    assert Path("trap ran").exists()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another user").resolve()))
    assert "not named" in speech("train", "resume=run", "trainer.max_steps=4", fails=True).err


def test_extending_an_early_stop_restores_the_patience(speech, tiny, monkeypatch):
    monkeypatch.setattr(
        "speech.evaluation.scoring.score",
        lambda reference, hypothesis, *rest: score(reference, [], *rest),
    )
    speech("train", *tiny, "trainer.patience=2", "trainer.max_epochs=9", "hydra.run.dir=run")
    assert read_last("run")["run"]["epoch"] == 3
    speech("train", "resume=run", "trainer.max_epochs=10")
    assert read_last("run")["run"]["epoch"] == 5


def test_a_non_finite_dev_evaluation_does_not_end_the_run(speech, tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Model, "log_probs", lambda _, features: [torch.nan * f for f in features])
        Sabotage.plan = {4: lambda batch: patch.undo()}
        output = speech("train", *tiny, "+callbacks.Sabotage={}", "hydra.run.dir=run")
    assert "not finite" in output.err and read_results("run")["epoch"] == 2


@pytest.mark.slow
def test_batches_by_duration_resume_exactly(speech, tiny):
    options = [*tiny, "trainer.batch_seconds=3", "loss=ctc"]
    speech("train", *options, "hydra.run.dir=whole")
    speech("train", *options, "trainer.max_steps=2", "hydra.run.dir=run")
    assert (
        "batch_seconds" in speech("train", "resume=run", "trainer.batch_seconds=6", fails=True).err
    )
    step = read_last("whole")["run"]["step"] // 2
    speech("train", *options, f"trainer.max_steps={step}", "hydra.run.dir=halves")
    speech("train", "resume=halves", "trainer.max_steps=null")
    assert_same_run("whole", "halves")


def test_the_decoder_is_tuned_on_all_of_dev_only_at_the_end(speech, tiny, monkeypatch):
    sizes = []
    evaluate = evaluator.Evaluator.evaluate

    def record_tuning_size(self, model, tune_on=(), boundaries=False):
        sizes.append(len(tune_on))
        return evaluate(self, model, tune_on, boundaries)

    monkeypatch.setattr(evaluator.Evaluator, "evaluate", record_tuning_size)
    monkeypatch.setattr("speech.training.callbacks.evaluation.DECODER_TUNING_SECONDS", 3)
    speech("train", *tiny, "hydra.run.dir=run")
    assert sizes == [2, 2, 6]
    speech("evaluate", "run", "split=dev", "report=false", "hydra.run.dir=out")
    assert read_results("out")["by_utterance"] == read_results("run")["by_utterance"]


def test_a_resumed_run_keeps_its_choice_of_gpu_kernels(speech, tiny, monkeypatch):
    monkeypatch.setitem(kernel_choices, "a kernel", False)
    speech("train", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    kernel_choices["a kernel"] = True
    speech("train", "resume=run", "trainer.max_steps=2")
    assert kernel_choices["a kernel"] is False
