import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import PROJECT, python, read_results
from warm import warm_python

pytestmark = pytest.mark.skipif(
    not find_spec("triton") and not os.environ.get("CI"), reason="triton is not installed"
)


CHECKS = PROJECT / "tests/networks/triton_checks.py"


def test_warm_up_capture_replay_and_proof_on_a_pretend_gpu(tmp_path):
    variables = {**os.environ, "TRITON_INTERPRET": "1", "XDG_CACHE_HOME": str(tmp_path)}
    done = python(CHECKS, "rehearse", env=variables)  # Triton reads the first as it is imported.
    assert done.stdout == "its results differ from the portable path's\n", done.stderr
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability, tmp_path):
    done = warm_python(CHECKS, capability, env={**os.environ, "TRITON_CACHE_DIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr


def test_every_command_works_on_a_card_whose_kernel_kills_its_process(
    speech, tiny, base_arguments, corpus_root, tmp_path
):
    audio, commands = str(next(corpus_root.rglob("SA1.WAV"))), []
    cbhg = ["model=cbhg", "model.bank_size=2", "model.prenet_sizes=[8]", "model.hidden_size=4"]
    mgru = [*tiny, "model.conv_channels=[2]", "model.layer_norm=true", "loss=joint"]
    for run, options in (("mgru", mgru), ("cbhg", [*base_arguments, *cbhg])):
        commands += [
            [
                "train",
                *options,
                "+callbacks.CountWaits={}",
                "trainer.max_steps=1",
                f"hydra.run.dir={run}",
            ],
            ["train", f"resume={run}", "trainer.max_steps=2"],
            ["evaluate", run, "report=false", f"hydra.run.dir={run}-scored"],
            ["transcribe", run, audio, "--out", "out"],
            ["align", run, audio, "--from", "phones", "--out", "out"],
        ]
    commands.append(["align", "english", audio, "--out", "english"])
    variables = {"KERNEL_KILLS": "1", "TRITON_INTERPRET": "1", "XDG_CACHE_HOME": str(tmp_path)}
    done = python(
        PROJECT / "tests/networks/pretend_gpu.py",
        json.dumps(commands),
        env={**os.environ, **variables},
    )
    assert done.returncode == 0, done.stderr
    steps, logs = json.loads(done.stdout.splitlines()[-1]).values()
    # A new run says once that it has no kernel, and so does a resumed one, from the verdict.
    said = [log.count("its trial was killed (Segmentation fault)") for log in logs]
    assert (said[0], said[1], said[5], said[-1]) == (1, 1, 0, 1), logs
    assert list(Path("english").glob("SA1.*"))
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("kernels/*.json")]
    assert sorted("trains=True" in record["for"][-1] for record in records) == [False, False, True]
    assert [len(waits) for waits in steps] == [1] * 4, steps
    for run in ("mgru", "cbhg"):
        speech("evaluate", run, "report=false", "device=cpu", "hydra.run.dir=cpu")
        assert read_results("cpu")["loss"] == pytest.approx(
            read_results(f"{run}-scored")["loss"], abs=1e-3
        )
