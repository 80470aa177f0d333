"""Fixtures and helpers that the tests of several packages share."""

import gc
import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# Test workers and their subprocesses share the cores. This must precede torch's import.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("TIMIT_ROOT", None)

import pytest
import torch
from filelock import FileLock
from hydra._internal.hydra import Hydra
from hydra.types import RunMode
from hypothesis import settings

from speech import Recognizer
from speech.cli import main
from speech.data.corpora.corpus import read_corpus
from speech.data.corpora.formats.timit_tree import find_timit_tree
from speech.data.corpora.settings import SyntheticSettings
from speech.data.corpora.synthetic import generate_corpus
from speech.text.timit import timit_inventory

TIMIT = timit_inventory()

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# What a command prints must not depend on whether numba has its loops in the cache already.
logging.getLogger("speech.jit").disabled = True

DEVICE = os.environ.get("SPEECH_TEST_DEVICE", "cuda")  # With cpu, the GPU tests are rehearsed.
PROJECT = Path(__file__).parent.parent
SA1_TEXT = "She had your dark suit in greasy wash water all year"  # TIMIT's sentence SA1.
TINY_CORPUS = SyntheticSettings(4, 2, 2, 1, utterances=5, words=2)
TINY_MGRU = ["model=mgru", "model.hidden_size=16", "model.num_layers=1"]
SMALL_MGRU = ["model=mgru", "model.hidden_size=64", "model.num_layers=1"]


def pytest_configure():
    """Hydra composes each config twice, the first time only to see whether it is a sweep."""
    Hydra.get_mode = lambda _, config_name, overrides: (
        RunMode.MULTIRUN if "hydra.mode=MULTIRUN" in overrides else None
    )


@pytest.hookimpl(tryfirst=True)  # `-m` selects tests in the same hook.
def pytest_collection_modifyitems(items):
    """Mark the tests that start Chromium as slow, and keep workers from waiting for `trained_run`.

    The first worker trains it for the first test, while the others run tests that do not need it.
    """
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    with_run = [item for item in items if "trained_run" in item.fixturenames]
    without_run = [item for item in items if "trained_run" not in item.fixturenames]
    items[:] = with_run[:1] + without_run + with_run[1:]
    gc.freeze()  # Or every full collection would search all the imported libraries again.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Run each test in an empty folder, with its own state folder and a fixed seed."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings. A test that needs it is skipped if there is none."""
    if not os.environ.get("SPEECH_TEST_DATA"):
        pytest.skip("SPEECH_TEST_DATA is not set")
    return PROJECT / os.environ["SPEECH_TEST_DATA"]


@pytest.fixture(scope="session")
def sa1(real_data):
    """A real recording of SA1_TEXT."""
    return real_data / "timit-sample/dr4-falr0/sa1.wav"


@pytest.fixture(scope="session")
def corpus_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus") / "TIMIT"
    generate_corpus(root, TINY_CORPUS)
    return root


@pytest.fixture
def corpus_copy(corpus_root, tmp_path):
    return Path(shutil.copytree(corpus_root, tmp_path / "copy" / "TIMIT"))


@pytest.fixture(scope="session")
def base_arguments(corpus_root, tmp_path_factory):
    """A quick run on the tiny corpus: 12 utterances, 3 steps an epoch. Add a model."""
    cache = tmp_path_factory.mktemp("cache")
    return [
        f"data.root={corpus_root}",
        f"data.cache_dir={cache}",
        "trainer.max_epochs=2",
        "trainer.device=cpu",
        "decoder.lm_weight=1",  # Tuning a model that knows nothing takes long.
        "decoder.insertion_penalty=0",
        "report=false",
    ]


@pytest.fixture(scope="session")
def tiny(base_arguments):
    """The overrides of a complete run of six steps."""
    return [*base_arguments, *TINY_MGRU]


