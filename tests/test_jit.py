"""The message that a process logs when numba has to compile."""

import os
import time
from pathlib import Path

import pytest
from conftest import python

from speech import jit

# Each run is a new process, because a process compiles a function and logs the message only once.
SCRIPT = """
import contextlib
import sys

import numba

from speech.jit import compiled
from speech.logs import console_log


@compiled()
def double(number):
    return 2 * number


@compiled()
def triple(number):
    return 3 * number


@numba.njit
def uncached_function_of_another_library():
    return 0


with console_log() if "--log" in sys.argv else contextlib.nullcontext():
    print(uncached_function_of_another_library(), double(1), triple(1))
"""


@pytest.fixture
def run_script(tmp_path):
    """Return a function that runs SCRIPT and returns its standard error. The cache starts empty."""
    Path("script.py").write_text(SCRIPT)
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "numba")}

    def run(*arguments):
        process = python("script.py", *arguments, env=environment, check=True)
        assert process.stdout == "0 2 3\n"
        return process.stderr

    return run


@pytest.mark.slow
def test_compiling_is_announced_once_and_loading_from_the_cache_is_not(run_script):
    assert run_script("--log").count("Compiling") == 1
    assert run_script("--log") == ""


@pytest.mark.slow
def test_a_process_without_a_console_log_such_as_a_worker_announces_nothing(run_script):
    assert run_script() == ""


def test_no_job_starts_long_after_one_has_failed():
    started = []

    def job(index):
        started.append(index)
        if index == 0:
            raise ValueError
        time.sleep(0.01)

    with pytest.raises(ValueError):
        jit.run_in_parallel(job, 1000, threads=2)
    assert len(started) < 1000
