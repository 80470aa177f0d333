"""Test the Triton kernels against the portable backend, before their first use on a GPU.

The test runs in a child process. After a kernel has used an illegal address, every CUDA call of
its process fails, so no `except` clause could save the training run.

A result that would be the same next time is stored as a *record*, a JSON file in the user's cache
folder: a pass, a wrong result, or an error or crash in the kernel. A test that timed out, was
killed from outside or could not use the GPU does not show whether the kernel works. Its result is
not stored, so the next run tries again.
"""

import faulthandler
import hashlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor

from speech.files import write_json
from speech.networks.kernels import portable
from speech.networks.kernels.operands import Backend, Cell, Operands, SavedActivations
from speech.networks.packing import Packing

# Utterances of 1 to 18 frames. That is more utterances than `gpu_kernels.TILE_ROWS`, and more
# frames than `gpu.STEPS_PER_GRAPH`, so the test needs several tiles and replays of the CUDA graph.
_TEST_LENGTHS = range(1, 19)
_FLOAT32_TOLERANCE = 1e-4  # The error's norm, relative to the norm of the expected result.
_LOW_PRECISION_TOLERANCE = 3e-2  # The same, for float16 and bfloat16.

_TIME_LIMIT_SECONDS = 180  # For starting, compiling and running.
_CHILD_PROGRAM = f"from {__name__} import main; main()"
_EXIT_PASSED = 0
_EXIT_FAILED = 1
_EXIT_NOT_TESTED = 75  # The GPU or the disk was not usable, which is not the kernel's fault.
# The watchdog timer in `main` also exits with status 1, but first writes this to standard error.
_WATCHDOG_LINE = re.compile(rb"Timeout \([\d:.]+\)!")
# A process gets these signals for its own faults. Any other comes from outside, such as the
# SIGKILL of the out-of-memory killer. They are names, because not every system has them all.
_CRASH_SIGNAL_NAMES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS")

# A stored result holds only for these exact sources, and for this version of the rules above.
_KERNEL_SOURCES = [
    Path(__file__).with_name(name) for name in ("gpu.py", "gpu_kernels.py", "operands.py")
]
_RECORD_VERSION = 2  # Increase it when those rules change, so that older records are ignored.


class KernelCase(NamedTuple):
    """The options and sizes of a layer that a Triton kernel is compiled for.

    The batch size and the lengths are not among them. operands.py explains the fields.
    """

    cell: Cell
    product_dtype: torch.dtype
    directions: int
    weight_sets: int
    hidden_size: int
    needs_backward: bool  # If not, there is only a forward pass, which saves no activations.


class SelfTestResult(NamedTuple):
    """The result of a self-test, and where it is stored."""

    failure: str | None  # What went wrong, as part of a sentence. None if the test passed.
    is_new: bool = True  # False if it was read from an earlier test's record.
    record: Path | None = None  # The file that stores it, if there is one.


class _ChildOutcome(NamedTuple):
    """How the child process ended."""

    failure: str | None  # What went wrong, or None if the test passed.
    is_repeatable: bool  # Whether another try would end in the same way.


# ---- In the process that wants to use the kernels ----


def get_self_test_result(
    device: torch.device, case: KernelCase, platform: list[str]
) -> SelfTestResult:
    """Return the stored result for `case`, a layer's options and sizes, or else run the test now.

    `platform` describes the GPU and the software versions. If several processes ask at the same
    time, one runs the test, and the others wait and read its record.
    """
    conditions = [*platform, repr(case)]
    record = _get_record_path(conditions)
    with ExitStack() as held_locks:
        with suppress(OSError, NotImplementedError):  # The disk is read-only, or has no locks.
            record.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(record.with_suffix(".lock"), timeout=2 * _TIME_LIMIT_SECONDS)
            held_locks.enter_context(lock)
        with suppress(OSError, ValueError, KeyError, TypeError):  # It is missing or damaged.
            stored_failure = json.loads(record.read_bytes())["failure"]
            return SelfTestResult(stored_failure, is_new=False, record=record)

        outcome = _run_child(device, case)
        if outcome.is_repeatable:
            with suppress(OSError):  # Without a record, the next run only repeats the test.
                write_json(record, {"failure": outcome.failure, "conditions": conditions})
                return SelfTestResult(outcome.failure, record=record)
        return SelfTestResult(outcome.failure)


def _get_record_path(conditions: list[str]) -> Path:
    """Return the file that stores the result of a test under `conditions`."""
    digest = hashlib.sha256(repr([_RECORD_VERSION, *conditions]).encode())
    for source in _KERNEL_SOURCES:
        digest.update(source.read_bytes())
    cache_folder = user_cache_path("timit-speech", appauthor=False)
    return cache_folder / "kernels" / f"{digest.hexdigest()[:32]}.json"


