import os
from importlib.util import find_spec

import pytest
from conftest import PROJECT, python

pytestmark = pytest.mark.skipif(
    not find_spec("triton") and not os.environ.get("CI"), reason="triton is not installed"
)


def run_checks(mode, **variables):
    done = python(PROJECT / "tests/triton_checks.py", mode, env={**os.environ, **variables})
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_values_gradients_and_fallback_under_the_interpreter():
    assert "not used on cpu: its results differ" in run_checks("interpret", TRITON_INTERPRET="1")


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability, tmp_path):
    run_checks(capability, TRITON_CACHE_DIR=str(tmp_path))
