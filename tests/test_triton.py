import os
from importlib.util import find_spec

import pytest
from conftest import PROJECT, python

pytestmark = needs_triton = pytest.mark.skipif(
    not find_spec("triton") and not os.environ.get("CI"), reason="triton is not installed"
)


def run_checks(mode, **variables):
    done = python(PROJECT / "tests/triton_checks.py", mode, env={**os.environ, **variables})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_warm_up_capture_replay_and_proof_on_a_pretend_card(tmp_path):
    said = run_checks("rehearse", TRITON_INTERPRET="1", XDG_CACHE_HOME=str(tmp_path))
    assert said == "its results differ from the portable path's\n"


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability, tmp_path):
    run_checks(capability, TRITON_CACHE_DIR=str(tmp_path))
