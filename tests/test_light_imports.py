import pytest
from conftest import python

LIGHT_MODULES = "cluster errors files jit logs plain_data plugins provenance".split()
SLOW_LIBRARIES = {"torch", "numba", "jinja2", "pydantic"}


@pytest.mark.slow
def test_the_modules_that_every_command_imports_load_no_slow_library():
    imports = ", ".join(f"speech.{module}" for module in LIGHT_MODULES)
    process = python("-c", f"import sys, {imports}; print(*sys.modules)", check=True)
    assert not SLOW_LIBRARIES & set(process.stdout.split())
