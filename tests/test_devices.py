import json
import os
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from conftest import PROJECT, assert_same_run, python, read_last, read_results
from test_triton import needs_triton
from torch import nn

from speech import SpeechError, TIMITTrainer
from speech.cli import process
from speech.hardware import precision, threads
from speech.hardware.devices import choose_device
from speech.hardware.precision import full_float32
from speech.hardware.seeding import deterministic_algorithms
from speech.networks.cbhg import BidirectionalGRU
from speech.networks.packing import Packing
from speech.networks.recurrence import Cell, backends, portable
from speech.training import distributed


@needs_triton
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
        PROJECT / "tests/pretend_card.py", json.dumps(commands), env={**os.environ, **variables}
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


@pytest.mark.parametrize(
    ("card", "advice"),
    [((7, 0), "cu126"), ((8, 9), None), ((12, 1), None), ((11, 0), "a newer CUDA")],
)
def test_a_card_that_torch_has_no_code_for(monkeypatch, caplog, card, advice):
    builds = ["sm_75", "sm_80", "sm_90", "compute_120"]
    facts = {"is_available": True, "device_count": 1, "get_device_capability": card}
    for name, value in {**facts, "get_arch_list": builds, "get_device_name": "card"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert choose_device().type == ("cpu" if advice else "cuda")
    if advice:
        assert advice in caplog.text
        with pytest.raises(SpeechError, match=advice):
            choose_device("cuda")


def test_each_process_of_a_job_takes_its_own_card_and_nccl(monkeypatch):
    calls = []
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(distributed, "launched_size", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    library = Mock(init_process_group=lambda backend, timeout: calls.append(backend))
    monkeypatch.setattr(distributed, "distributed", library)
    with distributed.join_group(torch.device(distributed.own_device(torch.device("cuda")))):
        assert calls == [torch.device("cuda:1"), "cpu:gloo,cuda:nccl"]


def cudnn_precisions():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.allow_tf32


def test_cudnn_may_not_round_float32_while_a_model_runs(recognizer):
    seen, model = [], recognizer._model.with_own_weights()
    model.network.register_forward_pre_hook(lambda *_: seen.append(cudnn_precisions()))
    model.log_probs([np.zeros((3, model.extractor.dim), np.float32)])
    one, other = full_float32(), full_float32()  # Threads leave in any order.
    one.__enter__()
    with other:
        one.__exit__(None, None, None)
        seen.append(cudnn_precisions())
    assert seen == [("ieee", "ieee", False)] * 2
    assert cudnn_precisions() == ("tf32", "tf32", True)


def test_the_stock_gru_leaves_bfloat16_autocast():
    layer, seen = BidirectionalGRU(4, 3), []
    layer.gru.register_forward_pre_hook(lambda *_: seen.append(torch.is_autocast_enabled("cpu")))
    with torch.autocast("cpu", torch.bfloat16):
        layer.stock_forward(torch.randn(5, 4).bfloat16(), Packing(torch.empty(1, 5, 4)))
    assert seen == [False]


def test_auto_takes_the_faster_backend_and_a_resumed_run_keeps_it(monkeypatch):
    kernel, case = object(), backends.Case(Cell(), torch.float32, 2, 1, 8, True)
    seconds = {kernel: 2.0, portable: 1.0}
    monkeypatch.setattr(backends, "_triton", lambda: kernel)
    monkeypatch.setattr(backends, "_is_proven", lambda *_: True)
    monkeypatch.setattr(backends, "seconds", lambda backend, *_: seconds[backend])
    assert backends.best_on_card("card", case) is portable
    with deterministic_algorithms(True):
        assert backends.best_on_card("card", case) is kernel
    trainer = TIMITTrainer(nn.Linear(1, 1), [None])
    state, seconds[kernel] = trainer.state_dict(), 0.5
    backends.race_results.clear()
    assert backends.best_on_card("card", case) is kernel
    trainer.load_state_dict(state)
    assert backends.best_on_card("card", case) is portable
    backends.race_results.clear()


@pytest.mark.parametrize("native", [True, False])
def test_a_resumed_run_keeps_its_precision(speech, tiny, monkeypatch, native):
    monkeypatch.setattr(precision, "has_bfloat16", lambda: native)
    speech("train", *tiny, "hydra.run.dir=whole")
    speech("train", *tiny, "trainer.max_steps=3", "hydra.run.dir=run")
    monkeypatch.setattr(precision, "has_bfloat16", lambda: not native)
    speech("train", "resume=run", "trainer.max_steps=null")
    assert read_last("run")["resume"]["precision"] == ("bfloat16" if native else "float32")
    assert_same_run("whole", "run")


class Float32Only(nn.Linear):
    def forward(self, features, lengths):
        outputs = super().forward(features)
        outputs.detach().numpy()
        return outputs


def test_a_network_that_fails_in_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda: True)
    trainer = TIMITTrainer(Float32Only(4, 3), [(torch.randn(2, 5, 4), torch.zeros(2, 5).long())])
    trainer.train()
    assert (trainer.precision, trainer.global_step) == ("float32", 20)


@pytest.mark.skipif(threads.openmp_parallel() is None, reason="needs Linux and GNU OpenMP")
def test_an_idle_team_is_held_only_while_the_cores_are_crowded(monkeypatch):
    class Record:
        crowded = True

        def read_text(self):
            return f"0 {time.monotonic_ns() if self.crowded else 0} 0"

    def wait_until(condition):
        for _ in range(3000):
            if condition(len(set(Path("/proc/self/task").iterdir()) - before)):
                return
            time.sleep(0.01)
        pytest.fail("the team did not come or go")

    monkeypatch.setattr(process, "_LOOK_EVERY", 0.01)
    record, done, before = Record(), threading.Event(), set(Path("/proc/self/task").iterdir())
    threading.Thread(target=process._watch, args=(record, done), daemon=True).start()
    wait_until(lambda new: new > 1 + len(os.sched_getaffinity(0)))
    record.crowded = False
    wait_until(lambda new: new == 1)
    done.set()