@pytest.fixture(scope="session")
def learnable(tmp_path_factory):
    """A run that is long enough to learn generated speech. Add a model."""
    session_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share the parent of their own folders.
        session_folder = session_folder.parent
    folder = session_folder / "trained"
    generate_corpus(folder / "corpus", SyntheticSettings(12, 2, 2, words=3))
    arguments = [f"data.root={folder / 'corpus'}", f"data.cache_dir={folder / 'cache'}"]
    arguments += ["trainer.max_epochs=15", "trainer.eval_every_epochs=5", "trainer.device=cpu"]
    return [*arguments, "features.deltas=1", "optimizer.lr=0.015"]


@pytest.fixture(scope="session")
def trained_run(learnable):
    """A run that has learned the generated speech well enough to be used."""
    folder = Path(learnable[0].removeprefix("data.root=")).with_name("run")
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "report.html").exists():
            assert main(["train", *learnable, *SMALL_MGRU, f"hydra.run.dir={folder}"]) == 0
    return folder


@dataclass
class Output:
    status: int
    out: str
    err: str


@pytest.fixture
def speech(capsys):
    """Run a command in this process, and check that it succeeds, or fails with a message."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        output = Output(status, *capsys.readouterr())
        assert bool(status) == fails, output
        assert "Traceback" not in output.err
        return output

    return run


def fold(phone, size):
    return TIMIT.fold(phone, str(size))


def to_ipa(phone):
    return TIMIT.fold(phone, "ipa")


def python(*arguments, **options):
    """Run Python in a new process, and return it with its output."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def read_results(folder):
    return json.loads(Path(folder, "results.json").read_text(encoding="utf-8"))


def read_metrics(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def read_last(folder):
    return torch.load(Path(folder, "checkpoints/last.pt"), weights_only=True)


def assert_same_run(one, other):
    """Check that two runs have the same weights, metrics and results, bit for bit."""
    first = read_last(one)
    second = read_last(other)
    for weights in (lambda c: c["net"], lambda c: c["resume"]["weights"]):
        torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)
    assert read_metrics(one) == read_metrics(other)
    assert read_results(one)["by_utterance"] == read_results(other)["by_utterance"]


def make_encoder(folder, seed, kind="Wav2Vec2", layers=10, **options):
    """Save a tiny pretrained-style encoder with random weights in `folder`."""
    import transformers

    sizes = {
        "hidden_size": 8,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "conv_dim": [8] * 7,
    }
    config = getattr(transformers, f"{kind}Config")(
        num_hidden_layers=layers, num_conv_pos_embedding_groups=2, **sizes, **options
    )
    torch.manual_seed(seed)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"), seed=0)


@pytest.fixture(scope="session")
def recognizer(trained_run):
    return Recognizer.load(trained_run, "cpu")


@pytest.fixture(scope="session")
def test_split(trained_run):
    """The test utterances of `trained_run`."""
    return read_corpus(find_timit_tree(trained_run.parent / "corpus")).split("test")


@pytest.fixture(scope="session")
def english():
    return Recognizer.load("english", "cpu")


@pytest.fixture(scope="session")
def sample_dev(real_data):
    return read_corpus(find_timit_tree(real_data / "timit-sample")).split("dev")


@pytest.fixture(scope="session")
def english2():
    return Recognizer.load("english2", "cpu")


@pytest.fixture(scope="session")
def english_large():
    """The ready model, if its encoder is in the Hugging Face cache. No test downloads it."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(
        try_to_load_from_cache("facebook/wav2vec2-base-960h", "model.safetensors"), str
    ):
        pytest.skip("needs the encoder of english-large, which any command with it downloads")
    return Recognizer.load("english-large", "cpu")


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_context()


@pytest.fixture
def page(browser):
    """A window of 1280 by 720, in which a script's error or a use of the network is a fault."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request",
        lambda r: r.url.endswith("page.html") or r.url.startswith("data:") or faults.append(r.url),
    )
    yield page
    page.close()
    assert not faults
