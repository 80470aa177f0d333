"""The ways to start a command: `speech`, `python -m speech`, the two scripts, and the wheel."""

import os
import re
import shutil
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from conftest import PROJECT, python, read_results


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["-m", "speech", "--help"], "train a recogniser"),
        (["-m", "speech", "train", "--help"], "Train a phone recogniser"),
        ([PROJECT / "train.py", "--help"], "Train a phone recogniser"),
        ([PROJECT / "evaluate.py", "--help"], "Score a checkpoint"),
    ],
    ids=["speech", "speech train", "train.py", "evaluate.py"],
)
def test_help_does_not_wait_for_torch(arguments, expected_text):
    process = python("-X", "importtime", *arguments)
    assert process.returncode == 0
    assert expected_text in process.stdout
    assert not re.search(r"\| +torch$", process.stderr, re.MULTILINE)


def test_the_version_is_the_packages(speech):
    assert speech("--version").out == f"speech {metadata.version('timit-speech')}\n"


def copy_numba_cache(site_folder):
    """Give the installed package this checkout's compiled loops, which take half a minute."""
    for cache_file in PROJECT.glob("speech/**/*.nb[ic]"):
        installed_cache_file = site_folder / cache_file.relative_to(PROJECT)
        source_name = f"{cache_file.name.partition('.')[0]}.py"
        installed_source = installed_cache_file.parents[1] / source_name
        if installed_source.exists():
            installed_cache_file.parent.mkdir(exist_ok=True)
            shutil.copy(cache_file, installed_cache_file)
            # numba uses its cache only if the source has the same modification time.
            shutil.copystat(cache_file.parents[1] / source_name, installed_source)


@pytest.mark.slow
def test_the_wheel_aligns_trains_and_evaluates_in_an_empty_folder(tiny, tmp_path, corpus_root):
    build = python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=PROJECT)
    assert build.returncode == 0, build.stderr
    site_folder = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_folder)
    copy_numba_cache(site_folder)

    audio = str(next(corpus_root.rglob("SA1.WAV")))
    code = f"""
import socket, sys
import speech.cli
sys.modules["transformers"] = None  # It must need neither this extra nor the network.
socket.socket.connect = None
assert speech.cli.__file__.startswith({str(tmp_path)!r})
assert not speech.cli.main(["align", "english", {audio!r}, "--out", "grids", "--report"])
assert not speech.cli.main(["train", *{tiny!r}, "model.backend=portable", "hydra.run.dir=run"])
assert not speech.cli.main(["evaluate", "checkpoint=run", "hydra.run.dir=out"])
"""
    process = python("-c", code, env={**os.environ, "PYTHONPATH": str(site_folder)})
    assert process.returncode == 0, process.stderr
    assert read_results("out")["utterances"] == 6
    assert 'name = "words"' in Path("grids/SA1.TextGrid").read_text()
