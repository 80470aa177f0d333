"""The Triton kernels without a GPU: compiled for real GPUs, and interpreted on a pretend one.

Each test starts a process, because Triton reads TRITON_INTERPRET when it is imported.
"""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import PROJECT, python, read_results
from warm import warm_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not find_spec("triton") and not os.environ.get("CI"), reason="triton is not installed"
    ),
]

TRITON_CHECKS = PROJECT / "tests/networks/triton_checks.py"
PRETEND_GPU = PROJECT / "tests/networks/pretend_gpu.py"
TINY_CBHG = ["model=cbhg", "model.bank_size=2", "model.prenet_sizes=[8]", "model.hidden_size=4"]


def make_interpreter_environment(cache_folder):
    return {**os.environ, "TRITON_INTERPRET": "1", "XDG_CACHE_HOME": str(cache_folder)}


def test_warm_up_capture_replay_and_self_test_on_a_pretend_gpu(tmp_path):
    process = python(TRITON_CHECKS, "interpret", env=make_interpreter_environment(tmp_path))
    # The checks include one self-test of a backend that is wrong on purpose.
    assert process.stdout == "its results differ from the portable path's\n", process.stderr
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability, tmp_path):
    environment = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path)}
    process = warm_python(TRITON_CHECKS, capability, env=environment)
    assert process.returncode == 0, process.stderr


def list_commands_for_run(run, options, audio):
    """Return, by name, the commands that train, resume, evaluate and use the model in `run`."""
    one_counted_step = ["+callbacks.CountWaits={}", "trainer.max_steps=1"]
    return {
        f"train {run}": ["train", *options, *one_counted_step, f"hydra.run.dir={run}"],
        f"resume {run}": ["train", f"resume={run}", "trainer.max_steps=2"],
        f"evaluate {run}": ["evaluate", run, "report=false", f"hydra.run.dir={run}-scored"],
        f"transcribe {run}": ["transcribe", run, audio, "--out", "out"],
        f"align {run}": ["align", run, audio, "--from", "phones", "--out", "out"],
    }


def test_every_command_works_on_a_gpu_whose_kernel_crashes_its_process(
    speech, tiny, base_arguments, corpus_root, tmp_path
):
    audio = str(next(corpus_root.rglob("SA1.WAV")))
    mgru_options = [*tiny, "model.conv_channels=[2]", "model.layer_norm=true", "loss=joint"]
    commands = {
        **list_commands_for_run("mgru", mgru_options, audio),
        **list_commands_for_run("cbhg", [*base_arguments, *TINY_CBHG], audio),
        "align english": ["align", "english", audio, "--out", "english"],
    }
    environment = {**make_interpreter_environment(tmp_path), "KERNEL_CRASHES": "1"}
    process = python(PRETEND_GPU, json.dumps(list(commands.values())), env=environment)
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout.splitlines()[-1])
    logs = dict(zip(commands, report["logs"], strict=True))

    crash_message = "its self-test crashed (Segmentation fault)"
    assert logs["train mgru"].count(crash_message) == 1, logs
    assert logs["resume mgru"].count(crash_message) == 1, logs  # It comes from the stored record.
    assert logs["train cbhg"].count(crash_message) == 0, logs  # CBHG uses cuDNN.
    assert logs["align english"].count(crash_message) == 1, logs
    assert list(Path("english").glob("SA1.*"))

    # The cases are training and evaluating the minimal GRU, and running the ready model.
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("kernels/*.json")]
    tested_backward = ["needs_backward=True" in record["conditions"][-1] for record in records]
    assert sorted(tested_backward) == [False, False, True]

    waits_by_step = report["waits_by_step"]
    assert [len(waits) for waits in waits_by_step] == [1] * 4, waits_by_step
    for run in ("mgru", "cbhg"):
        speech("evaluate", run, "report=false", "device=cpu", "hydra.run.dir=cpu")
        gpu_loss = read_results(f"{run}-scored")["loss"]
        assert read_results("cpu")["loss"] == pytest.approx(gpu_loss, abs=1e-3)
