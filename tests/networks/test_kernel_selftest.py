"""The GPU kernel's self-test and the choice of backend, with tiny programs as the child process.

test_triton.py runs the real child.
"""

import hashlib
import json
import logging
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from speech.networks.kernels import Cell, backends, portable, selftest
from speech.networks.kernels.selftest import KernelCase
from speech.seeding import deterministic_algorithms

GPU = torch.device("cuda:0")
CASE = KernelCase(Cell(), torch.float32, 2, 1, hidden_size=8, needs_backward=True)
PLATFORM = ["a GPU"]
TRITON_BACKEND = object()


@pytest.fixture(autouse=True)
def set_child_program(monkeypatch, tmp_path):
    """Use an empty cache, and return a function that replaces the child. At first it passes."""
    monkeypatch.setattr(selftest, "user_cache_path", lambda *_, **__: tmp_path / "cache")

    def set_program(program):
        preamble = "import faulthandler, os, time; open('child_runs', 'a').write('.'); "
        monkeypatch.setattr(selftest, "_CHILD_PROGRAM", preamble + program)

    set_program("pass")
    return set_program


@pytest.fixture
def benchmark_seconds(monkeypatch):
    """Let the kernel pass its self-test, and return the time that each backend seems to take."""
    seconds = {TRITON_BACKEND: 2.0, portable: 1.0}
    monkeypatch.setattr(backends, "_import_triton_backend", lambda: TRITON_BACKEND)
    monkeypatch.setattr(backends, "_passes_self_test", lambda *_: True)
    monkeypatch.setattr(backends, "time_backend", lambda backend, *_: seconds[backend])
    backends.kernel_choices.clear()
    yield seconds
    backends.kernel_choices.clear()


def count_child_runs():
    return len(Path("child_runs").read_text())


def get_result(case=CASE, platform=PLATFORM):
    return selftest.get_self_test_result(GPU, case, platform)


def send_to_self(signal_number):
    return f"os.kill(os.getpid(), {int(signal_number)})"


@pytest.mark.parametrize(
    ("program", "failure", "is_stored"),
    [
        (send_to_self(signal.SIGSEGV), "crashed", True),
        (send_to_self(signal.SIGABRT), "crashed", True),
        ("os._exit(3)", "ended with status 3", True),
        ("print('an illegal address'); exit(1)", "an illegal address", True),
        (send_to_self(signal.SIGKILL), "was killed", False),
        (send_to_self(signal.SIGTERM), "was killed", False),
        (send_to_self(signal.SIGUSR2), "was killed", False),
        (f"print('out of memory'); exit({selftest._EXIT_NOT_TESTED})", "out of memory", False),
        # This is the watchdog that `selftest.main` starts.
        ("faulthandler.dump_traceback_later(0.01, exit=True); time.sleep(60)", "not end", False),
    ],
)
def test_only_the_kernels_own_failures_are_stored(set_child_program, program, failure, is_stored):
    set_child_program(program)
    assert failure in get_result().failure
    set_child_program("pass")
    assert (get_result().failure is not None) == is_stored


def test_a_timeout_is_a_failure_and_is_tried_again(set_child_program, monkeypatch):
    set_child_program("time.sleep(600)")
    with monkeypatch.context() as patch:
        patch.setattr(selftest, "_TIME_LIMIT_SECONDS", 0.05)
        result = get_result()
    assert "did not end" in result.failure
    assert result.record is None
    set_child_program("pass")
    assert get_result().failure is None


def test_a_timeout_that_an_earlier_release_stored_is_not_read(tmp_path):
    conditions = [*PLATFORM, repr(CASE)]
    sources = b"".join(source.read_bytes() for source in selftest._KERNEL_SOURCES)
    digest = hashlib.sha256(repr(conditions).encode() + sources).hexdigest()
    version1_record = tmp_path / "cache/kernels" / f"{digest[:32]}.json"
    version1_record.parent.mkdir(parents=True)
    version1_record.write_text(
        json.dumps({"fault": "its trial did not end within 180 s", "for": conditions})
    )
    assert get_result().failure is None
    assert count_child_runs() == 1


def test_a_record_holds_for_one_platform_case_and_source(monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: get_result(), range(4)))
    assert [result.failure for result in results] == [None] * 4
    assert count_child_runs() == 1

    # Each of these four needs a new run.
    get_result(platform=["another GPU"])
    get_result(CASE._replace(hidden_size=9))
    results[0].record.write_text("{")
    assert get_result().failure is None
    monkeypatch.setattr(selftest, "_KERNEL_SOURCES", selftest._KERNEL_SOURCES[1:])
    get_result()
    assert count_child_runs() == 5


def test_a_cache_that_cannot_be_written_costs_only_the_record(tmp_path):
    (tmp_path / "cache").touch()
    assert get_result() == selftest.SelfTestResult(failure=None)
    assert count_child_runs() == 1


def test_a_child_that_cannot_start_is_a_failure(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    assert "could not start" in get_result().failure


@pytest.mark.parametrize(
    ("failing_stage", "message", "expected_status"),
    [
        ("reference", "busy", selftest._EXIT_NOT_TESTED),
        ("kernel", "out of memory", selftest._EXIT_NOT_TESTED),
        ("kernel", "illegal address", selftest._EXIT_FAILED),
    ],
)
def test_the_child_tells_a_full_gpu_from_a_bad_kernel(
    monkeypatch, capsys, failing_stage, message, expected_status
):
    def fail(*_):
        raise RuntimeError(message)

    def build_reference(*_):
        if failing_stage == "reference":
            fail()
        return SimpleNamespace(agrees_with=fail)

    monkeypatch.setattr("speech.networks.kernels.gpu", None, raising=False)
    monkeypatch.setattr(selftest, "_PortableReference", build_reference)
    assert selftest._test_triton_backend(GPU, CASE) == expected_status
    assert message in capsys.readouterr().out


def test_without_triton_there_is_one_warning_and_no_child(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "speech.networks.kernels.gpu", None)
    monkeypatch.setattr(backends, "_passes_self_test", backends._passes_self_test.__wrapped__)
    monkeypatch.setattr(backends, "_failure_was_logged", threading.Event())
    for case in (CASE, CASE._replace(needs_backward=False)):
        assert backends.choose_gpu_backend(GPU, case) is portable
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert "needs Triton" in caplog.text
    assert not Path("child_runs").exists()


def test_auto_takes_the_faster_backend_and_a_resumed_run_keeps_it(benchmark_seconds):
    assert backends.choose_gpu_backend(GPU, CASE) is portable
    with deterministic_algorithms(True):
        assert backends.choose_gpu_backend(GPU, CASE) is TRITON_BACKEND
    saved_choices = dict(backends.kernel_choices)

    benchmark_seconds[TRITON_BACKEND] = 0.5
    backends.kernel_choices.clear()
    assert backends.choose_gpu_backend(GPU, CASE) is TRITON_BACKEND
    backends.kernel_choices.update(saved_choices)
    assert backends.choose_gpu_backend(GPU, CASE) is portable


def test_kernel_choices_have_the_keys_that_checkpoints_store(benchmark_seconds):
    backends.choose_gpu_backend(GPU, CASE)
    backends.choose_gpu_backend(GPU, CASE._replace(needs_backward=False))
    key = "(Cell(tanh=False, layer_norm=False, reset_gate=False), torch.float32, 2, 1, 8)"
    assert backends.kernel_choices == {key: False, f"{key} forward": False}