def _run_child(device: torch.device, case: KernelCase) -> _ChildOutcome:
    """Run `main` in a new Python process, and return how it ended."""
    timed_out = _ChildOutcome(
        f"its self-test did not end within {_TIME_LIMIT_SECONDS} s", is_repeatable=False
    )
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD_PROGRAM],  # -P: no imports from the current folder
            input=pickle.dumps((device, case)),
            capture_output=True,
            timeout=_TIME_LIMIT_SECONDS,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C must reach only the run, which finishes its step.
        )
    except subprocess.TimeoutExpired:
        return timed_out
    except OSError as error:
        return _ChildOutcome(f"its self-test could not start ({error})", is_repeatable=False)

    status = child.returncode
    if status == _EXIT_PASSED:
        return _ChildOutcome(None, is_repeatable=True)
    if _WATCHDOG_LINE.search(child.stderr):
        return timed_out
    if status < 0:  # A signal ended the child.
        return _interpret_signal(-status)
    printed_lines = child.stdout.decode(errors="replace").strip().splitlines()
    failure = printed_lines[-1] if printed_lines else f"its self-test ended with status {status}"
    return _ChildOutcome(failure, is_repeatable=status != _EXIT_NOT_TESTED)


def _interpret_signal(number: int) -> _ChildOutcome:
    """Return the outcome of a child that the signal `number` ended."""
    description = signal.strsignal(number)
    if any(number == getattr(signal, name, None) for name in _CRASH_SIGNAL_NAMES):
        return _ChildOutcome(f"its self-test crashed ({description})", is_repeatable=True)
    return _ChildOutcome(f"its self-test was killed ({description})", is_repeatable=False)


# ---- In the child process ----


def main() -> None:
    """Test the case that the parent sends on standard input, and exit with the test's status."""
    # This watchdog timer ends a child that hangs, even if its parent no longer exists.
    faulthandler.dump_traceback_later(_TIME_LIMIT_SECONDS, exit=True)
    device, case = pickle.load(sys.stdin.buffer)
    sys.exit(_test_triton_backend(device, case))


def _test_triton_backend(device: torch.device, case: KernelCase) -> int:
    """Run the test in this process, print any failure in one line, and return an exit status."""
    reference = None
    try:
        from speech.networks.kernels import gpu

        # This fails if the GPU's memory is full, or if only one process may use the GPU.
        reference = _PortableReference(device, case)
        if reference.agrees_with(gpu):
            return _EXIT_PASSED
        print("its results differ from the portable path's")
    except Exception as error:  # Compilers and drivers raise exceptions of every type.
        print(f"its self-test failed ({error!r:.300})")
        if reference is None or isinstance(error, OSError) or "out of memory" in str(error):
            return _EXIT_NOT_TESTED
    return _EXIT_FAILED


class _PortableReference:
    """The portable backend's results on a random problem, to compare another backend with."""

    def __init__(self, device: torch.device, case: KernelCase) -> None:
        self._case = case
        self._problem = make_random_problem(device, case, _TEST_LENGTHS)
        self._portable_saved = self._allocate_saved_activations()
        self._expected_results = self._run(portable, self._portable_saved)

    def agrees_with(self, backend: Backend) -> bool:
        """Return whether `backend` gives the same states, saved activations and gradients."""
        is_float32 = self._case.product_dtype == torch.float32
        tolerance = _FLOAT32_TOLERANCE if is_float32 else _LOW_PRECISION_TOLERANCE
        results = self._run(backend, self._allocate_saved_activations())
        return all(
            (actual - expected).norm() <= tolerance * expected.norm()
            for actual, expected in zip(results, self._expected_results, strict=True)
        )

    def _allocate_saved_activations(self) -> SavedActivations:
        return SavedActivations.allocate(self._problem.operands, self._case.needs_backward)

    def _run(self, backend: Backend, saved: SavedActivations) -> list[Tensor]:
        """Return every tensor that `backend` computes. Its forward pass fills `saved`."""
        operands, inputs, grad_states = self._problem
        states = backend.forward(operands, inputs, saved)
        results = [states, *saved]
        if self._case.needs_backward:
            # Both backends start from the same activations. Otherwise rounding could make a ReLU's
            # input positive in one and negative in the other, and their gradients would differ.
            results.extend(backend.backward(operands, grad_states, self._portable_saved))
        return results


# ---- Random inputs, which the benchmark in backends.py uses too ----


class RandomProblem(NamedTuple):
    """Random arguments for a backend's forward and backward passes."""

    operands: Operands
    inputs: Tensor  # (total_frames, weight_sets, gate_size)
    grad_states: Tensor  # (total_frames, directions, hidden_size)


def make_random_problem(
    device: torch.device, case: KernelCase, lengths: Sequence[int]
) -> RandomProblem:
    """Return the same random tensors at every call, for utterances of `lengths` frames."""
    generator = torch.Generator().manual_seed(0)  # The run's own random numbers must not change.

    def draw_normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    hidden_size = case.hidden_size
    gate_size = 2 * hidden_size
    packing = Packing(lengths, max(lengths), device)
    # With weights this small, the state does not grow from frame to frame.
    weight = draw_normal(case.weight_sets, gate_size, hidden_size) / (2 * hidden_size**0.5)
    bias = draw_normal(case.weight_sets, gate_size)
    mask = draw_normal(case.directions, len(lengths), hidden_size).sigmoid()  # From 0 to 1.
    return RandomProblem(
        Operands(case.cell, packing, weight, bias, mask, case.product_dtype),
        inputs=draw_normal(packing.total_frames, case.weight_sets, gate_size),
        grad_states=draw_normal(packing.total_frames, case.directions, hidden_size),
    )
