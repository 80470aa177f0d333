import os
from importlib.util import find_spec

import pytest
from conftest import PROJECT, python
from warm import warm_python

pytestmark = needs_triton = pytest.mark.skipif(
    not find_spec("triton") and not os.environ.get("CI"), reason="triton is not installed"
)


CHECKS = PROJECT / "tests/triton_checks.py"


def test_warm_up_capture_replay_and_proof_on_a_pretend_card(tmp_path):
    variables = {**os.environ, "TRITON_INTERPRET": "1", "XDG_CACHE_HOME": str(tmp_path)}
    done = python(CHECKS, "rehearse", env=variables)  # Triton reads the first as it is imported.
    assert done.stdout == "its results differ from the portable path's\n", done.stderr
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile(capability, tmp_path):
    done = warm_python(CHECKS, capability, env={**os.environ, "TRITON_CACHE_DIR": str(tmp_path)})
    assert done.returncode == 0, done.stderr
