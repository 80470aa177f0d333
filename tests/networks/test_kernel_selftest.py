"""The verdicts, with small programs in the child's place. test_devices.py has the real child."""

import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from speech import TIMITTrainer
from speech.networks.kernels import Cell, backends, portable
from speech.networks.kernels import selftest as proof
from speech.networks.kernels.benchmark import Case
from speech.seeding import deterministic_algorithms

CARD, CASE = torch.device("cuda:0"), Case(Cell(), torch.float32, 2, 1, 8, trains=True)


@pytest.fixture(autouse=True)
def child(monkeypatch, tmp_path):
    monkeypatch.setattr(proof, "user_cache_path", lambda *_: tmp_path / "cache")

    def runs(program):
        counted = "import os, time; open('tries', 'a').write('.'); "
        monkeypatch.setattr(proof, "_PROGRAM", counted + program)

    runs("pass")
    return runs


def tries():
    return len(Path("tries").read_text())


@pytest.mark.parametrize(
    ("program", "fault", "is_kept"),
    [
        ("os.kill(os.getpid(), 9)", "was killed", True),
        ("os._exit(3)", "ended with status 3", True),
        ("print('an illegal address'); exit(1)", "an illegal address", True),
        ("os.kill(os.getpid(), 15)", "was killed", False),
        (f"print('out of memory'); exit({proof._NOT_TRIED})", "out of memory", False),
    ],
)
def test_only_the_kernels_own_faults_are_kept(child, program, fault, is_kept):
    child(program)
    assert fault in proof.verdict_on(CARD, CASE, ["card"]).fault
    child("pass")
    assert (proof.verdict_on(CARD, CASE, ["card"]).fault is not None) == is_kept


def test_a_hang_is_a_fault(child, monkeypatch):
    child("time.sleep(600)")
    monkeypatch.setattr(proof, "_TIME_LIMIT", 0.05)
    verdict = proof.verdict_on(CARD, CASE, ["card"])
    assert "did not end" in verdict.fault and verdict.record.is_file()


def test_a_verdict_holds_for_one_platform_case_and_source(monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda _: proof.verdict_on(CARD, CASE, ["card"]), range(4)))
    assert tries() == 1 and [verdict.fault for verdict in verdicts] == [None] * 4
    proof.verdict_on(CARD, CASE, ["another card"])
    proof.verdict_on(CARD, CASE._replace(hidden=9), ["card"])
    verdicts[0].record.write_text("{")
    assert proof.verdict_on(CARD, CASE, ["card"]).fault is None
    monkeypatch.setattr(proof, "_SOURCES", proof._SOURCES[1:])
    proof.verdict_on(CARD, CASE, ["card"])
    assert tries() == 5


def test_a_cache_that_cannot_be_written_costs_only_the_record(tmp_path):
    (tmp_path / "cache").touch()
    assert proof.verdict_on(CARD, CASE, ["card"]) == proof.Verdict(None) and tries() == 1


def test_a_child_that_cannot_start_is_a_fault(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    assert "could not start" in proof.verdict_on(CARD, CASE, ["card"]).fault


@pytest.mark.parametrize(
    ("failing", "message", "is_final"),
    [("start", "busy", False), ("run", "out of memory", False), ("run", "illegal address", True)],
)
def test_the_child_tells_a_full_card_from_a_bad_kernel(
    monkeypatch, capsys, failing, message, is_final
):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr("speech.networks.kernels.gpu", None, raising=False)
    started = SimpleNamespace(agrees=fail)
    monkeypatch.setattr(proof, "Trial", fail if failing == "start" else lambda *_: started)
    assert proof._exit_status(CARD, CASE) == (1 if is_final else proof._NOT_TRIED)
    assert message in capsys.readouterr().out


def test_without_triton_there_is_one_warning_and_no_child(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "speech.networks.kernels.gpu", None)
    monkeypatch.setattr(backends, "_is_proven", backends._is_proven.__wrapped__)
    monkeypatch.setattr(backends, "_reported", threading.Event())
    for case in (CASE, CASE._replace(trains=False)):
        assert backends.best_on_card(CARD, case) is portable
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "needs Triton" in caplog.text and not Path("tries").exists()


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
    backends.kernel_choices.clear()
    assert backends.best_on_card("card", case) is kernel
    trainer.load_state_dict(state)
    assert backends.best_on_card("card", case) is portable
    backends.kernel_choices.clear()
